/* Reduce, all-reduce, reduce-scatter and the scans (MPI 3.1, sections 5.9 to 5.11). All apply the reduction
 * in rank order, so results are bitwise reproducible and a user's function need not commute.
 *
 * The core runs a predefined reduction if its elements divide 16 bytes. Any other, and any across an
 * intercommunicator, is sliced: an all-to-all gives each rank one slice of all inputs, the rank reduces it,
 * and a second all-to-all delivers the results. A rank then moves and stores about one input's bytes. */
#include "mpi/collectives/collective.h"

typedef struct {
    cr_kind kind;
    int root;
    reduction how;
    buffer input, output; /* either is empty on a rank that has none */
    MPI_Count total;      /* items in an input */
    MPI_Count *ends;      /* of each rank's piece of a sliced reduce-scatter */
    side first, second;   /* the peers in the two steps */
    cr_span result;
    char *slots, *scratch; /* a slot for each input's slice, which then holds the result up to that input */
    size_t slot_bytes;
} reducing;

typedef struct {
    MPI_Count start, end;
} range;

/* The items that a rank reduces, on a side of that size. */
static range slice_of(const reducing *call, int rank, int size) {
    MPI_Count length = (call->total + size - 1) / size;
    return (range){(MPI_Count)cr_min((size_t)(rank * length), (size_t)call->total),
                   (MPI_Count)cr_min((size_t)((rank + 1) * length), (size_t)call->total)};
}

/* The items of the result that a rank gets. */
static range share_of(const reducing *call, int rank) {
    if (call->kind == CR_REDUCE_SCATTER)
        return (range){rank ? call->ends[rank - 1] : 0, call->ends[rank]};
    bool nothing = call->kind == CR_REDUCE ? rank != call->root : call->kind == CR_EXSCAN && rank == 0;
    return (range){0, nothing ? 0 : call->total};
}

/* The part of `held`, which lies at `data`, that is also in `other`. */
static cr_span common_part(const reducing *call, char *data, range held, range other) {
    MPI_Count start = held.start > other.start ? held.start : other.start;
    MPI_Count end = held.end < other.end ? held.end : other.end, size = call->input.type->size;
    return start < end ? (cr_span){.data = data + (start - held.start) * size,
                                   .bytes = (size_t)((end - start) * size)}
                       : (cr_span){0};
}

static char *slot(const reducing *call, int index) {
    return call->slots + (size_t)index * call->slot_bytes;
}

static cr_step deliver_results(cr_op *op) {
    transfer *self = (transfer *)op;
    const reducing *call = self->steps;
    const communicator *comm = self->comm;
    range own = call->slots ? slice_of(call, comm->rank, comm->local.size) : (range){0};
    range share =
        call->result.bytes ? share_of(call, call->root == MPI_ROOT ? MPI_ROOT : comm->rank) : (range){0};
    for (int index = 1; own.start < own.end && index < call->first.size; index++)
        combine(&call->how, call->input.type, own.end - own.start, slot(call, index - 1), slot(call, index),
                call->scratch);
    memset(self->spans, 0, 2 * (size_t)member_count(comm) * sizeof(cr_span));
    for (int peer = 0; peer < call->second.size; peer++) {
        int last = call->kind == CR_SCAN             ? peer
                   : call->kind == CR_EXSCAN && peer ? peer - 1
                                                     : call->first.size - 1;
        if (call->slots)
            op->send[call->second.first + peer] =
                common_part(call, slot(call, last), own, share_of(call, peer));
        op->recv[call->second.first + peer] =
            common_part(call, call->result.data, share, slice_of(call, peer, call->second.size));
    }
    op->next_step = NULL;
    return CR_ADVANCED;
}

/* The ranks that get the results do the reducing, except in a reduce, whose root alone knows the count. */
static bool plan_sliced(transfer *self, const reducing *given) {
    const communicator *comm = self->comm;
    reducing *call = self->steps = scratch(self, sizeof *call);
    if (!call)
        return false;
    *call = *given;
    call->first = call->kind == CR_REDUCE ? comm->local : comm->remote;
    call->second = call->kind == CR_REDUCE ? comm->remote : comm->local;
    cr_op *op = &self->op;
    cr_span input;
    op->next_step = deliver_results;
    buffer keeps_type = {.type = call->input.type};
    if (!place(self, &input, &call->input, READ) || !place(self, &call->result, &call->output, WRITE) ||
        !stage_buffer(self, &keeps_type, 0, NULL))
        return false;
    if (input.bytes) {
        range own = slice_of(call, comm->rank, comm->local.size), all = {0, call->total};
        call->slot_bytes = cr_round_up((size_t)((own.end - own.start) * call->input.type->size), 16);
        if (!(call->slots = scratch(self, call->slot_bytes * (size_t)call->first.size)) ||
            !(call->scratch =
                  scratch(self, combine_scratch_bytes(&call->how, call->input.type, own.end - own.start))))
            return false;
        for (int peer = 0; peer < call->first.size; peer++) {
            op->send[call->first.first + peer] =
                common_part(call, input.data, all, slice_of(call, peer, call->first.size));
            op->recv[call->first.first + peer] = common_part(call, slot(call, peer), own, own);
        }
    }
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

static bool plan_whole(transfer *self, cr_kind kind, const void *from, void *to, MPI_Count count,
                       MPI_Datatype type, MPI_Op op, int root) {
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
        !find_reduction(&call.how, op, call.input.type))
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
        return plan_sliced(self, &call);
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
static bool plan_reduce_scatter(transfer *self, const void *from, void *to, MPI_Count count,
                                const numbers *counts, MPI_Datatype type, MPI_Op op) {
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
        !find_reduction(&call.how, op, call.input.type))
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
        return plan_sliced(self, &call);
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

#define REDUCTION(C, D) const void *from, void *to, C count, MPI_Datatype type, MPI_Op op
#define ROOTED(C, D) REDUCTION(C, D), int root
#define UNEVEN(C, D) const void *from, void *to, const C counts[], MPI_Datatype type, MPI_Op op

COLLECTIVE(Allreduce, allreduce, REDUCTION, plan_whole(self, CR_ALL_REDUCE, from, to, count, type, op, 0))
COLLECTIVE(Reduce, reduce, ROOTED, plan_whole(self, CR_REDUCE, from, to, count, type, op, root))
COLLECTIVE(Scan, scan, REDUCTION, plan_whole(self, CR_SCAN, from, to, count, type, op, 0))
COLLECTIVE(Exscan, exscan, REDUCTION, plan_whole(self, CR_EXSCAN, from, to, count, type, op, 0))
COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, REDUCTION,
           plan_reduce_scatter(self, from, to, count, NULL, type, op))
COLLECTIVE(Reduce_scatter, reduce_scatter, UNEVEN,
           plan_reduce_scatter(self, from, to, 0, &NUMBERS(counts), type, op))
