/* Point-to-point messages. */
#include "python/binding.h"

static bool add_array(Work *work, PyObject *source, int role) {
    view *array = plan_add(work, source, role | RESULT, named("array"));
    if (!array)
        return false;
    plan_span(work, work->op.send, array, 0, array->bytes);
    plan_sign(work, array, 0);
    work->op.send->form = (uint64_t)array->element->id << 32;
    return true;
}

static PyObject *message(parameters *expected, cr_kind kind, PyObject *async, PyObject *const *args,
                         Py_ssize_t count, PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(expected, args, count, keywords, given))
        return NULL;
    Group *group = group_resolve(given[2]);
    Work *work = group ? plan_new(group, kind, 1, 1, 1, 0) : NULL;
    bool any_source = kind == CR_RECV && (!given[1] || given[1] == Py_None);
    return issue_if(work && (any_source || parse_root(work, given[1], expected->names[1])) &&
                        (!given[3] || parse_integer(given[3], named("tag"), &work->op.call.tag)) &&
                        add_array(work, given[0], kind == CR_SEND ? READ : WRITE),
                    work, async);
}

static CALL(send_message) {
    static parameters expected = {"send()", 2, {"array", "dst", "group", "tag"}, {0}};
    return message(&expected, CR_SEND, NULL, args, count, keywords);
}

static CALL(isend_message) {
    static parameters expected = {"isend()", 2, {"array", "dst", "group", "tag"}, {0}};
    return message(&expected, CR_SEND, Py_True, args, count, keywords);
}

static CALL(recv_message) {
    static parameters expected = {"recv()", 1, {"array", "src", "group", "tag"}, {0}};
    return message(&expected, CR_RECV, NULL, args, count, keywords);
}

static CALL(irecv_message) {
    static parameters expected = {"irecv()", 1, {"array", "src", "group", "tag"}, {0}};
    return message(&expected, CR_RECV, Py_True, args, count, keywords);
}

PyMethodDef message_calls[] = {
    ENTRY("send", send_message, "array, dst, group=None, tag=0",
          "Send `array` to world rank `dst`. A large one waits for its receiver."),
    ENTRY("isend", isend_message, "array, dst, group=None, tag=0", "Start a send, and return its Work."),
    ENTRY("recv", recv_message, "array, src=None, group=None, tag=0",
          "Receive into `array` from world rank `src`, or from any, and return the sender's world rank."),
    ENTRY("irecv", irecv_message, "array, src=None, group=None, tag=0", "Start a recv, and return its Work."),
    {0},
};
