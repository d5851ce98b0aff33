#include "python/work/payloads.h"
#include "python/arrays/results.h"

/* Gives the received segments their memory: blocks of their own, or parts of the member's region of a shared
 * block. Before that block is known, it only measures the region. */
typedef struct {
    struct exchange *self;
    const cr_op *op;
    const cr_payload *payloads; /* what arrives; on the root of a broadcast, what the others get */
    int senders;
    enum { ALLOCATE, MEASURE, SHARE } mode;
    size_t at, lacking;
} placer;

static placer placer_for(struct exchange *self, const cr_op *op, int mode) {
    const cr_exchange *core = &self->core;
    bool is_root = !core->senders && mode != ALLOCATE;
    return (placer){self, op, is_root ? core->sent : core->received, is_root ? 1 : core->senders, mode, 0, 0};
}

static size_t after_block(size_t start, size_t bytes) {
    return cr_round_up(start + bytes, BLOCK_HEADER_BYTES);
}

/* Leaves `at` on the block's start. */
static char *open_block(placer *place, size_t bytes) {
    place->at += BLOCK_HEADER_BYTES;
    if (place->mode == MEASURE || !place->self->core.senders)
        return NULL;
    char *block = place->mode == SHARE ? shared_block_cut(place->self->sharing->block, place->at, bytes)
                                       : block_allocate(bytes);
    if (!block)
        place->lacking = bytes + 1;
    return block;
}

/* `which` of the sender's places is `at`. Where all members have one region, each writes its own segments. */
static void mark_segment(const placer *place, int sender, int index, int which, bool is_first) {
    const struct exchange *self = place->self;
    const sharing *shared = self->sharing;
    if (place->mode == ALLOCATE || !shared)
        return;
    const cr_payload *from = &place->payloads[sender];
    bool own = !has_regions(shared->purpose) &&
               (self->core.pattern == CR_BROADCAST ? !self->core.senders : sender == shared->rank);
    if (place->mode == MEASURE && has_regions(shared->purpose) && is_first)
        shared->sent[sender].places[which] = place->at;
    if (place->mode == SHARE && (own || index < from->eager))
        sharing_write(shared, place->op, sharing_region(shared, shared->rank) + place->at,
                      (index < from->eager ? from : self->sent)->segments[index].data,
                      from->segments[index].bytes);
}

static void join_column(placer *place, int number) {
    int index = place->self->first_joined + number;
    column *joined = &place->self->columns[number];
    size_t bytes = joined->lead;
    for (const cr_payload *from = place->payloads; from < place->payloads + place->senders; from++)
        bytes += index < from->count ? from->segments[index].bytes : 0;
    char *block = joined->block = open_block(place, bytes);
    size_t start = place->at;
    place->at += joined->lead;
    for (int sender = 0; sender < place->senders && !place->lacking; sender++) {
        const cr_payload *from = &place->payloads[sender];
        if (index >= from->count)
            continue;
        cr_segment *segment = &from->segments[index];
        mark_segment(place, sender, index, 1 + number, true);
        if (place->mode == ALLOCATE && index < from->eager)
            memcpy(block + (place->at - start), segment->data, segment->bytes);
        if (block)
            segment->data = block + (place->at - start);
        place->at += segment->bytes;
    }
    place->at = after_block(start, bytes);
}

static placer place_all(struct exchange *self, const cr_op *op, int mode) {
    placer place = placer_for(self, op, mode);
    for (int sender = 0; sender < place.senders; sender++) {
        const cr_payload *from = &place.payloads[sender];
        for (int index = from->eager; index < from->count && index < self->first_joined && !place.lacking;
             index++) {
            char *block = open_block(&place, from->segments[index].bytes);
            mark_segment(&place, sender, index, 0, index == from->eager);
            if (block)
                from->segments[index].data = block;
            place.at = after_block(place.at, from->segments[index].bytes);
        }
    }
    for (int number = 0; number < self->column_count && !place.lacking; number++)
        join_column(&place, number);
    return place;
}

