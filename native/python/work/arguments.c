/* Reading and checking the arguments that the calls have in common. */
#include "python/binding.h"

#include <strings.h>

static int find_parameter(parameters *expected, PyObject *keyword) {
    for (int index = 0; index < MAX_PARAMETERS; index++)
        if (expected->interned[index] == keyword)
            return index;
    for (int index = 0; index < MAX_PARAMETERS && expected->names[index]; index++) {
        if (PyUnicode_CompareWithASCIIString(keyword, expected->names[index]) == 0) {
            Py_XSETREF(expected->interned[index], Py_NewRef(keyword));
            return index;
        }
    }
    return -1;
}

bool parse_arguments(parameters *expected, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                     PyObject *values[MAX_PARAMETERS]) {
    label function = named(expected->function);
    if (count > MAX_PARAMETERS || (count && !expected->names[count - 1]))
        return complain(PyExc_TypeError, function, "got too many arguments (%zd)", count);
    for (int index = 0; index < MAX_PARAMETERS; index++)
        values[index] = index < count ? args[index] : NULL;
    for (Py_ssize_t given = 0; keywords && given < PyTuple_GET_SIZE(keywords); given++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, given);
        int index = find_parameter(expected, keyword);
        if (index < 0)
            return complain(PyExc_TypeError, function, "got an unexpected keyword argument %R", keyword);
        if (values[index])
            return complain(PyExc_TypeError, function, "got multiple values for argument %R", keyword);
        values[index] = args[count + given];
    }
    for (int index = (int)count; index < expected->required; index++)
        if (!values[index])
            return complain(PyExc_TypeError, function, "is missing its argument '%s'",
                            expected->names[index]);
    return true;
}

bool parse_integer(PyObject *argument, label name, int64_t *value) {
    if (!PyLong_Check(argument) && !PyIndex_Check(argument))
        return complain(PyExc_TypeError, name, "must be an integer, not %s", Py_TYPE(argument)->tp_name);
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(argument, &overflow);
    if (overflow)
        return complain(PyExc_ValueError, name, "does not fit in 64 bits: %R", argument);
    return *value != -1 || !PyErr_Occurred();
}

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

PyObject *parse_list(PyObject *argument, label name, Py_ssize_t length) {
    if (!is_list(argument)) {
        complain(PyExc_TypeError, name, "must be a list of arrays, not %s", Py_TYPE(argument)->tp_name);
        return NULL;
    }
    PyObject *items = PySequence_Tuple(argument);
    if (items && length >= 0 && PyTuple_GET_SIZE(items) != length) {
        complain(PyExc_ValueError, name, "must hold %zd arrays, not %zd", length, PyTuple_GET_SIZE(items));
        Py_CLEAR(items);
    }
    return items;
}

bool same_dtype(const view *array, label name, const view *model, const char *model_name) {
    return array->element == model->element ||
           complain(PyExc_TypeError, name, "has dtype %s, but %s has %s", array->element->name, model_name,
                    model->element->name);
}

bool same_shape(const view *array, int first_axis, const view *model, int model_first_axis) {
    int axes = array->layout.axes - first_axis, model_axes = model->layout.axes - model_first_axis;
    if ((axes < 0 ? 0 : axes) != (model_axes < 0 ? 0 : model_axes))
        return false;
    for (int axis = 0; axis < axes; axis++)
        if (array->layout.shape[first_axis + axis] != model->layout.shape[model_first_axis + axis])
            return false;
    return true;
}

bool complain_of_shape(const view *array, label name, const char *expectation, const view *model) {
    PyObject *shape = view_shape(array), *model_shape = shape ? view_shape(model) : NULL;
    if (model_shape)
        complain(PyExc_ValueError, name, "has shape %R, but must %s %R", shape, expectation, model_shape);
    Py_XDECREF(shape);
    Py_XDECREF(model_shape);
    return false;
}
