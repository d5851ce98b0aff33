#include "coll/self_describing.h"

#include <stdlib.h>
#include <string.h>

#include "coll/group.h"

/* Followed by the eager segments, each padded to 8 bytes. */
typedef struct {
    uint32_t bytes; /* first, for cr_length_prefixed */
    uint32_t count, eager;
    /* Over all of this sender's envelopes, so that the members agree on what follows. */
    uint32_t steps : 30; /* the most segments that are not eager */
    uint32_t spills : 1; /* some table of sizes does not fit its slot, so all envelopes travel again, whole */
    uint32_t large : 1;
    uint64_t sizes[];
} envelope;

enum { IN_SLOTS = -2, IN_FULL = -1 }; /* the steps that move envelopes */

/* Less a cache line, or the slots would all start in the same cache sets. */
static size_t slot_bytes_for(const cr_exchange *self) {
    size_t share = self->pattern == CR_BROADCAST ? SIZE_MAX : 32768 / (size_t)self->size / 64 * 64;
    return cr_max(cr_min(share, 4096), 192) - 64;
}

static size_t table_bytes(const cr_payload *payload) {
    return sizeof(envelope) + (size_t)payload->count * sizeof(uint64_t);
}

static bool is_root(const cr_exchange *self, const cr_op *op) {
    return self->pattern == CR_BROADCAST && op->root == self->rank;
}

static size_t room_for(const cr_exchange *self, const cr_payload *payload) {
    return cr_max(self->slot_bytes, table_bytes(payload));
}

static void write_envelope(envelope *out, cr_payload *payload, size_t slot_bytes) {
    size_t end = table_bytes(payload);
    payload->eager = 0;
    for (int index = 0; index < payload->count; index++) {
        cr_segment segment = payload->segments[index];
        out->sizes[index] = segment.bytes;
        if (payload->eager < index || end + segment.bytes > slot_bytes)
            continue;
        if (segment.bytes)
            memcpy((char *)out + end, segment.data, segment.bytes);
        end = cr_round_up(end + segment.bytes, 8);
        payload->eager++;
    }
    out->bytes = (uint32_t)end;
    out->count = (uint32_t)payload->count;
    out->eager = (uint32_t)payload->eager;
}

/* Gives the op these spans: the streams that it sends, and then those that it receives. */
static void lay_out(cr_exchange *self, cr_op *op, cr_span *spans, int width) {
    int sends = cr_exchange_payloads_sent(self);
    self->streams = self->pattern == CR_BROADCAST ? 1 : sends + self->size;
    op->width = width;
    op->send = spans;
    op->recv = self->pattern == CR_BROADCAST ? spans : spans + (size_t)sends * (size_t)width;
}

static void plan_outgoing(cr_exchange *self, cr_op *op, bool whole) {
    char *at = self->outgoing;
    for (int index = 0; index < cr_exchange_payloads_sent(self); at += room_for(self, &self->sent[index++]))
        op->send[index] = (cr_span){.data = at, .bytes = whole ? ((envelope *)at)->bytes : self->slot_bytes};
}

size_t cr_exchange_start(cr_exchange *self, cr_op *op) {
    int sends = cr_exchange_payloads_sent(self), slots = self->pattern == CR_BROADCAST ? 1 : self->size;
    self->slot_bytes = slot_bytes_for(self);
    self->senders = is_root(self, op) ? 0 : slots;
    size_t outgoing = 0, spans = (size_t)(sends + slots) * sizeof(cr_span);
    for (int index = 0; index < sends; index++)
        outgoing += room_for(self, &self->sent[index]);
    size_t tables = spans + (size_t)slots * sizeof(cr_payload);
    size_t bytes = tables + outgoing + (size_t)slots * self->slot_bytes;
    if (!(self->scratch = malloc(bytes)))
        return bytes;
    self->spans = (cr_span *)self->scratch;
    self->outgoing = self->scratch + tables;
    self->incoming = self->outgoing + outgoing;

    uint32_t steps = 0;
    char *at = self->outgoing;
    for (cr_payload *payload = self->sent; payload < self->sent + sends; at += room_for(self, payload++)) {
        write_envelope((envelope *)at, payload, self->slot_bytes);
        steps = (uint32_t)cr_max(steps, (size_t)(payload->count - payload->eager));
    }
    at = self->outgoing;
    for (cr_payload *payload = self->sent; payload < self->sent + sends; at += room_for(self, payload++)) {
        ((envelope *)at)->steps = steps & (INT32_MAX >> 1);
        ((envelope *)at)->large = self->large;
        ((envelope *)at)->spills = outgoing > (size_t)sends * self->slot_bytes;
    }

    self->step = IN_SLOTS;
    op->call.kind = (uint16_t)self->pattern;
    op->length_prefixed = true;
    op->bytes = 0;
    lay_out(self, op, self->spans, 1);
    plan_outgoing(self, op, false);
    /* A broadcast is in place, so its reader starts from its own empty envelope. */
    for (int member = 0; self->pattern != CR_BROADCAST && member < slots; member++)
        op->recv[member] =
            (cr_span){.data = self->incoming + (size_t)member * self->slot_bytes, .bytes = self->slot_bytes};
    return 0;
}

