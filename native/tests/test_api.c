/* The C interface as a binding uses it, with ranks that are real processes. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "api/fault_text.h"
#include "api/session.h"
#include "shm/files.h"

#define RANKS 3

static cr_error error;

#define REQUIRE(condition)                                                                                   \
    ((condition)                                                                                             \
         ? (void)0                                                                                           \
         : (fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, error.text), _exit(1)))

static cr_session *join(cr_binding binding, cr_comm *world) {
    cr_placement placement;
    REQUIRE(cr_find_placement(&placement, &error));
    cr_session *session =
        cr_join(&placement, &(cr_join_options){.binding = binding, .timeout = CR_NEVER}, &error);
    REQUIRE(session && cr_comm_open(world, session, CR_WORLD_ID, NULL, placement.size, &error));
    return session;
}

static bool sum(cr_comm *comm, int64_t *values, int64_t count, bool in_background) {
    cr_op op;
    cr_span span;
    cr_op_init(&op, CR_ALL_REDUCE, &span, 1, 1, 0);
    span = (cr_span){.data = (char *)values,
                     .bytes = (size_t)count * sizeof *values,
                     .reduce = cr_session_engine(comm->session)->kernels->reduce[CR_INT64][CR_SUM]};
    cr_op_sign_array(&op, &cr_builtin_dtypes[CR_INT64], &count, 1, 0);
    cr_op_seal(&op, 1);
    if (!in_background)
        return cr_run(comm, &op, &error);
    REQUIRE(cr_start(comm, &op, &error));
    while (!cr_test(&op))
        cr_wait_until(&op, cr_deadline_after(CR_MILLISECOND));
    return !cr_op_failed(&op) || cr_comm_error(comm, &error);
}

static int64_t total(cr_comm *comm, int64_t value) {
    return sum(comm, &value, 1, value % 2) ? value : -1;
}

static void two_bindings_join_side_by_side(int rank) {
    cr_comm worlds[2];
    cr_session *first = join(CR_BINDING_PYTHON, &worlds[0]), *second = join(CR_BINDING_MPI, &worlds[1]);
    REQUIRE(total(&worlds[0], 1 << rank) == 7 && total(&worlds[1], 8 << rank) == 56);
    cr_leave(first);
    REQUIRE(total(&worlds[1], rank) == 3);
    cr_leave(second);
}

static void closed_groups_give_their_region_back(int rank) {
    cr_comm world, group;
    cr_session *session = join(CR_BINDING_MPI, &world);
    static const int reversed[] = {2, 1, 0};
    for (int salt = 0; salt < 200; salt++) {
        REQUIRE(cr_comm_open(&group, session, cr_group_id(reversed, RANKS, (uint64_t)salt), reversed, RANKS,
                             &error));
        REQUIRE(group.group.channel.rank == 2 - rank && group.entry < 2);
        REQUIRE(total(&group, salt + rank) == 3 * salt + 3);
        cr_comm_close(&group);
    }
    cr_leave(session);
}

static void the_first_ranks_settings_count(int rank) {
    cr_comm world;
    setenv("COLLRT_RING_BYTES", (const char *[]){"1024", "4096", "65536"}[rank], true);
    setenv("COLLRT_SINGLE_COPY", rank == 1 ? "0" : "1", true);
    cr_session *session = join(CR_BINDING_MPI, &world);
    const cr_machine *machine = &cr_session_engine(session)->machine;
    REQUIRE(total(&world, (int64_t)machine->ring_bytes) == RANKS * (int64_t)machine->ring_bytes);
    REQUIRE(!machine->single_copy);
    cr_leave(session);
}

static void a_peers_heap_can_be_mapped(int rank) {
    cr_comm world;
    cr_session *session = join(CR_BINDING_MPI, &world);
    int64_t *own = cr_heap_allocate(cr_process_heap(), sizeof *own);
    *own = 10 + rank;
    total(&world, 0);
    for (int peer = 0; peer < RANKS; peer++)
        REQUIRE(*(int64_t *)cr_peer_memory(session, peer, 0, sizeof *own) == 10 + peer);
    total(&world, 0);
    cr_leave(session);
}

static void a_mismatch_is_put_into_words(int rank) {
    cr_comm world;
    cr_session *session = join(CR_BINDING_MPI, &world);
    REQUIRE(!sum(&world, (int64_t[2]){0}, 1 + (rank == 2), false) && error.kind == CR_ERROR_MISMATCH);
    REQUIRE(strstr(error.text, "(1,) sum, but rank 2 called all_reduce int64 (2,) sum"));
    cr_leave(session);
}

static void a_death_with_the_directory_locked_harms_no_other_group(int rank) {
    cr_comm world, pair;
    cr_session *session = join(CR_BINDING_MPI, &world);
    if (rank == 2) {
        REQUIRE(cr_set_lock(session->arena, F_WRLCK, CR_GUARD_BYTE, 1));
        total(&world, 0);
        _exit(0);
    }
    REQUIRE(total(&world, 0) == 0);
    REQUIRE(cr_comm_open(&pair, session, 77, NULL, 2, &error) && total(&pair, 5 + rank) == 11);
    REQUIRE(total(&world, 0) == -1 && error.kind == CR_ERROR_PEER_LOST && cr_rank_gone(session, 2));
    REQUIRE(!strcmp(error.text, "call 2, all_reduce int64 (1,) sum, needs rank 2, which died"));
    cr_leave(session);
}

static void an_abort_ends_busy_and_waiting_ranks(int rank) {
    cr_comm world;
    cr_session *session = join(CR_BINDING_MPI, &world);
    total(&world, 0);
    if (rank == 0)
        cr_abort(session, 42);
    if (rank == 1)
        total(&world, 0);
    else
        pause();
}

static void run(void (*body)(int), int status) {
    static int jobs;
    char text[64];
    snprintf(text, sizeof text, "test_api %d %d", getpid(), jobs++);
    setenv("COLLRT_JOB", text, true);
    setenv("WORLD_SIZE", "3", true);
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() == 0) {
            alarm(120);
            snprintf(text, sizeof text, "%d", rank);
            setenv("RANK", text, true);
            body(rank);
            _exit(0);
        }
    }
    for (int rank = 0, ended; rank < RANKS; rank++)
        REQUIRE(wait(&ended) > 0 && WIFEXITED(ended) && WEXITSTATUS(ended) == status);
}

static void a_time_out_of_hundreds_of_ranks_in_many_states_stays_short(void) {
    enum { SIZE = 512, LATE = 40 };
    static cr_rank_record records[SIZE];
    static cr_member members[SIZE];
    static int ranks[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        ranks[rank] = rank;
        members[rank].started = rank < LATE ? (uint64_t)rank + 1 : 99;
        cr_job job = {.self = &records[rank]};
        cr_job_show_call(&job, CR_WORLD_ID, members[rank].started,
                         &(cr_call){.signature = 1, .kind = CR_BARRIER});
    }
    cr_fault_context context = {.rank = 100,
                                .group_id = CR_WORLD_ID,
                                .timeout = 5000 * CR_MILLISECOND,
                                .size = SIZE,
                                .world_ranks = ranks,
                                .members = members,
                                .records = records};
    cr_fault fault = {.kind = CR_FAULT_TIMEOUT, .rank = 100, .number = 99, .call = {.kind = CR_BARRIER}};
    cr_explain_fault(&fault, &context, &error);
    REQUIRE(strstr(error.text, "call 99, barrier, timed out after 5 s waiting for ranks 0-39\n") ==
            error.text);
    REQUIRE(!strcmp(strstr(error.text, "  rank 6:"), "  rank 6: absent; last: call 7, barrier\n"
                                                     "  ... and 33 other states\n"
                                                     "  ranks 40-511: call 99, barrier"));
}

int main(void) {
    run(two_bindings_join_side_by_side, 0);
    run(closed_groups_give_their_region_back, 0);
    run(the_first_ranks_settings_count, 0);
    run(a_peers_heap_can_be_mapped, 0);
    run(a_mismatch_is_put_into_words, 0);
    run(a_death_with_the_directory_locked_harms_no_other_group, 0);
    run(an_abort_ends_busy_and_waiting_ranks, 42);
    a_time_out_of_hundreds_of_ranks_in_many_states_stays_short();
    return 0;
}
