/* Groups (MPI 4.1, section 7.3). */
#include "mpi/communicators/group.h"

process_id first_of_job;

static group empty = {.head.handle = MPI_GROUP_EMPTY};

group *find_group(MPI_Group handle) {
    return handle == MPI_GROUP_EMPTY ? &empty : object_find(handle, MPI_GROUP_NULL, MPI_ERR_GROUP, "group");
}

group *new_group(int size, MPI_Session session) {
    size_t bytes = sizeof(group) + (size_t)size * sizeof(process_id);
    group *self = size ? object_new(MPI_GROUP_NULL, bytes, holds_nothing) : &empty;
    if (self && size) {
        self->size = size;
        self->session = session;
    }
    return self;
}

/* Gives a new group that has turned out to have only `size` members. */
static bool give_first(group *self, int size, MPI_Group *handle) {
    if (size)
        self->size = size;
    else
        release(self);
    return give_handle(size ? self : &empty, handle);
}

typedef struct {
    process_id id;
    int place;
} entry;

static int by_id(const void *left, const void *right) {
    process_id a = ((const entry *)left)->id, b = ((const entry *)right)->id;
    return (a > b) - (a < b);
}

int *places_in(const group *list, const group *wanted) {
    entry *sorted = allocate((size_t)list->size, sizeof *sorted);
    int *places = sorted ? allocate((size_t)wanted->size, sizeof *places) : NULL;
    if (places) {
        for (int place = 0; place < list->size; place++)
            sorted[place] = (entry){list->members[place], place};
        qsort(sorted, (size_t)list->size, sizeof *sorted, by_id);
    }
    for (int index = 0; places && index < wanted->size; index++) {
        const entry *found =
            bsearch(&(entry){wanted->members[index], 0}, sorted, (size_t)list->size, sizeof *sorted, by_id);
        places[index] = found ? found->place : MPI_UNDEFINED;
    }
    free(sorted);
    return places;
}

static int place_of(process_id id, const group *list) {
    for (int place = 0; place < list->size; place++)
        if (list->members[place] == id)
            return place;
    return MPI_UNDEFINED;
}

int own_place(const group *list) {
    return place_of(process_of_job(process.rank), list);
}

bool compare_groups(const group *first, const group *second, int *result) {
    *result = first->size == second->size ? MPI_IDENT : MPI_UNEQUAL;
    if (*result == MPI_UNEQUAL ||
        !memcmp(first->members, second->members, (size_t)first->size * sizeof(process_id)))
        return true;
    int *places = places_in(first, second);
    for (int place = 0; places && place < second->size && *result != MPI_UNEQUAL; place++)
        *result = places[place] == MPI_UNDEFINED ? MPI_UNEQUAL : MPI_SIMILAR;
    free(places);
    return *result != MPI_IDENT;
}

uint64_t hash_group(const group *list, uint64_t salt) {
    for (int place = 0; place < list->size; place++)
        salt = cr_mix(salt + 1, list->members[place]);
    return salt;
}

group *join_disjoint(const group *first, const group *second) {
    int *places = places_in(first, second);
    bool disjoint = places;
    for (int place = 0; disjoint && place < second->size; place++)
        disjoint = places[place] == MPI_UNDEFINED || fail(MPI_ERR_COMM, "world rank %d is in both groups",
                                                          world_rank_of(second->members[place]));
    free(places);
    group *both = disjoint ? new_group(first->size + second->size, first->session) : NULL;
    for (int place = 0; both && place < both->size; place++)
        both->members[place] =
            place < first->size ? first->members[place] : second->members[place - first->size];
    return both;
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
        *rank = own_place(self);
    return RESULT(NO_HANDLE, self);
}

API int MPI_Group_translate_ranks(MPI_Group from_handle, int count, const int ranks[], MPI_Group to_handle,
                                  int translated[]) {
    const group *from = find_group(from_handle), *to = from ? find_group(to_handle) : NULL;
    bool valid = to && (count >= 0 || fail(MPI_ERR_ARG, "the count is negative: %d", count));
    group *wanted = valid ? new_group(count, 0) : NULL;
    valid = wanted;
    for (int index = 0; valid && index < count; index++)
        if (ranks[index] != MPI_PROC_NULL && (valid = check_member(from, ranks[index])))
            wanted->members[index] = from->members[ranks[index]];
    /* Programs translate one rank at a time in a loop, which must not sort the group each time. */
    int *places = valid && count > 1 ? places_in(to, wanted) : NULL;
    valid = valid && (places || count <= 1);
    for (int index = 0; valid && index < count; index++)
        translated[index] = ranks[index] == MPI_PROC_NULL ? MPI_PROC_NULL
                            : places                      ? places[index]
                                                          : place_of(wanted->members[index], to);
    free(places);
    release(wanted);
    return RESULT(NO_HANDLE, valid);
}

API int MPI_Group_compare(MPI_Group first_handle, MPI_Group second_handle, int *result) {
    const group *first = find_group(first_handle), *second = first ? find_group(second_handle) : NULL;
    return RESULT(NO_HANDLE, second && compare_groups(first, second, result));
}

/* All of `prefix`, and then those members of `candidates` that are, or are not, in `filter`. */
static bool merge(const group *prefix, const group *candidates, const group *filter, bool inside,
                  MPI_Group *handle) {
    int *places = candidates && filter ? places_in(filter, candidates) : NULL;
    group *merged =
        places ? new_group(prefix->size + candidates->size, (prefix->size ? prefix : candidates)->session)
               : NULL;
    int size = 0;
    for (; merged && size < prefix->size; size++)
        merged->members[size] = prefix->members[size];
    for (int place = 0; merged && place < candidates->size; place++)
        if ((places[place] != MPI_UNDEFINED) == inside)
            merged->members[size++] = candidates->members[place];
    free(places);
    return merged && give_first(merged, size, handle);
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
    int *named = allocate((size_t)self->size, sizeof *named), size = 0;
    group *chosen = named ? new_group(self->size, self->session) : NULL;
    bool valid = chosen;
    for (int index = 0; valid && index < count; index++) {
        const int *range = ranges ? ranges[index] : (int[]){singles[index], singles[index], 1};
        valid = range[2] || fail(MPI_ERR_ARG, "range %d has a stride of 0", index);
        for (long rank = range[0]; valid && (range[2] > 0 ? rank <= range[1] : rank >= range[1]);
             rank += range[2]) {
            valid = check_member(self, rank) &&
                    (!named[rank]++ || fail(MPI_ERR_RANK, "rank %ld is named twice", rank));
            if (valid && include)
                chosen->members[size++] = self->members[rank];
        }
    }
    for (int rank = 0; valid && !include && rank < self->size; rank++)
        if (!named[rank])
            chosen->members[size++] = self->members[rank];
    free(named);
    if (!valid)
        release(chosen);
    return valid && give_first(chosen, size, result);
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
