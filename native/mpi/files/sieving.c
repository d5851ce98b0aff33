/* Moves one rank's data to or from a file.
 *
 * Runs that lie close together are sieved: they are gathered in a window of the file, which takes one system
 * call. A write puts the holes between them back as it found them, so every write locks its range. */
#include "kernels/strided.h"
#include "mpi/files/access.h"

bool reserve(area *self, size_t bytes) {
    if (self->data && bytes <= self->bytes)
        return true;
    free(self->data);
    self->bytes = bytes;
    return (self->data = malloc(bytes ? bytes : 1)) ||
           fail(MPI_ERR_NO_MEM, "cannot allocate %zu bytes of temporary memory", bytes);
}

void free_access(file_access *self) {
    free(self->list.items);
    free(self->converted.data);
    free(self->packed.data);
    free(self->window.data);
    free(self->covered.data);
}

bool stop_at_end(file_access *self) {
    const view *seen = &self->file->view;
    MPI_Offset size;
    if (self->writing || !self->data.bytes)
        return true;
    if (!find_size(self->file, &size))
        return false;
    if (self->high <= size)
        return true;
    if (self->ascending) {
        self->data.bytes = bytes_before(seen, self->position, self->data.bytes, size);
        return true;
    }
    cursor at;
    open_cursor(&at, seen->layout, (size_t)self->position, self->data.bytes);
    self->data.bytes = 0;
    MPI_Aint offset;
    for (size_t bytes, present; next_run(&at, SIZE_MAX, &offset, &bytes);) {
        MPI_Offset room = size - seen->displacement - offset;
        self->data.bytes += present = cr_min(bytes, room > 0 ? (size_t)room : 0);
        if (present < bytes)
            break;
    }
    return true;
}

static bool append(run_list *self, runs item) {
    if (self->count == self->capacity) {
        runs *grown = reallocarray(self->items, 2 * self->count + 16, sizeof item);
        if (!grown)
            return fail(MPI_ERR_NO_MEM, "cannot allocate a list of %zu runs", self->count);
        self->items = grown;
        self->capacity = 2 * self->count + 16;
    }
    self->items[self->count++] = item;
    return true;
}

/* Joins a run to the ones before it, if it touches the only one or continues their series. */
static bool extend(runs *last, runs next) {
    if (next.count > 1)
        return false;
    if (last->count == 1 && last->offset + (MPI_Aint)last->bytes == next.offset) {
        last->bytes += next.bytes;
        return true;
    }
    if (last->count == 1)
        last->stride = next.offset - last->offset;
    if (last->bytes != next.bytes || last->offset + (MPI_Aint)last->count * last->stride != next.offset)
        return false;
    last->count++;
    return true;
}

bool list_runs(file_access *self, size_t first, size_t bytes) {
    run_list *list = &self->list;
    size_t start = list->count;
    cursor at;
    open_cursor(&at, self->file->view.layout, (size_t)self->position + first, bytes);
    for (runs next; next_runs(&at, SIZE_MAX, &next);) {
        next.offset += self->file->view.displacement;
        if (next.stride == (MPI_Aint)next.bytes)
            next = (runs){next.offset, 0, next.bytes * next.count, 1};
        if ((list->count == start || !extend(&list->items[list->count - 1], next)) && !append(list, next))
            return false;
    }
    return true;
}

char *open_part(file_access *self, size_t first, size_t bytes) {
    if (is_contiguous(&self->data) && bytes)
        return displaced(first_byte(&self->data), (MPI_Aint)first);
    if (!reserve(&self->packed, bytes))
        return NULL;
    if (self->writing)
        pack_part(&self->data, first, bytes, self->packed.data);
    return self->packed.data;
}

void close_part(file_access *self, size_t first, size_t bytes) {
    if (!self->writing && !is_contiguous(&self->data))
        unpack_part(&self->data, first, bytes, self->packed.data);
}

/* Some runs of a file, their packed data, and what they add up to. */
typedef struct {
    const runs *items, *end;
    char *packed;
    MPI_Offset low, high;
    size_t count, bytes, longest;
} batch;

static batch survey(const runs *items, size_t count, char *packed) {
    batch self = {.items = items, .end = items + count, .packed = packed, .low = OFFSET_LIMIT};
    for (const runs *item = items; item < self.end; item++) {
        MPI_Offset along = (MPI_Offset)(item->count - 1) * item->stride;
        MPI_Offset low = item->offset + (along < 0 ? along : 0),
                   high = item->offset + (along > 0 ? along : 0) + (MPI_Offset)item->bytes;
        self.low = low < self.low ? low : self.low;
        self.high = high > self.high ? high : self.high;
        self.count += item->count;
        self.bytes += item->count * item->bytes;
        self.longest = item->bytes > self.longest ? item->bytes : self.longest;
    }
    return self;
}

static size_t span_of(const batch *self) {
    return (size_t)(self->high - self->low);
}

