#include "python/work/writers.h"
#include "python/arrays/tensors.h"
#include "python/work/handle.h"
#include "python/work/operation.h"

#include <search.h>

#define OVERLAP_EFFORT 10000 /* for NumPy's exact test, which assumes an overlap when it gives up */

static int by_address(const void *left, const void *right) {
    const interval *a = left, *b = right;
    return (a->low >= b->high) - (b->low >= a->high);
}

/* Calls `visit` on the memory that the work writes, until it returns something other than 0. */
static int each_output(const Work *work, int visit(const cr_strided *output, void *context), void *context) {
    if (work->planned) /* an operation stands for that plan */
        return each_output(work->planned, visit, context);
    int result = 0;
    if (work->lingers || work_is_message(work)) /* a new result has no readers yet, and a message no turn */
        return 0;
    for (const view *array = work->views; array < work->views + work->view_count && !result; array++)
        if ((array->role & WRITE) && array->bytes && !array->needs_stage)
            result = visit(
                &(cr_strided){array->data, 1, 0, 1, &(int64_t){(int64_t)array->bytes}, &(int64_t){1}, NULL},
                context);
    for (int index = 0; index < work->op.stage_count && !result; index++)
        if (work->op.stages[index].written)
            result = visit(&work->op.stages[index].array, context);
    return result;
}

/* A tracker's `written` is a tree of disjoint intervals that cover what its pending calls write. It spares
 * most queries a look at each of those calls, and is brought up to date only for a query. */
static int add_to_index(const cr_strided *output, void *context) {
    CallTracker *tracker = context;
    interval *merged = malloc(sizeof *merged);
    if (!merged)
        return -1;
    *merged = bounds_of(output);
    for (interval **node; (node = tfind(merged, &tracker->written, by_address));) {
        interval *old = *node;
        *merged = (interval){cr_min(merged->low, old->low), cr_max(merged->high, old->high)};
        tdelete(old, &tracker->written, by_address);
        free(old);
    }
    if (tsearch(merged, &tracker->written, by_address))
        return 0;
    free(merged);
    return -1;
}

static void clear_index(CallTracker *tracker) {
    tdestroy(tracker->written, free);
    tracker->written = NULL;
    tracker->indexed = 0;
    for (Work *work = tracker->oldest; work; work = work->newer)
        work->indexed = false;
}

static bool may_be_written(CallTracker *tracker, const cr_strided *input) {
    if (tracker->indexed > 2 * tracker->pending + 64) /* most of those have ended */
        clear_index(tracker);
    for (Work *work = tracker->newest; work && !work->indexed; work = work->older) {
        work->indexed = true;
        tracker->indexed++;
        if (work->pending && each_output(work, add_to_index, tracker))
            return true;
    }
    interval bounds = bounds_of(input);
    return tfind(&bounds, &tracker->written, by_address);
}

static PyObject *as_ndarray(const cr_strided *layout) {
    return PyArray_New(&PyArray_Type, layout->axes, layout->shape, NPY_VOID, layout->strides, layout->data,
                       (int)layout->item_bytes, 0, NULL);
}

/* Two columns of one matrix have the same bounds, and a needless wait could deadlock. */
static int overlaps(const cr_strided *output, void *input) {
    interval one = bounds_of(output), other = bounds_of(input);
    if (by_address(&one, &other))
        return 0;
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *shared = numpy ? PyObject_CallMethod(numpy, "may_share_memory", "NNi", as_ndarray(output),
                                                   as_ndarray(input), OVERLAP_EFFORT)
                             : NULL;
    Py_XDECREF(numpy);
    Py_XDECREF(shared);
    return shared ? shared == Py_True : -1;
}

static bool await_in(CallTracker *tracker, const cr_strided *input) {
    if (tracker->process != this_process || !tracker->pending || !may_be_written(tracker, input))
        return true;
    clear_index(tracker);
    PyObject *works = tracker_unfinished(tracker, NULL);
    bool undisturbed = works;
    for (Py_ssize_t index = 0; undisturbed && index < PyList_GET_SIZE(works); index++) {
        Work *work = (Work *)PyList_GET_ITEM(works, index);
        bool comes_later = work->parked && this_thread_holds(work->group);
        int found = work->pending && !comes_later ? each_output(work, overlaps, (void *)input) : 0;
        undisturbed = !found || (found > 0 && work_succeeds(work, NULL));
    }
    Py_XDECREF(works);
    return undisturbed;
}

CR_NOINLINE bool await_writers_of_view(const view *array) {
    bool undisturbed = true;
    for (CallTracker *tracker = trackers, *next; tracker && array->bytes && undisturbed; tracker = next) {
        Py_INCREF(tracker);
        undisturbed = await_in(tracker, &array->layout);
        next = tracker->next;
        Py_DECREF(tracker);
    }
    return undisturbed;
}

static PyObject *memory_of(PyObject *object) {
    if (PyArray_Check(object)) /* without its subclass, which may have a mask */
        return PyArray_View((PyArrayObject *)object, NULL, &PyArray_Type);
    if (is_tensor(object))
        return (PyObject *)pointer_from_tensor(object, TENSOR_FOR_BACKEND | TENSOR_AS_STORED, named("x"));
    return PyObject_CheckBuffer(object) && !PyBytes_Check(object) ? Py_NewRef(object) : NULL;
}

PyObject *await_writers(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!any_call_pending())
        Py_RETURN_NONE;
    view array = {0};
    PyObject *memory = memory_of(object);
    bool opened = memory && view_open(&array, memory, READ, named("x"));
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear(); /* then no call can have taken it either */
    bool undisturbed = opened ? await_writers_of_view(&array) : !PyErr_Occurred();
    view_release(&array);
    Py_XDECREF(memory);
    return undisturbed ? Py_NewRef(Py_None) : NULL;
}
