/* Reduce, all-reduce, reduce-scatter and the scans (MPI 4.1, sections 6.9 to 6.11). All apply the reduction
 * in rank order, so results are bitwise reproducible and a user's function need not commute.
 *
 * The core runs a predefined reduction if its elements divide 16 bytes. Any other, and any across an
 * intercommunicator, goes one of two ways:
 * - Direct: an all-to-all gives each rank its share of all inputs, which it reduces when the call completes.
 * - Sliced: an all-to-all gives some ranks one slice each of all inputs, they reduce it, and a second
 *   all-to-all delivers the results. A rank then moves and stores about one input's bytes.
 *
 * The program's function only runs on the thread that makes or completes the call. So a nonblocking call with
 * one is always direct: a rank that is busy elsewhere could not do its part between two steps. */
#include "mpi/collectives/collective.h"
#include "mpi/collectives/operator.h"

#define DIRECT_BYTES ((size_t)64 << 10) /* of all inputs together */
/* Programs rely on their function getting a short buffer whole, as on other MPIs. */
#define LEAST_SLICE_BYTES (256 << 10)

typedef struct {
    MPI_Count start, end;
} range;

typedef struct {
    cr_kind kind;
    int root;
    reducer how;
    buffer input, output; /* either is empty on a rank that has none */
    MPI_Count total;      /* items in an input */
    MPI_Count *ends;      /* of each rank's piece of a reduce-scatter */
    MPI_Count slice;      /* its length, or 0 in a direct call */
    range own;            /* the items that this rank reduces */
    cr_span result;
    char *slots, *scratch; /* a slot for each input, which then holds the result up to that input */
    size_t slot_bytes;
} reducing;

/* The items of the result that a rank gets. */
static range share_of(const reducing *call, int rank) {
    if (call->kind == CR_REDUCE_SCATTER)
        return (range){rank ? call->ends[rank - 1] : 0, call->ends[rank]};
    bool nothing = call->kind == CR_REDUCE ? rank != call->root : call->kind == CR_EXSCAN && rank == 0;
    return (range){0, nothing ? 0 : call->total};
}

static range slice_of(const reducing *call, int rank) {
    return (range){(MPI_Count)cr_min((size_t)(rank * call->slice), (size_t)call->total),
                   (MPI_Count)cr_min((size_t)((rank + 1) * call->slice), (size_t)call->total)};
}

/* How many of the inputs go into a rank's result. */
static int inputs_of(const reducing *call, int rank, int size) {
    return call->kind == CR_SCAN ? rank + 1 : call->kind == CR_EXSCAN ? rank : size;
}

/* The part of `held`, which lies at `data`, that is also in `other`. */
static cr_span common_part(const reducing *call, char *data, range held, range other) {
    MPI_Count start = held.start > other.start ? held.start : other.start;
    MPI_Count end = held.end < other.end ? held.end : other.end, size = call->input.type->size;
    return start < end && size ? (cr_span){.data = data + (start - held.start) * size,
                                           .bytes = (size_t)((end - start) * size)}
                               : (cr_span){0};
}

static char *slot(const reducing *call, int index) {
    return call->slots + (size_t)index * call->slot_bytes;
}

static void reduce_slots(const reducing *call, int count) {
    for (int index = 1; call->slots && index < count; index++)
        combine_items(&call->how, call->input.type, call->own.end - call->own.start, slot(call, index - 1),
                      slot(call, index), call->scratch);
}

static bool finish_direct(transfer *self, UNUSED MPI_Status *status) {
    const reducing *call = self->steps;
    int count = inputs_of(call, self->comm->rank, self->comm->remote.size);
    reduce_slots(call, count);
    MPI_Count skipped = call->ends ? share_of(call, self->comm->rank).start - call->own.start : 0;
    if (call->result.bytes)
        memcpy(call->result.data, slot(call, count - 1) + skipped * call->input.type->size,
               call->result.bytes);
    return true;
}

static cr_step deliver_slices(cr_op *op) {
    transfer *self = (transfer *)op;
    const reducing *call = self->steps;
    const communicator *comm = self->comm;
    reduce_slots(call, comm->remote.size);
    memset(self->spans, 0, 2 * (size_t)member_count(comm) * sizeof(cr_span));
    for (int peer = 0; peer < comm->local.size; peer++) {
        int count = inputs_of(call, peer, comm->remote.size);
        if (call->slots && count)
            op->send[comm->local.first + peer] =
                common_part(call, slot(call, count - 1), call->own, share_of(call, peer));
        op->recv[comm->local.first + peer] =
            common_part(call, call->result.data, share_of(call, comm->rank), slice_of(call, peer));
    }
    op->next_step = NULL;
    return CR_ADVANCED;
}

