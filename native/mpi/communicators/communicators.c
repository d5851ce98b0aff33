/* Communicators and intercommunicators (MPI 3.1, sections 6.4, 6.6 and 6.8).
 *
 * Opening a group of the core needs only an id that its members share. They compute it from the parent's id,
 * the number of communicators made from that parent so far, and their ranks. */
#include <search.h>

#include "mpi/requests/request.h"

communicator comm_world = {.head.handle = MPI_COMM_WORLD}, comm_self = {.head.handle = MPI_COMM_SELF};

communicator *find_other_comm(MPI_Comm handle) {
    if (!check_initialized())
        return NULL;
    communicator *comm = handle == MPI_COMM_SELF
                             ? &comm_self
                             : object_find(handle, MPI_COMM_NULL, MPI_ERR_COMM, "communicator");
    return !comm || comm->usable || fail(MPI_ERR_COMM, "the communicator was freed") ? comm : NULL;
}

static communicator *find_comm_of_kind(MPI_Comm handle, bool inter) {
    communicator *comm = find_comm(handle);
    return !comm || is_inter(comm) == inter ||
                   fail(MPI_ERR_COMM, "this needs an %scommunicator", inter ? "inter" : "intra")
               ? comm
               : NULL;
}

communicator *find_intracomm(MPI_Comm handle) {
    return find_comm_of_kind(handle, false);
}

bool give_comm(const communicator *comm, MPI_Comm *handle) {
    *handle = comm ? comm->head.handle : MPI_COMM_NULL;
    return true;
}

/* The first `first_side` of the ranks are one side, and the others, if there are any, the other. */
static bool open_comm(communicator *comm, uint64_t id, const int *world_ranks, int size, int first_side) {
    cr_error error;
    if (!(comm->spans = allocate(2 * (size_t)size, sizeof(cr_span))))
        return false;
    if (!cr_comm_open(&comm->core, process.session, id, world_ranks, size, &error))
        return fail_from_core(&error);
    int member = comm->core.group.channel.rank;
    side first = {0, first_side}, second = first_side < size ? (side){first_side, size - first_side} : first;
    comm->local = member < first_side ? first : second;
    comm->remote = member < first_side ? second : first;
    comm->rank = member - comm->local.first;
    comm->id = id;
    return comm->usable = true;
}

bool open_predefined_comms(void) {
    return open_comm(&comm_world, CR_WORLD_ID, NULL, process.size, process.size) &&
           open_comm(&comm_self, cr_group_id(&process.rank, 1, 0), &process.rank, 1, 1);
}

static void destroy_comm(void *self) {
    communicator *comm = self;
    if (comm->core.session)
        cr_comm_close(&comm->core);
    tdestroy(comm->subgroup_counts, free);
    release(comm->topology);
    free(comm->spans);
}

static communicator *new_comm(const communicator *parent, uint64_t salt, const int *world_ranks, int size,
                              int first_side) {
    communicator *comm = object_new(MPI_COMM_NULL, sizeof *comm, destroy_comm);
    if (comm && open_comm(comm, cr_group_id(world_ranks, size, salt), world_ranks, size, first_side)) {
        inherit_errhandler(&comm->head, &parent->head);
        return comm;
    }
    release(comm);
    return NULL;
}

static uint64_t next_salt(communicator *parent) {
    return cr_mix(parent->id, ++parent->children);
}

static int first_side_of(const communicator *comm) {
    return comm->local.first ? comm->remote.size : comm->local.size;
}

typedef struct {
    int color, key, member, second_side;
} choice;

static int by_side_and_key(const void *left, const void *right) {
    const choice *a = left, *b = right;
    return a->second_side != b->second_side ? a->second_side - b->second_side
           : a->key != b->key               ? (a->key > b->key) - (a->key < b->key)
                                            : a->member - b->member;
}

/* Sorts the members that chose this rank's color. With `merge`, both sides become one. */
static bool regroup(communicator *comm, const char *name, int color, int key, bool merge,
                    communicator **result) {
    int members = member_count(comm), size = 0, first_side = 0;
    choice own = {color, key, comm->local.first + comm->rank, comm->local.first && !merge};
    choice *all = allocate((size_t)members, sizeof *all + sizeof(int));
    uint64_t salt = next_salt(comm);
    bool valid = all && all_gather_bytes(comm, name, &own, all, sizeof own);
    for (int member = 0; valid && color != MPI_UNDEFINED && member < members; member++) {
        if (all[member].color == color) {
            first_side += !all[member].second_side;
            all[size++] = all[member];
        }
    }
    *result = NULL;
    if (first_side && (first_side < size || merge || !is_inter(comm))) {
        int *ranks = (int *)(all + members);
        qsort(all, (size_t)size, sizeof *all, by_side_and_key);
        for (int place = 0; place < size; place++)
            ranks[place] = comm->core.group.channel.world_ranks[all[place].member];
        valid = (*result = new_comm(comm, salt, ranks, size, first_side));
    }
    free(all);
    return valid;
}

