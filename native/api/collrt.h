/* The C interface of collrt. The bindings see the core through it alone, but for launcher.h and relay.h
 * beside it and the kernels. An op is theirs to fill in; engines, queues and shared memory are hidden.
 *
 * A binding finds its placement, joins (a session), opens communicators, and runs operations on them:
 *
 *     cr_find_placement(&placement, &error);
 *     cr_session *session = cr_join(&placement, &(cr_join_options){.timeout = ...}, &error);
 *     cr_comm_open(&world, session, CR_WORLD_ID, NULL, placement.size, &error);
 *     cr_op_init(&op, CR_ALL_REDUCE, ...); cr_op_sign_array(&op, ...); cr_op_seal(&op, ...);
 *     cr_run(&world, &op, &error);
 *     cr_comm_close(&world); cr_leave(session);
 *
 * A function that takes a `cr_error` fills it in when it returns false or NULL. Only the deadlock search
 * prints. All functions are thread-safe, but a session or communicator must not be closed while a thread is
 * using it. Times are nanoseconds, and deadlines are on the clock of cr_now(); CR_NEVER is no limit. */
#ifndef COLLRT_H
#define COLLRT_H

#include "coll/op.h"
#include "coll/self_describing.h"
#include "coll/tuning.h"
#include "shm/dtype.h"
#include "shm/heap.h"
#include "shm/lock.h"

/* Errors */

typedef enum {
    CR_OK,
    CR_ERROR_COLLECTIVE, /* the group broke for another reason than the next three */
    CR_ERROR_MISMATCH,
    CR_ERROR_PEER_LOST,
    CR_ERROR_TIMEOUT,
    CR_ERROR_VALUE, /* a bad argument or setting */
    CR_ERROR_STATE, /* the environment or a limit does not allow it */
    CR_ERROR_MEMORY,
    CR_ERROR_SYSTEM,      /* see `number` */
    CR_ERROR_INTERRUPTED, /* the binding's `interrupted` hook returned true */
} cr_error_kind;

typedef struct {
    cr_error_kind kind;
    int number; /* an errno value, with CR_ERROR_SYSTEM */
    char text[4096];
} cr_error;

/* Fills in the error and returns false. `number` is taken from errno. */
CR_COLD __attribute__((format(printf, 3, 4))) bool cr_fail(cr_error *error, cr_error_kind kind,
                                                           const char *format, ...);

/* The same after the system has refused shared memory for `purpose`. */
CR_COLD bool cr_fail_for_memory(cr_error *error, const char *purpose, size_t bytes);

/* Joining and leaving */

/* Which rank of which job this process is. */
typedef struct {
    int rank, size;
    uint64_t job[2]; /* a hash of the job's name */
    char name[128];  /* its start, for messages */
    char board[96];  /* the address of collrt-launch's status board, or empty */
    const char
        *launcher;    /* "collrt-launch", "torchrun", "mpiexec" or "srun", or NULL; only read while joining */
    bool spans_hosts; /* the launcher put the ranks on several hosts, so cr_join refuses it */
    bool is_thread;   /* the job's other ranks are threads of this process */
    bool is_relayed;  /* with `is_thread`: they never join, since a relay acts for them; see api/relay.h */
} cr_placement;

/* Reads the launcher's environment variables. Without a launcher, the process is rank 0 of 1. */
bool cr_find_placement(cr_placement *placement, cr_error *error);
/* A placement in the job with this name, for processes that share no launcher. */
cr_placement cr_named_placement(const char *name, size_t name_bytes, int rank, int size);

/* One process may join its job once through each binding. The sessions are independent of each other. */
typedef enum { CR_BINDING_PYTHON, CR_BINDING_MPI, CR_BINDING_COUNT } cr_binding;

typedef struct {
    cr_binding binding;
    uint64_t timeout; /* for joining, and the default of the session's communicators */
    /* May be NULL. Called after a signal, and now and then, while cr_join waits; true gives up. */
    bool (*interrupted)(void *context);
    void *context;
} cr_join_options;

