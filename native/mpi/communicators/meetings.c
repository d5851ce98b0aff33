/* Two groups become an intercommunicator: their leaders swap lists of members, and each tells its side.
 *
 * If the members belong to several jobs, they then join a new session of the core, a connection. */
#include <inttypes.h>
#include <stdio.h>

#include "mpi/requests/request.h"

/* Every member has just been heard from, so only a death in that moment makes the others wait this long. */
#define JOIN_LIMIT (60000 * CR_MILLISECOND)
/* Tags from here down are internal, which keeps the leaders' messages from the program's receives. */
#define FIRST_BRIDGE_TAG (-3)

typedef struct {
    uint64_t salt;
    int32_t size, order;
} introduction;

typedef struct {
    introduction other; /* has a size of 0 if the leaders could not meet */
    char failure[MPI_MAX_ERROR_STRING];
} report;

void leave_connection(connection *self) {
    if (self->session)
        cr_leave(self->session);
    self->session = NULL;
    if (self->on_leave)
        self->on_leave(self->context);
    self->on_leave = NULL;
}

static void destroy_connection(void *self) {
    leave_connection(self);
    release(((connection *)self)->processes);
}

static bool is_overdue(void *deadline) {
    return cr_now() > *(uint64_t *)deadline;
}

static bool join(connection *self, const char *function, uint64_t salt) {
    char name[32];
    cr_error error;
    uint64_t deadline = cr_now() + JOIN_LIMIT;
    cr_join_options options = join_options();
    options.interrupted = is_overdue;
    options.context = &deadline;
    int length = sprintf(name, "mpi-%016" PRIx64, salt);
    cr_placement placement =
        cr_named_placement(name, (size_t)length, own_place(self->processes), self->processes->size);
    placement.launcher =
        function; /* so that its ranks stay off the job's status board and out of its trace */
    if ((self->session = cr_join(&placement, &options, &error)))
        return true;
    return error.kind == CR_ERROR_INTERRUPTED
               ? fail(MPI_ERR_PROC_ABORTED, "a process was lost while the two groups were connecting")
               : fail_from_core(&error);
}

static communicator *open_between(const communicator *local, const char *name, uint64_t salt, group *both,
                                  int first_side) {
    bool one_job = true;
    for (int place = 0; place < both->size; place++)
        one_job &= is_of_job(both->members[place]);
    if (one_job)
        return new_comm_in_job(local, salt, both, first_side);
    connection *link = object_new(CONNECTION_KIND, sizeof *link, destroy_connection);
    if (!link)
        return NULL;
    link->processes = retain(both);
    communicator *comm =
        join(link, name, salt) ? new_comm(local, link, salt, NULL, both->size, first_side) : NULL;
    release(link);
    return comm;
}

static group *swap_members(meeting *how, const group *own, uint64_t salt, introduction *other) {
    introduction out = {salt, own->size, how->order};
    if ((how->open && !how->open(how)) || !how->swap(how, &out, sizeof out, other, sizeof *other))
        return NULL;
    bool valid = (other->size > 0 && other->size <= 1 << RANK_BITS) ||
                 fail(how->error_class, "the other side did not introduce itself");
    group *list = valid ? new_group(other->size, 0) : NULL;
    if (list && how->swap(how, own->members, (size_t)own->size * sizeof(process_id), list->members,
                          (size_t)list->size * sizeof(process_id)))
        return list;
    release(list);
    return NULL;
}

/* The other side's members, as a new reference. */
static group *hear_of_others(communicator *local, int leader, meeting *how, const group *own, uint64_t salt,
                             report *news) {
    bool leads = local->rank == leader;
    group *other = leads ? swap_members(how, own, salt, &news->other) : NULL;
    if (leads && !other) {
        news->other.size = 0;
        error_text(error_code("on the leading rank"), news->failure);
    }
    bool heard =
        broadcast_bytes(local, how->name, news, sizeof *news, leader) &&
        (news->other.size || (!leads && fail(how->error_class, "%s", news->failure))) &&
        (leads || (other = new_group(news->other.size, 0))) &&
        broadcast_bytes(local, how->name, other->members, (size_t)other->size * sizeof(process_id), leader);
    if (!heard)
        release(other);
    return heard ? other : NULL;
}

communicator *meet(communicator *local, int leader, meeting *how) {
    if (!local ||
        ((leader < 0 || leader >= local->local.size) &&
         !fail(MPI_ERR_ROOT, "there is no rank %d in a communicator of %d", leader, local->local.size)))
        return NULL;
    report news = {0};
    uint64_t salt = next_salt(local);
    group *own = barrier(local, how->name) ? group_of(local, local->local) : NULL;
    group *other = own ? hear_of_others(local, leader, how, own, salt, &news) : NULL;
    communicator *comm = NULL;
    if (other) {
        bool leads = how->order != news.other.order ? how->order < news.other.order
                                                    : own->members[0] < other->members[0];
        group *first = leads ? own : other, *both = join_disjoint(first, leads ? other : own);
        if (both)
            comm =
                open_between(local, how->name, hash_group(both, salt + news.other.salt), both, first->size);
        release(both);
    }
    release(own);
    release(other);
    return comm;
}

typedef struct {
    meeting head;
    MPI_Comm comm;
    int other_leader, tag;
} bridge;

static bool swap_over_bridge(meeting *head, const void *out, size_t out_bytes, void *in, size_t in_bytes) {
    const bridge *self = (bridge *)head;
    if (self->tag < 0)
        return fail(MPI_ERR_TAG, "the tag is negative: %d", self->tag);
    return swap_bytes(find_comm(self->comm), head->name, out, out_bytes, in, in_bytes, self->other_leader,
                      FIRST_BRIDGE_TAG - self->tag % (INT_MAX - 1));
}

API int MPI_Intercomm_create(MPI_Comm handle, int leader, MPI_Comm bridge_handle, int other_leader, int tag,
                             MPI_Comm *result) {
    bridge how = {{__func__, MPI_ERR_OTHER, 0, NULL, swap_over_bridge}, bridge_handle, other_leader, tag};
    return RESULT(handle, give_handle(meet(find_intracomm(handle), leader, &how.head), result));
}
