/* The calls that treat each array as a whole: all_reduce, reduce, scan, broadcast and barrier. */
#include "python/calls/user_reduction.h"
#include "python/work/replicate.h"

static bool add_whole(Work *work, int column, PyObject *source, int role, label name) {
    view *array = plan_add(work, source, role | RESULT, name);
    if (!array)
        return false;
    cr_span *span = &work->op.send[column];
    cr_kind kind = work->op.call.kind;
    plan_span(work, span, array, 0, array->bytes);
    plan_sign(work, array, 0);
    span->form = (uint64_t)array->element->id << 32;
    return kind == CR_BROADCAST || assign_kernel(work, span, array);
}

static Work *plan_one_array(PyObject *group_argument, cr_kind kind) {
    Group *group = group_resolve(group_argument);
    return group ? plan_new(group, kind, 1, 1, 1, 0) : NULL;
}

static bool is_root(const Work *work) {
    return work->op.root == work->group->rank;
}

/* For a call that may meet a functional one. */
static inline bool is_large(const Work *work) {
    return work->views->bytes >= work->group->smallest_shared && work->op.call.reduction != USER_REDUCTION;
}

static CR_COLD PyObject *issue_large(Work *work, PyObject *async) {
    return issue_planned_if(plan_finish(work) && replicate_in_place(work), work, async);
}

static CR_HOT CALL(all_reduce) {
    static parameters expected = {"all_reduce()", 1, {"array", "op", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    Work *work = plan_one_array(given[2], CR_ALL_REDUCE);
    bool planned = work && parse_any_reduction(work, given[1]) &&
                   add_whole(work, 0, given[0], READ | WRITE, named("array"));
    return planned && is_large(work) ? issue_large(work, given[3])
                                     : issue_reduction_if(planned, work, given[1], given[3]);
}

static CALL(all_reduce_coalesced) {
    static parameters expected = {"all_reduce_coalesced()", 1, {"arrays", "op", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[2]) : NULL;
    PyObject *arrays = group ? parse_list(given[0], named("arrays"), -1) : NULL;
    if (!arrays)
        return NULL;
    Py_ssize_t width = PyTuple_GET_SIZE(arrays);
    Work *work = plan_new(group, CR_ALL_REDUCE, width, width ? width : 1, 1, 0);
    bool planned = work && parse_any_reduction(work, given[1]);
    for (int index = 0; planned && index < width; index++)
        planned =
            add_whole(work, index, PyTuple_GET_ITEM(arrays, index), READ | WRITE, (label){"arrays", index});
    if (planned)
        work->op.call.arrays = (uint32_t)width;
    Py_DECREF(arrays);
    return issue_reduction_if(planned, work, given[1], given[3]);
}

static CALL(reduce) {
    static parameters expected = {"reduce()", 1, {"array", "dst", "op", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    Work *work = plan_one_array(given[3], CR_REDUCE);
    return issue_reduction_if(
        work && parse_root(work, given[1], "dst") && parse_any_reduction(work, given[2]) &&
            add_whole(work, 0, given[0], is_root(work) ? READ | WRITE : READ, named("array")),
        work, given[2], given[4]);
}

static bool has_identity(const Work *work) {
    return work->op.call.kind != CR_EXSCAN || work->op.call.reduction != CR_AVG ||
           complain(PyExc_ValueError, named("op"),
                    "'avg' has no identity for the first member of an exclusive scan");
}

static CALL(scan) {
    static parameters expected = {"scan()", 1, {"array", "op", "group", "async_op", "exclusive"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (count > 4)
        return PyErr_Format(PyExc_TypeError, "scan() got too many arguments (%zd); pass exclusive by keyword",
                            count);
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    int exclusive = given[4] ? PyObject_IsTrue(given[4]) : false;
    Work *work = exclusive < 0 ? NULL : plan_one_array(given[2], exclusive ? CR_EXSCAN : CR_SCAN);
    return issue_reduction_if(work && parse_any_reduction(work, given[1]) && has_identity(work) &&
                                  add_whole(work, 0, given[0], READ | WRITE, named("array")),
                              work, given[1], given[3]);
}

static CALL(broadcast) {
    static parameters expected = {"broadcast()", 1, {"array", "src", "group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    Work *work = plan_one_array(given[2], CR_BROADCAST);
    bool planned = work && parse_root(work, given[1], "src") &&
                   add_whole(work, 0, given[0], is_root(work) ? READ : WRITE, named("array"));
    return planned && is_large(work) ? issue_large(work, given[3]) : issue_if(planned, work, given[3]);
}

static CALL(barrier) {
    static parameters expected = {"barrier()", 0, {"group", "async_op"}, {0}};
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(&expected, args, count, keywords, given))
        return NULL;
    Work *work = plan_one_array(given[0], CR_BARRIER);
    return issue_if(work, work, given[1]);
}

PyMethodDef whole_array_calls[] = {
    ENTRY("all_reduce", all_reduce, "array, op='sum', group=None, async_op=False",
          "Replace `array` on every rank with the reduction of all ranks' arrays, in rank order."),
    ENTRY("all_reduce_coalesced", all_reduce_coalesced, "arrays, op='sum', group=None, async_op=False",
          "all_reduce each array of a list, in one exchange. Their dtypes may differ."),
    ENTRY("reduce", reduce, "array, dst=None, op='sum', group=None, async_op=False",
          "Replace `array` on world rank `dst` with the reduction of all ranks' arrays. The others stay as "
          "they "
          "are."),
    ENTRY("scan", scan, "array, op='sum', group=None, async_op=False, *, exclusive=False",
          "Replace `array` with the reduction of the members' arrays up to this one's, in their order. With\n"
          "`exclusive` this member's is left out, and the first member gets the identity."),
    ENTRY("broadcast", broadcast, "array, src=None, group=None, async_op=False",
          "Copy `array` from world rank `src` to every other rank."),
    ENTRY("barrier", barrier, "group=None, async_op=False", "Wait until every rank has made this call."),
    {0},
};
