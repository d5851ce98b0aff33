#include "python/calls/messages.h"

static bool parse_tag(Work *work, PyObject *tag) {
    if (tag != Py_None || work->op.call.kind == CR_SEND)
        return !tag || parse_integer(tag, named("tag"), &work->op.call.tag);
    work->op.call.tag = CR_SHOWN_ANY_TAG;
    work->op.message.flags |= CR_ANY_TAG;
    return true;
}

Work *message_new(Group *group, cr_kind kind, const char *name, PyObject *peer, PyObject *tag) {
    Work *work = group ? plan_new(group, kind, 1, 1, 1, 0) : NULL;
    if (!work)
        return NULL;
    cr_call *call = &work->op.call;
    for (size_t index = 0; name && name[index]; index++)
        call->signature = 31 * call->signature + (unsigned char)(call->name[index] = name[index]);
    bool any_source = kind == CR_RECV && (!peer || peer == Py_None);
    if (!(any_source || parse_root(work, peer, kind == CR_SEND ? "dst" : "src")) || !parse_tag(work, tag))
        Py_CLEAR(work);
    return work;
}
