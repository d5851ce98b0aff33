/* Goes through the data of a datatype's items in order, as runs of bytes. */
#ifndef COLLRT_MPI_CURSOR_H
#define COLLRT_MPI_CURSOR_H

#include "mpi/datatypes/datatype.h"

/* `count` runs of `bytes`, the first at `offset` from the buffer's address and the others `stride` apart. */
typedef struct {
    MPI_Aint offset, stride;
    size_t bytes, count;
} runs;

/* Where a cursor is in some items of one nested type. */
typedef struct {
    const datatype *type;
    MPI_Aint origin; /* of the current item */
    MPI_Count items_left, repeat;
    const block *block;
} cursor_level;

#define CURSOR_LEVELS 8

/* It holds no resources, and a copy goes on by itself. */
typedef struct {
    const datatype *root;
    size_t position, end; /* in the packed data */
    bool by_scalar;
    const datatype *scalar; /* with by_scalar, what the last runs consist of */
    runs pending;
    size_t used; /* of the first pending run */
    /* A ring of the innermost levels. Outer ones are found again from `position`. */
    unsigned top, known;
    cursor_level levels[CURSOR_LEVELS];
} cursor;

/* Covers bytes [first, first + bytes) of the packed data of items that lie one extent apart. The cost of
 * getting there does not grow with `first`. */
void open_cursor(cursor *self, const datatype *type, size_t first, size_t bytes);
/* The same, but no run mixes two predefined types, or the two halves of a pair such as MPI_DOUBLE_INT. */
void open_scalar_cursor(cursor *self, const datatype *type, size_t first, size_t bytes);

/* Finds more pending runs, for the functions below. */
void refill_cursor(cursor *self);

static inline bool take_runs(cursor *self, size_t limit, size_t most, runs *result) {
    if (!(limit = cr_min(limit, self->end - self->position)))
        return false;
    runs *pending = &self->pending;
    if (!pending->count)
        refill_cursor(self);
    if (!self->used && pending->count <= most && pending->count * pending->bytes <= limit) {
        *result = *pending;
        self->position += pending->count * pending->bytes;
        pending->count = 0;
        return true;
    }
    size_t bytes = cr_min(pending->bytes - self->used, limit);
    size_t count = most > 1 && bytes == pending->bytes ? limit / bytes : 1;
    *result = (runs){pending->offset + (MPI_Aint)self->used, pending->stride, bytes, count};
    self->position += bytes * count;
    if ((self->used += bytes) == pending->bytes) {
        self->used = 0;
        if (pending->count -= count)
            pending->offset += (MPI_Aint)count * pending->stride;
    }
    return true;
}

/* Each gives the next data, at most `limit` bytes of it, or false at the end. Runs are never empty, and may
 * touch. */
static inline bool next_runs(cursor *self, size_t limit, runs *result) {
    return take_runs(self, limit, SIZE_MAX, result);
}

static inline bool next_run(cursor *self, size_t limit, MPI_Aint *offset, size_t *bytes) {
    runs run;
    if (!take_runs(self, limit, 1, &run))
        return false;
    *offset = run.offset;
    *bytes = run.bytes;
    return true;
}

/* After next_runs has given all the runs of one item, skips the whole items that directly follow it.
 * Returns their number, and how far apart they lie. It returns 0 after any other runs. */
static inline size_t skip_like_items(cursor *self, const runs *given, MPI_Aint *extent) {
    cursor_level *level = &self->levels[self->top];
    size_t bytes = given->count * given->bytes;
    if (!self->known || !level->items_left || bytes != (size_t)level->type->size)
        return 0;
    size_t items = cr_min((size_t)level->items_left, (self->end - self->position) / bytes);
    *extent = level->type->extent;
    level->items_left -= (MPI_Count)items;
    level->origin += (MPI_Aint)items * *extent;
    self->position += items * bytes;
    return items;
}

#endif
