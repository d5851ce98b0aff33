/* Job: one rank's engine, and the descriptors that it owns. */
#include "python/backend.h"

#include <sched.h>
#include <unistd.h>

static Job *open_jobs;

const cr_kernels *kernels_at(int index) {
    static const cr_kernels *tables[8]; /* asking the CPU is slow under a hypervisor */
    if (!tables[0])
        for (int next = 0; next < 7 && (tables[next] = cr_kernels_supported(next)); next++) {
        }
    return index >= 0 && index < 8 ? tables[index] : NULL;
}

PyObject *raise_shortage(const char *purpose, size_t bytes) {
    const char *cure = errno == ENOSPC   ? "; if the ranks are in separate containers, enlarge /dev/shm"
                       : errno == EFBIG  ? "; lift the limit on file size (ulimit -f)"
                       : errno == ENOMEM ? "; check free memory and the limit on address space (ulimit -v)"
                                         : "";
    return PyErr_Format(PyExc_MemoryError,
                        "%s needs up to %zu KiB of shared memory, and the system refused it (%s)%s", purpose,
                        (bytes + 1023) >> 10, strerror(errno), cure);
}

static void close_descriptors(const cr_engine *engine) {
    close(engine->job.fd);
    if (engine->trace_fd >= 0)
        close(engine->trace_fd);
}

/* The child has none of the mappings, and must not keep its parent's lock alive. */
void jobs_after_fork(void) {
    for (; open_jobs; open_jobs = open_jobs->next) {
        open_jobs->state = JOB_FORKED;
        close_descriptors(open_jobs->engine);
    }
}

static PyObject *job_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    int fd, rank, single_copy, quick_copy, kernels, trace_fd;
    cr_machine machine;
    if (!PyArg_ParseTuple(args, "iiiinnppii", &fd, &rank, &machine.ranks, &machine.cpus, &machine.ring_bytes,
                          &machine.cache_bytes, &single_copy, &quick_copy, &kernels, &trace_fd))
        return NULL;
    machine.single_copy = single_copy;
    machine.quick_copy = quick_copy;
    if (rank < 0 || rank >= machine.ranks || machine.ranks > CR_MAX_RANKS || !kernels_at(kernels))
        return PyErr_Format(PyExc_ValueError, "no such rank or kernels");
    cr_heap *heap = cr_process_heap();
    if (!heap)
        return PyErr_SetFromErrno(PyExc_OSError);
    Job *self = (Job *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->engine = PyMem_RawMalloc(sizeof *self->engine);
    if (!self->engine ||
        !cr_engine_open(self->engine, fd, rank, &machine, kernels_at(kernels), heap, trace_fd)) {
        raise_shortage("a job's table of ranks", cr_job_bytes(machine.ranks));
        Py_DECREF(self);
        return NULL;
    }
    self->state = JOB_OPEN;
    self->next = open_jobs;
    open_jobs = self;
    return (PyObject *)self;
}

static void close_engine(Job *self) {
    if (self->state != JOB_OPEN)
        return;
    self->state = JOB_CLOSED;
    Job **link = &open_jobs;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    cr_engine_close(self->engine);
    close_descriptors(self->engine);
}

static PyObject *job_close(Job *self, PyObject *Py_UNUSED(unused)) {
    /* An exception, such as Ctrl-C, may have made Python lose track of a group while it opened or closed. */
    while (self->state == JOB_OPEN && self->engine->messages.next)
        engine_group_close(
            (EngineGroup *)((char *)self->engine->messages.next - offsetof(EngineGroup, queue)));
    while (self->state == JOB_OPEN &&
           self->users) { /* their calls have ended, so they are on their way out */
        PyThreadState *thread = PyEval_SaveThread();
        usleep(100);
        PyEval_RestoreThread(thread);
    }
    close_engine(self);
    Py_RETURN_NONE;
}

static void job_dealloc(Job *self) {
    close_engine(self);
    PyMem_RawFree(self->engine);
    Py_TYPE(self)->tp_free(self);
}

static bool require_open(const Job *self) {
    return self->state == JOB_OPEN || PyErr_Format(PyExc_ValueError, "the job is closed");
}

static PyObject *job_abandon(Job *self, PyObject *deadlock) {
    if (self->state == JOB_OPEN)
        cr_engine_abandon(self->engine, deadlock == Py_True ? CR_FAULT_DEADLOCK : CR_FAULT_INTERRUPTED);
    Py_RETURN_NONE;
}

static PyObject *job_probe(Job *self, PyObject *Py_UNUSED(unused)) {
    uint64_t moves = 0;
    bool stuck = self->state == JOB_OPEN && cr_engine_probe(self->engine, &moves);
    return Py_BuildValue("NK", PyBool_FromLong(stuck), (unsigned long long)moves);
}

static PyObject *job_fileno(Job *self, PyObject *Py_UNUSED(unused)) {
    return require_open(self) ? PyLong_FromLong(self->engine->job.fd) : NULL;
}

static PyObject *job_regions(Job *self, PyObject *Py_UNUSED(unused)) {
    const cr_engine *engine = self->engine;
    return Py_BuildValue(
        "Kn", (unsigned long long)cr_lanes_end(engine->machine.ranks, engine->mailbox.tuning.lane_bytes),
        (Py_ssize_t)cr_group_stride(&engine->machine));
}

static PyObject *job_discard(Job *self, PyObject *args) {
    Py_ssize_t offset, bytes;
    if (!PyArg_ParseTuple(args, "nn", &offset, &bytes) || !require_open(self))
        return NULL;
    cr_discard(self->engine->job.fd, (uint64_t)offset, (size_t)bytes);
    Py_RETURN_NONE;
}

static PyObject *record_as_tuple(const cr_rank_record *record) {
    static const char *const states[] = {"present", "left", "died"};
    char text[CR_DESCRIPTION_BYTES];
    cr_call call;
    cr_record_read_call(record, &call);
    cr_describe(&call, text);
    return Py_BuildValue("isKKNiK", record->pid, states[record->state % 3],
                         (unsigned long long)record->group_id, (unsigned long long)record->number,
                         PyUnicode_FromFormat("%s", text), record->waiting_for,
                         (unsigned long long)record->waiting_since);
}

/* The fields of collrt._diagnostics.activity.Activity for each rank; empty if the file is no job of this
 * layout. */
PyObject *inspect_job(PyObject *Py_UNUSED(module), PyObject *file) {
    int fd = PyObject_AsFileDescriptor(file);
    if (fd < 0)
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

static PyMethodDef methods[] = {
    {"close", METHOD(job_close), METH_NOARGS, NULL},
    {"abandon", METHOD(job_abandon), METH_O, NULL},
    {"probe", METHOD(job_probe), METH_NOARGS, NULL},
    {"fileno", METHOD(job_fileno), METH_NOARGS, NULL},
    {"regions", METHOD(job_regions), METH_NOARGS, NULL},
    {"discard", METHOD(job_discard), METH_VARARGS, NULL},
    {0},
};

PyTypeObject JobType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collrt._native.Job",
    .tp_basicsize = sizeof(Job),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = job_new,
    .tp_dealloc = (destructor)job_dealloc,
    .tp_methods = methods,
};