/* One rank's membership of a job. */
typedef struct cr_session cr_session;

/* Reads the COLLRT_* settings, and waits until every rank has joined. */
cr_session *cr_join(const cr_placement *placement, const cr_join_options *options, cr_error *error);
/* Closes the communicators that are still open, tells the peers, and frees the session. Does not wait. */
void cr_leave(cr_session *session);
/* Like cr_leave, but keeps the session's memory for threads that may still look at it. Call cr_leave later.
 */
void cr_disconnect(cr_session *session);
const cr_machine *cr_session_machine(const cr_session *session);
const cr_kernels *cr_session_kernels(const cr_session *session);
/* True in a forked child, which is no rank. It may only call cr_comm_close and cr_leave, which free memory.
 */
bool cr_session_forked(const cr_session *session);
/* Whether that rank has died or left, and whether it has died. */
bool cr_rank_gone(cr_session *session, int world_rank);
bool cr_rank_died(const cr_session *session, int world_rank);
/* Whether the system lets this rank copy from and to that one's process. */
bool cr_rank_allows_single_copy(const cr_session *session, int world_rank);
/* For ranks that are threads, whose runner looks for deadlocks itself. The first advances every queue, and
 * returns whether a wait is stuck and a count that changes with any progress. The second breaks every group
 * that has a pending call. */
bool cr_session_probe(cr_session *session, uint64_t *moves);
void cr_session_abandon(cr_session *session, bool deadlocked);
/* For a session that is one host's part of a larger job: the numbers by which messages name its ranks. */
bool cr_label_ranks(cr_session *session, const int *labels);
/* The kernel tables that this CPU can run, best first; NULL after the last. */
const cr_kernels *cr_kernels_at(int index);
/* Ends every rank of the job, and this process, with that exit status. `session` may be NULL. */
_Noreturn void cr_abort(cr_session *session, int status);

/* Communicators */

#define CR_WORLD_ID 1
#define CR_MAX_GROUPS 32768

/* One rank's handle on a group. The binding owns the memory, which must not move while it is open. */
typedef struct cr_comm {
    cr_session *session; /* NULL once closed */
    int rank, size;
    const int *world_ranks; /* while it is open */
    _Alignas(16) char hidden[2560];
} cr_comm;

/* An id for the group of these world ranks, in this order. `salt` tells such groups apart. */
uint64_t cr_group_id(const int *world_ranks, int size, uint64_t salt);
/* Opens the group with this id, without waiting for its other members. All pass the same id and ranks, this
 * rank among them; NULL stands for 0 to size - 1. An id must not be used again within a job. */
bool cr_comm_open(cr_comm *comm, cr_session *session, uint64_t id, const int *world_ranks, int size,
                  cr_error *error);
/* Tells the members that this rank will issue no more calls, so that those who expect one get an error.
 * With `sent_all`, its sends have ended too. Call it before waiting for pending operations to close. */
void cr_comm_retire(cr_comm *comm, bool sent_all);
/* Does not wait; operations that are still pending fail. The last member to close frees the memory. */
void cr_comm_close(cr_comm *comm);

/* Breaks the group for all members, and fails its pending calls. Without one, the fault is that of `call`. */
void cr_comm_abort(cr_comm *comm, const cr_call *call);
/* The same only if it has pending calls. */
void cr_comm_interrupt(cr_comm *comm);
/* The same for a receive that has ended with a message of another size, or from a call of that name. */
void cr_comm_refuse(cr_comm *comm, const cr_op *receive, const char *other_call);
void cr_comm_set_timeout(cr_comm *comm, uint64_t timeout);
/* Whether the member has retired from the group, failed in it, or gone. */
bool cr_member_retired(const cr_comm *comm, int member);
/* How many collectives it has started. */
uint64_t cr_member_calls(const cr_comm *comm, int member);
const cr_tuning *cr_comm_tuning(const cr_comm *comm);
/* Any of those that are open, or NULL. */
cr_comm *cr_first_comm(cr_session *session);