bool split(communicator *comm, const char *name, int color, int key, communicator **result) {
    return regroup(comm, name, color, key, false, result);
}

static bool give_split(communicator *comm, const char *name, int color, int key, MPI_Comm *handle) {
    communicator *result;
    return split(comm, name, color, key, &result) && give_comm(result, handle);
}

API int MPI_Comm_split(MPI_Comm handle, int color, int key, MPI_Comm *result) {
    communicator *comm = find_comm(handle);
    return RESULT(handle, comm &&
                              (color >= 0 || color == MPI_UNDEFINED ||
                               fail(MPI_ERR_ARG, "the color is negative: %d", color)) &&
                              give_split(comm, __func__, color, key, result));
}

API int MPI_Comm_split_type(MPI_Comm handle, int type, int key, MPI_Info hints, MPI_Comm *result) {
    communicator *comm = find_comm(handle);
    return RESULT(handle, comm && check_hints(hints) &&
                              (type == MPI_COMM_TYPE_SHARED || type == MPI_UNDEFINED ||
                               fail(MPI_ERR_ARG, "the type must be MPI_COMM_TYPE_SHARED or MPI_UNDEFINED")) &&
                              give_split(comm, __func__, type, key, result));
}

static const group *find_subgroup(const communicator *comm, MPI_Group handle) {
    const group *members = comm ? find_group(handle) : NULL;
    int *places = members ? index_ranks(world_ranks_of(comm, comm->local), comm->local.size) : NULL;
    bool inside = places;
    for (int place = 0; inside && place < members->size; place++)
        inside = places[members->world_ranks[place]] != MPI_UNDEFINED ||
                 fail(MPI_ERR_GROUP, "rank %d of the group is not in the communicator", place);
    free(places);
    return inside ? members : NULL;
}

API int MPI_Comm_create(MPI_Comm handle, MPI_Group group_handle, MPI_Comm *result) {
    communicator *comm = find_comm(handle);
    const group *members = find_subgroup(comm, group_handle);
    if (!members)
        return RAISE(handle);
    int place = place_of(process.rank, members->world_ranks, members->size);
    int color = place == MPI_UNDEFINED ? place : is_inter(comm) ? 0 : members->world_ranks[0];
    return RESULT(handle, give_split(comm, __func__, color, place, result));
}

typedef struct {
    uint64_t key, count;
} tally;

static int by_key(const void *left, const void *right) {
    uint64_t a = ((const tally *)left)->key, b = ((const tally *)right)->key;
    return (a > b) - (a < b);
}

/* Only the group's members take part, so the parent counts its children for each group and tag. */
static bool subgroup_salt(communicator *parent, const group *members, int tag, uint64_t *salt) {
    tally *fresh = allocate(1, sizeof *fresh);
    if (!fresh)
        return false;
    fresh->key = cr_group_id(members->world_ranks, members->size, cr_mix(~parent->id, (uint64_t)tag));
    pthread_mutex_lock(&object_lock);
    tally **node = tsearch(fresh, &parent->subgroup_counts, by_key), *found = node ? *node : NULL;
    if (found)
        *salt = cr_mix(found->key, ++found->count);
    pthread_mutex_unlock(&object_lock);
    if (found != fresh)
        free(fresh);
    return found || fail(MPI_ERR_NO_MEM, "out of memory");
}

API int MPI_Comm_create_group(MPI_Comm handle, MPI_Group group_handle, int tag, MPI_Comm *result) {
    communicator *parent = find_intracomm(handle), *comm = NULL;
    const group *members = find_subgroup(parent, group_handle);
    uint64_t salt = 0;
    return RESULT(
        handle, members &&
                    (place_of(process.rank, members->world_ranks, members->size) == MPI_UNDEFINED ||
                     (subgroup_salt(parent, members, tag, &salt) &&
                      (comm = new_comm(parent, salt, members->world_ranks, members->size, members->size)))) &&
                    give_comm(comm, result));
}

