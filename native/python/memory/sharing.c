#include "python/memory/sharing.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "python/memory/mapping.h"

sharing *sharing_new(block_home *home, share_purpose purpose, int rank, int size) {
    size_t members = (size_t)size;
    sharing *self =
        home ? calloc(1, sizeof *self + members * (2 * sizeof(offer) + 2 * sizeof(cr_span) + sizeof(size_t)))
             : NULL;
    if (!self)
        return NULL;
    home->references++;
    *self = (sharing){home, purpose, rank, size, .sent = (offer *)(self + 1), .fd = -1};
    self->received = self->sent + size;
    self->spans = (cr_span *)(self->received + size);
    self->wanted = (size_t *)(self->spans + 2 * size);
    return self;
}

static share_habit *habit_of(const sharing *self) {
    return &self->home->habits[self->purpose][63 - __builtin_clzll(self->bytes | 1)];
}

static cr_step exchange_offers(sharing *self, cr_op *op, sharing_phase phase) {
    for (int index = 0; index < 2 * self->size; index++)
        self->spans[index] = (cr_span){.data = (char *)&self->sent[index], .bytes = sizeof(offer)};
    self->phase = phase;
    self->streams = 2 * self->size;
    return plan_step(op, CR_ALL_TO_ALL, CR_ANY_RANK, self->spans, self->spans + self->size);
}

cr_step sharing_offer(sharing *self, cr_op *op, size_t bytes, size_t sent_bytes) {
    bool regions = has_regions(self->purpose);
    /* What a member receives may vary much from call to call, and one misfit costs all a new block. */
    size_t largest = (regions ? 3 * cr_max(bytes, sent_bytes) : bytes + bytes / 2) + cr_page_bytes();
    size_t last = regions && self->home->last_region <= largest / 2 ? self->home->last_region : 0;
    self->bytes = regions ? sent_bytes : bytes;
    share_habit *habit = habit_of(self);
    bool willing = !habit->pause && shared_blocks_have_room();
    habit->pause -= habit->pause > 0;
    int count =
        willing ? shared_blocks_take(self->home, regions, bytes, largest, self->offered, OFFERED_BLOCKS) : 0;
    for (offer *own = self->sent; own < self->sent + self->size; own++) {
        own->bytes = willing ? cr_max(cr_max(bytes, last), 1) : 0;
        for (int index = 0; index < count; index++)
            own->ids[index] = self->offered[index]->id;
    }
    op->bytes = self->bytes; /* the steps that follow are too long to run under the GIL */
    return exchange_offers(self, op, SHARING_OFFERS);
}

static bool all_agree(const sharing *self) {
    int member = 0;
    while (member < self->size && self->received[member].bytes)
        member++;
    return member == self->size;
}

static bool includes(const offer *other, uint64_t id) {
    bool found = false;
    for (int index = 0; index < OFFERED_BLOCKS; index++)
        found |= other->ids[index] == id;
    return found;
}

/* In the first member's order. 0 if there is none. */
static uint64_t offered_by_all(const sharing *self) {
    for (const uint64_t *id = self->received->ids; id < self->received->ids + OFFERED_BLOCKS && *id; id++) {
        int member = 1;
        while (member < self->size && includes(&self->received[member], *id))
            member++;
        if (member == self->size)
            return *id;
    }
    return 0;
}

static void use_offered(sharing *self, uint64_t id) {
    for (int index = 0; index < OFFERED_BLOCKS; index++) {
        shared_block *block = self->offered[index];
        self->offered[index] = NULL;
        if (block && block->id == id)
            shared_block_use(self->block = block);
        else if (block)
            shared_block_put_back(block);
    }
}

static void give_up_block(sharing *self) {
    if (self->block) {
        self->block->spoiled = true;
        shared_block_release(self->block);
    }
    self->block = NULL;
}

static void close_file(sharing *self) {
    if (self->fd >= 0)
        close(self->fd);
    self->fd = -1;
}

/* Also learns whether the program writes to its results. */
static bool clean_view(sharing *self) {
    shared_block *block = self->block;
    size_t written;
    if (!discard_copies(block->view, block->capacity, &written))
        return false;
    share_habit *habit = block->habit;
    if (habit) {
        habit->overwritten = written > block->used / 4 ? (uint16_t)cr_min(habit->overwritten + 1u, 64) : 0;
        habit->pause = (uint16_t)pause_after(habit->overwritten);
    }
    block->habit = habit_of(self);
    return true;
}

static cr_step announce_file(sharing *self, cr_op *op) {
    int regions = has_regions(self->purpose) ? self->size : 1;
    size_t total = 0;
    for (int region = 0; region < regions; region++)
        total += self->wanted[region] = self->received[region].bytes;
    self->home->blocks_made++;
    if (!self->rank && cr_memory_suffices(total + total / 8) &&
        (self->fd = cr_create_file("collrt-result")) >= 0 &&
        !ftruncate(self->fd, (off_t)shared_block_bytes(self->wanted, regions)))
        cr_file_address(self->fd, self->address);
    *self->spans = (cr_span){.data = self->address, .bytes = sizeof self->address};
    self->phase = SHARING_ADDRESS;
    self->streams = 1;
    return plan_step(op, CR_BROADCAST, 0, self->spans, self->spans);
}

static cr_step map_file(sharing *self, cr_op *op) {
    if (self->rank)
        self->fd = cr_open_address(self->address, O_RDWR);
    if (self->fd >= 0 && self->address[0])
        self->block = shared_block_open(self->home, self->fd, self->wanted, has_regions(self->purpose),
                                        self->rank, self->size);
    if (self->block)
        shared_block_use(self->block);
    bool mapped = self->block && clean_view(self);
    for (int member = 0; member < self->size; member++)
        self->sent[member].bytes = mapped;
    return exchange_offers(self, op, SHARING_MAPPINGS);
}

cr_step sharing_next(sharing *self, cr_op *op) {
    if (self->phase == SHARING_ADDRESS)
        return map_file(self, op);
    bool agreed = all_agree(self);
    if (self->phase == SHARING_OFFERS) {
        use_offered(self, agreed ? offered_by_all(self) : 0);
        if (agreed && !self->block)
            return announce_file(self, op);
        if ((self->reused = agreed) && !clean_view(self)) {
            op->run.lacking = self->bytes;
            return CR_FAILED;
        }
    } else if (!agreed) { /* the system is likely to refuse the next one too */
        give_up_block(self);
        habit_of(self)->pause = (uint16_t)pause_after(2);
    } else if (self->block->regions) {
        self->home->last_region = self->block->used;
    }
    close_file(self);
    self->phase = SHARING_SETTLED;
    return CR_FINISHED;
}

char *sharing_region(const sharing *self, int member) {
    return self->block->file + self->block->starts[self->block->regions ? member : 0];
}

void sharing_write(const sharing *self, const cr_op *op, char *to, const char *from, size_t bytes) {
    if (bytes)
        cr_result_copy(op, self->bytes, self->reused)(to, from, bytes);
}

cr_step sharing_close(sharing *self, cr_op *op) {
    *self->spans = (cr_span){0};
    self->phase = SHARING_CLOSES;
    self->streams = 1;
    op->bytes = self->bytes;
    return plan_step(op, CR_BARRIER, CR_ANY_RANK, self->spans, self->spans);
}

void sharing_free(sharing *self, bool succeeded) {
    use_offered(self, 0);
    if (!succeeded)
        give_up_block(self);
    if (self->block)
        shared_block_release(self->block);
    close_file(self);
    home_release(self->home);
    free(self);
}
