/* What the algorithms of one group share: its channel, its thresholds, and whether it has broken. */
#ifndef COLLRT_GROUP_H
#define COLLRT_GROUP_H

#include "coll/op.h"
#include "coll/store_policy.h"
#include "coll/tuning.h"
#include "kernels/kernels.h"
#include "shm/channel.h"

/* Flags in a slot. */
enum {
    CR_FLAG_MORE = 1 << 1,   /* this member needs another round */
    CR_FLAG_PAIRS = 1 << 2,  /* its data is in the pair buffers */
    CR_FLAG_HEAP = 1 << 3,   /* rendezvous: the payload holds offsets in its shared heap */
    CR_FLAG_CMA = 1 << 4,    /* rendezvous: the payload holds addresses for process_vm_readv */
    CR_FLAG_EAGER = 1 << 5,  /* the payload is the data */
    CR_FLAG_STREAM = 1 << 6, /* the payload is a chunk of its pieces for all peers, laid end to end */
    CR_FLAG_RENDEZVOUS = CR_FLAG_HEAP | CR_FLAG_CMA,
};

typedef struct cr_group {
    cr_channel channel;
    cr_tuning tuning;
    cr_partition sockets, domains; /* one part each, unless the group is large */
    const cr_kernels *kernels;
    cr_store_policy store_policy;
    _Atomic uint64_t timeout;
    _Atomic uint32_t denied; /* kinds of rendezvous that the system denied to some member */
    size_t mapped_bytes;     /* every member has mapped this much of every other's heap */
    /* Scratch for the running call, one entry per member. */
    const char **bases, **sources;
    char **targets;
    size_t *offsets;
    _Atomic int health;
    cr_fault fault; /* valid once cr_group_broken */
} cr_group;

enum { CR_GROUP_SOUND, CR_GROUP_BREAKING, CR_GROUP_BROKEN };

bool cr_group_open(cr_group *group, cr_job *job, const cr_machine *machine, const cr_kernels *kernels,
                   uint64_t id, uint64_t offset, const int *world_ranks, int size);
/* See cr_channel_enter. */
void cr_group_enter(cr_group *group, uint64_t id);
/* After cr_channel_leave. */
void cr_group_close(cr_group *group);
/* Breaks the group and tells its members. The first fault stands. */
CR_COLD void cr_group_break(cr_group *group, const cr_fault *fault);

static inline bool cr_group_broken(const cr_group *group) {
    return atomic_load_explicit(&group->health, memory_order_acquire) == CR_GROUP_BROKEN;
}

/* A record for this call, to be completed and passed to cr_group_break. */
static inline cr_fault cr_fault_in(const cr_op *op, cr_fault_kind kind) {
    return (cr_fault){.kind = kind,
                      .rank = op->group->channel.job->rank,
                      .peer = CR_ANY_RANK,
                      .number = op->run.number,
                      .call = op->call};
}

cr_algorithm cr_barrier, cr_allgather, cr_broadcast, cr_broadcast_pair, cr_alltoall, cr_allreduce_oneshot,
    cr_allreduce_twoshot, cr_reduce_scatter, cr_allreduce_zerocopy;

/* Picks the algorithm for the call's kind, size and memory. */
cr_algorithm *cr_select(cr_op *op);
/* The same for a reduction, given that it goes through the buffers. */
cr_algorithm *cr_select_buffered_reduction(const cr_op *op);
/* Whether to write the call's `streams` outputs with non-temporal stores, if it touches `bytes`. */
bool cr_should_stream(const cr_op *op, int streams, size_t bytes);
#endif
