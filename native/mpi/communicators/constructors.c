/* Making a communicator from another, or from a group (MPI 4.1, sections 7.4.2 and 7.6.2).
 *
 * Opening a group of the core needs only an id that its members share. They compute it from the parent's id
 * and the number of communicators made from that parent so far.
 *
 * Every blocking constructor still waits for all members, as MPICH's do. Programs rely on that: FEniCSx has
 * nothing else between two rounds of probing with one tag. */
#include <search.h>

#include "mpi/requests/request.h"

#define STACK_MEMBERS 256

communicator *duplicate_privately(communicator *parent) {
    int first_side = parent->local.first ? parent->remote.size : parent->local.size;
    communicator *comm = new_comm(parent, parent->connection, next_salt(parent), parent->core.world_ranks,
                                  member_count(parent), first_side);
    if (comm)
        comm->topology = retain(parent->topology);
    return comm;
}

/* The barrier also makes a rank that skips the call an error, and keeps a quick rank from opening groups
 * without end. */
static bool duplicate(communicator *parent, const char *name, MPI_Info hints, MPI_Comm *result,
                      MPI_Request *request_handle) {
    if (!parent || !check_hints(hints) || (!request_handle && !barrier(parent, name)))
        return false;
    communicator *comm = duplicate_privately(parent);
    if (!comm)
        return false;
    bool copied = (hints == MPI_INFO_NULL || take_hints(comm, hints)) &&
                  (!parent->head.attributes || copy_attributes(&parent->head, &comm->head));
    request *pending = copied && request_handle ? new_collective(parent, name) : NULL;
    if (copied && (!request_handle ||
                   (pending && start_request(pending, plan_barrier(&pending->transfer), request_handle))))
        return give_comm(comm, result);
    free_comm(comm, result);
    return false;
}

API int MPI_Comm_dup(MPI_Comm handle, MPI_Comm *result) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, MPI_INFO_NULL, result, NULL));
}

API int MPI_Comm_dup_with_info(MPI_Comm handle, MPI_Info hints, MPI_Comm *result) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, hints, result, NULL));
}

API int MPI_Comm_idup(MPI_Comm handle, MPI_Comm *result, MPI_Request *request_handle) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, MPI_INFO_NULL, result, request_handle));
}

API int MPI_Comm_idup_with_info(MPI_Comm handle, MPI_Info hints, MPI_Comm *result,
                                MPI_Request *request_handle) {
    return RESULT(handle, duplicate(find_comm(handle), __func__, hints, result, request_handle));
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
    int members = member_count(comm), size = 0, first_side = 0, few_ranks[STACK_MEMBERS];
    choice own = {color, key, comm->local.first + comm->rank, comm->local.first && !merge},
           few[STACK_MEMBERS];
    choice *all = members <= STACK_MEMBERS ? few : allocate((size_t)members, sizeof *all + sizeof(int));
    uint64_t salt = salt_of(next_salt(comm), (uint64_t)color);
    bool valid = all && all_gather_bytes(comm, name, &own, all, sizeof own), sorted = true;
    for (int member = 0; valid && color != MPI_UNDEFINED && member < members; member++) {
        if (all[member].color == color) {
            first_side += !all[member].second_side;
            sorted &= !size || all[size - 1].key <= all[member].key;
            all[size++] = all[member];
        }
    }
    *result = NULL;
    if (first_side && (first_side < size || merge || !is_inter(comm))) {
        int *ranks = all == few ? few_ranks : (int *)(all + members);
        if (!sorted)
            qsort(all, (size_t)size, sizeof *all, by_side_and_key);
        for (int place = 0; place < size; place++)
            ranks[place] = comm->core.world_ranks[all[place].member];
        valid = (*result = new_comm(comm, comm->connection, salt, ranks, size, first_side));
    }
    if (all != few)
        free(all);
    return valid;
}

bool split(communicator *comm, const char *name, int color, int key, communicator **result) {
    return regroup(comm, name, color, key, false, result);
}

