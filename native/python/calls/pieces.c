/* The calls with one array on one side and a piece for each rank on the other: all_gather and gather,
 * reduce_scatter and scatter. The pieces are a list, or one array cut along axis 0. */
#include "python/calls/user_reduction.h"

typedef struct {
    PyObject *source;
    label name;
    int role;
    cr_span *spans; /* the first member's; the next member's is a stream further */
} side;

static bool is_rooted(const Work *work) {
    return work->op.root != CR_ANY_RANK;
}

/* The part of `array` that has the shape of `model`. In a gather or scatter only the root knows all shapes,
 * so they are not in the signature, and each pair of members compares the forms of its piece. */
static void plan_piece(const Work *work, cr_span *span, const view *array, size_t start, const view *model) {
    plan_span(work, span, array, start, model->bytes);
    if (is_rooted(work) && model->bytes)
        span->form = form_of(model);
}

static bool holds_pieces(const view *whole, const view *unit, int size) {
    if (!whole->layout.axes)
        return !unit->layout.axes && size == 1;
    int64_t rows = whole->layout.shape[0];
    bool stacked = rows == size && same_shape(whole, 1, unit, 0);
    return stacked ||
           (unit->layout.axes && rows == size * unit->layout.shape[0] && same_shape(whole, 1, unit, 1));
}

/* Lets the input be the rank's own piece of the output, or the reverse, without a copy. */
static void allow_in_place(const Work *work, view *unit, view *holder, size_t start) {
    if (work->op.width == 1 && !unit->needs_stage && !holder->needs_stage &&
        (uintptr_t)unit->data == (uintptr_t)holder->data + start)
        (unit->role & READ ? unit : holder)->in_place = true;
}

static bool add_cut_array(Work *work, side pieces, view *unit, label unit_name) {
    const Group *group = work->group;
    view *whole = plan_add(work, pieces.source, pieces.role, pieces.name);
    if (!whole || !same_dtype(whole, pieces.name, unit, unit_name.name))
        return false;
    if (!holds_pieces(whole, unit, group->size)) {
        char expectation[96];
        snprintf(expectation, sizeof expectation, "be %d arrays, concatenated or stacked on axis 0, of shape",
                 group->size);
        return complain_of_shape(whole, pieces.name, expectation, unit);
    }
    for (int member = 0; member < group->size; member++)
        plan_piece(work, pieces.spans + member * work->op.width, whole, (size_t)member * unit->bytes, unit);
    allow_in_place(work, unit, whole, (size_t)group->rank * unit->bytes);
    if (!is_rooted(work))
        plan_sign(work, unit, 0);
    return true;
}

static CR_NOINLINE bool add_listed_arrays(Work *work, side pieces, PyObject *items, view *unit,
                                          label unit_name) {
    const Group *group = work->group;
    bool uneven = false;
    view *first = &work->views[work->view_count];
    for (int member = 0; member < group->size; member++) {
        label name = pieces.name.index < 0 ? (label){pieces.name.name, member} : pieces.name;
        view *piece = plan_add(work, PyTuple_GET_ITEM(items, member), pieces.role, name);
        if (!piece || !same_dtype(piece, name, unit, unit_name.name))
            return false;
        if (!same_shape(piece, 0, unit, 0)) {
            if (member == group->rank)
                return complain_of_shape(piece, name, "have the shape of this rank's own array,", unit);
            uneven = true;
        }
        plan_piece(work, pieces.spans + member * work->op.width, piece, 0, piece);
    }
    allow_in_place(work, unit, first + group->rank, 0);
    if (is_rooted(work))
        return true;
    /* A list of equal pieces is the same call as one array of them. */
    for (int member = 0; member < (uneven ? group->size : 1); member++)
        plan_sign(work, first + member, 0);
    work->op.call.uneven |= uneven;
    return true;
}

/* `pieces.source` is NULL on the ranks of a gather or scatter that have none. */
static bool add_sides(Work *work, side own, side pieces) {
    view *unit = plan_add(work, own.source, own.role, own.name);
    if (!unit)
        return false;
    plan_piece(work, own.spans, unit, 0, unit);
    if (is_rooted(work)) /* only the dtype */
        plan_sign(work, unit, unit->layout.axes);
    if (work->op.call.kind == CR_REDUCE_SCATTER &&
        !assign_kernel(work, &pieces.spans[work->group->rank * work->op.width], unit))
        return false;
    if (!pieces.source)
        return true;
    if (!is_list(pieces.source))
        return add_cut_array(work, pieces, unit, own.name);
    PyObject *items = parse_list(pieces.source, pieces.name, work->group->size);
    bool planned = items && add_listed_arrays(work, pieces, items, unit, own.name);
    Py_XDECREF(items);
    return planned;
}

static Py_ssize_t views_for(const Group *group, PyObject *pieces) {
    return 1 + (pieces && is_list(pieces) ? group->size : 1);
}

static CR_HOT_SHARED PyObject *unrooted(cr_kind kind, Group *group, PyObject *const *outputs,
                                        PyObject *const *inputs, Py_ssize_t width, bool coalesced,
                                        PyObject *reduction, PyObject *async) {
    bool gathers = kind == CR_ALL_GATHER;
    Py_ssize_t views = 0;
    for (Py_ssize_t index = 0; index < width; index++)
        views += views_for(group, gathers ? outputs[index] : inputs[index]);
    Work *work =
        plan_new(group, kind, views, width ? width : 1, gathers ? 1 : group->size, gathers ? group->size : 1);
    bool planned = work && parse_any_reduction(work, reduction);
    for (Py_ssize_t index = 0; planned && index < width; index++) {
        side out = {outputs[index], coalesced ? (label){"outputs", index} : named("output"), WRITE | RESULT,
                    work->op.recv + index};
        side in = {inputs[index], coalesced ? (label){"inputs", index} : named("input"), READ,
                   work->op.send + index};
        planned = gathers ? add_sides(work, in, out) : add_sides(work, out, in);
    }
    if (planned && coalesced)
        work->op.call.arrays = (uint32_t)width;
    return issue_reduction_if(planned, work, reduction, async);
}

