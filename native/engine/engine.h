/* One rank: its queues of calls, and the two drivers that run their steps.
 *
 * A caller that waits drives the queue itself, since handing a call to another thread costs microseconds.
 * The progress thread drives whatever nobody is waiting for. There is no global state, so any number of
 * engines can live in one process. */
#ifndef COLLRT_ENGINE_H
#define COLLRT_ENGINE_H

#include <pthread.h>

#include "p2p/endpoint.h"

typedef struct cr_engine cr_engine;

/* A group's collectives, which run one at a time in order; or, without a group, all the rank's messages. */
typedef struct cr_queue {
    cr_engine *engine;
    cr_group *group;
    pthread_mutex_t lock;
    cr_op *first, *last;
    uint64_t issued, traced, moves;
    uint64_t interest; /* the events that could unblock it */
    int sleepers;      /* callers asleep on it */
    _Atomic int pending, callers, contenders;
    struct cr_queue *next, *previous;
    struct { /* of the group, guarded by the lock of the engine's `messages` */
        cr_link link;
        size_t pending;
        uint64_t changes_seen;
    } messages;
} cr_queue;

/* How a driver passes the time before it sleeps. All zeros after progress. */
typedef struct {
    unsigned spins;
    uint64_t since;
    bool short_sleeps; /* else they grow with the wait */
} cr_backoff;

struct cr_engine {
    cr_job job;
    cr_machine machine;
    const cr_kernels *kernels;
    int trace_fd;             /* or -1 */
    const char *trace_prefix; /* of group ids, to keep two bindings' groups apart */
    uint64_t yield_time;      /* how long a blocked driver yields before it sleeps */
    cr_endpoint endpoint;
    cr_link *groups_with_messages; /* like the next two, guarded by the lock of `messages` */
    size_t heavy_messages;
    uint64_t messages_scanned_at;
    cr_queue messages; /* also the head of the list of queues */
    pthread_mutex_t list_lock;
    _Atomic int list_editors;
    struct {
        pthread_t thread;
        _Atomic bool started, stop;
        _Atomic int state;
        _Atomic uint32_t wakeup, handed_over;
    } progress;
};

/* Bits of an op's state. Once it has ended, the engine does not touch it again. */
enum {
    CR_OP_ENDED = 1,
    CR_OP_FAILED = 2,
    CR_OP_NOTIFY = 4,
    CR_OP_AWAITED = 8,
    CR_OP_WATCHED = 16 /* by a future */
};

static inline int cr_op_state(const cr_op *op) {
    return atomic_load_explicit(&op->run.state, memory_order_acquire);
}

static inline bool cr_op_ended(const cr_op *op) {
    return cr_op_state(op) & CR_OP_ENDED;
}

/* For whoever has run the op. */
static inline void cr_op_end(cr_op *op, bool failed) {
    if (atomic_fetch_or(&op->run.state, CR_OP_ENDED | (failed ? CR_OP_FAILED : 0)) & CR_OP_NOTIFY)
        op->on_end(op);
}

/* Failures return false and leave errno set. The engine borrows both descriptors and the heap. */
bool cr_engine_open(cr_engine *engine, int arena_fd, int rank, const cr_machine *machine,
                    const cr_kernels *kernels, cr_heap *heap, int trace_fd);
/* All groups must be closed, and no thread may be inside the engine. */
void cr_engine_close(cr_engine *engine);
bool cr_engine_open_group(cr_engine *engine, cr_queue *queue, cr_group *group, uint64_t id, uint64_t offset,
                          const int *world_ranks, int size);
/* Tells the members that this rank will issue no more calls, or has nothing more to send. */
void cr_engine_retire_group(cr_queue *queue, uint32_t state);
/* Calls that are still pending fail. */
void cr_engine_close_group(cr_queue *queue);
/* If the group has pending calls, breaks it and fails them. */
void cr_engine_break_group(cr_queue *queue, cr_fault_kind kind);
/* Breaks the group in any case. Without a pending call, the fault is that of `call`, which was to be next. */
void cr_engine_abort_group(cr_queue *queue, const cr_call *call, cr_fault_kind kind);
/* Breaks every group that has a pending call. */
void cr_engine_abandon(cr_engine *engine, cr_fault_kind kind);
/* Advances every queue once. Returns whether a CR_OP_AWAITED op is stuck, and a count that changes with
 * any progress. */
bool cr_engine_probe(cr_engine *engine, uint64_t *moves);

/* Issues a call. A light call takes its first steps
 * here, and if `attended` spins for a moment too. Afterwards wait for it, or if not attended hand it over.
 * The caller packs a message's stages. Only a message can fail to be issued. */
bool cr_submit(cr_queue *group_queue, cr_op *op, bool attended);
/* Leaves the op's queue to the progress thread, which must have been started. Unless it is urgent, that
 * thread is left to notice by itself within a few milliseconds, which saves a system call. */
void cr_hand_over(const cr_op *op, bool urgent);
/* The same for whatever the queues hold. */
void cr_progress_poke(cr_engine *engine, bool urgent);
bool cr_progress_start(cr_engine *engine);
/* Whether starting on the op at once is worth waking a thread. */
bool cr_op_heavy(const cr_op *op);
/* Advances and checks every queue once. Returns whether all are blocked, a count that changes with any
 * progress, and the number of pending calls. */
bool cr_engine_survey(cr_engine *engine, uint64_t *moves, size_t *pending);
/* Breaks the group of an op that is pending, with a fault of that op. */
void cr_fail_op(cr_op *op, cr_fault_kind kind);
/* Advances a light op if that needs no waiting. */
void cr_poll(cr_op *op);

typedef enum {
    CR_WAIT_OVER,
    CR_WAIT_PAUSED, /* a sleep is over, or 25 ms of work, or the deadline; call again */
} cr_wait_result;

cr_wait_result cr_wait(cr_op *op, cr_backoff *backoff, uint64_t deadline);

/* For a submitted collective with `private_inputs`. Runs it while that is cheaper than copying its input.
 * Unless it has ended by then, calls `detach` between two steps, and leaves the rest to the progress thread.
 */
void cr_run_or_detach(cr_op *op, size_t input_bytes, void (*detach)(cr_op *op));

/* Moves items between the op's staged arrays and their packed copies; true when all are done. */
bool cr_stage_step(cr_op *op, bool unpack, size_t limit);

#endif