API int MPI_Comm_split(MPI_Comm handle, int color, int key, MPI_Comm *result) {
    communicator *comm = find_comm(handle), *part;
    return RESULT(handle, comm &&
                              (color >= 0 || color == MPI_UNDEFINED ||
                               fail(MPI_ERR_ARG, "the color is negative: %d", color)) &&
                              split(comm, __func__, color, key, &part) && give_comm(part, result));
}

API int MPI_Intercomm_merge(MPI_Comm handle, int high, MPI_Comm *result) {
    communicator *comm = find_intercomm(handle), *merged;
    return RESULT(handle,
                  comm && regroup(comm, __func__, 0, high != 0, true, &merged) && give_comm(merged, result));
}

API int MPI_Comm_create(MPI_Comm handle, MPI_Group group_handle, MPI_Comm *result) {
    communicator *comm = find_comm(handle), *part;
    const group *members = comm ? find_group(group_handle) : NULL;
    int *ranks = members ? ranks_in(comm, members) : NULL;
    if (!ranks)
        return RAISE(handle);
    int place = own_place(members), color = place == MPI_UNDEFINED ? place : is_inter(comm) ? 0 : ranks[0];
    free(ranks);
    return RESULT(handle, split(comm, __func__, color, place, &part) && give_comm(part, result));
}

typedef struct {
    uint64_t key, count;
} tally;

static int by_key(const void *left, const void *right) {
    uint64_t a = ((const tally *)left)->key, b = ((const tally *)right)->key;
    return (a > b) - (a < b);
}

static bool count_in(void **counts, uint64_t key, uint64_t *count) {
    tally *fresh = allocate(1, sizeof *fresh);
    if (!fresh)
        return false;
    fresh->key = key;
    pthread_mutex_lock(&object_lock);
    tally **node = tsearch(fresh, counts, by_key), *found = node ? *node : NULL;
    if (found)
        *count = ++found->count;
    pthread_mutex_unlock(&object_lock);
    if (found != fresh)
        free(fresh);
    return found || fail(MPI_ERR_NO_MEM, "out of memory");
}

bool count_on_comm(communicator *comm, uint64_t key, uint64_t *count) {
    return count_in(&comm->counts, key, count);
}

/* Where only a group's members take part, they count the communicators made for each group and tag. */
static bool count_salt(void **counts, const group *members, uint64_t tag, uint64_t *salt) {
    uint64_t key = hash_group(members, tag), count = 0;
    bool counted = count_in(counts, key, &count);
    *salt = cr_mix(key, count);
    return counted;
}

/* A negative tag is no program's. With it, JAX's trampoline makes a communicator without waiting. */
API int MPI_Comm_create_group(MPI_Comm handle, MPI_Group group_handle, int tag, MPI_Comm *result) {
    communicator *parent = find_intracomm(handle), *comm = NULL;
    const group *members = parent ? find_group(group_handle) : NULL;
    int *ranks = members ? ranks_in(parent, members) : NULL;
    uint64_t salt = 0;
    for (int place = 0; ranks && place < members->size; place++)
        ranks[place] = world_ranks_of(parent, parent->local)[ranks[place]];
    bool made =
        ranks && (own_place(members) == MPI_UNDEFINED ||
                  (count_salt(&parent->counts, members, salt_of(~parent->id, (uint64_t)tag), &salt) &&
                   (comm = new_comm(parent, parent->connection, salt, ranks, members->size, members->size))));
    free(ranks);
    if (comm && tag >= 0 && !barrier(comm, __func__)) {
        release(comm);
        return RAISE(handle);
    }
    return RESULT(handle, made && give_comm(comm, result));
}

