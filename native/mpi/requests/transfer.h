/* A transfer is one MPI call as an op of the core.
 *
 * A blocking call keeps its transfer on the stack. With contiguous buffers it allocates nothing, takes no
 * reference and walks no datatype. */
#ifndef COLLRT_MPI_TRANSFER_H
#define COLLRT_MPI_TRANSFER_H

#include "mpi/communicators/communicator.h"
#include "mpi/datatypes/datatype.h"

/* What a call does with a buffer. COPY makes it work on a packed copy even if the buffer is contiguous. */
enum { READ = 1, WRITE = 2, COPY = 4 };

/* Memory that lasts as long as the transfer, or the packed copy of a buffer, or both. */
typedef struct stage {
    struct stage *next;
    buffer user;
    int access;
    char *packed;
    _Alignas(16) char memory[];
} stage;

/* One of the further messages of a call that has several. */
typedef struct {
    cr_op op;
    cr_span span;
} part;

typedef struct transfer {
    cr_op op;
    communicator *comm;
    const char *name; /* of the MPI function */
    cr_span *spans;
    stage *stages;
    part *parts; /* they start before the op */
    int part_count, parts_ended;
    bool idle;   /* it has no op */
    void *steps; /* for op.next_step */
    /* May be NULL. Runs on the program's thread once the op has succeeded, before the stages are unpacked. */
    bool (*finish)(struct transfer *self, MPI_Status *status);
} transfer;

/* transfer.c */

static inline transfer *begin(transfer *self, communicator *comm, const char *name, cr_span *spans) {
    if (!comm)
        return NULL;
    self->comm = comm;
    self->name = name;
    self->spans = spans ? spans : comm->spans;
    self->stages = NULL;
    self->part_count = self->parts_ended = 0;
    self->idle = false;
    self->finish = NULL;
    return self;
}

#define NAME_WORDS 5 /* hold the longest name of a function */

static inline void begin_op(transfer *self, cr_kind kind, int send_streams, int recv_streams) {
    cr_op_init(&self->op, kind, self->spans, 1, send_streams, recv_streams);
    uint64_t words[NAME_WORDS];
    strncpy((char *)words, self->name, sizeof words - 1);
    ((char *)words)[sizeof words - 1] = '\0';
    memcpy(self->op.call.name, words, sizeof words);
    for (int index = 0; index < NAME_WORDS; index++)
        self->op.call.signature = cr_mix(self->op.call.signature, words[index]);
}

extern const cr_dtype untyped;

/* Has the ranks agree on a number of bytes. */
static inline void sign_bytes(transfer *self, size_t bytes) {
    cr_op_sign_array(&self->op, &untyped, &(int64_t){(int64_t)bytes}, 1, 0);
}

static inline void set_root(transfer *self, int member) {
    self->op.root = member;
    self->op.call.root = self->comm->core.world_ranks[member];
}

/* Returns true, to end a plan with. */
static inline bool seal(transfer *self, int streams) {
    cr_op_seal(&self->op, streams);
    return true;
}

/* Plans a wait for shared memory; see cr_op_init_condition. `member` counts in the core's group. */
static inline bool plan_condition(transfer *self, cr_condition *condition, void *context, int member) {
    cr_op_init_condition(&self->op, self->spans, &self->comm->core, self->name, condition, context, member);
    return true;
}

/* The same, and waits. Any thread may do so. Whoever changes that memory then calls cr_comm_notify. */
bool await_condition(communicator *comm, const char *name, cr_condition *condition, void *context,
                     int member);

void *scratch(transfer *self, size_t bytes);
/* Returns the packed copy, which is at `packed` if that is not NULL. With READ it is filled at once. */
char *stage_buffer(transfer *self, const buffer *user, int access, char *packed);

/* Points a span at a buffer's data. */
static inline bool place(transfer *self, cr_span *span, const buffer *user, int access) {
    span->bytes = user->bytes;
    if (!user->bytes || (is_contiguous(user) && !(access & COPY))) {
        span->data = user->bytes ? first_byte(user) : NULL;
        return true;
    }
    return (span->data = stage_buffer(self, user, access, NULL));
}

/* Frees the stages, after unpacking at most `received` bytes of each that is written. */
void end_stages(transfer *self, size_t received);
/* These take the outcome of the planning, and clean up after a failure. `status` may be NULL. */
bool run(transfer *self, bool planned, MPI_Status *status);
bool start(transfer *self, bool planned);

/* An op of a started transfer that has not ended, or NULL. */
static inline cr_op *unfinished_op(transfer *self) {
    for (; self->parts_ended < self->part_count; self->parts_ended++)
        if (!cr_op_ended(&self->parts[self->parts_ended].op))
            return &self->parts[self->parts_ended].op;
    return self->idle || cr_op_ended(&self->op) ? NULL : &self->op;
}

/* For a transfer that has been started and has ended. */
bool conclude(transfer *self, MPI_Status *status);
void describe_arrival(const communicator *comm, const cr_envelope *envelope, MPI_Status *status);
void clear_status(MPI_Status *status, int source);

/* Set while a receive that was freed is pending. Each call that ends then looks at those; see cleanup.c. */
extern _Atomic(void (*)(void)) after_each_call;

static inline bool end_call(void) {
    void (*look)(void) = atomic_load_explicit(&after_each_call, memory_order_relaxed);
    if (look)
        look();
    return true;
}

static inline MPI_Status *wanted(MPI_Status *status) {
    return status == MPI_STATUS_IGNORE ? NULL : status;
}

/* messages.c */

/* Blocking messages of bytes, for the library's own use. A tag below MPI_ANY_TAG is internal: no receive of
 * the program matches it. */
bool send_bytes(communicator *comm, const char *name, const void *data, size_t bytes, int peer, int tag);
bool receive_bytes(communicator *comm, const char *name, void *data, size_t bytes, int peer, int tag);
bool swap_bytes(communicator *comm, const char *name, const void *out, size_t out_bytes, void *in,
                size_t in_bytes, int peer, int tag);
bool has_arrived(communicator *comm, const char *name, int peer, int tag, bool *found);

/* collectives.c */

/* Collectives over both sides of a communicator, for the library's own use. */
bool plan_barrier(transfer *self);
bool barrier(communicator *comm, const char *name);
bool broadcast_bytes(communicator *comm, const char *name, void *data, size_t bytes, int member);
bool all_gather_bytes(communicator *comm, const char *name, const void *own, void *all, size_t bytes);

#endif