static PyObject *coalesce(cr_kind kind, PyObject *const *given, PyObject *reduction, PyObject *group_argument,
                          PyObject *async) {
    Group *group = group_resolve(group_argument);
    PyObject *inputs = group ? parse_list(given[1], named("inputs"), -1) : NULL;
    PyObject *outputs = inputs ? parse_list(given[0], named("outputs"), PyTuple_GET_SIZE(inputs)) : NULL;
    PyObject *result =
        outputs ? unrooted(kind, group, PySequence_Fast_ITEMS(outputs), PySequence_Fast_ITEMS(inputs),
                           PyTuple_GET_SIZE(inputs), true, reduction, async)
                : NULL;
    Py_XDECREF(outputs);
    Py_XDECREF(inputs);
    return result;
}

static CALL(all_gather) {
    static parameters expected = {"all_gather()", 2, {"output", "input", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[2]) : NULL;
    return group ? unrooted(CR_ALL_GATHER, group, given, given + 1, 1, false, NULL, given[3]) : NULL;
}

static CALL(reduce_scatter) {
    static parameters expected = {"reduce_scatter()", 2, {"output", "input", "op", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[3]) : NULL;
    return group ? unrooted(CR_REDUCE_SCATTER, group, given, given + 1, 1, false, given[2], given[4]) : NULL;
}

static CALL(all_gather_coalesced) {
    static parameters expected = {
        "all_gather_coalesced()", 2, {"outputs", "inputs", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    return coalesce(CR_ALL_GATHER, given, NULL, given[2], given[3]);
}

static CALL(reduce_scatter_coalesced) {
    static parameters expected = {
        "reduce_scatter_coalesced()", 2, {"outputs", "inputs", "op", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    return coalesce(CR_REDUCE_SCATTER, given, given[2], given[3], given[4]);
}

static bool add_rooted_sides(Work *work, const parameters *expected, PyObject *array, PyObject *list) {
    cr_op *op = &work->op;
    bool gathers = op->call.kind == CR_GATHER, is_root = op->root == work->group->rank;
    label list_name = named(expected->names[1]);
    if (is_root != (list != NULL))
        return complain(PyExc_ValueError, list_name,
                        is_root ? "is needed on rank %d" : "must be None except on rank %d", op->call.root);
    side own = {array, named("array"), gathers ? READ : WRITE | RESULT,
                (gathers ? op->send : op->recv) + op->root};
    side pieces = {list, list_name, gathers ? WRITE | RESULT : READ, gathers ? op->recv : op->send};
    return add_sides(work, own, pieces);
}

static PyObject *rooted(parameters *expected, cr_kind kind, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(expected, args, count, keywords, given) ? group_resolve(given[3]) : NULL;
    if (!group)
        return NULL;
    PyObject *list = given[1];
    if (list == Py_None || (list && is_list(list) && !PySequence_Fast_GET_SIZE(list)))
        list = NULL;
    Work *work = plan_new(group, kind, views_for(group, list), 1, group->size, group->size);
    return issue_if(work && parse_root(work, given[2], expected->names[2]) &&
                        add_rooted_sides(work, expected, given[0], list),
                    work, given[4]);
}

static CALL(gather) {
    static parameters expected = {"gather()", 1, {"array", "gather_list", "dst", "group", "async_op"}, {0}};
    return rooted(&expected, CR_GATHER, args, count, keywords);
}

static CALL(scatter) {
    static parameters expected = {"scatter()", 1, {"array", "scatter_list", "src", "group", "async_op"}, {0}};
    return rooted(&expected, CR_SCATTER, args, count, keywords);
}

PyMethodDef piece_calls[] = {
    ENTRY("all_gather", all_gather, "output, input, group=None, async_op=False",
          "Collect every rank's `input` in `output`: one array, concatenated or stacked on axis 0, or a list "
          "of\n"
          "arrays whose lengths may differ."),
    ENTRY("reduce_scatter", reduce_scatter, "output, input, op='sum', group=None, async_op=False",
          "Reduce the ranks' inputs, and leave each rank its piece in `output`. `input` is one array, cut "
          "evenly\n"
          "on axis 0, or a list of arrays whose lengths may differ."),
    ENTRY("all_gather_coalesced", all_gather_coalesced, "outputs, inputs, group=None, async_op=False",
          "all_gather each pair of `outputs` and `inputs`, in one exchange."),
    ENTRY("reduce_scatter_coalesced", reduce_scatter_coalesced,
          "outputs, inputs, op='sum', group=None, async_op=False",
          "reduce_scatter each pair of `outputs` and `inputs`, in one exchange."),
    ENTRY("gather", gather, "array, gather_list=None, dst=None, group=None, async_op=False",
          "Collect every rank's `array` in `gather_list`, which only world rank `dst` passes. The arrays' "
          "lengths may differ."),
    ENTRY("scatter", scatter, "array, scatter_list=None, src=None, group=None, async_op=False",
          "Fill each rank's `array` with its piece of `scatter_list`, which only world rank `src` passes. "
          "The pieces' lengths may differ."),
    {0},
};
