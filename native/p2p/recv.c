/* The receiving side of the mailbox: matching messages with receives, and copying them out. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "coll/round.h"
#include "p2p/mailbox.h"

#define HELP_PATIENCE (250 * CR_MILLISECOND)

static void count_wish(cr_mailbox *mailbox, const cr_op *op, int change) {
    const cr_channel *channel = &op->group->channel;
    bool any = op->call.root == CR_ANY_RANK;
    for (int index = 0; index < (any ? channel->size : 1); index++) {
        int rank = any ? channel->world_ranks[index] : op->call.root;
        mailbox->peers[rank].wanted += change;
        if (change > 0)
            cr_mailbox_list(mailbox, rank);
    }
}

static bool listens_to(const cr_op *op, int sender) {
    return op->call.root == sender || op->call.root == CR_ANY_RANK;
}

static bool matches(const cr_op *op, int sender, uint64_t group_id, int64_t tag) {
    return op->call.tag == tag && op->group->channel.id == group_id && listens_to(op, sender);
}

/* Pairs the op with a message, unless their sizes or dtypes differ. */
static bool accept(cr_mailbox *mailbox, cr_op *op, int sender, cr_piece piece) {
    op->run.sender = sender;
    op->run.at.phase = CR_MESSAGE_MOVING;
    op->run.streaming = cr_should_stream(op, 1, op->recv->bytes);
    if (piece.bytes == op->recv->bytes && piece.form == op->recv->form)
        return true;
    cr_fault fault = cr_fault_in(op, CR_FAULT_PIECE);
    fault.peer = sender;
    fault.sent = piece;
    fault.expected = (cr_piece){op->recv->bytes, op->recv->form};
    cr_group_break(op->group, &fault);
    cr_mailbox_end(mailbox, op, CR_MESSAGE_FAILED);
    return false;
}

static void hand_over(cr_mailbox *mailbox, cr_op *op, const cr_letter *letter) {
    cr_correspondent *peer = &mailbox->peers[letter->sender];
    bool arriving = peer->letter == letter;
    if (arriving)
        peer->letter = NULL;
    if (!accept(mailbox, op, letter->sender, letter->piece))
        return;
    size_t bytes = letter->whole ? letter->piece.bytes : arriving ? peer->position : 0;
    if (bytes)
        memcpy(op->recv->data, letter->data, bytes);
    if (letter->whole)
        cr_mailbox_end(mailbox, op, CR_MESSAGE_DONE);
    else if (arriving)
        peer->op = op;
}

void cr_mailbox_post_receive(cr_mailbox *mailbox, cr_op *op) {
    for (cr_letter **link = &mailbox->letters, *letter; (letter = *link); link = &letter->next) {
        if (matches(op, letter->sender, letter->group_id, letter->tag)) {
            if (!(*link = letter->next))
                mailbox->letters_end = link;
            hand_over(mailbox, op, letter);
            free(letter);
            return;
        }
    }
    cr_line_append(&mailbox->receives, op);
    count_wish(mailbox, op, 1);
}

/* Whether the sender will write no more. One that has begun is soon done, unless it is stopped or dead. */
static bool call_off_help(cr_correspondent *peer) {
    uint64_t deadline = cr_now() + HELP_PATIENCE;
    while (peer->help_to && cr_lane_settle_help(peer->in) == CR_HELP_BEGUN) {
        if (cr_now() >= deadline)
            return false;
        sched_yield();
    }
    return true;
}

void cr_mailbox_drop_receive(cr_mailbox *mailbox, cr_op *op) {
    if (op->run.at.phase == CR_MESSAGE_WAITING) {
        cr_line_remove(&mailbox->receives, op);
        count_wish(mailbox, op, -1);
    } else if (mailbox->peers[op->run.sender].op == op) {
        cr_correspondent *peer = &mailbox->peers[op->run.sender];
        op->run.exposed = !call_off_help(peer);
        peer->op = NULL;
    }
}

static cr_letter *set_aside(cr_mailbox *mailbox, int sender, const cr_slot *slot, cr_piece piece) {
    cr_letter *letter = malloc(sizeof *letter + piece.bytes);
    if (!letter)
        return NULL;
    *letter = (cr_letter){
        .group_id = slot->signature, .tag = (int64_t)slot->extra, .sender = sender, .piece = piece};
    *mailbox->letters_end = letter;
    mailbox->letters_end = &letter->next;
    return letter;
}

/* The message stays in its lane, and the receive that wanted to get past it fails. */
static void report_shortage(cr_mailbox *mailbox, int sender, cr_piece piece) {
    cr_op *op = mailbox->receives.first;
    while (!listens_to(op, sender))
        op = op->run.next_in_line;
    cr_fault fault = cr_fault_in(op, CR_FAULT_MEMORY);
    fault.expected = piece;
    cr_group_break(op->group, &fault);
    cr_mailbox_cancel(mailbox, op);
}

