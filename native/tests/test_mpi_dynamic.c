/* Sessions, and two jobs that connect to each other. Spawning needs the launcher, so tests/mpi has that. */
#include <limits.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "mpi_job.h"

static int line[2];
static char service[64];

static int sum_over(MPI_Comm comm, int value) {
    int sum;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static MPI_Comm comm_of_session(MPI_Session *session) {
    MPI_Group all;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &all);
    MPI_Comm_create_from_group(all, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&all);
    return comm;
}

static void use_groups_of(MPI_Comm comm) {
    MPI_Group all, sides[2];
    MPI_Comm between;
    MPI_Comm_group(comm, &all);
    MPI_Group_incl(all, 1, (int[]){1}, &sides[1]);
    MPI_Group_difference(all, sides[1], &sides[0]);
    /* Only a leader's remote group counts. */
    MPI_Intercomm_create_from_groups(sides[rank % 2], 0, rank == 2 ? MPI_GROUP_NULL : sides[1 - rank % 2], 0,
                                     "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &between);
    REQUIRE(sum_over(between, 1 << rank) == (rank == 1 ? 5 : 2));
    MPI_Comm_free(&between);
    REQUIRE(class_of(MPI_Comm_create_from_group(sides[1 - rank % 2], "tag", MPI_INFO_NULL, MPI_ERRORS_RETURN,
                                                &between)) == MPI_ERR_GROUP);
}

static void sessions_come_before_with_and_after_the_world(void) {
    MPI_Session session;
    MPI_Comm comm, late;
    for (int round = 0; round < 2; round++) {
        use_groups_of(comm = comm_of_session(&session));
        MPI_Comm_free(&comm);
        MPI_Session_finalize(&session);
    }
    MPI_Init(NULL, NULL);
    comm = comm_of_session(&session);
    MPI_Comm_dup(WORLD, &late);
    MPI_Finalize();
    REQUIRE(sum_over(comm, rank) == 3);
    MPI_Session_finalize(&session);
    REQUIRE(MPI_Comm_free(&late) == MPI_SUCCESS && late == MPI_COMM_NULL);
    REQUIRE(sum_over(comm_of_session(&session), rank) == 3);
    MPI_Session_finalize(&session);
}

/* The server has 2 ranks and the client 3. */
static void work_together(MPI_Comm between, bool is_client) {
    MPI_Comm merged, half, mixed;
    int place;
    REQUIRE(sum_over(between, 1 + rank) == (is_client ? 3 : 6));
    MPI_Intercomm_merge(between, !is_client, &merged);
    MPI_Comm_disconnect(&between);
    MPI_Comm_rank(merged, &place);
    REQUIRE(place == rank + (is_client ? 0 : 3));
    MPI_Comm_split(merged, place % 2, -place, &half);
    MPI_Intercomm_create(half, 0, merged, place % 2 ? 4 : 3, INT_MAX, &mixed);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&half);
    REQUIRE(sum_over(mixed, 1 << place) == (place % 2 ? 21 : 10));
    MPI_Comm_disconnect(&mixed);
}

static MPI_Comm join_over(int fd) {
    MPI_Comm pair;
    MPI_Comm_join(fd, &pair);
    MPI_Comm_set_errhandler(pair, MPI_ERRORS_RETURN);
    return pair;
}

static void serve(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm between;
    MPI_Init(NULL, NULL);
    if (rank == 1) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(service, MPI_INFO_NULL, port);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 1, WORLD, &between);
    if (rank == 1) {
        MPI_Unpublish_name(service, MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
    work_together(between, false);
    if (rank == 0)
        REQUIRE(class_of(MPI_Recv(NULL, 0, MPI_INT, 0, 0, join_over(line[0]), MPI_STATUS_IGNORE)) ==
                MPI_ERR_PROC_ABORTED);
    MPI_Finalize();
}

static void call_the_server(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm between;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    while (rank == 0 && class_of(MPI_Lookup_name(service, MPI_INFO_NULL, port)) == MPI_ERR_NAME)
        usleep(1000);
    REQUIRE(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &between) == MPI_SUCCESS);
    work_together(between, true);
    REQUIRE(class_of(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &between)) == MPI_ERR_PORT);
    if (rank == 2 && join_over(line[1]))
        _exit(0);
    REQUIRE(MPI_Finalize() == MPI_SUCCESS);
}

/* Unlike run_job, it leaves starting MPI to the scenario, and does not wait. */
static void start_job(void (*scenario)(void), int size) {
    static int jobs;
    set_number("COLLRT_JOB", "test_mpi_dynamic-", 1000L * getpid() + jobs++);
    set_number("WORLD_SIZE", "", size);
    for (rank = 0; rank < size; rank++) {
        set_number("RANK", "", rank);
        if (!fork()) {
            alarm(240);
            scenario();
            exit(0);
        }
    }
}

int main(void) {
    snprintf(service, sizeof service, "test_mpi_dynamic-%d", getpid());
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, line));
    start_job(sessions_come_before_with_and_after_the_world, 3);
    start_job(serve, 2);
    start_job(call_the_server, 3);
    for (int status; wait(&status) > 0;)
        REQUIRE(WIFEXITED(status) && !WEXITSTATUS(status));
    return 0;
}