/* Runs the first step here, so that the progress thread cannot be the one that reduces. */
static bool run_first_step(transfer *self) {
    stage *kept = self->stages;
    cr_call shown = self->op.call;
    self->stages = NULL;
    bool gathered = run(self, seal(self, 2 * member_count(self->comm)), NULL);
    self->stages = gathered || !self->op.run.exposed ? kept : NULL; /* a peer may still be using them */
    if (!gathered)
        return false;
    begin_op(self, CR_ALL_TO_ALL, member_count(self->comm), member_count(self->comm));
    self->op.call = shown;
    deliver_slices(&self->op);
    return true;
}

/* All ranks must decide alike. Across an intercommunicator, some in a reduce know nothing of the call, and
 * none in a reduce-scatter knows the shares of the other side. */
static MPI_Count slice_length(const communicator *comm, const reducing *call, bool blocks) {
    size_t bytes = (size_t)(call->total * call->input.type->size);
    if (call->kind == (is_inter(comm) ? CR_REDUCE : CR_REDUCE_SCATTER) ||
        bytes <= DIRECT_BYTES / (size_t)member_count(comm) || !(blocks || call->how.kernel))
        return 0;
    int size = comm->local.size < comm->remote.size ? comm->local.size : comm->remote.size;
    MPI_Count least = call->how.kernel ? 1 : LEAST_SLICE_BYTES / call->input.type->size;
    return (MPI_Count)cr_max((size_t)((call->total + size - 1) / size), (size_t)least);
}

/* The program may free an object while the call is pending. An empty stage holds a reference to its type. */
static bool keep_alive(transfer *self, void *object) {
    return stage_buffer(self, &(buffer){.type = object}, 0, NULL);
}

static CR_NOINLINE bool plan_outside_core(transfer *self, const reducing *given, bool blocks) {
    const communicator *comm = self->comm;
    reducing *call = self->steps = scratch(self, sizeof *call);
    if (!call)
        return false;
    *call = *given;
    call->slice = slice_length(comm, call, blocks);
    /* A rank does not know how the other side of an intercommunicator cuts its result, and sends it all. */
    bool sends_all = call->kind == CR_REDUCE_SCATTER && is_inter(comm);
    range all = {0, call->total};
    call->own = call->slice          ? slice_of(call, comm->rank)
                : sends_all          ? all
                : call->output.bytes ? share_of(call, call->root == MPI_ROOT ? MPI_ROOT : comm->rank)
                                     : (range){0};
    cr_op *op = &self->op;
    cr_span input;
    if (!place(self, &input, &call->input, READ) || !place(self, &call->result, &call->output, WRITE) ||
        !keep_alive(self, call->input.type) || (call->how.user && !keep_alive(self, call->how.user)))
        return false;
    MPI_Count count = call->own.end - call->own.start;
    int size = comm->remote.size, inputs = call->slice ? size : inputs_of(call, comm->rank, size);
    call->slot_bytes = cr_round_up((size_t)(count * call->input.type->size), 16);
    if (count &&
        (!(call->slots = scratch(self, call->slot_bytes * (size_t)inputs)) ||
         !(call->scratch = scratch(self, reducer_scratch_bytes(&call->how, call->input.type, count)))))
        return false;
    for (int peer = 0; peer < size; peer++) {
        if (input.bytes && (call->slice || comm->rank < inputs_of(call, peer, comm->local.size)))
            op->send[comm->remote.first + peer] = common_part(call, input.data, all,
                                                              call->slice ? slice_of(call, peer)
                                                              : sends_all ? all
                                                                          : share_of(call, peer));
        if (count && peer < inputs)
            op->recv[comm->remote.first + peer] = common_part(call, slot(call, peer), call->own, call->own);
    }
    if (!call->slice)
        self->finish = finish_direct;
    else if (call->how.kernel)
        op->next_step = deliver_slices;
    else if (!run_first_step(self))
        return false;
    return seal(self, 2 * member_count(comm));
}

