/* The fake back end: every call ends at once, with this rank's own data in place of its peers'. */
#include "python/backends/backend.h"

static bool check(Group *Py_UNUSED(group)) {
    return true;
}

static bool submit(Work *work, bool Py_UNUSED(async)) {
    cr_op *op = &work->op;
    const Group *group = work->group;
    cr_stage_step(op, false, SIZE_MAX);
    cr_step step;
    do
        cr_run_locally(op, group->rank, group->size);
    while ((step = op->next_step ? op->next_step(op) : CR_FINISHED) == CR_ADVANCED);
    cr_stage_step(op, true, SIZE_MAX);
    if (op->call.kind == CR_RECV)
        op->message.envelope =
            (cr_envelope){.member = op->root == CR_ANY_RANK ? (group->rank + 1) % group->size : op->root,
                          .tag = op->message.flags & CR_ANY_TAG ? 0 : op->call.tag,
                          .bytes = op->recv->bytes,
                          .dtype = cr_builtin_dtypes[CR_UINT8].id};
    cr_op_end(op, step == CR_FAILED);
    return true;
}

/* No call is ever pending, so nothing waits or polls. */
const backend fake_backend = {.check = check, .submit = submit, .echoes = true};
