/* The C interface as a binding uses it, with ranks that are real processes. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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
                     .reduce = cr_session_kernels(comm->session)->reduce[CR_INT64][CR_SUM]};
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
        REQUIRE(group.rank == 2 - rank && cr_state_of(&group)->entry < 2);
        REQUIRE(total(&group, salt + rank) == 3 * salt + 3);
        cr_comm_close(&group);
    }
    cr_leave(session);
}

static void open_among(cr_comm *group, cr_session *session, const int *ranks, int size, int salt) {
    REQUIRE(cr_comm_open(group, session, cr_group_id(ranks, size, (uint64_t)salt), ranks, size, &error));
}

static long arena_kib(const cr_session *session) {
    struct stat status;
    REQUIRE(!fstat(session->arena, &status));
    return (long)status.st_blocks / 2;
}

/* Groups of every membership come and go, unused, little used and much used, without a round in between. */
static void warm_regions_start_clean(int rank) {
    static const int lists[][RANKS] = {{0, 1, 2}, {2, 0, 1}, {1, 0}, {1, 2}, {0, 2}, {0}, {1}, {2}};
    static const int sizes[] = {3, 3, 2, 2, 2, 1, 1, 1}, counts[] = {0, 1, 3, 700, 1, 60000};
    static int64_t values[60000];
    cr_comm world, group;
    cr_session *session = join(CR_BINDING_MPI, &world);
    for (int salt = 0; salt < 600; salt++) {
        uint64_t dice = cr_mix(cr_mix(1, (uint64_t)salt), 0);
        int kind = (int)(dice % 8), count = counts[dice / 8 % 6], size = sizes[kind], member = 0, ranks = 0;
        for (int each = 0; each < size; each++) {
            member |= lists[kind][each] == rank;
            ranks += lists[kind][each];
        }
        if (!member)
            continue;
        open_among(&group, session, lists[kind], size, salt);
        for (int call = 0; count && call < 1 + salt % 3; call++) {
            for (int index = 0; index < count; index++)
                values[index] = salt + call + index + rank;
            REQUIRE(sum(&group, values, count, (salt + rank) % 4 == 0));
            for (int index = 0; index < count; index++)
                REQUIRE(values[index] == size * (salt + call + index) + ranks);
        }
        cr_comm_close(&group);
    }
    /* A mismatch is still found in the first call, though the group before ended with that very call. */
    open_among(&group, session, lists[0], RANKS, -1);
    REQUIRE(total(&group, 2) == 6);
    cr_comm_close(&group);
    REQUIRE(total(&world, 0) == 0);
    open_among(&group, session, lists[0], RANKS, -2);
    REQUIRE(!sum(&group, values, 1 + (rank == 1), false) && error.kind == CR_ERROR_MISMATCH);
    cr_leave(session);
}

static void a_group_that_only_the_dead_hold_gives_its_pages_back(int rank) {
    static const int all[] = {0, 1, 2};
    static int64_t values[1 << 17];
    cr_comm world, pair, closed_before, closed_after;
    cr_session *session = join(CR_BINDING_MPI, &world);
    open_among(&closed_before, session, all, RANKS, 1);
    open_among(&closed_after, session, all, RANKS, 2);
    REQUIRE(total(&world, 0) == 0);
    long before = arena_kib(session);
    REQUIRE(total(&world, 0) == 0);
    REQUIRE(sum(&closed_before, values, 1 << 17, false) && sum(&closed_after, values, 1 << 17, false));
    REQUIRE(arena_kib(session) > before + 1024);
    if (rank < 2)
        cr_comm_close(&closed_before);
    REQUIRE(total(&world, 0) == 0);
    if (rank == 2)
        _exit(0);
    REQUIRE(total(&world, 0) == -1);
    cr_comm_close(&closed_after);
    open_among(&pair, session, all, 2, 3);
    REQUIRE(total(&pair, 0) == 0 && arena_kib(session) < before + 128);
    cr_leave(session);
}

