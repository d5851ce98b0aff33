/* Finding ranks that wait for each other, while they wait.
 *
 * A rank that has been blocked for a second publishes whom it waits for. It then follows those records. If
 * they lead back into themselves, it wakes the ranks on the way, and each looks at its queues again. When all
 * have done so and nothing has moved, none can ever go on. The waits that would have timed out first then
 * fail; the others see that as they would see the time-out. */
#ifndef COLLRT_DEADLOCK_H
#define COLLRT_DEADLOCK_H

#include "api/text.h"
#include "engine/engine.h"

#define CR_PLACE_BYTES 96

/* The state of one wait that has no deadline. It starts as zeros, but for `assess`. */
typedef struct {
    /* May be NULL. Writes where the program waits, and returns what else in it could still act, or NULL. The
     * binding that has one answers for the process's threads. */
    const char *(*assess)(char place[CR_PLACE_BYTES]);
    cr_backoff backoff; /* for cr_wait */

    uint64_t look_at, quiet_since, moves, episode, looks, tried_at;
    struct cr_suspect *suspects;
    int suspect_count;
    bool warned;
} cr_watch;

/* Call it whenever cr_wait or cr_wait_any has paused, with one of the ops, which it may fail. If the rank may
 * be deadlocked but that cannot be known, it prints a warning, once. */
CR_COLD void cr_watch_step(cr_watch *watch, cr_op *op);
CR_COLD void cr_watch_end(cr_watch *watch, cr_engine *engine);

/* Appends the ranks of the deadlock that this rank was in, and returns false if none is recorded. */
bool cr_append_deadlock(cr_text *text, const cr_job *job, int rank);

/* For a process that only has the job's arena open. Returns whether the rank has been blocked for a second.
 * If so, `awaited` is the only rank that could end that, or -1, and `place` is where its program waits. */
bool cr_inspect_stuck(int arena_fd, int rank, int *awaited, char place[CR_PLACE_BYTES]);

#endif