bool cr_comm_broken(const cr_comm *comm);
/* Of a broken one: whether the cause is a death, and whether it is a mismatch of collectives. */
bool cr_comm_lost_a_rank(const cr_comm *comm);
bool cr_comm_mismatched(const cr_comm *comm);

/* Why the communicator is broken; returns false. It also tells the launcher which rank is to blame, and may
 * wait a moment for that rank's exit status. */
CR_COLD bool cr_comm_error(cr_comm *comm, cr_error *error);
/* The same for a communicator of this session that may have been closed since it broke. */
bool cr_session_error(cr_session *session, const cr_comm *comm, cr_error *error);

#define CR_PLACE_BYTES 96

/* Shrinking: all live members of a communicator, which may be broken, agree on who has survived. */
typedef struct {
    int *members; /* room for the group's size: the survivors, or until then those that are awaited */
    int count;
    uint64_t salt;                                     /* for cr_group_id; the same on all survivors */
    const char *(*assess)(char place[CR_PLACE_BYTES]); /* see cr_wait_hooks */

    /* Zero at the start. */
    uint64_t timeout; /* the communicator's, at the last poll */
    uint64_t since;
    uint32_t ticket;
    int awaited;
    struct cr_watch *watch;
} cr_shrink;

/* Returns whether the survivors are known. If not, call cr_shrink_sleep and then poll again. If a member is
 * gone it breaks the communicator, so that no live member goes on waiting in a call. */
bool cr_shrink_poll(cr_comm *comm, cr_shrink *shrink);
/* Until something changes, a signal comes or the time has passed. The communicator may be closed meanwhile.
 * Fails in a deadlock. */
bool cr_shrink_sleep(cr_session *session, cr_shrink *shrink, uint64_t timeout, cr_error *error);
/* Must follow the last poll. */
void cr_shrink_end(cr_shrink *shrink);

/* Operations. See coll/op.h for the streams that each kind of call has. */

/* Clears the op and its spans: `send_streams` and then `recv_streams` streams of `width` spans each. Without
 * recv streams, recv is send. The caller then sets each span's data, bytes, form and reduce, and the op's
 * root and call.root, call.reduction and call.tag. */
void cr_op_init(cr_op *op, cr_kind kind, cr_span *spans, int width, int send_streams, int recv_streams);
uint64_t cr_shape_hash(const cr_dtype *dtype, const int64_t *shape, int axes, int first_axis);
/* Adds an array's type, and its shape from `first_axis` on, to what the ranks must agree on. Errors show the
 * first array that was added. */
void cr_op_sign_array(cr_op *op, const cr_dtype *dtype, const int64_t *shape, int axes, int first_axis);
/* Completes the signature, the spans' offsets and op->bytes. `streams` is the sum of both counts. */
void cr_op_seal(cr_op *op, int streams);

/* Makes a sealed op that ends once the condition holds. It counts as a receive from `member`, which may be
 * CR_ANY_RANK or this rank, so time-outs, deaths, deadlocks and collrt-status apply. `name` is shown whole.
 */
void cr_op_init_condition(cr_op *op, cr_span *span, const cr_comm *comm, const char *name,
                          cr_condition *condition, void *context, int member);
/* Has a member, or all for CR_ANY_RANK, look at its conditions again. Costs a fence while nobody sleeps. */
void cr_comm_notify(cr_comm *comm, int member);

/* The short paths for a message, which need no op; see engine/messages.h. `waits` lets a receive linger. */
bool cr_try_send(cr_comm *comm, const cr_short_message *message);
bool cr_try_receive(cr_comm *comm, const cr_short_message *message, bool waits, cr_envelope *envelope);