/* Writes what this member sends into the receivers' regions, where they have said that it goes. */
static void push(const struct exchange *self, const cr_op *op) {
    const sharing *shared = self->sharing;
    for (int turn = 0; turn < shared->size; turn++) {
        int member = (shared->rank + turn) % shared->size;
        const cr_payload *payload = &self->sent[member];
        const uint64_t *places = shared->received[member].places;
        size_t next = places[0];
        for (int index = payload->eager; index < payload->count; index++) {
            cr_segment segment = payload->segments[index];
            size_t at = index < self->first_joined ? next : places[1 + index - self->first_joined];
            sharing_write(shared, op, sharing_region(shared, member) + at, segment.data, segment.bytes);
            next = after_block(next, segment.bytes) + BLOCK_HEADER_BYTES;
        }
    }
}

/* All members come to the same answer. */
static bool sharing_pays(struct exchange *self, const cr_op *op) {
    const cr_exchange *core = &self->core;
    if (!core->steps || self->smallest_shared == SIZE_MAX)
        return false;
    if (core->pattern == CR_ALL_TO_ALL)
        return 2 * core->large_senders > core->size && self->column_count < MOST_PLACES;
    /* The root alone would copy what its one peer could have helped with. */
    return (core->pattern == CR_ALL_GATHER || core->size > 2) &&
           place_all(self, op, MEASURE).at >= self->smallest_shared;
}

static cr_step lacks(cr_op *op, size_t bytes) {
    op->run.lacking = bytes;
    return CR_FAILED;
}

static cr_step start_sharing(struct exchange *self, cr_op *op) {
    const cr_exchange *core = &self->core;
    share_purpose purpose = core->pattern == CR_ALL_TO_ALL  ? SHARE_PUSHED
                            : core->pattern == CR_BROADCAST ? SHARE_BROADCAST
                                                            : SHARE_GATHERED;
    if (!(self->sharing = sharing_new(self->home, purpose, core->rank, core->size)))
        return lacks(op, sizeof(sharing));
    self->root = op->root;
    return sharing_offer(self->sharing, op, place_all(self, op, MEASURE).at, self->sent_bytes);
}

static CR_NOINLINE cr_step go_on_sharing(struct exchange *self, cr_op *op, bool *all_read) {
    sharing *shared = self->sharing;
    cr_step step = shared->phase == SHARING_CLOSES ? CR_FINISHED : sharing_next(shared, op);
    if (step == CR_FINISHED && shared->block && shared->phase != SHARING_CLOSES) {
        place_all(self, op, SHARE);
        if (has_regions(shared->purpose))
            push(self, op);
        *all_read = true;
        return sharing_close(shared, op);
    }
    if (step == CR_FINISHED)
        op->root = self->root;
    return step;
}

cr_step payloads_next(struct exchange *self, cr_op *op, bool *all_read) {
    cr_step step = CR_FINISHED;
    if (!self->sized) {
        if ((step = cr_exchange_read(&self->core, op)) != CR_FINISHED)
            return step;
        self->sized = true;
        if (sharing_pays(self, op))
            step = start_sharing(self, op);
    } else if (self->sharing && self->sharing->phase != SHARING_SETTLED) {
        step = go_on_sharing(self, op, all_read);
    } else {
        return cr_exchange_move(&self->core, op);
    }
    if (step != CR_FINISHED || (self->sharing && self->sharing->block)) {
        self->core.streams = 0; /* no span points into the input */
        return step;
    }
    size_t lacking = place_all(self, op, ALLOCATE).lacking;
    return lacking ? lacks(op, lacking) : cr_exchange_move(&self->core, op);
}

void payloads_relocate(struct exchange *self, const view *from, char *to) {
    cr_exchange *core = &self->core;
    for (const cr_payload *sent = core->sent; sent < core->sent + cr_exchange_payloads_sent(core); sent++)
        for (int index = 0; index < sent->count; index++)
            relocate(&sent->segments[index].data, from, to);
}

CR_NOINLINE void payloads_free(struct exchange *self, bool succeeded) {
    const cr_exchange *core = &self->core;
    for (int sender = 0; core->received && sender < core->senders; sender++) {
        const cr_payload *from = &core->received[sender];
        for (int index = from->eager; index < from->count && index < self->first_joined; index++)
            block_free(from->segments[index].data);
    }
    for (int index = 0; index < self->column_count; index++) {
        block_free(self->columns[index].block);
        Py_XDECREF(self->columns[index].dtype);
    }
    if (self->sharing)
        sharing_free(self->sharing, succeeded);
    cr_exchange_free(&self->core);
    Py_XDECREF(self->kept);
    Py_XDECREF(self->segment_room);
    PyMem_Free(self);
}
