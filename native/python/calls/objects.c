/* The collectives on Python objects. Each payload is a pickle's parts. A rank that cannot pickle sends every
 * member an empty stream and the reason instead, so that all raise and the group stays in step. */
#include "python/objects/pickling.h"
#include "python/work/exchange.h"

typedef struct {
    parameters expected; /* the object, the root if the call has one, the group and async_op */
    const char *name;
    bool rooted;
    cr_kind pattern;
    bool root_sends;
    PyObject *(*finish)(Work *work);
} object_call;

/* What the exchange keeps. */
enum { ARGUMENT, PICKLES, FAILURE };

static PyObject *kept(const Work *work, int what) {
    PyObject *list = work->exchange->kept;
    return what < PyList_GET_SIZE(list) ? PyList_GET_ITEM(list, what) : NULL;
}

static bool is_failure(const cr_payload *payload) {
    return payload->count && !payload->segments[0].bytes;
}

static bool raise_unpicklable(Work *work, int member, const cr_payload *payload) {
    char text[CR_DESCRIPTION_BYTES];
    cr_describe(&work->op.call, text);
    PyObject *reason =
        PyUnicode_DecodeUTF8(payload->segments[1].data, (Py_ssize_t)payload->segments[1].bytes, "replace");
    PyObject *message = reason ? PyUnicode_FromFormat("%s: rank %d cannot pickle its object: %U", text,
                                                      work->group->world_ranks[member], reason)
                               : NULL;
    PyObject *error = message ? PyObject_CallOneArg(PyExc_TypeError, message) : NULL;
    if (error) {
        if (kept(work, FAILURE))
            PyException_SetCause(error, Py_NewRef(kept(work, FAILURE)));
        PyErr_SetObject(PyExc_TypeError, error);
        failure_is_shared();
    }
    Py_XDECREF(error);
    Py_XDECREF(message);
    Py_XDECREF(reason);
    return false;
}

static bool all_pickled(Work *work) {
    const cr_exchange *core = &work->exchange->core;
    if (!core->senders && is_failure(core->sent))
        return raise_unpicklable(work, core->rank, core->sent);
    for (int sender = 0; sender < core->senders; sender++)
        if (is_failure(&core->received[sender]))
            return raise_unpicklable(work, core->pattern == CR_BROADCAST ? work->op.root : sender,
                                     &core->received[sender]);
    return true;
}

/* Nothing arrives on the root, nor on a back end without peers. */
static PyObject *finish_broadcast(Work *work) {
    cr_exchange *core = &work->exchange->core;
    if (!all_pickled(work))
        return NULL;
    return core->senders && core->received->count ? unpickle(core->received)
                                                  : Py_NewRef(kept(work, ARGUMENT));
}

static PyObject *finish_gather(Work *work) {
    cr_exchange *core = &work->exchange->core;
    if (!all_pickled(work))
        return NULL;
    if (work->op.call.root != CR_ANY_RANK && work->op.call.root != work->group->world_ranks[core->rank])
        Py_RETURN_NONE;
    PyObject *objects = PyList_New(core->senders);
    for (int sender = 0; objects && sender < core->senders; sender++) {
        PyObject *object = unpickle(&core->received[sender]);
        if (object)
            PyList_SET_ITEM(objects, sender, object);
        else
            Py_CLEAR(objects);
    }
    return objects;
}

static PyObject *finish_scatter(Work *work) {
    cr_exchange *core = &work->exchange->core;
    if (!all_pickled(work))
        return NULL;
    for (int sender = 0; sender < core->senders; sender++)
        if (core->received[sender].count)
            return unpickle(&core->received[sender]);
    Py_RETURN_NONE;
}

/* Takes the exception, unless it is one such as KeyboardInterrupt. Returns the parts that report it. */
static PyObject *report_failure(PyObject **failure) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    *failure = take_exception();
    const char *type = Py_TYPE(*failure)->tp_name, *dot = strrchr(type, '.');
    PyObject *text = PyUnicode_FromFormat("%s: %S", dot ? dot + 1 : type, *failure);
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "replace") : NULL;
    Py_XDECREF(text);
    return Py_BuildValue("([yN])", "", bytes);
}

/* A tuple with the parts of each object. */
static PyObject *pickle_all(PyObject *const *objects, Py_ssize_t count, PyObject **failure) {
    PyObject *pickles = PyTuple_New(count);
    for (Py_ssize_t index = 0; pickles && index < count; index++) {
        PyObject *parts = pickle_parts(objects[index]);
        if (!parts) {
            Py_DECREF(pickles);
            return report_failure(failure);
        }
        PyTuple_SET_ITEM(pickles, index, parts);
    }
    return pickles;
}

/* `only` is the one member that a single pickle goes to, or CR_ANY_RANK for all. */
static bool address(Work *work, PyObject *pickles, int only) {
    Py_ssize_t count = PyTuple_GET_SIZE(pickles);
    size_t total = 0;
    for (Py_ssize_t index = 0; index < count; index++)
        total += (size_t)PyList_GET_SIZE(PyTuple_GET_ITEM(pickles, index));
    cr_segment *segment = exchange_segments(work);
    if (total > 2) { /* which is all that the exchange has room for */
        PyObject *room = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(total * sizeof *segment));
        if (!room)
            return false;
        segment = (cr_segment *)PyByteArray_AS_STRING(room);
        work->exchange->segment_room = room;
    }
    cr_payload *sent = work->exchange->sent, payload = {0};
    for (int member = 0; count && member < cr_exchange_payloads_sent(&work->exchange->core); member++) {
        if (member < count) {
            PyObject *parts = PyTuple_GET_ITEM(pickles, member);
            payload = (cr_payload){segment, (int)PyList_GET_SIZE(parts), 0};
            for (int index = 0; index < payload.count; index++)
                *segment++ = part_memory(PyList_GET_ITEM(parts, index));
        }
        if (only == CR_ANY_RANK || only == member)
            sent[member] = payload;
    }
    return true;
}