/* Runs a sealed op to its end. */
bool cr_run(cr_comm *comm, cr_op *op, cr_error *error);
/* Starts a sealed op, which goes on in the background. It and its buffers must stay until it has ended. */
bool cr_start(cr_comm *comm, cr_op *op, cr_error *error);
/* The first half of both, for a binding that has packed a message's stages itself. A call that is not
 * blocking is then handed over, or run by cr_run_or_copy. */
bool cr_issue(cr_comm *comm, cr_op *op, cr_manner manner, cr_error *error);
/* Leaves it to the progress thread, which starts at once on one that is `urgent` or large. */
void cr_leave_running(const cr_op *op, bool urgent);
/* For a collective with `private_inputs`. Runs it while that is cheaper than copying its input. Unless it has
 * ended by then, calls `copy_input` between two steps, and leaves it running. */
void cr_run_or_copy(cr_op *op, size_t input_bytes, void (*copy_input)(cr_op *op));
/* Runs a probe without waiting. It has then matched, failed, or has `message.cancelled`. */
void cr_look(cr_comm *comm, cr_op *op);
/* Withdraws a receive or a probe that has matched nothing. It has then ended, with `message.cancelled`. */
bool cr_withdraw(cr_op *op);
/* Whether a message has all its bytes, for a condition, which may run just before such an op ends. */
bool cr_message_done(const cr_op *op);
/* The copy for writing that many bytes of a running op's results. */
cr_copy_fn *cr_result_copy(const cr_op *op, size_t bytes, bool has_pages);
/* Whether a started op has ended, after advancing it if that is cheap. */
bool cr_test(cr_op *op);
/* Takes a light step in each of the rank's queues, if the op is pending. */
void cr_advance(cr_op *op);
/* Call it after a test or a probe that found nothing, so that ranks with work get the core. Returns whether
 * another look is worth it. */
bool cr_session_give_way(cr_session *session);

/* If so, a test of one advances the other too. */
static inline bool cr_share_a_queue(const cr_op *first, const cr_op *second) {
    return first->run.queue == second->run.queue;
}

/* What `assess` returns if the program has other threads. /proc then decides whether they could act. */
#define CR_ANOTHER_THREAD "another thread"

/* How a binding takes part in a wait. Either function may be NULL. */
typedef struct {
    /* Writes where the program waits, and returns what else in it could still act, or NULL. */
    const char *(*assess)(char place[CR_PLACE_BYTES]);
    /* Called after each sleep or signal, and every 25 ms of work. True gives the wait up. */
    bool (*interrupted)(void *context);
    void *context;
} cr_wait_hooks;

/* The one wait, for started ops of any kinds and sessions. Returns whether one of them has ended, as it has
 * unless the deadline has passed or the wait was given up. It advances the rank's other calls too, so waiting
 * for all of them is waiting for each in turn. `hooks` may be NULL. */
bool cr_wait(cr_op *const *ops, size_t count, uint64_t deadline, const cr_wait_hooks *hooks);

static inline bool cr_wait_until(cr_op *op, uint64_t deadline) {
    return cr_op_ended(op) || cr_wait(&op, 1, deadline, NULL);
}

/* If so, cr_comm_error says why. */
static inline bool cr_op_failed(const cr_op *op) {
    return cr_op_state(op) & CR_OP_FAILED;
}

/* Shared memory */

/* This process's shared heap, for cr_heap_allocate, cr_heap_free and cr_heap_find. NULL sets errno. */
cr_heap *cr_process_heap(void);
/* The heap that holds `data`, or NULL. In a forked child it may be an ancestor's. */
cr_heap *cr_heap_holding(const void *data);
/* The address here of `bytes` at `offset` in a world rank's heap, valid until cr_leave. NULL if the system
 * denies it. */
void *cr_peer_memory(cr_session *session, int world_rank, uint64_t offset, size_t bytes);

#endif
