/* The back end of a process that has a rank's place but may make no call. Its data path is the reason. */
#include "python/backends/backend.h"

static bool check(Group *group) {
    PyErr_SetObject(PyExc_RuntimeError, group->data_path);
    return false;
}

static bool submit(Work *work, bool Py_UNUSED(async)) {
    return check(work->group);
}

static void abort_group(Group *Py_UNUSED(group), const cr_call *Py_UNUSED(call)) {}

const backend refusing_backend = {.check = check, .submit = submit, .abort = abort_group};
