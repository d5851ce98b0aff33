/* collrt._native; collrt/_native.pyi describes it. */
#define COLLRT_IMPORTS_NUMPY
#include "python/arrays/pointer.h"
#include "python/arrays/results.h"
#include "python/backends/backend.h"
#include "python/backends/relay.h"
#include "python/calls/probe.h"
#include "python/work/operation.h"
#include "python/work/pending_array.h"
#include "python/work/writers.h"

#include <unistd.h>

extern PyMethodDef exchange_calls[], extreme_functions[], functional_calls[], jagged_calls[],
    memory_functions[], message_calls[], object_calls[], object_message_calls[], partition_functions[],
    pickling_functions[], piece_calls[], probe_calls[], result_functions[], wait_any_calls[],
    whole_array_calls[];
extern PyTypeObject MoveType, PickleSinkType;
bool add_torch_support(PyObject *module);

static PyObject *kernel_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    int count = 0;
    while (cr_kernels_at(count))
        count++;
    PyObject *names = PyTuple_New(count);
    for (int index = 0; names && index < count; index++) {
        PyObject *name = PyUnicode_FromString(cr_kernels_at(index)->name);
        if (name)
            PyTuple_SET_ITEM(names, index, name);
        else
            Py_CLEAR(names);
    }
    return names;
}

static void in_child(void) {
    this_process++;
}

static pid_t failed_process;

static void exit_with_failure(void) {
    if (getpid() == failed_process) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

/* An exit handler of Python's cannot change the status, and os._exit there would skip closing the files. */
static PyObject *fail_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    failed_process = getpid();
    atexit(exit_with_failure);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"kernel_names", kernel_names, METH_NOARGS, NULL},
    {"element_type", element_type, METH_VARARGS, NULL},
    {"abort_job", abort_job, METH_O, NULL},
    {"await_writers", await_writers, METH_O, NULL},
    {"fail_at_exit", fail_at_exit, METH_NOARGS, NULL},
    {"get_world", get_world, METH_NOARGS, NULL},
    {"set_world", set_world, METH_O, NULL},
    {0},
};

static PyTypeObject *const types[] = {
    &CallTrackerType,
    &EngineGroupType,
    &GroupType,
    &JobType,
    &MoveType,
    &OperationType,
    &PendingArrayType,
    &PickleSinkType,
    &PointerType,
    &RelayType,
    &SpanningGroupType,
    &WorkType,
    NULL,
};

static PyMethodDef *const function_tables[] = {
    exchange_calls,       functional_calls,  jagged_calls,   memory_functions, message_calls,
    object_message_calls, probe_calls,       wait_any_calls, object_calls,     operation_functions,
    pickling_functions,   piece_calls,       plan_functions, result_functions, extreme_functions,
    partition_functions,  whole_array_calls, NULL,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "collrt._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    add_handle_methods(&WorkType);
    world_variable = PyContextVar_New("collrt_world", NULL);
    bool added = world_variable && !PyModule_AddObjectRef(module, "world_variable", world_variable);
    for (PyTypeObject *const *type = types; added && *type; type++)
        added = !PyModule_AddType(module, *type);
    for (PyMethodDef *const *table = function_tables; added && *table; table++)
        added = !PyModule_AddFunctions(module, *table);
    if (!added || !add_torch_support(module) || !results_init() || !probe_init(module) ||
        PyModule_AddIntConstant(module, "MAX_RANKS", CR_MAX_RANKS)) {
        Py_DECREF(module);
        return NULL;
    }
    pthread_atfork(NULL, NULL, in_child);
    return module;
}
