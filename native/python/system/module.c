/* collrt._system: the parts of the core that need no job. It does not load NumPy, so the launcher starts
 * quickly. collrt/_system.pyi describes it. */
#include "python/errors.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "api/launcher.h"
#include "python/system/exit_status.h"

#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

FUNCTION(create_file) {
    const char *label;
    if (!PyArg_ParseTuple(args, "s", &label))
        return NULL;
    int fd = cr_create_file(label);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

FUNCTION(file_address) {
    int fd;
    char address[CR_ADDRESS_BYTES];
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    cr_file_address(fd, address);
    return decode_text(address);
}

FUNCTION(open_address) {
    const char *address;
    int flags;
    if (!PyArg_ParseTuple(args, "si", &address, &flags))
        return NULL;
    int fd = cr_open_address(address, flags);
    if (fd >= 0)
        return PyLong_FromLong(fd);
    return errno == EMFILE || errno == ENFILE ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

FUNCTION(claim_rank) {
    int fd, rank;
    return PyArg_ParseTuple(args, "ii", &fd, &rank)
               ? PyBool_FromLong(cr_set_lock(fd, F_WRLCK, (size_t)cr_rank_byte(rank), 1))
               : NULL;
}

FUNCTION(rank_lives) {
    int fd, rank;
    return PyArg_ParseTuple(args, "ii", &fd, &rank)
               ? PyBool_FromLong(!cr_unlocked(fd, (size_t)cr_rank_byte(rank), 1))
               : NULL;
}

FUNCTION(segment_prefix) {
    char path[CR_SEGMENT_PATH_BYTES];
    cr_segment_prefix(path);
    return PyArg_ParseTuple(args, "") ? decode_text(path) : NULL;
}

FUNCTION(segment_path) {
    const char *name;
    Py_ssize_t length;
    char path[CR_SEGMENT_PATH_BYTES];
    if (!PyArg_ParseTuple(args, "y#", &name, &length))
        return NULL;
    cr_placement placement = cr_named_placement(name, (size_t)length, 0, 1);
    cr_segment_path(&placement, CR_BINDING_PYTHON, path);
    return decode_text(path);
}

FUNCTION(sweep_segments) {
    cr_segment_sweep();
    return PyArg_ParseTuple(args, "") ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(find_placement) {
    cr_placement found;
    cr_error error;
    if (!PyArg_ParseTuple(args, ""))
        return NULL;
    if (!cr_find_placement(&found, &error))
        return raise_error(&error);
    if (!found.launcher)
        Py_RETURN_NONE;
    char name[sizeof found.name + 40];
    bool cut_off = strlen(found.name) == sizeof found.name - 1;
    snprintf(name, sizeof name, cut_off ? "%s %" PRIx64 "%" PRIx64 : "%s", found.name, found.job[0],
             found.job[1]);
    return Py_BuildValue("NiiNsN", PyUnicode_DecodeFSDefault(name), found.rank, found.size,
                         decode_text(found.board), found.launcher, PyBool_FromLong(found.spans_hosts));
}

FUNCTION(inherited_place) {
    cr_placement found;
    cr_error ignored;
    cr_find_placement(&found, &ignored);
    return PyArg_ParseTuple(args, "") ? Py_BuildValue("ii", found.rank, found.size) : NULL;
}

FUNCTION(board_write) {
    int fd, rank, field, value;
    if (!PyArg_ParseTuple(args, "iiii", &fd, &rank, &field, &value))
        return NULL;
    cr_board_write(fd, rank, (cr_board_field)field, value);
    Py_RETURN_NONE;
}

FUNCTION(board_read) {
    int fd, rank, field, value;
    if (!PyArg_ParseTuple(args, "iii", &fd, &rank, &field))
        return NULL;
    return cr_board_read(fd, rank, (cr_board_field)field, &value) ? PyLong_FromLong(value)
                                                                  : Py_NewRef(Py_None);
}

FUNCTION(describe_exit) {
    int returncode;
    char buffer[64];
    cr_text text = CR_TEXT_IN(buffer);
    if (!PyArg_ParseTuple(args, "i", &returncode))
        return NULL;
    cr_append_exit(&text, returncode);
    return decode_text(buffer);
}

static PyObject *name_ranks(PyObject *Py_UNUSED(module), PyObject *argument) {
    PyObject *items = PySequence_Tuple(argument);
    Py_ssize_t count = items ? PyTuple_GET_SIZE(items) : 0;
    int *ranks = items ? PyMem_New(int, (size_t)count) : NULL;
    char buffer[512];
    cr_text text = CR_TEXT_IN(buffer);
    for (Py_ssize_t index = 0; ranks && index < count && !PyErr_Occurred(); index++)
        ranks[index] = (int)PyLong_AsLong(PyTuple_GET_ITEM(items, index));
    if (items && !ranks)
        PyErr_NoMemory();
    if (!PyErr_Occurred())
        cr_append_ranks(&text, ranks, (size_t)count);
    PyMem_Free(ranks);
    Py_XDECREF(items);
    return PyErr_Occurred() ? NULL : decode_text(buffer);
}

FUNCTION(cpu_quota) {
    const char *root = CR_CGROUP_ROOT, *cgroups = CR_OWN_CGROUPS;
    return PyArg_ParseTuple(args, "|ss", &root, &cgroups) ? PyFloat_FromDouble(cr_cpu_quota(root, cgroups))
                                                          : NULL;
}

FUNCTION(is_stopped) {
    int pid;
    return PyArg_ParseTuple(args, "i", &pid) ? PyBool_FromLong(cr_process_stopped(pid)) : NULL;
}

FUNCTION(die_with_parent) {
    int parent;
    if (!PyArg_ParseTuple(args, "i", &parent))
        return NULL;
    bool agreed = !prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL, 0, 0, 0);
    if (getppid() != parent) /* it died before the request */
        _exit(1);
    return PyBool_FromLong(agreed);
}

FUNCTION(adopt_orphans) {
    return PyArg_ParseTuple(args, "") ? PyBool_FromLong(!prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)) : NULL;
}

FUNCTION(set_process_name) {
    const char *name;
    return PyArg_ParseTuple(args, "y", &name) ? PyBool_FromLong(!prctl(PR_SET_NAME, name, 0, 0, 0)) : NULL;
}

static PyObject *record_as_tuple(const cr_rank_record *record) {
    static const char *const states[] = {"present", "left", "died"};
    char call[CR_DESCRIPTION_BYTES + 64];
    cr_text text = CR_TEXT_IN(call);
    cr_append_last_call(&text, record, CR_WORLD_ID, NULL);
    return Py_BuildValue("isKKNiK", record->pid, states[record->state % 3],
                         (unsigned long long)record->group_id, (unsigned long long)record->number,
                         decode_text(call), record->waiting_for, (unsigned long long)record->waiting_since);
}

FUNCTION(inspect_job) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    cr_job_header header;
    cr_rank_record record;
    bool known = pread(fd, &header, sizeof header, CR_JOB_OFFSET) == sizeof header &&
                 header.version == CR_LAYOUT_VERSION && header.size <= CR_MAX_RANKS;
    PyObject *ranks = PyList_New(0);
    for (int rank = 0; ranks && known && rank < (int)header.size; rank++) {
        if (pread(fd, &record, sizeof record, (off_t)(CR_JOB_OFFSET + cr_job_bytes(rank))) != sizeof record)
            break;
        PyObject *fields = record_as_tuple(&record);
        if (!fields || PyList_Append(ranks, fields))
            Py_CLEAR(ranks);
        Py_XDECREF(fields);
    }
    return ranks;
}

