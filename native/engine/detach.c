/* An async call that must not read its caller's input once the caller has gone on. Copying the input costs
 * about as much as the call, so the caller runs the call instead for as long as the peers keep up. */
#include "engine/queue.h"

#define COPY_BYTES_PER_NANOSECOND 4

/* Waiting longer than the copy would take cannot pay. Ranks that share a core take turns. */
static uint64_t patience_for(const cr_engine *engine, size_t input_bytes) {
    const cr_machine *machine = &engine->machine;
    uint64_t turns = cr_oversubscribed(machine) ? 2 * (uint64_t)machine->ranks / (uint64_t)machine->cpus : 1;
    return turns * input_bytes / COPY_BYTES_PER_NANOSECOND;
}

void cr_run_or_detach(cr_op *op, size_t input_bytes, void (*detach)(cr_op *op)) {
    cr_queue *queue = op->run.queue;
    uint64_t patience = patience_for(queue->engine, input_bytes), start = cr_now(), moved_at = start;
    cr_backoff backoff = {0};
    atomic_fetch_add(&queue->callers, 1);
    for (bool over = false, tired = false; !over;) {
        cr_queue_lock(queue);
        uint64_t moves = queue->moves;
        bool has_turn = queue->first == op;
        bool moved = has_turn && (cr_queue_advance(queue) || queue->moves != moves);
        uint64_t now = cr_now();
        if (moved) {
            moved_at = now;
            backoff = (cr_backoff){0};
        }
        over = !has_turn || cr_op_ended(op) || now - start > CR_TICK ||
               (!moved && (tired || now - moved_at > patience));
        if (over && !cr_op_ended(op))
            detach(op);
        cr_queue_unlock(queue);
        tired = !over && !moved && !cr_back_off(queue->engine, &backoff, false);
    }
    atomic_fetch_sub(&queue->callers, 1);
    if (!cr_op_ended(op))
        cr_hand_over(op, cr_op_heavy(op));
    else if (atomic_load(&queue->pending))
        cr_progress_poke(queue->engine, false);
}
