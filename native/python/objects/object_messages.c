/* Point-to-point messages that hold a Python object.
 *
 * Such a message is the pickle or marshal stream, which never starts with a zero. If the object has large
 * buffers, it is instead a table (a zero, the number of parts, their sizes) and then the pickle and the
 * buffers, each on a cache line. The receiver's arrays use that memory where it is. */
#include "python/objects/object_messages.h"
#include "python/arrays/results.h"
#include "python/objects/pickling.h"

#define PART_ALIGNMENT 64

static size_t table_bytes(size_t parts) {
    return cr_round_up((2 + parts) * sizeof(uint64_t), PART_ALIGNMENT);
}

/* One array of bytes, which is also the copy that lets the caller change the object at once. */
static PyObject *join_parts(PyObject *parts) {
    size_t count = (size_t)PyList_GET_SIZE(parts), offset = table_bytes(count), bytes = offset;
    for (size_t index = 0; index < count; index++)
        bytes += cr_round_up(part_memory(PyList_GET_ITEM(parts, index)).bytes, PART_ALIGNMENT);
    PyObject *joined = byte_array_new(bytes);
    if (!joined)
        return NULL;
    char *data = PyArray_BYTES((PyArrayObject *)joined);
    uint64_t *table = memset(data, 0, offset);
    table[1] = count;
    for (size_t index = 0; index < count; index++) {
        cr_segment part = part_memory(PyList_GET_ITEM(parts, index));
        size_t padded = cr_round_up(table[2 + index] = part.bytes, PART_ALIGNMENT);
        copy_input(data + offset, part.data, part.bytes);
        memset(data + offset + part.bytes, 0, padded - part.bytes);
        offset += padded;
    }
    return joined;
}

static bool add_pickle(Work *work, PyObject *object) {
    PyObject *parts = pickle_parts(object);
    if (!parts)
        return false;
    bool plain = PyList_GET_SIZE(parts) == 1;
    PyObject *owner = plain ? Py_NewRef(PyList_GET_ITEM(parts, 0)) : join_parts(parts);
    Py_DECREF(parts);
    if (!owner)
        return false;
    work->views[work->view_count++] = (view){.source = owner, .role = READ};
    cr_span *span = work->op.send;
    span->data = plain ? PyBytes_AS_STRING(owner) : PyArray_BYTES((PyArrayObject *)owner);
    span->bytes = (size_t)(plain ? PyBytes_GET_SIZE(owner) : PyArray_NBYTES((PyArrayObject *)owner));
    work->op.bytes = span->bytes;
    return true;
}

static PyObject *issue(bool planned, Work *work, PyObject *async) {
    if (planned) {
        work->op.send->form = (uint64_t)CR_OBJECT_DTYPE << 32;
        cr_op_seal(&work->op, work->stream_count);
    }
    return issue_planned_if(planned, work, async);
}

PyObject *send_pickled(Work *work, PyObject *object, PyObject *async) {
    return issue(work && add_pickle(work, object), work, async);
}

static PyObject *unpickle_joined(char *block, size_t bytes) {
    PyArray_Descr *descr = PyArray_DescrFromType(NPY_UINT8);
    PyObject *whole = array_from_block(block, descr, 1, &(npy_intp){(npy_intp)bytes}), *object = NULL;
    Py_DECREF(descr);
    if (!whole)
        return NULL;
    const uint64_t *table = (const uint64_t *)block, *sizes = table + 2;
    cr_segment stream = {block + table_bytes(table[1]), sizes[0]};
    size_t offset = table_bytes(table[1]);
    PyObject *buffers = PyTuple_New((Py_ssize_t)table[1] - 1);
    for (size_t index = 1; buffers && index < table[1]; index++) {
        offset += cr_round_up(sizes[index - 1], PART_ALIGNMENT);
        PyObject *buffer =
            PySequence_GetSlice(whole, (Py_ssize_t)offset, (Py_ssize_t)(offset + sizes[index]));
        if (buffer)
            PyTuple_SET_ITEM(buffers, index - 1, buffer);
        else
            Py_CLEAR(buffers);
    }
    if (buffers)
        object = unpickle_stream(stream, buffers);
    Py_XDECREF(buffers);
    Py_DECREF(whole);
    return object;
}

static PyObject *finish_receive(Work *work) {
    cr_message *message = &work->op.message;
    char *block = message->allocated;
    if (!block) /* a back end without peers */
        Py_RETURN_NONE;
    message->allocated = NULL;
    if (!block[0])
        return unpickle_joined(block, message->envelope.bytes);
    PyObject *object = unpickle_stream((cr_segment){block, message->envelope.bytes}, NULL);
    block_free(block);
    return object;
}

PyObject *receive_pickled(Work *work, PyObject *async) {
    if (work) {
        work->op.message.flags |= CR_ALLOCATE;
        work->op.message.allocate = block_allocate;
        work->finish = finish_receive;
    }
    return issue(work, work, async);
}

static PyObject *send_any(parameters *expected, PyObject *async, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(expected, args, count, keywords, given))
        return NULL;
    return send_pickled(message_new(group_resolve(given[2]), CR_SEND, "send_object", given[1], given[3]),
                        given[0], async);
}

static PyObject *receive_any(parameters *expected, PyObject *async, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(expected, args, count, keywords, given))
        return NULL;
    return receive_pickled(message_new(group_resolve(given[1]), CR_RECV, "recv_object", given[0], given[2]),
                           async);
}

static CALL(send_object) {
    static parameters expected = {"send_object()", 2, {"obj", "dst", "group", "tag"}, {0}};
    return send_any(&expected, NULL, args, count, keywords);
}

static CALL(isend_object) {
    static parameters expected = {"isend_object()", 2, {"obj", "dst", "group", "tag"}, {0}};
    return send_any(&expected, Py_True, args, count, keywords);
}

static CALL(recv_object) {
    static parameters expected = {"recv_object()", 0, {"src", "group", "tag"}, {0}};
    return receive_any(&expected, NULL, args, count, keywords);
}

static CALL(irecv_object) {
    static parameters expected = {"irecv_object()", 0, {"src", "group", "tag"}, {0}};
    return receive_any(&expected, Py_True, args, count, keywords);
}

PyMethodDef object_message_calls[] = {
    ENTRY("send_object", send_object, "obj, dst, group=None, tag=0",
          "Pickle `obj` and send it to world rank `dst`."),
    ENTRY("isend_object", isend_object, "obj, dst, group=None, tag=0",
          "Start a send_object, and return its Work. `obj` may be changed at once."),
    ENTRY("recv_object", recv_object, "src=None, group=None, tag=0",
          "Receive an object and return it. None for `src` or `tag` matches any."),
    ENTRY("irecv_object", irecv_object, "src=None, group=None, tag=0",
          "Start a recv_object, and return its Work, whose result is a list of the one object."),
    {0},
};
