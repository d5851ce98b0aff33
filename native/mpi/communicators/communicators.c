/* Opening, freeing and asking about communicators (MPI 4.1, sections 7.4, 7.6 and 7.8). */
#include <search.h>

#include "mpi/messages/buffered.h"
#include "mpi/requests/request.h"

communicator comm_world = {.head.handle = MPI_COMM_WORLD}, comm_self = {.head.handle = MPI_COMM_SELF};
MPI_Comm parent_comm = MPI_COMM_NULL;
bool in_child;

communicator *find_other_comm(MPI_Comm handle) {
    if (!check_initialized())
        return NULL;
    communicator *comm = handle == MPI_COMM_SELF ? &comm_self
                         : handle == MPI_COMM_WORLD
                             ? &comm_world
                             : object_find(handle, MPI_COMM_NULL, MPI_ERR_COMM, "communicator");
    if (!comm || comm->usable)
        return comm;
    fail(MPI_ERR_COMM, comm->head.destroy ? "the communicator was freed"
                                          : "this communicator exists only from MPI_Init to MPI_Finalize");
    return NULL;
}

communicator *find_comm_to_ask(MPI_Comm handle) {
    return in_child && handle == MPI_COMM_WORLD  ? &comm_world
           : in_child && handle == MPI_COMM_SELF ? &comm_self
                                                 : find_comm(handle);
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

communicator *find_intercomm(MPI_Comm handle) {
    return find_comm_of_kind(handle, true);
}

bool give_comm(const communicator *comm, MPI_Comm *handle) {
    *handle = comm ? comm->head.handle : MPI_COMM_NULL;
    return true;
}

static bool open_comm(communicator *comm, uint64_t id, const int *ranks, int size, int first_side) {
    cr_error error;
    cr_session *session = comm->connection ? comm->connection->session : process.session;
    if (!cr_comm_open(&comm->core, session, id, ranks, size, &error))
        return fail_from_core(&error);
    int member = comm->core.rank;
    side first = {0, first_side}, second = first_side < size ? (side){first_side, size - first_side} : first;
    comm->local = member < first_side ? first : second;
    comm->remote = member < first_side ? second : first;
    comm->rank = member - comm->local.first;
    comm->id = id;
    return comm->usable = true;
}

bool open_world(void) {
    return (comm_world.spans = allocate(2 * (size_t)process.size, sizeof(cr_span))) &&
           open_comm(&comm_world, CR_WORLD_ID, NULL, process.size, process.size) && (comm_self.usable = true);
}

bool open_self(void) {
    static cr_span spans[2];
    static uint64_t openings;
    comm_self.spans = spans;
    bool opened = open_comm(&comm_self, cr_group_id(&process.rank, 1, openings++), &process.rank, 1, 1);
    comm_self.usable = false; /* for the program, until the world opens */
    return opened;
}

static void destroy_comm(void *self) {
    communicator *comm = self;
    if (comm->core.session)
        cr_comm_close(&comm->core);
    tdestroy(comm->counts, free);
    release(comm->topology);
    release(comm->connection);
}

communicator *new_comm(const communicator *parent, connection *link, uint64_t salt, const int *ranks,
                       int size, int first_side) {
    communicator *comm =
        object_new(MPI_COMM_NULL, sizeof *comm + 2 * (size_t)size * sizeof(cr_span), destroy_comm);
    if (!comm)
        return NULL;
    comm->spans = (cr_span *)(comm + 1);
    comm->connection = retain(link);
    comm->session = parent ? parent->session : 0;
    if (!open_comm(comm, cr_group_id(NULL, 0, salt), ranks, size, first_side)) {
        release(comm);
        return NULL;
    }
    if (parent)
        inherit_errhandler(&comm->head, &parent->head);
    return comm;
}

communicator *new_comm_in_job(const communicator *parent, uint64_t salt, const group *members,
                              int first_side) {
    int *ranks = allocate((size_t)members->size, sizeof *ranks);
    bool valid = ranks;
    for (int place = 0; valid && place < members->size; place++) {
        ranks[place] = world_rank_of(members->members[place]);
        valid = is_of_job(members->members[place]) ||
                fail(MPI_ERR_GROUP, "a member belongs to another job, and so to no process set of this one");
    }
    communicator *comm = valid ? new_comm(parent, NULL, salt, ranks, members->size, first_side) : NULL;
    if (comm && !parent)
        comm->session = members->session;
    free(ranks);
    return comm;
}

bool free_comm(communicator *comm, MPI_Comm *handle) {
    if (!delete_attributes(&comm->head))
        return false;
    if (comm->head.handle == parent_comm)
        parent_comm = MPI_COMM_NULL;
    comm->usable = false;
    forget_buffer(comm->id);
    return free_handle(comm, handle, MPI_COMM_NULL);
}

static communicator *find_own_comm(MPI_Comm handle) {
    communicator *comm = find_comm(handle);
    return !comm || comm->head.destroy || fail(MPI_ERR_COMM, "a predefined communicator cannot be freed")
               ? comm
               : NULL;
}

/* Destructors, such as JAX's, free communicators that MPI_Finalize has closed already. */
API int MPI_Comm_free(MPI_Comm *handle) {
    const communicator *closed = object_with(*handle, MPI_COMM_NULL);
    if (closed && !closed->core.session) {
        *handle = MPI_COMM_NULL;
        return MPI_SUCCESS;
    }
    communicator *comm = find_own_comm(*handle);
    return RESULT(*handle, comm && free_comm(comm, handle));
}

/* It frees a broken communicator too, since that is how a program lets go of processes that have failed. */
API int MPI_Comm_disconnect(MPI_Comm *handle) {
    communicator *comm = find_own_comm(*handle);
    if (!comm)
        return RAISE(*handle);
    int code = RESULT(*handle, barrier(comm, __func__));
    sweep_detached();
    return free_comm(comm, handle) ? code : RAISE(*handle);
}

#define QUERY(name, find, value)                                                                             \
    API int name(MPI_Comm handle, int *result) {                                                             \
        const communicator *comm = find;                                                                     \
        if (comm)                                                                                            \
            *result = value;                                                                                 \
        return RESULT(handle, comm);                                                                         \
    }

QUERY(MPI_Comm_rank, find_comm_to_ask(handle), comm->rank)
QUERY(MPI_Comm_size, find_comm_to_ask(handle), comm->local.size)
QUERY(MPI_Comm_test_inter, find_comm(handle), is_inter(comm))
QUERY(MPI_Comm_remote_size, find_intercomm(handle), comm->remote.size)

group *group_of(const communicator *comm, side which) {
    const int *ranks = world_ranks_of(comm, which);
    group *list = new_group(which.size, comm->session);
    for (int place = 0; list && place < which.size; place++)
        list->members[place] = comm->connection ? comm->connection->processes->members[ranks[place]]
                                                : process_of_job(ranks[place]);
    return list;
}

bool give_group_of(const communicator *comm, side which, MPI_Group *handle) {
    return give_handle(group_of(comm, which), handle);
}

int *ranks_in(const communicator *comm, const group *members) {
    group *all = group_of(comm, comm->local);
    int *ranks = all ? places_in(all, members) : NULL;
    release(all);
    for (int place = 0; ranks && place < members->size; place++) {
        if (ranks[place] == MPI_UNDEFINED) {
            fail(MPI_ERR_GROUP, "rank %d of the group is not in the communicator", place);
            free(ranks);
            return NULL;
        }
    }
    return ranks;
}

API int MPI_Comm_group(MPI_Comm handle, MPI_Group *result) {
    const communicator *comm = find_comm(handle);
    return RESULT(handle, comm && give_group_of(comm, comm->local, result));
}

API int MPI_Comm_remote_group(MPI_Comm handle, MPI_Group *result) {
    const communicator *comm = find_intercomm(handle);
    return RESULT(handle, comm && give_group_of(comm, comm->remote, result));
}

static bool compare_sides(const communicator *a, side of_a, const communicator *b, side of_b, int *result) {
    group *first = group_of(a, of_a), *second = group_of(b, of_b);
    bool compared = first && second && compare_groups(first, second, result);
    release(first);
    release(second);
    return compared;
}

API int MPI_Comm_compare(MPI_Comm first, MPI_Comm second, int *result) {
    const communicator *a = find_comm(first), *b = a ? find_comm(second) : NULL;
    int local = MPI_IDENT, remote = MPI_IDENT;
    if (!b || (a != b && !(compare_sides(a, a->local, b, b->local, &local) &&
                           compare_sides(a, a->remote, b, b->remote, &remote))))
        return RAISE(first);
    int worse = local > remote ? local : remote;
    *result = a != b && worse == MPI_IDENT ? MPI_CONGRUENT : worse;
    return MPI_SUCCESS;
}

API int MPI_Comm_set_name(MPI_Comm handle, const char *name) {
    return RESULT(handle, set_name((object *)find_comm(handle), name));
}

API int MPI_Comm_get_name(MPI_Comm handle, char *name, int *length) {
    static object null;
    const char *usual = handle == MPI_COMM_WORLD  ? "MPI_COMM_WORLD"
                        : handle == MPI_COMM_SELF ? "MPI_COMM_SELF"
                        : handle == MPI_COMM_NULL ? "MPI_COMM_NULL"
                        : handle == parent_comm   ? "MPI_COMM_PARENT"
                                                  : "";
    object *self = handle == MPI_COMM_NULL ? &null : (object *)find_comm(handle);
    return RESULT(handle, get_name(self, usual, name, length));
}

/* The hints that the standard has every library report. They are promises, which change nothing here. */
static const char *const assertions[] = {"mpi_assert_no_any_tag", "mpi_assert_no_any_source",
                                         "mpi_assert_exact_length", "mpi_assert_allow_overtaking",
                                         "mpi_assert_strict_persistent_collective_ordering"};

bool take_hints(communicator *comm, MPI_Info hints) {
    char value[MPI_MAX_INFO_VAL + 1];
    if (!comm || !check_hints(hints))
        return false;
    for (int bit = 0; bit < LENGTH(assertions); bit++)
        if (get_hint(hints, assertions[bit], value))
            comm->assertions = (uint8_t)((comm->assertions & ~(1 << bit)) | !strcmp(value, "true") << bit);
    return true;
}

API int MPI_Comm_set_info(MPI_Comm handle, MPI_Info hints) {
    return RESULT(handle, take_hints(find_comm(handle), hints));
}

API int MPI_Comm_get_info(MPI_Comm handle, MPI_Info *hints) {
    const communicator *comm = find_comm(handle);
    bool given = comm && give_empty_info(hints);
    for (int bit = 0; given && bit < LENGTH(assertions); bit++)
        given = set_hint(*hints, assertions[bit], comm->assertions >> bit & 1 ? "true" : "false");
    return RESULT(handle, given);
}

API int MPI_Comm_get_parent(MPI_Comm *parent) {
    *parent = parent_comm;
    return MPI_SUCCESS;
}