FUNCTION(inspect_stuck) {
    cr_job job = {.size = CR_MAX_RANKS};
    int rank;
    if (!PyArg_ParseTuple(args, "ii", &job.fd, &rank))
        return NULL;
    cr_wait_record record = cr_wait_record_read(&job, rank);
    return record.episode
               ? Py_BuildValue("iiKNN", record.awaited, record.peer, (unsigned long long)record.episode,
                               decode_text(record.call), decode_text(record.place))
               : Py_NewRef(Py_None);
}

FUNCTION(inspect_rendezvous) {
    int fd;
    bool arrived[CR_MAX_RANKS];
    uint64_t last_arrival = 0;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    Py_ssize_t size = cr_rendezvous_inspect(fd, arrived, &last_arrival);
    return Py_BuildValue("y#K", (const char *)arrived, size, (unsigned long long)last_arrival);
}

#define LISTED(name) {#name, name, METH_VARARGS, NULL}

static PyMethodDef functions[] = {
    LISTED(create_file),
    LISTED(file_address),
    LISTED(open_address),
    LISTED(rank_lives),
    LISTED(segment_prefix),
    LISTED(segment_path),
    LISTED(claim_rank),
    LISTED(sweep_segments),
    LISTED(find_placement),
    LISTED(inherited_place),
    LISTED(board_write),
    LISTED(board_read),
    LISTED(describe_exit),
    {"name_ranks", name_ranks, METH_O, NULL},
    LISTED(cpu_quota),
    LISTED(is_stopped),
    LISTED(die_with_parent),
    LISTED(adopt_orphans),
    LISTED(set_process_name),
    LISTED(inspect_job),
    LISTED(inspect_stuck),
    LISTED(inspect_rendezvous),
    {"watch_exit_status", watch_exit_status, METH_NOARGS, NULL},
    {"exit_is_failure", exit_is_failure, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "collrt._system", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__system(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "ARENA_LABEL", CR_ARENA_LABEL) ||
                   PyModule_AddIntConstant(module, "MAX_RANKS", CR_MAX_RANKS) ||
                   PyModule_AddIntConstant(module, "WORLD_ID", CR_WORLD_ID) ||
                   PyModule_AddIntConstant(module, "BOARD_RETURNCODE", CR_BOARD_RETURNCODE) ||
                   PyModule_AddIntConstant(module, "BOARD_BLAMED", CR_BOARD_BLAMED)))
        Py_CLEAR(module);
    return module;
}