static inline bool runs_in_core(const transfer *self, const reducing *call) {
    if (!call->how.kernel || is_inter(self->comm))
        return false;
    MPI_Count bytes = call->input.type->basic->size;
    return bytes <= 16 && !(bytes & (bytes - 1));
}

/* The ranks must agree on the reduction, the element type and the size of an input or a piece. */
static inline void sign(transfer *self, const reducing *call, size_t bytes) {
    int arithmetic = call->how.kernel ? call->input.type->basic->arithmetic : ARITHMETIC_COUNT;
    const cr_dtype *dtype = arithmetic < CR_TYPE_COUNT ? &cr_builtin_dtypes[arithmetic] : &untyped;
    cr_op_sign_array(&self->op, dtype, &(int64_t){(int64_t)(bytes >> __builtin_ctzl(dtype->bytes))}, 1, 0);
    self->op.call.reduction = (uint16_t)call->how.code;
    self->op.call.signature += (uint64_t)arithmetic;
}

/* Completes the call's description, where the core would not describe it rightly. */
static inline void describe(transfer *self, const reducing *call, bool rooted) {
    cr_call *shown = &self->op.call;
    if ((shown->is_template = shown->kind == CR_ALL_TO_ALL || call->how.code >= CR_REDUCTION_COUNT))
        strcpy(stpcpy(stpcpy(strchr(shown->name, '\0'), " " CR_SHOW_ARRAY " "), call->how.name),
               rooted ? " dst=" CR_SHOW_ROOT : "");
}

static CR_HOT_SHARED bool plan_whole(transfer *self, cr_kind kind, const void *from, void *to,
                                     MPI_Count count, MPI_Datatype type, MPI_Op op, int root, bool blocks) {
    const communicator *comm = self->comm;
    bool inter = is_inter(comm), rooted = kind == CR_REDUCE;
    if ((rooted && !check_root(comm, root)) || (inter && !rooted && kind != CR_ALL_REDUCE &&
                                                !fail(MPI_ERR_COMM, "an intercommunicator has no scans")))
        return false;
    bool has_input = !rooted || root >= 0;
    bool has_output = rooted ? root == (inter ? MPI_ROOT : comm->rank) : kind != CR_EXSCAN || comm->rank;
    bool in_place = !inter && (has_output || !rooted) && (from == MPI_IN_PLACE || from == to);
    if (!has_input && !has_output)
        count = 0, type = MPI_BYTE, op = MPI_BOR; /* its arguments do not count */
    reducing call;
    if (!open_buffer(&call.input, in_place ? to : from, has_input ? count : 0, type) ||
        !open_buffer(&call.output, to, has_output ? count : 0, type) ||
        !find_reducer(&call.how, op, call.input.type))
        return false;

    if (!runs_in_core(self, &call)) {
        call = (reducing){
            .kind = kind, .root = root, .how = call.how, .input = call.input, .output = call.output};
        call.total = call.input.type->size ? count : 0;
        begin_op(self, CR_ALL_TO_ALL, member_count(comm), member_count(comm));
        if (!(inter && rooted)) {
            sign(self, &call, call.input.bytes);
            describe(self, &call, rooted);
            self->op.call.signature = cr_mix(self->op.call.signature, (uint64_t)count);
            self->op.call.root = rooted ? world_ranks_of(comm, comm->local)[root] : CR_ANY_RANK;
        }
        return plan_outside_core(self, &call, blocks);
    }
    /* Without an output of its own, the op has one stream, which the core then only reads. */
    bool separate = has_output && !in_place;
    begin_op(self, kind, 1, separate);
    if (rooted)
        set_root(self, root);
    sign(self, &call, call.input.bytes);
    describe(self, &call, rooted);
    self->op.send->reduce = call.how.kernel;
    return place(self, self->op.send, &call.input, has_output && in_place ? READ | WRITE : READ) &&
           (!separate || place(self, self->op.recv, &call.output, WRITE)) && seal(self, 1 + separate);
}