static bool free_comm(communicator *comm, MPI_Comm *handle) {
    if (!delete_attributes(&comm->head))
        return false;
    comm->usable = false;
    return free_handle(comm, handle, MPI_COMM_NULL);
}

communicator *duplicate_privately(communicator *parent) {
    communicator *comm = new_comm(parent, next_salt(parent), parent->core.group.channel.world_ranks,
                                  member_count(parent), first_side_of(parent));
    if (comm)
        comm->topology = retain(parent->topology);
    return comm;
}

bool give_group_of(const communicator *comm, side which, MPI_Group *handle) {
    return give_group(world_ranks_of(comm, which), which.size, handle);
}

int *ranks_in(const communicator *comm, const group *members) {
    int *ranks =
        find_subgroup(comm, members->head.handle) ? allocate((size_t)members->size, sizeof *ranks) : NULL;
    for (int place = 0; ranks && place < members->size; place++)
        ranks[place] =
            place_of(members->world_ranks[place], world_ranks_of(comm, comm->local), comm->local.size);
    return ranks;
}

/* The copy could be opened without a word. The barrier makes a rank that skips the call an error. */
static bool duplicate(communicator *parent, const char *name, MPI_Comm *result, MPI_Request *request_handle) {
    if (!parent || (!request_handle && !barrier(parent, name)))
        return false;
    communicator *comm = duplicate_privately(parent);
    if (!comm)
        return false;
    bool copied = copy_attributes(&parent->head, &comm->head);
    request *pending = copied && request_handle ? new_collective(parent, name) : NULL;
    if (copied && (!request_handle ||
                   (pending && start_request(pending, plan_barrier(&pending->transfer), request_handle))))
        return give_comm(comm, result);
    free_comm(comm, result);
    return false;
}

API int MPI_Comm_dup(MPI_Comm handle, MPI_Comm *result) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, result, NULL));
}

API int MPI_Comm_dup_with_info(MPI_Comm handle, MPI_Info hints, MPI_Comm *result) {
    return RESULT(handle, check_hints(hints) && duplicate(find_comm(handle), __func__, result, NULL));
}

API int MPI_Comm_idup(MPI_Comm handle, MPI_Comm *result, MPI_Request *request_handle) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, result, request_handle));
}

static communicator *find_own_comm(MPI_Comm handle) {
    communicator *comm = find_comm(handle);
    return !comm || comm->head.destroy || fail(MPI_ERR_COMM, "a predefined communicator cannot be freed")
               ? comm
               : NULL;
}

API int MPI_Comm_free(MPI_Comm *handle) {
    communicator *comm = find_own_comm(*handle);
    return RESULT(*handle, comm && free_comm(comm, handle));
}

API int MPI_Comm_disconnect(MPI_Comm *handle) {
    communicator *comm = find_own_comm(*handle);
    return RESULT(*handle, comm && barrier(comm, __func__) && free_comm(comm, handle));
}

/* What a side's leader tells the other leader, and then its own side of that one. */
typedef struct {
    uint64_t salt;
    int64_t size; /* 0 if the leaders could not meet */
    int world_ranks[];
} introduction;

static bool meet_other_leader(const communicator *local, uint64_t salt, MPI_Comm bridge, int leader, int tag,
                              introduction *other, size_t bytes) {
    introduction *own = allocate(1, bytes);
    if (own) {
        *own = (introduction){salt, local->local.size};
        memcpy(own->world_ranks, world_ranks_of(local, local->local), (size_t)own->size * sizeof(int));
    }
    bool met =
        own && swap_bytes(find_comm(bridge), "MPI_Intercomm_create", own, bytes, other, bytes, leader, tag);
    free(own);
    if (!met)
        other->size = 0;
    return met;
}

static bool join_sides(const communicator *local, uint64_t salt, const introduction *other,
                       MPI_Comm *result) {
    const int *own = world_ranks_of(local, local->local);
    int own_size = local->local.size, *ranks = index_ranks(own, own_size);
    bool valid = ranks && ((other->size > 0 && other->size <= process.size) ||
                           fail(MPI_ERR_OTHER, "the leaders of the two groups could not meet"));
    int other_size = (int)other->size;
    for (int place = 0; valid && place < other_size; place++) {
        int rank = other->world_ranks[place];
        valid = (rank >= 0 && rank < process.size && ranks[rank] == MPI_UNDEFINED) ||
                fail(MPI_ERR_COMM, "world rank %d is in both groups", rank);
    }
    if (valid) {
        bool leads = own[0] < other->world_ranks[0];
        memcpy(ranks + (leads ? 0 : other_size), own, (size_t)own_size * sizeof *ranks);
        memcpy(ranks + (leads ? own_size : 0), other->world_ranks, (size_t)other_size * sizeof *ranks);
        valid = give_handle(
            new_comm(local, salt + other->salt, ranks, own_size + other_size, leads ? own_size : other_size),
            result);
    }
    free(ranks);
    return valid;
}

