/* all_to_all and all_to_all_single. */
#include "python/work/issue.h"

static int64_t rows_of(const view *array) {
    return array->layout.axes ? array->layout.shape[0] : 1;
}

static bool read_splits(Work *work, const view *array, PyObject *splits, const char *name, cr_span *spans) {
    int size = work->group->size;
    int64_t rows = rows_of(array), start = 0, split = rows / size;
    size_t row_bytes = rows ? array->bytes / (size_t)rows : 0;
    if (!splits && rows % size)
        return complain(PyExc_ValueError, named(name),
                        "is needed, since %lld rows do not split evenly over %d ranks", (long long)rows,
                        size);
    for (int member = 0; member < size; member++, start += split) {
        /* The length is read each time, since an item's __index__ could change the list. */
        if (splits && PySequence_Fast_GET_SIZE(splits) != size)
            return complain(PyExc_ValueError, named(name),
                            "must have one entry for each of %d ranks, not %zd", size,
                            PySequence_Fast_GET_SIZE(splits));
        if (splits && !parse_integer(PySequence_Fast_GET_ITEM(splits, member), (label){name, member}, &split))
            return false;
        if (split < 0)
            return complain(PyExc_ValueError, (label){name, member}, "is negative: %lld", (long long)split);
        if (split > rows - start)
            return complain(PyExc_ValueError, named(name), "adds up to more than the array's %lld rows",
                            (long long)rows);
        plan_span(work, &spans[member], array, (size_t)start * row_bytes, (size_t)split * row_bytes);
        spans[member].form = (uint64_t)split;
    }
    return start == rows ||
           complain(PyExc_ValueError, named(name), "adds up to %lld, but the array has %lld rows",
                    (long long)start, (long long)rows);
}

/* As in PyTorch, an empty list is an even split too. */
static bool add_splits(Work *work, const view *array, PyObject *argument, const char *name, cr_span *spans) {
    if (!argument || argument == Py_None)
        return read_splits(work, array, NULL, name, spans);
    if (!is_list(argument) && !PySequence_Check(argument))
        return complain(PyExc_TypeError, named(name), "must be a sequence of integers, not %s",
                        Py_TYPE(argument)->tp_name);
    PyObject *splits = is_list(argument)
                           ? Py_NewRef(argument)
                           : PySequence_Fast(argument, "split sizes must be a sequence of integers");
    bool read =
        splits && read_splits(work, array, PySequence_Fast_GET_SIZE(splits) ? splits : NULL, name, spans);
    Py_XDECREF(splits);
    return read;
}

static bool plan_single(Work *work, PyObject *const *given) {
    cr_op *op = &work->op;
    view *output = plan_add(work, given[0], WRITE | RESULT, named("output"));
    view *input = output ? plan_add(work, given[1], READ, named("input")) : NULL;
    if (!input || !same_dtype(output, named("output"), input, "input"))
        return false;
    if (!same_shape(output, 1, input, 1))
        return complain_of_shape(output, named("output"), "have rows like those of the input, whose shape is",
                                 input);
    if (!add_splits(work, output, given[2], "output_split_sizes", op->recv) ||
        !add_splits(work, input, given[3], "input_split_sizes", op->send))
        return false;
    plan_sign(work, input, 1);
    int rank = work->group->rank;
    return op->send[rank].form == op->recv[rank].form ||
           complain(PyExc_ValueError, named("this rank"), "sends itself %llu rows but expects %llu",
                    (unsigned long long)op->send[rank].form, (unsigned long long)op->recv[rank].form);
}

static CR_HOT CALL(all_to_all_single) {
    static parameters expected = {
        "all_to_all_single()",
        2,
        {"output", "input", "output_split_sizes", "input_split_sizes", "group", "async_op"},
        {0}};
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[4]) : NULL;
    Work *work = group ? plan_new(group, CR_ALL_TO_ALL_SINGLE, 2, 1, group->size, group->size) : NULL;
    return work ? issue_if(plan_single(work, given), work, given[5]) : NULL;
}

static bool add_list(Work *work, PyObject *argument, const char *name, int role, cr_span *spans) {
    PyObject *items = parse_list(argument, named(name), work->group->size);
    bool planned = items;
    for (int member = 0; planned && member < work->group->size; member++) {
        view *piece = plan_add(work, PyTuple_GET_ITEM(items, member), role, (label){name, member});
        if ((planned = piece) && piece->bytes) { /* all empty pieces are alike */
            plan_span(work, &spans[member], piece, 0, piece->bytes);
            spans[member].form = form_of(piece);
        }
    }
    Py_XDECREF(items);
    return planned;
}

static bool own_pieces_agree(const Work *work) {
    int rank = work->group->rank;
    const view *output = &work->views[rank], *input = output + work->group->size;
    label name = {"outputs", rank};
    return !(output->bytes || input->bytes) ||
           (same_dtype(output, name, input, "what this rank sends itself") &&
            (same_shape(output, 0, input, 0) ||
             complain_of_shape(output, name, "have the shape of what this rank sends itself,", input)));
}

static CALL(all_to_all) {
    static parameters expected = {"all_to_all()", 2, {"outputs", "inputs", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[2]) : NULL;
    Work *work = group ? plan_new(group, CR_ALL_TO_ALL, 2 * group->size, 1, group->size, group->size) : NULL;
    if (!work)
        return NULL;
    return issue_if(add_list(work, given[0], "outputs", WRITE | RESULT, work->op.recv) &&
                        add_list(work, given[1], "inputs", READ, work->op.send) && own_pieces_agree(work),
                    work, given[3]);
}

PyMethodDef exchange_calls[] = {
    ENTRY("all_to_all_single", all_to_all_single,
          "output, input, output_split_sizes=None, input_split_sizes=None, group=None, async_op=False",
          "Send each rank its rows of `input`, and receive each rank's rows in `output`. The splits count "
          "rows\n"
          "along axis 0; None is an even split."),
    ENTRY("all_to_all", all_to_all, "outputs, inputs, group=None, async_op=False",
          "Send `inputs[r]` to the group's rank r, and receive `outputs[r]` from it."),
    {0},
};
