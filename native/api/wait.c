/* The one wait of both bindings: it drives the engine, and between its sleeps looks for deadlocks. */
#include "api/deadlock.h"
#include "api/session.h"

static void mark_awaited(cr_op *const *ops, size_t count, bool awaited) {
    for (size_t index = 0; index < count; index++) {
        if (awaited)
            atomic_fetch_or(&ops[index]->run.state, CR_OP_AWAITED);
        else
            atomic_fetch_and(&ops[index]->run.state, ~CR_OP_AWAITED);
    }
}

static bool any_ended(cr_op *const *ops, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (cr_op_ended(ops[index]))
            return true;
    return false;
}

static CR_COLD bool wait_long(cr_op *const *ops, size_t count, uint64_t deadline, const cr_wait_hooks *hooks,
                              cr_backoff backoff) {
    cr_engine *engine = ops[0]->run.queue->engine;
    const cr_session *session = CR_CONTAINER(engine, cr_session, engine);
    cr_watch watch = {.assess = hooks ? hooks->assess : NULL, .backoff = backoff};
    bool endless = deadline == CR_NEVER;
    if (endless)
        mark_awaited(ops, count, true);
    do {
        if (endless)
            cr_watch_step(&watch, *ops);
        /* The hook may close the session, which ends every op, or fork, and then gives up. */
        if ((hooks && hooks->interrupted && hooks->interrupted(hooks->context)) ||
            (!endless && cr_now() >= deadline))
            break;
    } while (cr_drive(ops, count, &watch.backoff, deadline) != CR_WAIT_OVER);
    if (endless)
        mark_awaited(ops, count, false);
    bool over = any_ended(ops, count);
    if (watch.look_at)
        cr_watch_end(&watch);
    if (!over && session->connected)
        cr_hand_over(*ops, count == 1);
    return over;
}

CR_NOINLINE bool cr_wait(cr_op *const *ops, size_t count, uint64_t deadline, const cr_wait_hooks *hooks) {
    cr_backoff backoff = {0};
    return cr_drive(ops, count, &backoff, deadline) == CR_WAIT_OVER ||
           wait_long(ops, count, deadline, hooks, backoff);
}