API int MPI_Intercomm_create(MPI_Comm handle, int leader, MPI_Comm bridge, int other_leader, int tag,
                             MPI_Comm *result) {
    communicator *local = find_intracomm(handle);
    size_t bytes = sizeof(introduction) + (size_t)process.size * sizeof(int);
    introduction *other = local ? allocate(1, bytes) : NULL;
    if (!other)
        return RAISE(handle);
    uint64_t salt = next_salt(local);
    bool met =
        local->rank != leader || meet_other_leader(local, salt, bridge, other_leader, tag, other, bytes);
    bool made = broadcast_bytes(local, __func__, other, bytes, leader) && met &&
                join_sides(local, salt, other, result);
    free(other);
    return RESULT(handle, made);
}

API int MPI_Intercomm_merge(MPI_Comm handle, int high, MPI_Comm *result) {
    communicator *comm = find_comm_of_kind(handle, true), *merged;
    return RESULT(handle,
                  comm && regroup(comm, __func__, 0, high != 0, true, &merged) && give_comm(merged, result));
}

#define QUERY(name, find, value)                                                                             \
    API int name(MPI_Comm handle, int *result) {                                                             \
        const communicator *comm = find;                                                                     \
        if (comm)                                                                                            \
            *result = value;                                                                                 \
        return RESULT(handle, comm);                                                                         \
    }

QUERY(MPI_Comm_rank, find_comm(handle), comm->rank)
QUERY(MPI_Comm_size, find_comm(handle), comm->local.size)
QUERY(MPI_Comm_test_inter, find_comm(handle), is_inter(comm))
QUERY(MPI_Comm_remote_size, find_comm_of_kind(handle, true), comm->remote.size)

API int MPI_Comm_group(MPI_Comm handle, MPI_Group *result) {
    const communicator *comm = find_comm(handle);
    return RESULT(handle, comm && give_group(world_ranks_of(comm, comm->local), comm->local.size, result));
}

API int MPI_Comm_remote_group(MPI_Comm handle, MPI_Group *result) {
    const communicator *comm = find_comm_of_kind(handle, true);
    return RESULT(handle, comm && give_group(world_ranks_of(comm, comm->remote), comm->remote.size, result));
}

API int MPI_Comm_compare(MPI_Comm first, MPI_Comm second, int *result) {
    const communicator *a = find_comm(first), *b = a ? find_comm(second) : NULL;
    int local, remote;
    if (!b ||
        !compare_ranks(world_ranks_of(a, a->local), a->local.size, world_ranks_of(b, b->local), b->local.size,
                       &local) ||
        !compare_ranks(world_ranks_of(a, a->remote), a->remote.size, world_ranks_of(b, b->remote),
                       b->remote.size, &remote))
        return RAISE(first);
    int worse = local > remote ? local : remote;
    *result = a != b && worse == MPI_IDENT ? MPI_CONGRUENT : worse;
    return MPI_SUCCESS;
}

API int MPI_Comm_set_name(MPI_Comm handle, const char *name) {
    return RESULT(handle, set_name((object *)find_comm(handle), name));
}

API int MPI_Comm_get_name(MPI_Comm handle, char *name, int *length) {
    const char *usual = handle == MPI_COMM_WORLD  ? "MPI_COMM_WORLD"
                        : handle == MPI_COMM_SELF ? "MPI_COMM_SELF"
                                                  : "";
    return RESULT(handle, get_name((object *)find_comm(handle), usual, name, length));
}

API int MPI_Comm_set_info(MPI_Comm handle, MPI_Info hints) {
    return RESULT(handle, find_comm(handle) && check_hints(hints));
}

API int MPI_Comm_get_info(MPI_Comm handle, MPI_Info *hints) {
    return RESULT(handle, find_comm(handle) && give_empty_info(hints));
}

API int MPI_Comm_get_parent(MPI_Comm *parent) {
    *parent = MPI_COMM_NULL;
    return MPI_SUCCESS;
}