static const envelope *arrived(const cr_op *op, int sender) {
    return (const envelope *)op->recv[sender].data;
}

static cr_step lacks(cr_op *op, size_t bytes) {
    op->run.lacking = bytes;
    return CR_FAILED;
}

static cr_step plan_whole_envelopes(cr_exchange *self, cr_op *op) {
    size_t bytes = 1;
    for (int sender = 0; sender < self->senders; sender++)
        bytes += arrived(op, sender)->bytes;
    char *at = self->spilled = malloc(bytes);
    if (!at)
        return lacks(op, bytes);
    if (self->pattern != CR_BROADCAST || is_root(self, op))
        plan_outgoing(self, op, true);
    for (int sender = 0; sender < self->senders; at += op->recv[sender++].bytes)
        op->recv[sender] = (cr_span){.data = at, .bytes = arrived(op, sender)->bytes};
    self->step = IN_FULL;
    op->bytes = bytes;
    return CR_ADVANCED;
}

static size_t read_envelopes(cr_exchange *self, const cr_op *op) {
    size_t count = 1;
    for (int sender = 0; sender < self->senders; sender++)
        count += arrived(op, sender)->count;
    cr_segment *segment = self->segments = malloc(count * sizeof *segment);
    if (!segment)
        return count * sizeof *segment;
    int spans = cr_exchange_payloads_sent(self) + (self->pattern == CR_BROADCAST ? 1 : self->size);
    self->received = (cr_payload *)(self->spans + spans);
    for (int sender = 0; sender < self->senders; sender++) {
        const envelope *in = arrived(op, sender);
        self->large_senders += in->large;
        char *data = (char *)&in->sizes[in->count];
        self->received[sender] = (cr_payload){segment, (int)in->count, (int)in->eager};
        for (uint32_t index = 0; index < in->count; index++) {
            *segment++ = (cr_segment){index < in->eager ? data : NULL, in->sizes[index]};
            data += index < in->eager ? cr_round_up(in->sizes[index], 8) : 0;
        }
    }
    return 0;
}

/* Fills a stream with the payload's segments that are not eager, from the `first` of them on. */
static void plan_stream(cr_op *op, cr_span *stream, const cr_payload *payload, int first) {
    size_t offset = 0;
    for (int column = 0; column < op->width; column++) {
        int index = payload->eager + first + column;
        cr_segment segment = index < payload->count ? payload->segments[index] : (cr_segment){0};
        stream[column] = (cr_span){.data = segment.data, .bytes = segment.bytes, .offset = offset};
        offset = cr_round_up(offset + segment.bytes, 16);
        op->bytes += segment.bytes;
    }
}

/* An all_gather takes all segments at once, as a coalesced call does; the others take one at a time. */
cr_step cr_exchange_move(cr_exchange *self, cr_op *op) {
    if (self->step >= self->steps)
        return CR_FINISHED;
    op->call.kind = (uint16_t)self->pattern;
    int width = self->pattern == CR_ALL_GATHER ? self->steps : 1;
    size_t bytes = (size_t)width * (size_t)self->streams * sizeof(cr_span);
    if (width > 1 && !(self->wide_spans = malloc(bytes)))
        return lacks(op, bytes);
    lay_out(self, op, width > 1 ? self->wide_spans : self->spans, width);
    op->bytes = 0;
    for (int index = 0; index < cr_exchange_payloads_sent(self); index++)
        plan_stream(op, op->send + index, &self->sent[index], self->step);
    for (int sender = 0; sender < self->senders; sender++)
        plan_stream(op, op->recv + (size_t)sender * (size_t)width, &self->received[sender], self->step);
    self->step += width;
    return CR_ADVANCED;
}

cr_step cr_exchange_read(cr_exchange *self, cr_op *op) {
    op->length_prefixed = false;
    bool spills = false;
    for (int sender = 0; sender < (self->pattern == CR_BROADCAST ? 1 : self->size); sender++) {
        spills |= arrived(op, sender)->spills;
        self->steps = (int)cr_max((size_t)self->steps, arrived(op, sender)->steps);
    }
    if (spills && self->step == IN_SLOTS)
        return plan_whole_envelopes(self, op);
    self->step = 0;
    size_t lacking = read_envelopes(self, op);
    return lacking ? lacks(op, lacking) : CR_FINISHED;
}

void cr_exchange_free(cr_exchange *self) {
    free(self->scratch);
    free(self->spilled);
    free(self->segments);
    free(self->wide_spans);
}
