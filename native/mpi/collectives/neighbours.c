/* Neighbourhood collectives (MPI 4.1, section 8.6): a message for each edge, so a rank waits for its sources
 * and for nobody else.
 *
 * A message carries the function's name in place of a dtype, and the receiver compares that and its size. A
 * rank that makes a call of another kind leaves its neighbours waiting, which the deadlock search finds. */
#include <stdio.h>

#include "mpi/collectives/collective.h"
#include "mpi/messages/message.h"

static const char *const operations[] = {"allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw"};
enum { NONBLOCKING = 8, PERSISTENT = 16, FUNCTION_MARK = 1 << 30 };

static uint32_t function_of(const transfer *self, const collective *call) {
    int shape = (int)call->to.shape;
    uint32_t operation = call->from.shape == SAME_FOR_ALL ? shape != IN_A_ROW : 2 + shape - IN_A_ROW;
    return FUNCTION_MARK | operation |
           (call->blocks                        ? 0
            : self->name[strlen("MPI_")] == 'I' ? NONBLOCKING
                                                : PERSISTENT);
}

static CR_COLD bool report_mismatch(transfer *self, const cr_op *receive) {
    const cr_envelope *arrived = &receive->message.envelope;
    bool same_function = arrived->dtype == receive->recv->form >> 32;
    char name[CR_NAME_BYTES];
    snprintf(name, sizeof name, "MPI_%seighbor_%s%s", arrived->dtype & NONBLOCKING ? "In" : "N",
             operations[arrived->dtype % NONBLOCKING % LENGTH(operations)],
             arrived->dtype & PERSISTENT ? "_init" : "");
    cr_error error;
    cr_comm_refuse(&self->comm->core, receive, same_function ? NULL : name);
    cr_comm_error(&self->comm->core, &error);
    return fail_from_core(&error);
}

static bool check_arrivals(transfer *self, UNUSED MPI_Status *status) {
    for (const part *each = self->parts; each < self->parts + self->part_count; each++) {
        const cr_envelope *arrived = &each->op.message.envelope;
        if (each->op.call.kind == CR_RECV &&
            (arrived->bytes != each->span.bytes || arrived->dtype != each->span.form >> 32))
            return report_mismatch(self, &each->op);
    }
    return true;
}

/* The edges of a call: first those that lead out, then those that lead in. */
typedef struct {
    const collective *call;
    neighbours destinations, sources;
    uint32_t function;
} edges;

static bool open_edge(message *what, const edges *all, int edge) {
    bool leads_out = edge < all->destinations.count;
    const neighbours *list = leads_out ? &all->destinations : &all->sources;
    int index = (leads_out ? edge : edge - all->destinations.count) ^ list->swapped;
    *what =
        (message){.mode = leads_out ? STANDARD : RECEIVE, .peer = list->ranks[index], .tag = NEIGHBOUR_TAG};
    return what->peer == MPI_PROC_NULL ||
           open_piece(&what->data, leads_out ? &all->call->from : &all->call->to, index);
}

static bool move_at_once(communicator *comm, const edges *all, int edge) {
    message what;
    cr_short_message brief;
    open_edge(&what, all, edge);
    if (what.peer == MPI_PROC_NULL)
        return true;
    if (!shorten(&brief, comm, &what))
        return false;
    brief.flags = CR_INTERNAL; /* so it takes only the size and function that it expects */
    brief.dtype = all->function;
    return what.mode == RECEIVE ? cr_try_receive(&comm->core, &brief, true, &(cr_envelope){0})
                                : cr_try_send(&comm->core, &brief);
}

static bool plan_edge(transfer *self, const edges *all, int edge) {
    message what;
    open_edge(&what, all, edge);
    if (what.peer == MPI_PROC_NULL)
        return true;
    part *next = &self->parts[self->part_count++];
    if (!plan_message_op(self, &next->op, &next->span, &what, 0))
        return false;
    next->span.form = (uint64_t)all->function << 32;
    next->op.call.is_template = true;
    next->op.message.flags &=
        ~(uint32_t)(CR_PATIENT | (what.mode == RECEIVE || all->call->blocks ? 0 : CR_TRIED));
    return true;
}

bool plan_neighbours(transfer *self, const collective *call) {
    edges all = {.call = call, .function = function_of(self, call)};
    if (!find_neighbours(self->comm, &all.sources, &all.destinations))
        return false;
    int count = all.destinations.count + all.sources.count, edge = 0;
    for (int each = 0; each < count; each++) /* so that a bad argument sends nothing */
        if (!open_edge(&(message){0}, &all, each))
            return false;
    self->idle = true;
    while (call->blocks && edge < count && move_at_once(self->comm, &all, edge))
        edge++;
    if (edge == count)
        return true;
    self->finish = check_arrivals;
    if (!(self->parts = scratch(self, (size_t)(count - edge) * sizeof(part))))
        return false;
    for (; edge < count; edge++)
        if (!plan_edge(self, &all, edge))
            return false;
    return true;
}
