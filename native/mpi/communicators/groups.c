/* Groups (MPI 3.1, section 6.3): ordered lists of world ranks. */
#include "mpi/base/objects.h"

static group empty = {.head.handle = MPI_GROUP_EMPTY};

group *find_group(MPI_Group handle) {
    return handle == MPI_GROUP_EMPTY ? &empty : object_find(handle, MPI_GROUP_NULL, MPI_ERR_GROUP, "group");
}

bool give_group(const int *world_ranks, int size, MPI_Group *handle) {
    size_t bytes = (size_t)size * sizeof(int);
    group *self = size ? object_new(MPI_GROUP_NULL, sizeof *self + bytes, holds_nothing) : &empty;
    if (self && size) {
        self->size = size;
        memcpy(self->world_ranks, world_ranks, bytes);
    }
    return give_handle(self, handle);
}

int *index_ranks(const int *world_ranks, int size) {
    int *places = allocate((size_t)process.size, sizeof *places);
    for (int rank = 0; places && rank < process.size; rank++)
        places[rank] = MPI_UNDEFINED;
    for (int place = 0; places && place < size; place++)
        places[world_ranks[place]] = place;
    return places;
}

int place_of(int world_rank, const int *world_ranks, int size) {
    for (int place = 0; place < size; place++)
        if (world_ranks[place] == world_rank)
            return place;
    return MPI_UNDEFINED;
}

bool compare_ranks(const int *first, int first_size, const int *second, int second_size, int *result) {
    int *places = index_ranks(first, first_size);
    if (!places)
        return false;
    *result = first_size == second_size ? MPI_IDENT : MPI_UNEQUAL;
    for (int place = 0; place < second_size && *result != MPI_UNEQUAL; place++)
        if (places[second[place]] != place)
            *result = places[second[place]] == MPI_UNDEFINED ? MPI_UNEQUAL : MPI_SIMILAR;
    free(places);
    return true;
}

static bool check_member(const group *self, long rank) {
    return (rank >= 0 && rank < self->size) ||
           fail(MPI_ERR_RANK, "there is no rank %ld in a group of %d", rank, self->size);
}

API int MPI_Group_size(MPI_Group handle, int *size) {
    const group *self = find_group(handle);
    if (self)
        *size = self->size;
    return RESULT(NO_HANDLE, self);
}

API int MPI_Group_rank(MPI_Group handle, int *rank) {
    const group *self = find_group(handle);
    if (self)
        *rank = place_of(process.rank, self->world_ranks, self->size);
    return RESULT(NO_HANDLE, self);
}

API int MPI_Group_translate_ranks(MPI_Group from_handle, int count, const int ranks[], MPI_Group to_handle,
                                  int translated[]) {
    const group *from = find_group(from_handle), *to = from ? find_group(to_handle) : NULL;
    int *places = to ? index_ranks(to->world_ranks, to->size) : NULL;
    bool valid = places;
    for (int index = 0; valid && index < count; index++) {
        if (ranks[index] == MPI_PROC_NULL)
            translated[index] = MPI_PROC_NULL;
        else if ((valid = check_member(from, ranks[index])))
            translated[index] = places[from->world_ranks[ranks[index]]];
    }
    free(places);
    return RESULT(NO_HANDLE, valid);
}

API int MPI_Group_compare(MPI_Group first_handle, MPI_Group second_handle, int *result) {
    const group *first = find_group(first_handle), *second = first ? find_group(second_handle) : NULL;
    return RESULT(NO_HANDLE, second && compare_ranks(first->world_ranks, first->size, second->world_ranks,
                                                     second->size, result));
}

/* All of `prefix`, and then those members of `candidates` that are, or are not, in `filter`. */
static bool merge(const group *prefix, const group *candidates, const group *filter, bool inside,
                  MPI_Group *handle) {
    if (!candidates || !filter)
        return false;
    int *places = index_ranks(filter->world_ranks, filter->size), size = prefix->size;
    int *ranks = places ? allocate((size_t)process.size, sizeof *ranks) : NULL;
    if (ranks)
        memcpy(ranks, prefix->world_ranks, (size_t)size * sizeof *ranks);
    for (int place = 0; ranks && place < candidates->size; place++)
        if ((places[candidates->world_ranks[place]] != MPI_UNDEFINED) == inside)
            ranks[size++] = candidates->world_ranks[place];
    bool made = ranks && give_group(ranks, size, handle);
    free(places);
    free(ranks);
    return made;
}

API int MPI_Group_union(MPI_Group first, MPI_Group second, MPI_Group *result) {
    return RESULT(NO_HANDLE, merge(find_group(first), find_group(second), find_group(first), false, result));
}

API int MPI_Group_intersection(MPI_Group first, MPI_Group second, MPI_Group *result) {
    return RESULT(NO_HANDLE, merge(&empty, find_group(first), find_group(second), true, result));
}

API int MPI_Group_difference(MPI_Group first, MPI_Group second, MPI_Group *result) {
    return RESULT(NO_HANDLE, merge(&empty, find_group(first), find_group(second), false, result));
}

/* The members named by `count` single ranks, or else ranges; or all the others. */
static bool subset(MPI_Group handle, int count, const int *singles, int (*ranges)[3], bool include,
                   MPI_Group *result) {
    const group *self = find_group(handle);
    if (!self || (count < 0 && !fail(MPI_ERR_ARG, "the count is negative: %d", count)))
        return false;
    int *ranks = allocate(2 * (size_t)self->size, sizeof *ranks), size = 0;
    if (!ranks)
        return false;
    int *named = ranks + self->size;
    bool valid = true;
    for (int index = 0; valid && index < count; index++) {
        const int *range = ranges ? ranges[index] : (int[]){singles[index], singles[index], 1};
        valid = range[2] || fail(MPI_ERR_ARG, "range %d has a stride of 0", index);
        for (long rank = range[0]; valid && (range[2] > 0 ? rank <= range[1] : rank >= range[1]);
             rank += range[2]) {
            valid = check_member(self, rank) &&
                    (!named[rank]++ || fail(MPI_ERR_RANK, "rank %ld is named twice", rank));
            if (valid && include)
                ranks[size++] = self->world_ranks[rank];
        }
    }
    for (int rank = 0; !include && rank < self->size; rank++)
        if (!named[rank])
            ranks[size++] = self->world_ranks[rank];
    valid = valid && give_group(ranks, size, result);
    free(ranks);
    return valid;
}

API int MPI_Group_incl(MPI_Group handle, int count, const int ranks[], MPI_Group *result) {
    return RESULT(NO_HANDLE, subset(handle, count, ranks, NULL, true, result));
}

API int MPI_Group_excl(MPI_Group handle, int count, const int ranks[], MPI_Group *result) {
    return RESULT(NO_HANDLE, subset(handle, count, ranks, NULL, false, result));
}

API int MPI_Group_range_incl(MPI_Group handle, int count, int ranges[][3], MPI_Group *result) {
    return RESULT(NO_HANDLE, subset(handle, count, NULL, ranges, true, result));
}

API int MPI_Group_range_excl(MPI_Group handle, int count, int ranges[][3], MPI_Group *result) {
    return RESULT(NO_HANDLE, subset(handle, count, NULL, ranges, false, result));
}

API int MPI_Group_free(MPI_Group *handle) {
    return RESULT(NO_HANDLE, free_handle(find_group(*handle), handle, MPI_GROUP_NULL));
}
