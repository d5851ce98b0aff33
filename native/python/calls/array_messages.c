/* Point-to-point messages that hold an array. */
#include "python/calls/messages.h"
#include "python/calls/probe.h"

static bool add_array(Work *work, PyObject *source, const char *name) {
    bool sends = work && work->op.call.kind == CR_SEND;
    view *array = work ? plan_add(work, source, (sends ? READ : WRITE) | RESULT, named(name)) : NULL;
    if (!array)
        return false;
    plan_span(work, work->op.send, array, 0, array->bytes);
    plan_sign(work, array, 0);
    work->op.send->form = (uint64_t)array->element->id << 32;
    return !sends || array->element->type >= 0 || announce_dtype(work);
}

static PyObject *message(parameters *expected, cr_kind kind, uint32_t flags, PyObject *async,
                         PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *given[MAX_PARAMETERS];
    if (!parse_arguments(expected, args, count, keywords, given))
        return NULL;
    Work *work = message_new(group_resolve(given[2]), kind, NULL, given[1], given[3]);
    if (work)
        work->op.message.flags |= flags;
    return issue_if(add_array(work, given[0], "array"), work, async);
}

static CALL(send_message) {
    static parameters expected = {"send()", 2, {"array", "dst", "group", "tag"}, {0}};
    return message(&expected, CR_SEND, 0, NULL, args, count, keywords);
}

static CALL(isend_message) {
    static parameters expected = {"isend()", 2, {"array", "dst", "group", "tag"}, {0}};
    return message(&expected, CR_SEND, 0, Py_True, args, count, keywords);
}

static CALL(recv_message) {
    static parameters expected = {"recv()", 1, {"array", "src", "group", "tag"}, {0}};
    return message(&expected, CR_RECV, 0, NULL, args, count, keywords);
}

static CALL(irecv_message) {
    static parameters expected = {"irecv()", 1, {"array", "src", "group", "tag"}, {0}};
    return message(&expected, CR_RECV, 0, Py_True, args, count, keywords);
}

static CALL(irecv_up_to) {
    static parameters expected = {"irecv_up_to()", 1, {"array", "src", "group", "tag"}, {0}};
    return message(&expected, CR_RECV, CR_ANY_DTYPE | CR_UP_TO, Py_True, args, count, keywords);
}

/* A staged input is packed when it is issued, and so before anything arrives. */
static void stage_if_overlapping(view *input, const view *output) {
    uintptr_t start = (uintptr_t)input->data, other = (uintptr_t)output->data;
    input->needs_stage |= input->bytes && (output->needs_stage ||
                                           (start < other + output->bytes && other < start + input->bytes));
}

static bool wait_for_both(Work *send, Work *receive) {
    const backend *backend = send->group->backend;
    if (!work_submit(send, false))
        return false;
    if (work_submit(receive, false) && (cr_op_ended(&receive->op) || backend->wait(receive, CR_NEVER)) &&
        (cr_op_ended(&send->op) || backend->wait(send, CR_NEVER)))
        return !(work_failed(send) || work_failed(receive)) || group_raise(send->group);
    /* The caller gets its arrays back, and half of the call may have happened. */
    backend->abort(send->group, &receive->op.call);
    return false;
}

static CALL(sendrecv) {
    static parameters expected = {"sendrecv()", 4, {"array", "dst", "out", "src", "group", "tag"}, {0}};
    PyObject *given[MAX_PARAMETERS], *sender = NULL;
    Group *group = parse_arguments(&expected, args, count, keywords, given) ? group_resolve(given[4]) : NULL;
    Work *send = message_new(group, CR_SEND, "sendrecv", given[1], given[5]);
    Work *receive = send ? message_new(group, CR_RECV, "sendrecv", given[3], given[5]) : NULL;
    if (add_array(receive, given[2], "out") && add_array(send, given[0], "array")) {
        stage_if_overlapping(send->views, receive->views);
        if (plan_finish(send) && plan_finish(receive) && wait_for_both(send, receive))
            sender = work_sender(receive);
    }
    Py_XDECREF(send);
    Py_XDECREF(receive);
    return sender;
}

PyMethodDef message_calls[] = {
    ENTRY("send", send_message, "array, dst, group=None, tag=0",
          "Send `array` to world rank `dst`. A large one waits for its receiver."),
    ENTRY("isend", isend_message, "array, dst, group=None, tag=0", "Start a send, and return its Work."),
    ENTRY("recv", recv_message, "array, src=None, group=None, tag=0",
          "Receive into `array` and return the sender's world rank. None for `src` or `tag` matches any."),
    ENTRY("irecv", irecv_message, "array, src=None, group=None, tag=0", "Start a recv, and return its Work."),
    ENTRY("irecv_up_to", irecv_up_to, "array, src=None, group=None, tag=0",
          "As irecv, for a message of any dtype that has at most the array's bytes."),
    ENTRY("sendrecv", sendrecv, "array, dst, out, src, group=None, tag=0",
          "Send `array` to `dst` and receive `out` from `src` at once. Returns the sender's world rank."),
    {0},
};
