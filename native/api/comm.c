/* Opening and closing communicators. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/session.h"

bool cr_fail_for_memory(cr_error *error, const char *purpose, size_t bytes) {
    const char *cure = errno == ENOSPC   ? "; if the ranks are in separate containers, enlarge /dev/shm"
                       : errno == EFBIG  ? "; lift the limit on file size (ulimit -f)"
                       : errno == ENOMEM ? "; check free memory and the limit on address space (ulimit -v)"
                                         : "";
    return cr_fail(error, CR_ERROR_MEMORY,
                   "%s needs up to %zu KiB of shared memory, and the system refused it (%m)%s", purpose,
                   (bytes + 1023) >> 10, cure);
}

uint64_t cr_group_id(const int *world_ranks, int size, uint64_t salt) {
    uint64_t hash = cr_mix((uint64_t)size, 0);
    for (int member = 0; member < size; member++)
        hash = cr_mix(hash + 1, (uint64_t)world_ranks[member]);
    return cr_mix(cr_mix(hash + 1, salt), 0) | (uint64_t)1 << 63;
}

static void forget(cr_kept_group *kept) {
    if (kept)
        cr_group_close(&kept->group);
    free(kept);
}

/* Needs the lock. */
static cr_kept_group *take_kept_at(cr_session *session, int index) {
    cr_kept_group *kept = session->kept[index];
    for (session->kept_count--; index < session->kept_count; index++)
        session->kept[index] = session->kept[index + 1];
    return kept;
}

/* What this rank kept of the entry's last group, if the region has stayed warm since. */
static cr_kept_group *take_kept(cr_session *session, int entry) {
    cr_kept_group *kept = NULL;
    cr_take_lock(&session->comms_lock);
    for (int index = session->kept_count - 1; index >= 0 && !kept; index--)
        if (session->kept[index]->entry == entry)
            kept = take_kept_at(session, index);
    cr_unlock(&session->comms_lock);
    if (!kept || kept->generation == cr_directory_generation(&session->directory, entry))
        return kept;
    forget(kept);
    return NULL;
}

static bool open_group(cr_comm *comm, cr_session *session, uint64_t id, const int *world_ranks, int size,
                       cr_error *error) {
    cr_comm_state *state = cr_state_of(comm);
    cr_engine *engine = &session->engine;
    uint64_t timeout = session->options.timeout;
    state->entry = CR_WORLD_ENTRY;
    if (id != CR_WORLD_ID &&
        !cr_directory_acquire(&session->directory, id, world_ranks, size, timeout, &state->entry, error))
        return false;
    if ((state->kept = take_kept(session, state->entry))) {
        memcpy(&state->group, &state->kept->group, offsetof(cr_group, fault));
        cr_group_enter(&state->group, id);
    } else if (!cr_group_open(&state->group, &engine->job, &engine->machine, engine->kernels, id,
                              cr_directory_offset(&session->directory, state->entry), world_ranks, size)) {
        /* The entry stays acquired, since this member may try again. */
        return cr_fail_for_memory(error, "a group", session->directory.stride);
    }
    if (id == CR_WORLD_ID &&
        !cr_channel_reserve_slots(&state->group.channel)) { /* better now than in a call */
        cr_fail_for_memory(error, "a group", session->directory.stride);
        cr_group_close(&state->group);
        return false;
    }
    cr_engine_add_group(engine, &state->queue, &state->group);
    cr_take_lock(&session->comms_lock);
    cr_list_append(&session->comms, &state->link);
    cr_unlock(&session->comms_lock);
    state->group.timeout = timeout;
    comm->session = session;
    comm->rank = state->group.channel.rank;
    comm->size = size;
    comm->world_ranks = state->group.channel.world_ranks;
    state->shrinks = 0;
    state->retired = false;
    return true;
}

bool cr_comm_open(cr_comm *comm, cr_session *session, uint64_t id, const int *world_ranks, int size,
                  cr_error *error) {
    comm->session = NULL;
    if (!session->connected)
        return cr_fail(error, CR_ERROR_STATE,
                       session->forked ? "a forked child cannot use its parent's group: it is not a rank"
                                       : "this rank has left the job");
    if (world_ranks)
        return open_group(comm, session, id, world_ranks, size, error);
    int *everyone = malloc((size_t)size * sizeof *everyone);
    if (!everyone)
        return cr_fail(error, CR_ERROR_MEMORY, "out of memory");
    for (int rank = 0; rank < size; rank++)
        everyone[rank] = rank;
    bool opened = open_group(comm, session, id, everyone, size, error);
    free(everyone);
    return opened;
}

void cr_comm_retire(cr_comm *comm, bool sent_all) {
    cr_state_of(comm)->retired = true;
    if (cr_comm_is_open(comm))
        cr_engine_retire_group(&cr_state_of(comm)->queue, sent_all ? CR_MEMBER_SENT_ALL : 0);
}

/* NULL if its region cannot stay warm. */
static cr_kept_group *keep(cr_comm *comm) {
    cr_comm_state *state = cr_state_of(comm);
    if (state->entry == CR_WORLD_ENTRY || (state->group.channel.self->state & CR_MEMBER_SPOILS)) {
        free(state->kept);
        return NULL;
    }
    cr_kept_group *kept = state->kept ? state->kept : malloc(sizeof *kept);
    if (kept) {
        kept->entry = state->entry;
        kept->generation = cr_directory_generation(&comm->session->directory, state->entry);
        memcpy(&kept->group, &state->group, offsetof(cr_group, fault));
    }
    return kept;
}

static void close_group(cr_comm *comm, cr_session *session) {
    cr_comm_state *state = cr_state_of(comm);
    cr_engine_remove_group(&state->queue);
    cr_kept_group *kept = keep(comm), *oldest = NULL;
    cr_directory_release(&session->directory, state->entry, &state->group.channel);
    if (!kept)
        cr_group_close(&state->group);
    cr_take_lock(&session->comms_lock);
    cr_list_remove(&session->comms, &state->link);
    if (kept && session->kept_count == CR_KEPT_GROUPS)
        oldest = take_kept_at(session, 0);
    if (kept)
        session->kept[session->kept_count++] = kept;
    cr_unlock(&session->comms_lock);
    forget(oldest);
}

void cr_comm_close(cr_comm *comm) {
    if (cr_comm_is_open(comm))
        close_group(comm, comm->session);
    comm->session = NULL;
}

cr_comm *cr_first_comm(cr_session *session) {
    return session->connected && session->comms
               ? cr_comm_with(CR_CONTAINER(session->comms, cr_comm_state, link))
               : NULL;
}

void cr_close_comms(cr_session *session) {
    for (cr_comm *comm; (comm = cr_first_comm(session));)
        cr_comm_close(comm);
    while (session->kept_count)
        forget(take_kept_at(session, 0));
}
