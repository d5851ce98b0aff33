/* The one walk over a datatype, for packing, file views and one-sided calls. */
#include "mpi/datatypes/cursor.h"

#define INLINE static inline __attribute__((always_inline))

void open_cursor(cursor *self, const datatype *type, size_t first, size_t bytes) {
    self->root = type;
    self->position = first;
    self->end = type->size ? first + bytes : first;
    self->by_scalar = false;
    self->pending.count = self->top = self->known = 0;
}

void open_scalar_cursor(cursor *self, const datatype *type, size_t first, size_t bytes) {
    open_cursor(self, type, first, bytes);
    self->by_scalar = true;
}

INLINE bool is_leaf(const cursor *self, const datatype *type) {
    return type->one_run && (!self->by_scalar || (type->basic && !type->basic->block_count));
}

/* Takes whole units off `*skip`, and returns their number. Only a seek has anything to divide. */
INLINE MPI_Count skip_units(MPI_Count *skip, MPI_Count unit) {
    MPI_Count units = !*skip || *skip < unit ? 0 : *skip / unit;
    *skip -= units * unit;
    return units;
}

static const block *block_at(const datatype *type, MPI_Count byte) {
    const block *low = type->blocks, *high = low + type->block_count;
    while (high - low > 1) {
        const block *middle = low + (high - low) / 2;
        *(middle->before <= byte ? &low : &high) = middle;
    }
    return low;
}

INLINE MPI_Aint block_origin(const cursor_level *level) {
    return level->origin + level->repeat * level->type->stride + level->block->offset;
}

/* Finds the first runs of `count` items, from byte `skip` of their data on. */
INLINE void descend(cursor *self, const datatype *type, MPI_Aint origin, MPI_Count count, MPI_Count skip) {
    cursor_level *level = self->known ? &self->levels[self->top] : NULL;
    for (;;) {
        MPI_Count items = skip_units(&skip, type->size);
        origin += items * type->extent;
        count -= items;
        if (is_leaf(self, type))
            break;
        self->top = (self->top + 1) % CURSOR_LEVELS;
        self->known += self->known < CURSOR_LEVELS;
        level = &self->levels[self->top];
        *level = (cursor_level){type, origin, count - 1, 0, type->blocks};
        if (skip) {
            level->repeat = skip_units(&skip, type->size / type->repeats);
            level->block = block_at(type, skip);
            skip -= level->block->before;
        }
        origin = block_origin(level);
        count = level->block->count;
        type = level->block->type;
    }
    runs found = {origin + type->true_lower, type->extent, (size_t)type->size, (size_t)count};
    if (type->contiguous) {
        found.bytes *= found.count;
        found.count = 1;
    }
    /* A vector's repeats come all at once. */
    if (found.count == 1 && level && level->type->block_count == 1 && count == level->block->count) {
        found.stride = level->type->stride;
        found.count = (size_t)(level->type->repeats - level->repeat);
        level->repeat = level->type->repeats - 1;
    }
    self->pending = found;
    self->used = (size_t)skip;
    self->scalar = type->basic;
}

/* Moves to the next block, or returns false after the last item. */
INLINE bool advance(cursor_level *level) {
    const datatype *type = level->type;
    if (++level->block < type->blocks + type->block_count)
        return true;
    level->block = type->blocks;
    if (++level->repeat < type->repeats)
        return true;
    if (!level->items_left--)
        return false;
    level->repeat = 0;
    level->origin += type->extent;
    return true;
}

__attribute__((noinline)) static void seek(cursor *self) {
    descend(self, self->root, 0, LLONG_MAX / self->root->size, (MPI_Count)self->position);
}

void refill_cursor(cursor *self) {
    for (; self->known; self->known--, self->top = (self->top - 1) % CURSOR_LEVELS) {
        cursor_level *level = &self->levels[self->top];
        if (advance(level)) {
            descend(self, level->block->type, block_origin(level), level->block->count, 0);
            return;
        }
    }
    seek(self);
}
