/* Every structure that lies in a job's shared memory.
 *
 * A job has one sparse file, the arena: the job's header and rank records, the directory of
 * groups, the inboxes and rings of packet.h, and a region for each group. Pages exist only where they
 * were reserved, and all zeros is the right initial state everywhere. Each 128 bytes that the fast path
 * touches have one writer. Raise CR_LAYOUT_VERSION with any change here or in the order of the rounds. */
#ifndef COLLRT_LAYOUT_H
#define COLLRT_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>

#include "shm/call.h"
#include "shm/system.h"

#define CR_LAYOUT_VERSION 4

#define CR_JOB_OFFSET CR_HUGE_PAGE
#define CR_WAIT_RECORDS_OFFSET (3 * CR_HUGE_PAGE) /* see api/deadlock.c */
#define CR_WAIT_RECORD_BYTES 1024
#define CR_DIRECTORY_OFFSET (CR_WAIT_RECORDS_OFFSET + CR_MAX_RANKS * CR_WAIT_RECORD_BYTES)
#define CR_MESSAGES_OFFSET (CR_DIRECTORY_OFFSET + CR_HUGE_PAGE)

#define CR_SLOTS 64
#define CR_INLINE_BYTES 224
/* Every run crosses 2^32 within its first calls, so a counter that is cut to 32 bits fails at once. */
#define CR_FIRST_ROUND (((uint64_t)1 << 32) - 16)

/* What a member publishes in one round. A small payload shares the header's cache line; a larger one lies at
 * `offset` in the ring. */
typedef struct {
    CR_APART _Atomic uint64_t round;
    uint64_t signature;
    uint64_t extra;
    uint32_t flags;
    uint32_t offset;
    char payload[CR_INLINE_BYTES];
} cr_slot;
#define CR_IN_SLOT UINT32_MAX

typedef enum {
    CR_FAULT_NONE,
    CR_FAULT_CALL,  /* `rank` and `peer` made different calls */
    CR_FAULT_PIECE, /* `peer` sends `rank` something other than it expects */
    CR_FAULT_DIED,
    CR_FAULT_LEFT,
    CR_FAULT_CLOSED,
    CR_FAULT_TIMEOUT,
    CR_FAULT_DEADLOCK,
    CR_FAULT_INTERRUPTED,
    CR_FAULT_MEMORY,   /* `rank` could not get `expected.bytes` */
    CR_FAULT_OVERFLOW, /* `rank` waits for `peer` behind `expected.bytes` of unexpected messages */
} cr_fault_kind;

/* Why a group broke. Ranks that learn of it copy the record unchanged, so all name the first cause. */
typedef struct {
    cr_fault_kind kind;
    int32_t rank, peer; /* world ranks: who noticed, and the other party */
    uint64_t number;    /* of the collective in its group; 0 for a message */
    cr_call call, peer_call;
    cr_piece sent, expected;
    /* Only in a group that spans hosts: the time-out that ran out, and whether it was on the link. */
    uint64_t timeout;
    bool between_hosts;
} cr_fault;

typedef enum { CR_RANK_PRESENT, CR_RANK_LEFT, CR_RANK_DIED } cr_rank_state;

#define CR_CALL_WORDS (sizeof(cr_call) / sizeof(uint64_t))

typedef struct {
    CR_APART _Atomic uint32_t doorbell; /* the futex on which this rank's threads sleep */
    _Atomic uint64_t interest;          /* the events that should ring it */

    CR_APART _Atomic uint32_t state;
    _Atomic uint32_t life; /* a robust futex; see monitor.c */
    int32_t pid, heap_fd;
    uint64_t heap_inode;
    uint64_t token, token_address; /* proves that `pid` is still this rank */

    CR_APART _Atomic int32_t cpu; /* where it last waited; only a hint */

    /* Only ever shown to people, so a reader may see a mix of two calls. */
    CR_APART _Atomic uint64_t group_id, number, waiting_since;
    _Atomic int32_t waiting_for;
    _Atomic uint64_t call[CR_CALL_WORDS];
} cr_rank_record;

/* What the job's ranks know of one CPU; see native/engine/backoff.c. */
typedef struct {
    CR_APART _Atomic uint64_t seen_at, yield_again_at, yield_pause;
} cr_cpu_record;
#define CR_CPU_RECORDS 256
#define CR_ABORTED 0x100u

typedef struct {
    CR_APART _Atomic uint32_t version, size;
    _Atomic uint32_t departures;
    _Atomic uint32_t aborted; /* 0, or CR_ABORTED and the exit status */
    CR_APART _Atomic uint32_t sleepers;
    CR_APART _Atomic uint64_t locks_checked_at;
    cr_cpu_record cpus[CR_CPU_RECORDS];
    cr_rank_record ranks[];
} cr_job_header;

/* A member closes in stages, so that one with unfinished work never keeps the others waiting in vain. */
enum {
    CR_MEMBER_ISSUED_ALL = 1,
    CR_MEMBER_SENT_ALL = 2,
    CR_MEMBER_CLOSED = 4,
    CR_MEMBER_FAULTED = 8,
    CR_MEMBER_HOLDS_MUCH = 16, /* it has reserved too many pages to keep them for another group */
    CR_MEMBER_SPOILS = CR_MEMBER_FAULTED | CR_MEMBER_HOLDS_MUCH,
};

typedef struct {
    CR_APART _Atomic uint64_t released; /* it reads no round below this any more */
    _Atomic uint64_t started, finished; /* call numbers */

    CR_APART _Atomic uint32_t state;
    uint64_t last_number; /* valid with CR_MEMBER_ISSUED_ALL */
    /* A rank passes a call unchecked only if it repeats the last, so it is never two signatures ahead. */
    cr_call calls[2];
    cr_fault fault;                                   /* valid with CR_MEMBER_FAULTED */
    _Atomic uint32_t shrinks_entered, shrink_verdict; /* see api/shrink.c */
} cr_member;

/* Followed by the members' world ranks, slots[CR_SLOTS][size], the combining tree (tree.h), a ring and
 * staging buffers per member, and a buffer per ordered pair of members. */
typedef struct {
    CR_APART _Atomic uint32_t changes; /* 0 while no member's state has changed */
    cr_member members[];
} cr_group_header;

#endif