/* The entries of a scatter, as a tuple. */
static PyObject *one_for_each_rank(PyObject *objects, int size) {
    if (!PySequence_Check(objects))
        return PyErr_Format(PyExc_TypeError, "objs must be a sequence on the source rank, not %s",
                            Py_TYPE(objects)->tp_name);
    PyObject *entries = PySequence_Tuple(objects);
    if (entries && PyTuple_GET_SIZE(entries) != size) {
        PyErr_Format(PyExc_ValueError, "objs has %zd entries for a group of %d ranks",
                     PyTuple_GET_SIZE(entries), size);
        Py_CLEAR(entries);
    }
    return entries;
}

static bool plan_objects(Work *work, const object_call *call, PyObject *argument) {
    const Group *group = work->group;
    int root = work->op.root, only = CR_ANY_RANK;
    bool is_root = root == group->rank, scatters = call->root_sends && call->pattern == CR_ALL_TO_ALL;
    PyObject *entries = NULL, *failure = NULL, *const *objects = &argument;
    Py_ssize_t count = is_root || !call->root_sends;
    if (scatters && (is_root || (group->backend->echoes && PySequence_Check(argument) &&
                                 PyObject_Length(argument) == group->size))) {
        if (!(entries = one_for_each_rank(argument, group->size)))
            return false;
        /* Without peers, each piece comes back, so only this rank's own is sent. */
        objects = PySequence_Fast_ITEMS(entries) + (group->backend->echoes ? group->rank : 0);
        count = group->backend->echoes ? 1 : group->size;
        only = group->backend->echoes ? group->rank : CR_ANY_RANK;
    } else if (call->pattern == CR_ALL_TO_ALL && !(is_root && group->backend->echoes)) {
        only = root;
    }
    PyObject *pickles = PyErr_Occurred() ? NULL : pickle_all(objects, count, &failure);
    Py_XDECREF(entries);
    if (call->pattern == CR_ALL_TO_ALL)
        work->op.root = CR_ANY_RANK;
    bool planned = pickles && exchange_keep(work, Py_NewRef(argument)) &&
                   exchange_keep(work, Py_NewRef(pickles)) &&
                   (!failure || exchange_keep(work, Py_NewRef(failure))) &&
                   address(work, pickles, failure ? CR_ANY_RANK : only);
    Py_XDECREF(pickles);
    Py_XDECREF(failure);
    return planned;
}

static PyObject *call_with(object_call *call, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    Group *group = parse_arguments(&call->expected, args, count, keywords, given)
                       ? group_resolve(given[1 + call->rooted])
                       : NULL;
    Work *work = group ? exchange_new(group, call->pattern, call->name, 0, 2, 0) : NULL;
    if (!work)
        return NULL;
    work->finish = call->finish;
    bool planned = (!call->rooted || parse_named_root(work, given[1], call->expected.names[1])) &&
                   plan_objects(work, call, given[0]);
    return exchange_issue(planned, work, given[2 + call->rooted]);
}

#define OBJECT_CALL(function, object, root, ...)                                                             \
    static CALL(function) {                                                                                  \
        static object_call call = {{#function "()", 1, {object, root, "group", "async_op"}, {0}},            \
                                   #function "(" root "=" CR_SHOW_ROOT ")",                                  \
                                   true,                                                                     \
                                   __VA_ARGS__};                                                             \
        return call_with(&call, args, count, keywords);                                                      \
    }

OBJECT_CALL(broadcast_object, "obj", "src", CR_BROADCAST, true, finish_broadcast)
OBJECT_CALL(gather_object, "obj", "dst", CR_ALL_TO_ALL, false, finish_gather)
OBJECT_CALL(scatter_object, "objs", "src", CR_ALL_TO_ALL, true, finish_scatter)

static CALL(all_gather_object) {
    static object_call call = {{"all_gather_object()", 1, {"obj", "group", "async_op"}, {0}},
                               "all_gather_object",
                               false,
                               CR_ALL_GATHER,
                               false,
                               finish_gather};
    return call_with(&call, args, count, keywords);
}

PyMethodDef object_calls[] = {
    ENTRY("broadcast_object", broadcast_object, "obj, src=None, group=None, async_op=False",
          "Return the `obj` of world rank `src` on every rank: itself on `src`, a copy elsewhere."),
    ENTRY("all_gather_object", all_gather_object, "obj, group=None, async_op=False",
          "Return a list with a copy of every rank's `obj`, in the group's rank order."),
    ENTRY("gather_object", gather_object, "obj, dst=None, group=None, async_op=False",
          "Return a list with a copy of every rank's `obj` on world rank `dst`, and None elsewhere."),
    ENTRY("scatter_object", scatter_object, "objs, src=None, group=None, async_op=False",
          "Return a copy of this rank's entry of `objs`, which only world rank `src` has to give."),
    {0},
};