static bool begin_message(cr_mailbox *mailbox, int sender, const cr_slot *slot, cr_piece piece) {
    cr_correspondent *peer = &mailbox->peers[sender];
    cr_op *op = mailbox->receives.first;
    while (op && !matches(op, sender, slot->signature, (int64_t)slot->extra))
        op = op->run.next_in_line;
    if (op) {
        cr_mailbox_drop_receive(mailbox, op);
        peer->op = accept(mailbox, op, sender, piece) ? op : NULL;
    } else if (!(peer->letter = set_aside(mailbox, sender, slot, piece))) {
        report_shortage(mailbox, sender, piece);
        return false;
    }
    peer->position = 0;
    peer->bytes = piece.bytes;
    return peer->arriving = true;
}

/* A message that is not whole was given up by its sender, whose fault then fails the receive. */
static void end_message(cr_mailbox *mailbox, cr_correspondent *peer, bool whole) {
    if (peer->op && whole)
        cr_mailbox_end(mailbox, peer->op, CR_MESSAGE_DONE);
    if (peer->letter)
        peer->letter->whole = whole;
    peer->arriving = peer->pulling = false;
    peer->op = NULL;
    peer->letter = NULL;
}

/* For the second half of the next stretch. A sender that is busy elsewhere is not waited for. */
static bool ask_help(cr_mailbox *mailbox, cr_correspondent *peer) {
    size_t stretch = cr_min(peer->bytes - peer->position, 2 * mailbox->tuning.step_bytes);
    cr_op *op = peer->op;
    uint32_t kind =
        op && stretch >= mailbox->tuning.together_bytes ? cr_offer_kind(op, op->recv, 1, stretch, 0) : 0;
    if (!kind)
        return false;
    peer->help_from = peer->position + stretch / 2 / 64 * 64;
    peer->help_to = peer->position + stretch;
    uint64_t address = cr_offer_address(op, kind, op->recv);
    cr_lane_ask_help(peer->in, (cr_help){kind, address, peer->help_from, peer->help_to - peer->help_from});
    return true;
}

/* False while the sender is still copying its part. */
static bool pull(cr_mailbox *mailbox, cr_offer offer, char *array) {
    cr_correspondent *peer = &mailbox->peers[offer.world_rank];
    peer->pulling = true;
    if (!peer->help_to && ask_help(mailbox, peer))
        return true;
    size_t end = cr_min(peer->bytes, peer->position + mailbox->tuning.step_bytes);
    if (peer->help_to && peer->position == peer->help_from) {
        uint32_t state = cr_lane_settle_help(peer->in);
        if (state == CR_HELP_BEGUN)
            return false;
        end = peer->help_to;
        if (state == CR_HELP_DONE)
            peer->position = end;
        peer->help_from = peer->help_to = 0;
    } else if (peer->help_to) {
        end = peer->help_from;
    }
    offer.address += peer->position;
    if (array && peer->position < end && !peer->denied)
        peer->denied = !cr_read_offer(mailbox->job, offer, array + peer->position, end - peer->position,
                                      mailbox->kernels->copy);
    peer->position = end;
    if (peer->help_to || (peer->position < peer->bytes && !peer->denied))
        return true;

    if (peer->op)
        peer->op->run.exposed = false;
    bool refuse = peer->denied;
    peer->pulling = peer->denied = false;
    peer->position = 0; /* after a refusal it all comes in chunks */
    if (!refuse)
        end_message(mailbox, peer, cr_lane_offer_stood(peer->in));
    cr_lane_next_round(peer->in, refuse);
    return true;
}

bool cr_mailbox_receive(cr_mailbox *mailbox, int sender) {
    cr_correspondent *peer = &mailbox->peers[sender];
    const cr_slot *slot = cr_lane_peek(peer->in);
    if (!slot)
        return false;
    const char *payload = cr_slot_payload(slot, peer->in->ring.area);
    if (slot->flags & CR_POST_FIRST) {
        if (peer->arriving && !peer->pulling) {
            end_message(mailbox, peer, false);
            return true;
        }
        if (!peer->arriving && !begin_message(mailbox, sender, slot, *(const cr_piece *)payload))
            return true;
        payload += sizeof(cr_piece);
    }
    char *array = peer->op ? peer->op->recv->data : peer->letter ? peer->letter->data : NULL;
    if (slot->flags & CR_POST_OFFER)
        return pull(mailbox, (cr_offer){sender, slot->flags & CR_POST_OFFER, *(const uint64_t *)payload},
                    array);
    size_t bytes =
        cr_min(peer->bytes - peer->position, cr_message_chunk_bytes(&mailbox->tuning, peer->bytes));
    if (array)
        (peer->op ? cr_delivery(peer->op) : mailbox->kernels->copy)(array + peer->position, payload, bytes);
    cr_lane_next_round(peer->in, false);
    if ((peer->position += bytes) == peer->bytes)
        end_message(mailbox, peer, true);
    return true;
}
