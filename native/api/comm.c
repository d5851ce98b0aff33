/* Opening and closing communicators. */
#include <errno.h>
#include <stdlib.h>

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

static bool open_group(cr_comm *comm, cr_session *session, uint64_t id, const int *world_ranks, int size,
                       cr_error *error) {
    cr_engine *engine = &session->engine;
    uint64_t timeout = session->options.timeout;
    comm->entry = CR_WORLD_ENTRY;
    if (id != CR_WORLD_ID &&
        !cr_directory_acquire(&session->directory, id, size, timeout, &comm->entry, error))
        return false;
    /* After a failure the entry stays acquired, since this member may try again. */
    if (!cr_engine_open_group(engine, &comm->queue, &comm->group, id,
                              cr_directory_offset(&session->directory, comm->entry), world_ranks, size))
        return cr_fail_for_memory(error, "a group", session->directory.stride);
    comm->group.timeout = timeout;
    comm->session = session;
    comm->shrinks = 0;
    comm->retired = false;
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

static bool is_open(const cr_comm *comm) {
    return comm->session && comm->session->connected;
}

void cr_comm_retire(cr_comm *comm, bool sent_all) {
    comm->retired = true;
    if (is_open(comm))
        cr_engine_retire_group(&comm->queue, sent_all ? CR_MEMBER_SENT_ALL : 0);
}

void cr_comm_close(cr_comm *comm) {
    if (is_open(comm)) {
        cr_engine_close_group(&comm->queue);
        cr_directory_release(&comm->session->directory, comm->entry);
    }
    comm->session = NULL;
}
