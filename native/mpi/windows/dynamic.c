/* The memory of dynamic windows (MPI 4.1, section 12.2.4). Each rank lists its attached regions in its heap,
 * where origins look them up. */
#include "mpi/datatypes/cursor.h"
#include "mpi/windows/window.h"

/* How many of the regions start at or below the address. */
static size_t regions_up_to(const region *list, size_t count, MPI_Aint address) {
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if ((MPI_Aint)list[middle].address <= address)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static MPI_Aint end_of(const region *item) {
    return (MPI_Aint)item->address + item->bytes;
}

/* Regions may overlap, so it need not be the nearest one. */
static const region *region_holding(const region *list, size_t count, MPI_Aint address) {
    for (size_t index = regions_up_to(list, count, address); index--;)
        if (address < end_of(&list[index]))
            return &list[index];
    return NULL;
}

static bool check_runs(const region *list, size_t count, int rank, const buffer *data) {
    cursor at;
    MPI_Aint offset;
    open_cursor(&at, data->type, 0, data->bytes);
    for (size_t bytes; next_run(&at, SIZE_MAX, &offset, &bytes);) {
        MPI_Aint address = (MPI_Aint)displaced(data->address, offset), end = address + (MPI_Aint)bytes;
        for (const region *found; address < end; address = end_of(found))
            if (!(found = region_holding(list, count, address)))
                return fail(MPI_ERR_RMA_RANGE, "rank %d has attached no memory at %#lx", rank, address);
    }
    return true;
}

bool find_attached(window *self, int rank, const buffer *data, MPI_Aint low, MPI_Aint high, char **mapped) {
    rank_record *record = &self->control->ranks[rank];
    if (!take_guard(&record->guard))
        return false;
    size_t count = record->attached_count;
    const region *list =
        !count ? NULL
               : (region *)map_region(self, rank,
                                      (region){rank == self->comm->rank ? (char *)self->attached : NULL,
                                               (MPI_Aint)(count * sizeof *list), record->attached_offset});
    const region *first = list ? region_holding(list, count, low) : NULL;
    bool in_one = first && high <= end_of(first);
    bool valid =
        (list || !count || fail_to_reach(self, rank)) && (in_one || check_runs(list, count, rank, data));
    char *start = in_one ? map_region(self, rank, *first) : NULL;
    *mapped = start ? start + (low - (MPI_Aint)first->address) : NULL;
    pthread_mutex_unlock(&record->guard);
    return valid;
}

static bool make_room(window *self, rank_record *record) {
    if (record->attached_count < self->attached_room)
        return true;
    size_t room = 2 * self->attached_room + cr_page_bytes() / sizeof(region);
    region *list = allocate_shared(room * sizeof *list);
    if (!list)
        return false;
    if (self->attached)
        memcpy(list, self->attached, record->attached_count * sizeof *list);
    free_shared(self->attached);
    self->attached = list;
    self->attached_room = room;
    record->attached_offset = region_at(list, 0).offset;
    return true;
}

/* With its guard taken. */
static rank_record *own_record(window *self) {
    rank_record *record = self ? &self->control->ranks[self->comm->rank] : NULL;
    return record &&
                   (self->flavor == MPI_WIN_FLAVOR_DYNAMIC ||
                    fail(MPI_ERR_RMA_FLAVOR, "the window is not dynamic")) &&
                   take_guard(&record->guard)
               ? record
               : NULL;
}

API int MPI_Win_attach(MPI_Win handle, void *base, MPI_Aint bytes) {
    window *self = find_own_window(handle);
    MPI_Aint end;
    bool valid = (bytes >= 0 && !__builtin_add_overflow((MPI_Aint)base, bytes, &end)) ||
                 fail(MPI_ERR_SIZE, "%ld is not a size of memory", bytes);
    rank_record *record = valid && order_memory() ? own_record(self) : NULL;
    if (!record)
        return RAISE(handle);
    if ((valid = make_room(self, record))) {
        size_t index = regions_up_to(self->attached, record->attached_count, (MPI_Aint)base);
        memmove(self->attached + index + 1, self->attached + index,
                (record->attached_count++ - index) * sizeof(region));
        self->attached[index] = region_at(base, bytes);
    }
    pthread_mutex_unlock(&record->guard);
    return RESULT(handle, valid);
}

API int MPI_Win_detach(MPI_Win handle, const void *base) {
    window *self = find_own_window(handle);
    rank_record *record = own_record(self);
    if (!record)
        return RAISE(handle);
    size_t next = regions_up_to(self->attached, record->attached_count, (MPI_Aint)base);
    bool found = next && self->attached[next - 1].address == base;
    if (found)
        memmove(self->attached + next - 1, self->attached + next,
                (record->attached_count-- - next) * sizeof(region));
    pthread_mutex_unlock(&record->guard);
    return RESULT(handle,
                  (found || fail(MPI_ERR_BASE, "no memory is attached at %p", base)) && order_memory());
}
