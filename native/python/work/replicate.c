#include "python/work/replicate.h"
#include "python/arrays/results.h"
#include "python/work/replica.h"

static cr_step plan_copying(Work *work) {
    struct replica *self = work->replica;
    cr_op *op = &work->op;
    self->copies = true;
    op->bytes = self->bytes;
    work->stream_count = 1;
    if (self->kind == REPLICA_ASSEMBLED)
        return CR_FINISHED;
    if (self->kind == REPLICA_IN_PLACE)
        return plan_step(op, self->planned_kind, self->root, self->planned_span, self->planned_span);
    if (!(self->result = block_allocate(self->bytes))) {
        op->run.lacking = self->bytes;
        return CR_FAILED;
    }
    self->spans[0] = self->spans[1] =
        (cr_span){self->result, self->bytes, .form = self->planned_span->form, .reduce = self->reduce};
    if (self->kind == REPLICA_REDUCED) {
        self->spans[0].data = self->input;
        work->stream_count = 2;
    } else if (self->input) {
        memcpy(self->result, self->input, work->consumed = self->bytes);
    }
    return plan_step(op, self->planned_kind, self->root, self->spans, self->spans + work->stream_count - 1);
}

/* Each member reduces a slice of the next part straight into the result. */
static cr_step plan_reducing(Work *work, char *result) {
    struct replica *self = work->replica;
    int size = work->group->size;
    cr_span *spans = self->sharing->spans;
    size_t end = cr_min(self->done + REDUCED_RINGS * work->group->ring_bytes, self->bytes);
    size_t slice = cr_round_up((end - self->done + (size_t)size - 1) / (size_t)size, 64);
    work->op.bytes = self->bytes;
    for (int member = 0; member < size; member++) {
        size_t bytes = cr_min(slice, end - self->done);
        spans[member] = (cr_span){self->input + self->done, bytes, .reduce = self->reduce};
        if (member == work->group->rank)
            spans[size] = (cr_span){.data = result + self->done, .bytes = bytes};
        self->done += bytes;
    }
    work->stream_count = size + 1;
    return plan_step(&work->op, CR_REDUCE_SCATTER, CR_ANY_RANK, spans, spans + size);
}

static cr_step fill(Work *work) {
    struct replica *self = work->replica;
    if (!self->result)
        self->result = shared_block_cut(self->sharing->block, BLOCK_HEADER_BYTES, self->bytes);
    char *result = sharing_region(self->sharing, 0) + BLOCK_HEADER_BYTES;
    work->consumed = self->done;
    if (self->kind == REPLICA_REDUCED && self->done < self->bytes)
        return plan_reducing(work, result);
    if (self->kind == REPLICA_BROADCAST && self->input)
        sharing_write(self->sharing, &work->op, result, self->input, work->consumed = self->bytes);
    if (self->kind == REPLICA_ASSEMBLED && self->box_items) {
        cr_strided box = *self->box;
        box.data = result + (uintptr_t)box.data;
        cr_unpack(&box, self->input, 0, self->box_items);
    }
    work->stream_count = 1;
    return sharing_close(self->sharing, &work->op);
}

static cr_step next_step(cr_op *op) {
    Work *work = work_of(op);
    struct replica *self = work->replica;
    sharing *shared = self->sharing;
    if (self->copies || (shared && shared->phase == SHARING_CLOSES))
        return CR_FINISHED;
    if (!self->vote)
        return plan_copying(work);
    if (shared->phase != SHARING_SETTLED) {
        cr_step step = shared->phase == SHARING_NEW
                           ? sharing_offer(shared, op, BLOCK_HEADER_BYTES + self->bytes, 0)
                           : sharing_next(shared, op);
        work->stream_count = shared->streams;
        if (step != CR_FINISHED)
            return step;
    }
    return shared->block ? fill(work) : plan_copying(work);
}

/* The call's kind is about to change, and its description must not. */
static void fix_description(cr_call *call) {
    char text[CR_DESCRIPTION_BYTES];
    cr_describe(call, text);
    snprintf(call->name, sizeof call->name, "%.*s", (int)sizeof call->name - 1, text);
    call->is_template = true;
}

static struct replica *plan_vote(Work *work, replica_kind kind, size_t bytes) {
    static const share_purpose purposes[] = {[REPLICA_REDUCED] = SHARE_REDUCED,
                                             [REPLICA_BROADCAST] = SHARE_BROADCAST,
                                             [REPLICA_ASSEMBLED] = SHARE_GATHERED};
    struct replica *self = work->replica = PyMem_Calloc(1, sizeof *self);
    Group *group = work->group;
    cr_op *op = &work->op;
    if (!self)
        return (struct replica *)PyErr_NoMemory();
    *self = (struct replica){kind, .bytes = bytes, .planned_kind = op->call.kind, .root = op->root,
                             .planned_span = op->send};
    if (kind != REPLICA_IN_PLACE)
        self->sharing = sharing_new(group_home(group), purposes[kind], group->rank, group->size);
    self->vote = self->sharing != NULL;
    *self->spans = (cr_span){(char *)&self->vote, 1, .reduce = group->kernels->reduce[CR_UINT8][CR_MIN]};
    fix_description(&op->call);
    plan_step(op, CR_ALL_REDUCE, CR_ANY_RANK, self->spans, self->spans);
    op->next_step = next_step;
    op->bytes = bytes;
    work->stream_count = 1;
    return self;
}

CR_NOINLINE bool replicate_in_place(Work *work) {
    return plan_vote(work, REPLICA_IN_PLACE, work->op.send->bytes);
}

static PyObject *finish(Work *work) {
    struct replica *self = work->replica;
    char *block = self->result;
    if (!block)
        Py_RETURN_NONE;
    self->result = NULL;
    PyObject *array = array_from_block(block, self->dtype, self->axes, self->shape);
    if (array && self->swapped)
        Py_SETREF(array, PyArray_Byteswap((PyArrayObject *)array, true));
    return array;
}

static struct replica *plan_result(Work *work, replica_kind kind, const view *input, int axes,
                                   const int64_t *shape) {
    size_t bytes = input->element->bytes;
    for (int axis = 0; axis < axes; axis++)
        bytes *= (size_t)shape[axis];
    struct replica *self = plan_vote(work, kind, bytes);
    if (!self)
        return NULL;
    self->input = input->data;
    self->dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR((PyArrayObject *)input->source));
    for (self->axes = 0; self->axes < axes; self->axes++)
        self->shape[self->axes] = shape[self->axes];
    work->finish = finish;
    return self;
}

bool replicate_input(Work *work, const view *input, cr_reduce_fn *reduce) {
    replica_kind kind = work->op.call.kind == CR_BROADCAST ? REPLICA_BROADCAST : REPLICA_REDUCED;
    struct replica *self = plan_result(work, kind, input, input->layout.axes, input->layout.shape);
    if (!self)
        return false;
    self->reduce = reduce;
    self->swapped = input->layout.swap_bytes;
    if (kind == REPLICA_BROADCAST && self->root != work->group->rank)
        self->input = NULL;
    return true;
}

bool replicate_boxes(Work *work, const view *input, const cr_strided *box, int axes, const int64_t *shape) {
    struct replica *self = plan_result(work, REPLICA_ASSEMBLED, input, axes, shape);
    if (self) {
        self->box = box;
        self->box_items = input->count;
    }
    return self;
}