static void run_message(cr_comm *comm, cr_kind kind, int partner, int64_t *value) {
    cr_op op;
    cr_span span;
    cr_op_init(&op, kind, &span, 1, 1, 0);
    op.call.root = comm->world_ranks[op.root = partner];
    span = (cr_span){.data = (char *)value, .bytes = sizeof *value};
    cr_op_seal(&op, 1);
    REQUIRE(cr_run(comm, &op, &error));
}

/* One that comes before its group is opened here must stay. */
static void messages_for_a_closed_group_are_dropped(int rank) {
    static const int all[] = {0, 1, 2};
    cr_comm world, old, new;
    cr_session *session = join(CR_BINDING_MPI, &world);
    int64_t value = rank;
    open_among(&old, session, all, RANKS, 1);
    if (rank == 1) {
        open_among(&new, session, all, RANKS, 2);
        run_message(&old, CR_SEND, 0, &value);
        run_message(&new, CR_SEND, 0, &(int64_t){42});
        run_message(&world, CR_SEND, 0, &value);
    }
    REQUIRE(total(&world, 0) == 0);
    if (rank == 0) {
        cr_comm_close(&old);
        run_message(&world, CR_RECV, 1, &value);
        open_among(&new, session, all, RANKS, 2);
        run_message(&new, CR_RECV, 1, &value);
        REQUIRE(value == 42 && !session->engine.endpoint.unexpected_bytes);
    }
    REQUIRE(total(&world, 0) == 0);
    cr_leave(session);
}

static bool is_raised(void *word, int *member) {
    *member = 1;
    return *(_Atomic int *)word;
}

/* The second wait is for a rank that dies. */
static void a_wait_for_shared_memory(int rank) {
    cr_comm world;
    cr_session *session = join(CR_BINDING_MPI, &world);
    _Atomic int *own = cr_heap_allocate(cr_process_heap(), 2 * sizeof *own);
    own[0] = own[1] = 0;
    total(&world, 0);
    _Atomic int *words = cr_peer_memory(session, 0, 0, 2 * sizeof *own);
    total(&world, 0);
    if (rank == 1) {
        while (session->engine.job.header->sleepers < 2)
            usleep(1000);
        words[0] = 1;
        cr_comm_notify(&world, CR_ANY_RANK);
        _exit(0);
    }
    for (int word = 0; word < 2; word++) {
        cr_op op;
        cr_op_init_condition(&op, &(cr_span){0}, &world, "a flag", is_raised, &words[word], CR_ANY_RANK);
        bool raised = cr_run(&world, &op, &error);
        REQUIRE(word ? !raised && error.kind == CR_ERROR_PEER_LOST && strstr(error.text, "a flag") : raised);
    }
    cr_leave(session);
}

static void the_first_ranks_settings_count(int rank) {
    cr_comm world;
    setenv("COLLRT_RING_BYTES", (const char *[]){"1024", "4096", "65536"}[rank], true);
    setenv("COLLRT_SINGLE_COPY", rank == 1 ? "0" : "1", true);
    cr_session *session = join(CR_BINDING_MPI, &world);
    const cr_machine *machine = cr_session_machine(session);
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
        REQUIRE(pwrite(session->arena, &(int){rank + 1}, sizeof(int), CR_DIRECTORY_OFFSET) >
                0); /* the lock */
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
    run(warm_regions_start_clean, 0);
    run(a_group_that_only_the_dead_hold_gives_its_pages_back, 0);
    run(messages_for_a_closed_group_are_dropped, 0);
    run(a_wait_for_shared_memory, 0);
    run(the_first_ranks_settings_count, 0);
    run(a_peers_heap_can_be_mapped, 0);
    run(a_mismatch_is_put_into_words, 0);
    run(a_death_with_the_directory_locked_harms_no_other_group, 0);
    run(an_abort_ends_busy_and_waiting_ranks, 42);
    a_time_out_of_hundreds_of_ranks_in_many_states_stays_short();
    return 0;
}
