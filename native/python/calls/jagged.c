/* The exchange under collrt.jagged's collectives. Items travel as their rows and their end offsets, which
 * need one addition on arrival, where lengths would need a difference before and a running sum after. */
#include "python/objects/pickling.h"
#include "python/work/exchange.h"

enum { HEAD, KIND, ENDS, ROWS, SEGMENTS };
enum { OFFSETS_COLUMN, ROWS_COLUMN };

typedef struct {
    int64_t origin, rows; /* where the sender's offsets start, and how many rows they cover */
} head;

_Static_assert(sizeof(head) <= sizeof(cr_segment), "a head takes the room of a segment");

static bool same_bytes(cr_segment one, cr_segment other) {
    return one.bytes == other.bytes && !memcmp(one.data, other.data, one.bytes);
}

/* None if all are this rank's. */
static PyObject *list_kinds(const cr_exchange *core) {
    int sender = 0;
    while (sender < core->senders &&
           same_bytes(core->received[sender].segments[KIND], core->sent->segments[KIND]))
        sender++;
    if (sender == core->senders)
        Py_RETURN_NONE;
    PyObject *kinds = PyList_New(core->senders);
    for (sender = 0; kinds && sender < core->senders; sender++) {
        cr_segment kind = core->received[sender].segments[KIND];
        PyObject *bytes = PyBytes_FromStringAndSize(kind.data, (Py_ssize_t)kind.bytes);
        if (bytes)
            PyList_SET_ITEM(kinds, sender, bytes);
        else
            Py_CLEAR(kinds);
    }
    return kinds;
}

/* Returns the rows, the offsets, each member's number of items, and list_kinds. With other kinds than this
 * rank's, the rows are plain bytes. */
static PyObject *finish(Work *work) {
    const cr_exchange *core = &work->exchange->core;
    column *columns = work->exchange->columns;
    char *arrived = columns[OFFSETS_COLUMN].block, *shifted = arrived;
    if (block_is_shared(arrived) &&
        !(shifted = block_allocate(block_capacity(arrived)))) /* not a page at a time */
        return raise_lacking(block_capacity(arrived));
    PyObject *counts = PyList_New(core->senders), *kinds = counts ? list_kinds(core) : NULL;
    int64_t rows = 0, items = 0;
    size_t bytes = 0;
    for (int sender = 0; kinds && sender < core->senders; sender++) {
        const cr_segment *segments = core->received[sender].segments;
        const head *from = (const head *)segments[HEAD].data;
        int64_t *ends = (int64_t *)segments[ENDS].data, shift = rows - from->origin;
        size_t count = segments[ENDS].bytes / sizeof *ends;
        int64_t *out = (int64_t *)(shifted + ((char *)ends - arrived));
        for (size_t index = 0; (shift || out != ends) && index < count; index++)
            out[index] = ends[index] + shift;
        rows += from->rows;
        items += (int64_t)count;
        bytes += segments[ROWS].bytes;
        PyObject *number = PyLong_FromSize_t(count);
        if (number)
            PyList_SET_ITEM(counts, sender, number);
        else
            Py_CLEAR(kinds);
    }
    if (shifted != arrived)
        block_free(arrived);
    columns[OFFSETS_COLUMN].block = shifted;
    if (!kinds) {
        Py_XDECREF(counts);
        return NULL;
    }
    *(int64_t *)columns[OFFSETS_COLUMN].block = 0;
    if (kinds != Py_None) {
        Py_SETREF(columns[ROWS_COLUMN].dtype, PyArray_DescrFromType(NPY_UINT8));
        columns[ROWS_COLUMN].axes = 1;
        columns[ROWS_COLUMN].swapped = false;
    }
    PyObject *values = exchange_take_column(work, ROWS_COLUMN, kinds == Py_None ? rows : (int64_t)bytes);
    PyObject *offsets = values ? exchange_take_column(work, OFFSETS_COLUMN, items + 1) : NULL;
    return Py_BuildValue("NNNN", values, offsets, counts, kinds);
}

static bool plan(Work *work, PyObject *const *args, bool to_all) {
    view *offsets = exchange_input(work, OFFSETS_COLUMN, args[1], named("offsets"));
    view *rows = offsets ? exchange_input(work, ROWS_COLUMN, args[0], named("the values")) : NULL;
    if (!rows || !exchange_keep(work, Py_NewRef(args[2])))
        return false;
    struct exchange *self = work->exchange;
    if (offsets->element->type != CR_INT64 || !offsets->count || !rows->layout.axes ||
        !PyBytes_Check(args[2]) ||
        ((const int64_t *)offsets->data)[offsets->count - 1] > rows->layout.shape[0])
        return PyErr_Format(PyExc_ValueError, "expected rows, their int64 offsets and their kind");
    self->first_joined = ENDS;
    self->columns[OFFSETS_COLUMN].lead = sizeof(int64_t);

    int payloads = cr_exchange_payloads_sent(&self->core);
    cr_segment *segments = exchange_segments(work);
    head *heads = (head *)(segments + (size_t)payloads * SEGMENTS);
    int64_t *items = (int64_t *)(heads + payloads), *at = (int64_t *)offsets->data;
    *items = (int64_t)offsets->count - 1;
    if (!to_all && !read_split_sizes(args[3], "input_split_sizes", payloads, *items, "items", items))
        return false;
    size_t row_bytes = self->columns[ROWS_COLUMN].row_bytes;
    for (int member = 0; member < payloads; at += items[member++], segments += SEGMENTS) {
        heads[member] = (head){*at, at[items[member]] - *at};
        segments[HEAD] = (cr_segment){(char *)&heads[member], sizeof(head)};
        segments[KIND] = part_memory(args[2]);
        segments[ENDS] = (cr_segment){(char *)(at + 1), (size_t)items[member] * sizeof *at};
        segments[ROWS] =
            (cr_segment){rows->data + (size_t)*at * row_bytes, (size_t)heads[member].rows * row_bytes};
        self->sent[member] = (cr_payload){segments, SEGMENTS, 0};
    }
    return true;
}

/* Takes the rows, their offsets, their kind as bytes, the splits or Ellipsis to send all items to all
 * members, the group and async_op. */
static PyObject *exchange_jagged(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Group *group = has_arguments(count, 6) ? group_resolve(args[4]) : NULL;
    if (!group)
        return NULL;
    bool to_all = args[3] == Py_Ellipsis;
    size_t payloads = to_all ? 1 : (size_t)group->size;
    Work *work =
        exchange_new(group, to_all ? CR_ALL_GATHER : CR_ALL_TO_ALL,
                     to_all ? "jagged.all_gather" : "jagged.all_to_all", 2, payloads * (SEGMENTS + 2), 2);
    if (work)
        work->finish = finish;
    return work ? exchange_issue(plan(work, args, to_all), work, args[5]) : NULL;
}

PyMethodDef jagged_calls[] = {{"exchange_jagged", METHOD(exchange_jagged), METH_FASTCALL, NULL}, {0}};
