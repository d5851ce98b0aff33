/* A line for each call's issue and end, written at once so that a killed rank loses none. The launcher
 * merges the ranks' files; collrt/_cli/launch has the reader. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/queue.h"

static void write_line(const cr_queue *queue, const cr_op *op, char edge, const char *text) {
    dprintf(queue->engine->trace_fd, "%c\t%" PRIu64 "\t%s%" PRIx64 "\t%s%" PRIu64 "\t%s\n", edge, cr_now(),
            queue->engine->trace_prefix, op->group->channel.id, queue->group ? "" : "p", op->run.trace_key,
            text);
}

void cr_trace_begin(cr_queue *queue, cr_op *op) {
    char description[CR_DESCRIPTION_BYTES];
    cr_describe(&op->call, description);
    op->run.trace_key = queue->group ? op->run.number - op->call.inner_steps : ++queue->issued;
    if (op->run.trace_key != queue->traced) /* else it is a further step of the same call */
        write_line(queue, op, 'B', description);
    queue->traced = op->run.trace_key;
}

void cr_trace_end(const cr_queue *queue, const cr_op *op, bool failed) {
    write_line(queue, op, 'E', failed ? "failed" : "ok");
}
