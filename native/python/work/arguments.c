#include "python/work/arguments.h"

#include <strings.h>

bool parse_reduction(Work *work, PyObject *argument) {
    if (!argument)
        return true;
    if (!PyUnicode_Check(argument))
        return complain(PyExc_TypeError, named("op"),
                        "must be a string, a collrt.ReduceOp or a function, not %s",
                        Py_TYPE(argument)->tp_name);
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(argument, &length);
    if (!name)
        return false;
    for (int reduction = 0; reduction < CR_REDUCTION_COUNT && strlen(name) == (size_t)length; reduction++) {
        if (!strcasecmp(name, cr_reduction_names[reduction]) ||
            (reduction == CR_PROD && !strcasecmp(name, "product"))) {
            work->op.call.reduction = (uint16_t)reduction;
            return true;
        }
    }
    return complain(PyExc_ValueError, named("op"),
                    "%R is not a reduction; there are sum, avg, prod, min, max, band, bor and bxor",
                    argument);
}

cr_reduce_fn *find_kernel(const Work *work, const view *array) {
    int type = array->element->type, reduction = work->op.call.reduction;
    cr_reduce_fn *fold = type < 0 ? NULL : work->group->kernels->reduce[type][reduction];
    if (!fold)
        PyErr_Format(PyExc_TypeError, "cannot reduce dtype %s with %s: %s", array->element->name,
                     cr_reduction_names[reduction],
                     type < 0              ? "only bool, integers, and floats of up to 64 bits can be reduced"
                     : reduction == CR_AVG ? "an average needs floating-point numbers"
                     : reduction >= CR_BAND ? "a bitwise reduction needs integers or bool"
                                            : "complex numbers have no order");
    return fold;
}

bool parse_root(Work *work, PyObject *argument, const char *name) {
    const Group *group = work->group;
    bool left_out = (!argument || argument == Py_None) && !work_is_message(work);
    int64_t rank = 0;
    if (!left_out && !parse_integer(argument, named(name), &rank))
        return false;
    int member = rank >= 0 && rank < group->size && group->world_ranks[rank] == rank ? (int)rank : 0;
    while (member < group->size && group->world_ranks[member] != rank)
        member++;
    if (member == group->size && left_out)
        rank = group->world_ranks[member = 0];
    if (member == group->size)
        return complain(PyExc_ValueError, named(name),
                        "is %lld, which is not the world rank of any of the group's %d members",
                        (long long)rank, group->size);
    work->op.root = member;
    work->op.call.root = (int32_t)rank;
    return true;
}

bool parse_named_root(Work *work, PyObject *argument, const char *name) {
    if (parse_root(work, argument, name))
        return true;
    if (PyErr_ExceptionMatches(PyExc_ValueError)) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%s=%S is not a world rank in this group of %d", name, argument,
                     work->group->size);
    }
    return false;
}
