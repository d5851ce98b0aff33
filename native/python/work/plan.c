#include "python/work/plan.h"
#include "python/arrays/results.h"

Work *plan_new(Group *group, cr_kind kind, Py_ssize_t views, Py_ssize_t width, int send_streams,
               int recv_streams) {
    size_t spans = (size_t)width * (size_t)(send_streams + recv_streams);
    if (views > INT_MAX || spans > INT_MAX)
        return (Work *)PyErr_Format(PyExc_ValueError, "too many arrays for one call");
    Work *work = work_allocate((size_t)views * sizeof(view) + spans * sizeof(cr_span));
    if (!work)
        return NULL;
    work->group = (Group *)Py_NewRef(group);
    work->views = (view *)work->storage;
    memset(&work->view_count, 0, offsetof(Work, storage) - offsetof(Work, view_count));
    work->stream_count = send_streams + recv_streams;

    cr_op_init(&work->op, kind, (cr_span *)(work->views + views), (int)width, send_streams, recv_streams);
    return work;
}

CR_HOT view *plan_add(Work *work, PyObject *source, int role, label name) {
    view *array = &work->views[work->view_count++];
    return view_open(array, source, role, name) ? array : NULL;
}

/* Staging may still move the view, so until plan_finish a span has its number, from 1, and a place in it. */
void plan_span(const Work *work, cr_span *span, const view *array, size_t start, size_t bytes) {
    span->offset = bytes ? (size_t)(array - work->views) + 1 : 0;
    span->data = (char *)(uintptr_t)(bytes ? start : 0);
    span->bytes = bytes;
}

void plan_sign(Work *work, const view *array, int first_axis) {
    cr_op_sign_array(&work->op, array->element, array->layout.shape, array->layout.axes, first_axis);
}

/* A staged array is read before the call and written after it, so only the others can get in each other's
 * way. An input that is exactly the rank's own piece of the output is used where it is. */
static bool used_where_it_is(const view *array) {
    return array->bytes && !array->needs_stage && !array->in_place;
}

static bool may_overlap(const Work *work) {
    uintptr_t low[] = {UINTPTR_MAX, UINTPTR_MAX}, high[] = {0, 0};
    for (const view *array = work->views; array < work->views + work->view_count; array++) {
        for (int side = 0; side < 2; side++) {
            if ((array->role & (side ? WRITE : READ)) && used_where_it_is(array)) {
                low[side] = cr_min(low[side], (uintptr_t)array->data);
                high[side] = cr_max(high[side], (uintptr_t)array->data + array->bytes);
            }
        }
    }
    return low[0] < high[1] && low[1] < high[0];
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)(*(view *const *)left)->data, b = (uintptr_t)(*(view *const *)right)->data;
    return (a > b) - (a < b);
}

/* Stages every array that is read and shares bytes with another that is written. */
static CR_NOINLINE bool stage_overlaps(Work *work) {
    view **sorted = PyMem_New(view *, (size_t)work->view_count);
    if (!sorted)
        return PyErr_NoMemory();
    int count = 0;
    for (int index = 0; index < work->view_count; index++)
        if (used_where_it_is(&work->views[index]))
            sorted[count++] = &work->views[index];
    qsort(sorted, (size_t)count, sizeof *sorted, by_address);
    uintptr_t written_until = 0, written_from = UINTPTR_MAX;
    for (int index = 0; index < count; index++) {
        view *up = sorted[index], *down = sorted[count - 1 - index];
        up->needs_stage |= (up->role & READ) && (uintptr_t)up->data < written_until;
        down->needs_stage |= (down->role & READ) && (uintptr_t)down->data + down->bytes > written_from;
        if (up->role & WRITE)
            written_until = cr_max(written_until, (uintptr_t)up->data + up->bytes);
        if (down->role & WRITE)
            written_from = (uintptr_t)down->data;
    }
    PyMem_Free(sorted);
    return true;
}

/* The column blocks of a redistribution are the usual strided input, and large, so all_to_all packs its
 * inputs as it sends them. That needs chunks of whole items, and no output within the input's bounds. */
static bool packed_on_the_way(const Work *work, const view *array) {
    const cr_strided *layout = &array->layout;
    const Group *group = work->group;
    if (work->op.call.kind != CR_ALL_TO_ALL || (array->role & WRITE) ||
        !group->backend->packs_strided_inputs || group->size == 1 || 64 % layout->item_bytes)
        return false;
    interval bounds = bounds_of(layout);
    for (const view *output = work->views; output < work->views + group->size; output++)
        if (used_where_it_is(output) && bounds.low < (uintptr_t)output->data + output->bytes &&
            (uintptr_t)output->data < bounds.high)
            return false;
    return true;
}

/* The stages keep their own copy of shapes and strides, which an ndarray's owner may change at any time. */
static CR_NOINLINE bool make_stages(Work *work, size_t count, size_t axes) {
    cr_op *op = &work->op;
    if (!(op->stages = PyMem_Malloc(count * sizeof(cr_stage) + 2 * axes * sizeof(int64_t))))
        return PyErr_NoMemory();
    int64_t *numbers = (int64_t *)(op->stages + count);
    for (view *array = work->views; array < work->views + work->view_count; array++) {
        if (!array->needs_stage)
            continue;
        cr_strided layout = array->layout;
        for (int axis = 0; axis < layout.axes; axis++) {
            numbers[axis] = layout.shape[axis];
            numbers[layout.axes + axis] = layout.strides[axis];
        }
        layout.shape = numbers;
        layout.strides = numbers + layout.axes;
        numbers += 2 * layout.axes;
        cr_stage *stage = &op->stages[op->stage_count++];
        *stage = (cr_stage){.array = layout, .count = array->count};
        if (packed_on_the_way(work, array)) {
            op->send[array - work->views - work->group->size].strided = &stage->array;
            array->data = NULL;
            continue;
        }
        if (!(array->packed = byte_array_new(array->bytes)))
            return false;
        stage->packed = array->data = PyArray_BYTES((PyArrayObject *)array->packed);
        stage->read = (array->role & READ) || work->group->backend->echoes;
        stage->written = array->role & WRITE;
    }
    return true;
}

CR_HOT bool plan_finish(Work *work) {
    cr_op *op = &work->op;
    if (work->view_count > 1 && may_overlap(work) && !stage_overlaps(work))
        return false;
    size_t stages = 0, axes = 0, bytes = 0;
    for (const view *array = work->views; array < work->views + work->view_count; array++) {
        bytes += array->bytes;
        stages += array->needs_stage;
        axes += array->needs_stage ? (size_t)array->layout.axes : 0;
    }
    if (stages && !make_stages(work, stages, axes))
        return false;

    for (cr_span *span = op->send; span < op->send + (size_t)work->stream_count * (size_t)op->width; span++)
        if (span->offset)
            span->data = work->views[span->offset - 1].data + (uintptr_t)span->data;
    cr_op_seal(op, work->stream_count);
    op->bytes = bytes;
    return true;
}