/* For bytes that were there a moment ago. */
static bool read_exactly(const file *self, char *data, size_t bytes, MPI_Offset offset) {
    size_t got = bytes;
    return read_fully(self, data, &got, offset) &&
           (got == bytes || fail(MPI_ERR_IO, "%s became shorter while it was read", self->path));
}

static bool move_each_run(file_access *self, const batch *work) {
    char *packed = work->packed;
    for (const runs *item = work->items; item < work->end; item++) {
        for (size_t index = 0; index < item->count; index++, packed += item->bytes) {
            MPI_Offset offset = item->offset + (MPI_Offset)index * item->stride;
            if (!(self->writing ? write_fully(self->file, packed, item->bytes, offset)
                                : read_exactly(self->file, packed, item->bytes, offset)))
                return false;
        }
    }
    return true;
}

static void copy_runs(const batch *work, char *window, bool writing) {
    char *packed = work->packed;
    for (const runs *item = work->items; item < work->end; packed += item->count * item->bytes, item++) {
        char *place = window + (item->offset - work->low);
        if (writing)
            cr_copy_items(place, item->stride, packed, (int64_t)item->bytes, item->count, item->bytes, 0);
        else
            cr_copy_items(packed, (int64_t)item->bytes, place, item->stride, item->count, item->bytes, 0);
    }
}

/* Counting bytes is not enough, since the runs of different ranks may overlap. */
static bool has_holes(file_access *self, const batch *work) {
    if (work->bytes < span_of(work))
        return true;
    char *covered = memset(self->covered.data, 0, span_of(work));
    const char *ones = memset(self->window.data, 1, work->longest);
    for (const runs *item = work->items; item < work->end; item++)
        cr_copy_items(covered + (item->offset - work->low), item->stride, ones, 0, item->count, item->bytes,
                      0);
    return memchr(covered, 0, span_of(work));
}

static bool write_window(file_access *self, const batch *work, bool locked) {
    size_t span = span_of(work), present = span;
    if (work->bytes >= span && !reserve(&self->covered, span))
        return false;
    if (has_holes(self, work)) {
        if (!locked || !self->file->readable)
            return move_each_run(self, work);
        if (!read_fully(self->file, self->window.data, &present, work->low))
            return false;
        memset(self->window.data + present, 0, span - present);
    }
    copy_runs(work, self->window.data, true);
    return write_fully(self->file, self->window.data, span, work->low);
}

static bool move_batch(file_access *self, const batch *work, bool locked) {
    size_t span = span_of(work);
    if (work->count == 1 || span > WINDOW_BYTES || span / work->count > CALL_BYTES)
        return move_each_run(self, work);
    if (!reserve(&self->window, span))
        return false;
    if (self->writing)
        return write_window(self, work, locked);
    if (!read_exactly(self->file, self->window.data, span, work->low))
        return false;
    copy_runs(work, self->window.data, false);
    return true;
}

bool move_runs(file_access *self, const runs *items, size_t count, char *packed) {
    if (!count)
        return true;
    batch work = survey(items, count, packed);
    bool locked = self->writing && !self->file->atomic && lock_range(self->file, work.low, work.high, true);
    bool moved = move_batch(self, &work, locked || self->file->atomic);
    if (locked)
        unlock_range(self->file);
    return moved;
}

/* How much of the data from `first` on to move in one go. */
static size_t next_part(const file_access *self, size_t first) {
    const view *seen = &self->file->view;
    MPI_Offset position = self->position + (MPI_Offset)first;
    size_t bytes = cr_min(self->data.bytes - first, WINDOW_BYTES);
    MPI_Offset limit = offset_at(seen, position) + (MPI_Offset)WINDOW_BYTES;
    return self->ascending && self->high > limit ? bytes_before(seen, position, bytes, limit) : bytes;
}

static bool move_parts(file_access *self) {
    buffer *data = &self->data;
    if (self->ascending && (size_t)(self->high - self->low) == data->bytes && is_contiguous(data))
        return self->writing ? move_runs(self, &(runs){self->low, 0, data->bytes, 1}, 1, first_byte(data))
                             : read_fully(self->file, first_byte(data), &data->bytes, self->low);
    if (!stop_at_end(self))
        return false;
    for (size_t first = 0, bytes; first < data->bytes; first += bytes) {
        bytes = next_part(self, first);
        char *packed = open_part(self, first, bytes);
        self->list.count = 0;
        if (!packed || !list_runs(self, first, bytes) ||
            !move_runs(self, self->list.items, self->list.count, packed))
            return false;
        close_part(self, first, bytes);
    }
    return true;
}

bool move_alone(file_access *self) {
    if (!self->data.bytes)
        return true;
    if (!self->file->atomic)
        return move_parts(self);
    if (!lock_range(self->file, self->low, self->high, self->writing))
        return fail_on_path("take the lock that atomic mode needs on", self->file->path);
    bool moved = move_parts(self);
    unlock_range(self->file);
    return moved;
}
