/* One rank: its queues of calls, and the two drivers that run their steps.
 *
 * A call that can end at once never enters a queue. A caller that waits or polls drives the queues itself,
 * since handing a call to another thread costs microseconds. The progress thread drives whatever the callers
 * leave alone. There is no global state, so any number of
 * engines can live in one process. */
#ifndef COLLRT_ENGINE_H
#define COLLRT_ENGINE_H

#include <pthread.h>

#include "p2p/endpoint.h"
#include "shm/lock.h"

typedef struct cr_engine cr_engine;

/* A group's collectives, which run one at a time in order; or, without a group, all the rank's messages. */
typedef struct cr_queue {
    cr_engine *engine;
    cr_group *group;
    cr_lock lock;
    cr_op *first, *last;
    uint64_t issued; /* of a group: belongs to whoever issues its calls, one thread at a time */
    uint64_t traced, moves;
    uint64_t interest; /* the events that could unblock it */
    int sleepers;      /* callers asleep on it */
    _Atomic int pending, callers;
    _Atomic bool attended; /* a caller has seen to it since the progress thread last slept */
    _Atomic bool urgent;   /* until it is empty, that thread does not wait for callers to come back */
    bool is_listed;        /* changed under its own lock and the list's */
    cr_link listed;
    struct {           /* of the group, guarded by the lock of the engine's `messages` */
        cr_entry open; /* among the endpoint's groups */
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
    uint64_t linger_time;     /* how long a blocking call yields before it enters its queue */
    int home_cpu;             /* where it waits while ranks outnumber CPUs, or -1 */
    _Atomic uint64_t went_home_at;
    cr_endpoint endpoint;
    cr_link *groups_with_messages; /* like the next two, guarded by the lock of `messages` */
    size_t heavy_messages;
    uint64_t messages_scanned_at, probes;
    cr_queue messages;
    cr_link *queues;            /* the messages, every group that has pending calls, and a few that had */
    _Atomic size_t queue_count; /* of those groups */
    cr_lock list_lock;          /* comes before any queue's */
    _Atomic unsigned fruitless_polls; /* in a row; UINT_MAX just after one that moved something */
    struct {
        pthread_t thread;
        _Atomic bool started, stop;
        _Atomic int state;
        _Atomic uint32_t wakeup, handed_over;
    } progress;
};

/* Failures return false and leave errno set. The engine borrows both descriptors and the heap. */
bool cr_engine_open(cr_engine *engine, int arena_fd, int rank, const cr_machine *machine,
                    const cr_kernels *kernels, cr_heap *heap, int trace_fd);
/* -1 unless the ranks share all their CPUs, and outnumber them. */
int cr_home_cpu(int rank, const cr_machine *machine);
/* All groups must be closed, and no thread may be inside the engine. */
void cr_engine_close(cr_engine *engine);
/* For a group that has just been opened. */
void cr_engine_add_group(cr_engine *engine, cr_queue *queue, cr_group *group);
/* Tells the members that this rank will issue no more calls, or has nothing more to send. */
void cr_engine_retire_group(cr_queue *queue, uint32_t state);
/* Fails the calls that are still pending, and leaves the group, which may then be closed or kept for reuse.
 */
void cr_engine_remove_group(cr_queue *queue);
/* If the group has pending calls, breaks it and fails them. */
void cr_engine_break_group(cr_queue *queue, cr_fault_kind kind);
/* Breaks the group in any case. Without a pending call, the fault is that of `call`, which was to be next. */
void cr_engine_abort_group(cr_queue *queue, const cr_call *call, cr_fault_kind kind);
/* Breaks every group that has a pending call. */
void cr_engine_abandon(cr_engine *engine, cr_fault_kind kind);
/* Advances every queue once. Returns whether a CR_OP_AWAITED op is stuck, and a count that changes with
 * any progress. */
bool cr_engine_probe(cr_engine *engine, uint64_t *moves);

/* Issues a call. A light one takes its first steps here, and may end. One thread at a time may issue a
 * group's collectives. The caller packs a message's stages. Only a message can fail to be issued. */
bool cr_submit(cr_queue *group_queue, cr_op *op, cr_manner manner);
/* Leaves the op's queue to the progress thread, which must have been started. Unless it is urgent, that
 * thread takes over only once the callers have left the queue alone for a millisecond or so. */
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
/* Advances a light op, or with `heavy` any, as far as that needs no waiting. */
void cr_poll(cr_op *op, bool heavy);
/* Takes a light step in each queue that has calls and no caller. Returns whether anything moved. */
bool cr_advance_others(cr_engine *engine);
/* For a caller whose poll found nothing. Advances the other queues, and then lets a rank with work run.
 * Returns whether it has. */
bool cr_give_way(cr_engine *engine);

typedef enum {
    CR_WAIT_OVER,
    CR_WAIT_PAUSED, /* a sleep is over, or 25 ms of work, or the deadline; call again */
} cr_wait_result;

/* Drives the ops' queues until one of the ops has ended. */
cr_wait_result cr_drive(cr_op *const *ops, size_t count, cr_backoff *backoff, uint64_t deadline);

/* For a submitted collective with `private_inputs`. Runs it while that is cheaper than copying its input.
 * Unless it has ended by then, calls `detach` between two steps, and leaves the rest to the progress thread.
 */
void cr_run_or_detach(cr_op *op, size_t input_bytes, void (*detach)(cr_op *op));

#endif
