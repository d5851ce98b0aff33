/* The single copy of a rendezvous: the receiver reads the sender's array, through the kernel (CMA) or in the
 * sender's shared heap, and an idle sender writes half. model/help.pml checks the protocol. */
#include <sched.h>
#include <string.h>

#include "coll/round.h"
#include "p2p/internal.h"

#define HELP_PATIENCE (250 * CR_MILLISECOND)

uint32_t cr_send_access(const cr_endpoint *endpoint, const cr_peer *peer, const cr_op *op) {
    /* A short message lets its sender go on at once, which a rendezvous would not. */
    const cr_message_tuning *tuning = &endpoint->tuning;
    size_t bytes = op->send->bytes;
    if (bytes <= 4 * tuning->chunk_bytes || peer->rank == endpoint->job->rank)
        return 0;
    size_t cma_bytes = op->run.attended ? tuning->blocking_cma_bytes : tuning->async_cma_bytes;
    return cr_rendezvous_kind(op, op->send, 1, bytes, cma_bytes) & ~peer->denied;
}

void cr_begin_rendezvous(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    cr_phase phase = !transfer->capacity ? CR_OWES_FIN : transfer->access ? CR_PULLING : CR_OWES_CTS;
    cr_transfer_enter(endpoint, peer, transfer, transfer->access == CR_ACCESS_RELAY ? CR_ARRIVING : phase);
}

/* For the second half of the next stretch. A sender that is busy elsewhere is not waited for. */
static bool ask_for_help(cr_endpoint *endpoint, cr_peer *peer, cr_transfer *transfer) {
    size_t stretch = cr_min(transfer->capacity - transfer->position, 2 * endpoint->tuning.step_bytes);
    if (stretch < endpoint->tuning.help_bytes || transfer->access == CR_ACCESS_LOCAL ||
        !cr_help_possible(peer->in))
        return false;
    cr_span span = {.data = transfer->data, .bytes = transfer->capacity};
    uint32_t access = cr_rendezvous_kind(transfer->op, &span, 1, stretch, 0);
    if (!access)
        return false;
    peer->help_from = transfer->position + stretch / 2 / 64 * 64;
    peer->help_to = transfer->position + stretch;
    cr_help_ask(peer->in, (cr_help){transfer->id, access, cr_expose(transfer->op, access, &span),
                                    peer->help_from, peer->help_to - peer->help_from});
    return peer->unannounced = true;
}

static bool read_part(cr_endpoint *endpoint, const cr_peer *peer, const cr_transfer *transfer, size_t end) {
    char *target = transfer->data + transfer->position;
    cr_remote source = {peer->rank, transfer->access, transfer->address + transfer->position};
    if (transfer->access != CR_ACCESS_LOCAL)
        return cr_remote_read(endpoint->job, source, target, end - transfer->position,
                              endpoint->kernels->copy);
    memcpy(target, (const char *)(uintptr_t)source.address, end - transfer->position);
    return true;
}

/* A sender gives up only when its group breaks, and may change its array from then on. */
static bool sender_gave_up(const cr_op *op, cr_fault *fault) {
    atomic_thread_fence(memory_order_acquire); /* orders the reads of the array before the look */
    return cr_message_partner_lost(op, fault);
}

CR_NOINLINE bool cr_pull_step(cr_endpoint *endpoint, cr_peer *peer) {
    cr_transfer *transfer = CR_CONTAINER(peer->pulls, cr_transfer, link);
    cr_op *op = transfer->op;
    if (cr_group_broken(op->group)) { /* a rank's own send may have been freed */
        cr_endpoint_end(endpoint, op, CR_BROKEN);
        return true;
    }
    if (!peer->help_to && ask_for_help(endpoint, peer, transfer))
        return true;
    size_t end = cr_min(transfer->capacity, transfer->position + endpoint->tuning.step_bytes);
    if (peer->help_to && transfer->position == peer->help_from) {
        uint32_t state = cr_help_settle(peer->in);
        if (state == CR_HELP_BEGUN)
            return false;
        end = peer->help_to;
        if (state == CR_HELP_DONE)
            transfer->position = end;
        peer->help_from = peer->help_to = 0;
    } else if (peer->help_to) {
        end = peer->help_from;
    }
    if (transfer->position < end && !peer->pull_denied)
        peer->pull_denied = !read_part(endpoint, peer, transfer, end);
    transfer->position = end;
    cr_count_move(endpoint, peer, transfer);
    if (peer->help_to || (end < transfer->capacity && !peer->pull_denied))
        return true;

    bool denied = peer->pull_denied;
    peer->pull_denied = op->run.exposed = false;
    cr_fault fault;
    if (sender_gave_up(op, &fault)) {
        cr_group_break(op->group, &fault);
        cr_endpoint_end(endpoint, op, CR_BROKEN);
        return true;
    }
    transfer->position = 0; /* after a denial it all comes in packets */
    cr_transfer_detach(endpoint, peer, transfer);
    cr_transfer_enter(endpoint, peer, transfer, denied ? CR_OWES_CTS : CR_OWES_FIN);
    return true;
}

CR_NOINLINE bool cr_help_step(cr_endpoint *endpoint, cr_peer *peer) {
    const cr_help *help = cr_help_begin(peer->out);
    if (!help)
        return false;
    cr_transfer *transfer = cr_transfer_find(endpoint, peer, CR_REQUESTED, help->id);
    cr_remote target = {peer->rank, help->access, help->address + help->start};
    cr_help_end(peer->out, transfer && cr_remote_write(endpoint->job, target, transfer->data + help->start,
                                                       help->bytes, endpoint->kernels->copy));
    if (transfer)
        cr_count_move(endpoint, peer, transfer);
    return peer->unannounced = true;
}

/* A sender that has begun is soon done, unless it is stopped or dead. */
CR_NOINLINE bool cr_call_off_help(cr_peer *peer) {
    bool asked = peer->help_to;
    peer->help_from = peer->help_to = 0;
    peer->pull_denied = false;
    for (uint64_t deadline = cr_now() + HELP_PATIENCE; asked && cr_help_settle(peer->in) == CR_HELP_BEGUN;) {
        if (cr_now() >= deadline)
            return false;
        sched_yield();
    }
    return true;
}