static communicator *from_group(const group *members, int first_side, const char *tag, uint64_t purpose) {
    static void *counts;
    uint64_t salt = salt_of(purpose, (uint64_t)first_side);
    if (!tag || strlen(tag) > MPI_MAX_STRINGTAG_LEN) {
        fail(MPI_ERR_ARG, "the tag must be a string of at most %d characters", MPI_MAX_STRINGTAG_LEN);
        return NULL;
    }
    for (; *tag; tag++)
        salt = cr_mix(salt + 1, (unsigned char)*tag);
    return count_salt(&counts, members, salt, &salt) ? new_comm_in_job(NULL, salt, members, first_side)
                                                     : NULL;
}

static const group *find_own_group(MPI_Group handle) {
    const group *members = check_initialized() ? find_group(handle) : NULL;
    return !members || !members->size || own_place(members) != MPI_UNDEFINED ||
                   fail(MPI_ERR_GROUP, "this process is not in the group")
               ? members
               : NULL;
}

static bool give_equipped(communicator *comm, const char *name, MPI_Info hints, MPI_Errhandler handler,
                          MPI_Comm *result) {
    if (take_hints(comm, hints) && set_errhandler(&comm->head, MPI_COMM_NULL, handler) && barrier(comm, name))
        return give_comm(comm, result);
    release(comm);
    return false;
}

enum { FOR_THE_PROGRAM = 1, FOR_A_BROADCAST };

API int MPI_Comm_create_from_group(MPI_Group handle, const char *tag, MPI_Info hints, MPI_Errhandler handler,
                                   MPI_Comm *result) {
    const group *members = find_own_group(handle);
    *result = MPI_COMM_NULL;
    bool made =
        members && (!members->size || give_equipped(from_group(members, members->size, tag, FOR_THE_PROGRAM),
                                                    __func__, hints, handler, result));
    return made ? MPI_SUCCESS : call_errhandler(handler, MPI_COMM_NULL, error_code(__func__));
}

/* Only the leader's remote group counts, so it tells its side. Returns a new reference. */
static group *hear_of_remote(const char *name, const group *own, int leader, MPI_Group handle,
                             const char *tag) {
    communicator *local = from_group(own, own->size, tag, FOR_A_BROADCAST);
    bool leads = local && local->rank == leader;
    group *other = leads ? retain(find_group(handle)) : NULL;
    int size = other ? other->size : -1;
    bool heard = local && broadcast_bytes(local, name, &size, sizeof size, leader) &&
                 (size >= 0 || fail(MPI_ERR_GROUP, "the leader's remote group is not valid")) &&
                 (leads || (other = new_group(size, own->session))) &&
                 broadcast_bytes(local, name, other->members, (size_t)size * sizeof(process_id), leader);
    release(local);
    if (!heard)
        release(other);
    return heard ? other : NULL;
}

static bool from_groups(const char *name, const group *own, int leader, MPI_Group other_handle,
                        const char *tag, MPI_Info hints, MPI_Errhandler handler, MPI_Comm *result) {
    if (leader < 0 || leader >= own->size)
        return fail(MPI_ERR_RANK, "there is no rank %d in a group of %d", leader, own->size);
    group *other = hear_of_remote(name, own, leader, other_handle, tag);
    if (!other || !other->size)
        return other;
    const group *first = own->members[0] < other->members[0] ? own : other;
    group *both = join_disjoint(first, first == own ? other : own);
    bool made = both && give_equipped(from_group(both, first->size, tag, FOR_THE_PROGRAM), name, hints,
                                      handler, result);
    release(both);
    release(other);
    return made;
}

API int MPI_Intercomm_create_from_groups(MPI_Group handle, int leader, MPI_Group other_handle,
                                         UNUSED int other_leader, const char *tag, MPI_Info hints,
                                         MPI_Errhandler handler, MPI_Comm *result) {
    const group *own = find_own_group(handle);
    *result = MPI_COMM_NULL;
    bool made =
        own && (!own->size || from_groups(__func__, own, leader, other_handle, tag, hints, handler, result));
    return made ? MPI_SUCCESS : call_errhandler(handler, MPI_COMM_NULL, error_code(__func__));
}
