#include "p2p/mailbox.h"

#include <stdlib.h>

void cr_line_append(cr_line *line, cr_op *op) {
    op->run.next_in_line = NULL;
    *(line->first ? &line->last->run.next_in_line : &line->first) = op;
    line->last = op;
}

void cr_line_remove(cr_line *line, cr_op *op) {
    for (cr_op *before = NULL, *at = line->first; at; before = at, at = at->run.next_in_line) {
        if (at == op) {
            *(before ? &before->run.next_in_line : &line->first) = op->run.next_in_line;
            if (line->last == op)
                line->last = before;
            return;
        }
    }
}

bool cr_mailbox_open(cr_mailbox *mailbox, cr_job *job, const cr_machine *machine, const cr_kernels *kernels) {
    *mailbox = (cr_mailbox){
        .job = job,
        .tuning = cr_tune(machine, machine->ranks),
        .kernels = kernels,
        .peers = calloc((size_t)machine->ranks, sizeof(cr_correspondent)),
        .active = calloc((size_t)machine->ranks, sizeof(int)),
        .letters_end = &mailbox->letters,
    };
    if (mailbox->peers && mailbox->active)
        return true;
    free(mailbox->peers);
    free(mailbox->active);
    return false;
}

void cr_mailbox_close(cr_mailbox *mailbox) {
    while (mailbox->letters)
        cr_mailbox_forget_group(mailbox, mailbox->letters->group_id);
    for (int rank = 0; rank < mailbox->job->size; rank++) {
        cr_lane_close(mailbox->peers[rank].out);
        cr_lane_close(mailbox->peers[rank].in);
    }
    free(mailbox->peers);
    free(mailbox->active);
}

void cr_mailbox_forget_group(cr_mailbox *mailbox, uint64_t group_id) {
    cr_letter **link = &mailbox->letters;
    for (cr_letter *letter; (letter = *link);) {
        if (letter->group_id != group_id) {
            link = &letter->next;
            continue;
        }
        if (mailbox->peers[letter->sender].letter == letter)
            mailbox->peers[letter->sender].letter = NULL;
        *link = letter->next;
        free(letter);
    }
    mailbox->letters_end = link;
}

void cr_mailbox_list(cr_mailbox *mailbox, int rank) {
    if (!mailbox->peers[rank].listed)
        mailbox->active[mailbox->active_count++] = rank;
    mailbox->peers[rank].listed = true;
}

void cr_mailbox_end(cr_mailbox *mailbox, cr_op *op, int phase) {
    op->run.at.phase = phase;
    cr_line_append(&mailbox->ended, op);
}

static bool open_lane(cr_mailbox *mailbox, cr_lane **lane, int writer, int reader) {
    return *lane || (*lane = cr_lane_open(mailbox->job, writer, reader, mailbox->tuning.lane_bytes));
}

bool cr_mailbox_add(cr_mailbox *mailbox, cr_op *op) {
    const cr_channel *channel = &op->group->channel;
    int self = mailbox->job->rank, partner = op->call.root;
    if (op->call.kind == CR_SEND) {
        if (!open_lane(mailbox, &mailbox->peers[partner].out, self, partner))
            return false;
        cr_line_append(&mailbox->peers[partner].sends, op);
        cr_mailbox_list(mailbox, partner);
        return true;
    }
    for (int index = 0; index < (partner == CR_ANY_RANK ? channel->size : 1); index++) {
        int rank = partner == CR_ANY_RANK ? channel->world_ranks[index] : partner;
        if (!open_lane(mailbox, &mailbox->peers[rank].in, rank, self))
            return false;
    }
    cr_mailbox_post_receive(mailbox, op);
    return true;
}

bool cr_mailbox_advance(cr_mailbox *mailbox) {
    cr_job *job = mailbox->job;
    bool moved = false;
    int count = mailbox->active_count, kept = 0;
    mailbox->interest = 0;
    /* The start rotates, so that one busy sender cannot take every receive from any source. */
    int start = count > 1 ? (int)(mailbox->turn++ % (unsigned)count) : 0;
    for (int index = 0; index < count; index++) {
        int rank = mailbox->active[start + index < count ? start + index : start + index - count];
        cr_correspondent *peer = &mailbox->peers[rank];
        bool sent = peer->sends.first && cr_mailbox_send(mailbox, rank);
        bool received = (peer->wanted || peer->arriving) && cr_mailbox_receive(mailbox, rank);
        if (sent || received) {
            moved = true;
            peer->moves++;
            if (cr_anyone_sleeps(job))
                cr_doorbell_notify(job, rank, cr_event(CR_LANE_EVENTS, job->rank));
        }
    }
    for (int index = 0; index < count; index++) {
        int rank = mailbox->active[index];
        cr_correspondent *peer = &mailbox->peers[rank];
        if ((peer->listed = peer->sends.first || peer->wanted || peer->arriving)) {
            mailbox->active[kept++] = rank;
            mailbox->interest |= cr_event(CR_LANE_EVENTS, rank);
        }
    }
    mailbox->active_count = kept;
    return moved;
}

void cr_mailbox_cancel(cr_mailbox *mailbox, cr_op *op) {
    if (op->call.kind == CR_RECV) {
        cr_mailbox_drop_receive(mailbox, op);
    } else {
        cr_correspondent *peer = &mailbox->peers[op->call.root];
        if (op->run.at.phase == CR_MESSAGE_OFFERED)
            cr_lane_withdraw(peer->out);
        cr_line_remove(&peer->sends, op);
    }
    cr_mailbox_end(mailbox, op, CR_MESSAGE_FAILED);
}

/* Any one sender will do, so a clean exit counts only when nobody is left; a death or a fault always does. */
static bool every_sender_lost(const cr_channel *channel, cr_fault *fault) {
    int lost = 0;
    for (int member = 0; member < channel->size; member++) {
        if (member == channel->rank || !cr_channel_member_lost(channel, member, CR_MEMBER_SENT_ALL, fault))
            continue;
        if (fault->kind != CR_FAULT_LEFT && fault->kind != CR_FAULT_CLOSED)
            return true;
        lost++;
    }
    return lost && lost == channel->size - 1;
}

bool cr_message_partner_lost(const cr_op *op, cr_fault *fault) {
    const cr_channel *channel = &op->group->channel;
    if (cr_channel_untroubled(channel))
        return false;
    *fault = cr_fault_in(op, CR_FAULT_NONE);
    int partner = cr_message_partner(op), member = op->root;
    if (partner == CR_ANY_RANK)
        return every_sender_lost(channel, fault);
    if (member == CR_ANY_RANK)
        while (channel->world_ranks[++member] != partner) {
        }
    return cr_channel_member_lost(channel, member, op->call.kind == CR_RECV ? CR_MEMBER_SENT_ALL : 0, fault);
}
