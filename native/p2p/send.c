/* The sending side of the mailbox. */
#include <string.h>

#include "coll/round.h"
#include "p2p/mailbox.h"

static uint32_t offer_kind(const cr_mailbox *mailbox, const cr_op *op, int rank) {
    /* A small message lets its sender go on at once, which an offer would not. */
    size_t bytes = op->send->bytes;
    if (bytes <= 4 * mailbox->tuning.chunk_bytes || rank == mailbox->job->rank ||
        mailbox->peers[rank].refuses)
        return 0;
    size_t process_bytes = op->run.attended ? mailbox->tuning.attended_bytes : mailbox->tuning.message_bytes;
    return cr_offer_kind(op, op->send, 1, bytes, process_bytes);
}

static bool post_chunk(cr_mailbox *mailbox, cr_op *op, int rank) {
    cr_lane *lane = mailbox->peers[rank].out;
    cr_cursor *at = &op->run.at;
    const cr_span *span = op->send;
    bool first = at->phase == CR_MESSAGE_WAITING;
    uint32_t offer = first ? offer_kind(mailbox, op, rank) : 0;
    size_t envelope = first ? sizeof(cr_piece) : 0;
    size_t bytes =
        offer ? sizeof(uint64_t)
              : cr_min(span->bytes - at->copied, cr_message_chunk_bytes(&mailbox->tuning, span->bytes));
    char *room = cr_lane_claim(lane, envelope + bytes);
    if (!room)
        return false;
    if (first)
        *(cr_piece *)room = (cr_piece){span->bytes, span->form};
    if (offer) {
        *(uint64_t *)(room + envelope) = cr_offer_address(op, offer, span);
    } else if (bytes) {
        cr_ring_copy(&mailbox->peers[rank].store_policy, mailbox->kernels, room + envelope,
                     span->data + at->copied, bytes);
        at->copied += bytes;
    }
    cr_lane_post(lane, op->group->channel.id, offer | (first ? CR_POST_FIRST : 0), (uint64_t)op->call.tag);
    at->phase = offer ? CR_MESSAGE_OFFERED : at->copied < span->bytes ? CR_MESSAGE_MOVING : CR_MESSAGE_DONE;
    return true;
}

static bool help_receiver(cr_mailbox *mailbox, const cr_op *op, int rank) {
    cr_lane *lane = mailbox->peers[rank].out;
    const cr_help *help = cr_lane_begin_help(lane);
    if (!help)
        return false;
    cr_offer offer = {rank, help->kind, help->address + help->start};
    char *part = op->send->data + help->start;
    cr_lane_end_help(lane, cr_write_offer(mailbox->job, offer, part, help->bytes, mailbox->kernels->copy));
    return true;
}

bool cr_mailbox_send(cr_mailbox *mailbox, int rank) {
    cr_correspondent *peer = &mailbox->peers[rank];
    cr_op *op = peer->sends.first;
    if (op->run.at.phase == CR_MESSAGE_OFFERED) {
        if (!cr_lane_drained(peer->out))
            return help_receiver(mailbox, op, rank);
        op->run.exposed = false;
        peer->refuses = cr_lane_refused(peer->out);
        op->run.at.phase = peer->refuses ? CR_MESSAGE_MOVING : CR_MESSAGE_DONE;
    } else if (!post_chunk(mailbox, op, rank)) {
        return false;
    }
    if (op->run.at.phase == CR_MESSAGE_DONE) {
        cr_line_remove(&peer->sends, op);
        cr_mailbox_end(mailbox, op, CR_MESSAGE_DONE);
    }
    return true;
}