/* Without `counts`, every piece has `count` items. */
static CR_HOT_SHARED bool plan_reduce_scatter(transfer *self, const void *from, void *to, MPI_Count count,
                                              const numbers *counts, MPI_Datatype type, MPI_Op op,
                                              bool blocks) {
    const communicator *comm = self->comm;
    int size = comm->local.size;
    MPI_Count total = 0;
    if (counts && !counts->values)
        return fail(MPI_ERR_ARG, "the array of counts is null");
    for (int rank = 0; rank < size; rank++) {
        MPI_Count length = counts ? number_at(*counts, rank) : count;
        if (length < 0 || __builtin_add_overflow(total, length, &total))
            return fail(MPI_ERR_COUNT, "the count for rank %d is not valid: %lld", rank, length);
    }
    bool in_place = !is_inter(comm) && (from == MPI_IN_PLACE || from == to);
    reducing call;
    if (!open_buffer(&call.input, in_place ? to : from, total, type) ||
        !open_buffer(&call.output, to, counts ? number_at(*counts, comm->rank) : count, type) ||
        !find_reducer(&call.how, op, call.input.type))
        return false;

    if (!runs_in_core(self, &call)) {
        call = (reducing){
            .kind = CR_REDUCE_SCATTER, .how = call.how, .input = call.input, .output = call.output};
        call.total = call.input.type->size ? total : 0;
        if (!(call.ends = scratch(self, (size_t)size * sizeof *call.ends)))
            return false;
        for (int rank = 0; rank < size; rank++)
            call.ends[rank] = (rank ? call.ends[rank - 1] : 0) + (counts ? number_at(*counts, rank) : count);
        begin_op(self, CR_ALL_TO_ALL, member_count(comm), member_count(comm));
        sign(self, &call, call.input.bytes);
        describe(self, &call, false);
        return plan_outside_core(self, &call, blocks);
    }
    cr_span input, *pieces = self->spans;
    begin_op(self, CR_REDUCE_SCATTER, size, 1);
    if (!place(self, &input, &call.input, READ) ||
        !place(self, self->op.recv, &call.output, in_place && comm->rank ? WRITE | COPY : WRITE))
        return false;
    for (int rank = 0; rank < size; input.data = displaced(input.data, (MPI_Aint)pieces[rank++].bytes)) {
        pieces[rank].data = input.data;
        pieces[rank].bytes = (size_t)((counts ? number_at(*counts, rank) : count) * call.input.type->size);
        self->op.call.uneven |= pieces[rank].bytes != pieces->bytes;
        if (counts || !rank)
            sign(self, &call, pieces[rank].bytes);
    }
    describe(self, &call, false);
    pieces[comm->rank].reduce = call.how.kernel;
    return seal(self, size + 1);
}

static inline bool plan_reduction(transfer *self, cr_kind kind, const collective *call) {
    const layout *to = &call->to;
    note_use(to, self->comm->local.size);
    return kind == CR_REDUCE_SCATTER
               ? plan_reduce_scatter(self, call->from.address, (void *)to->address, to->count,
                                     to->shape == PLACED_IN_ITEMS ? &to->counts : NULL, to->type, call->op,
                                     call->blocks)
               : plan_whole(self, kind, call->from.address, (void *)to->address, to->count, to->type,
                            call->op, call->root, call->blocks);
}

PLANNER(all_reduce, plan_reduction(self, CR_ALL_REDUCE, call))
PLANNER(reduce, plan_reduction(self, CR_REDUCE, call))
PLANNER(scan, plan_reduction(self, CR_SCAN, call))
PLANNER(exscan, plan_reduction(self, CR_EXSCAN, call))
PLANNER(reduce_scatter, plan_reduction(self, CR_REDUCE_SCATTER, call))

#define REDUCTION(C, D) const void *from, void *to, C count, MPI_Datatype type, MPI_Op op
#define ROOTED(C, D) REDUCTION(C, D), int root
#define UNEVEN(C, D) const void *from, void *to, const C counts[], MPI_Datatype type, MPI_Op op
#define FIELDS(...) .from.address = from, .to = {.address = to, .type = type, __VA_ARGS__}, .op = op

COLLECTIVE(Allreduce, allreduce, REDUCTION, all_reduce, FIELDS(.count = count))
COLLECTIVE(Reduce, reduce, ROOTED, reduce, FIELDS(.count = count), .root = root)
COLLECTIVE(Scan, scan, REDUCTION, scan, FIELDS(.count = count))
COLLECTIVE(Exscan, exscan, REDUCTION, exscan, FIELDS(.count = count))
COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, REDUCTION, reduce_scatter, FIELDS(.count = count))
COLLECTIVE(Reduce_scatter, reduce_scatter, UNEVEN, reduce_scatter,
           FIELDS(.shape = PLACED_IN_ITEMS, .counts = NUMBERS(counts)))
