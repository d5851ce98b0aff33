/* For tests of the MPI library: checks, and a job whose ranks are forked processes. */
#ifndef COLLRT_TESTS_MPI_JOB_H
#define COLLRT_TESTS_MPI_JOB_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

#define REQUIRE(...)                                                                                         \
    ((__VA_ARGS__) ? (void)0                                                                                 \
                   : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #__VA_ARGS__), _exit(1)))

static int rank, ranks;

static inline void require_error(int code, int expected_class, const char *expected_text) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    if (class != expected_class || !strstr(text, expected_text)) {
        fprintf(stderr, "rank %d expected class %d with \"%s\", and got %d: %s\n", rank, expected_class,
                expected_text, class, text);
        _exit(1);
    }
}

static inline void run_rank(void (*scenario)(void)) {
    int provided;
    alarm(240);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    REQUIRE(provided == MPI_THREAD_MULTIPLE);
    scenario();
    MPI_Finalize();
}

static inline void set_number(const char *variable, const char *prefix, long number) {
    char text[64];
    snprintf(text, sizeof text, "%s%ld", prefix, number);
    setenv(variable, text, 1);
}

static inline void run_job(int size, void (*scenario)(void), int expected_status) {
    static int jobs;
    set_number("COLLRT_JOB", "test_mpi-", 1000L * getpid() + jobs++);
    set_number("WORLD_SIZE", "", size);
    for (int child = 0; child < size; child++) {
        set_number("RANK", "", child);
        if (!fork()) {
            run_rank(scenario);
            exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == expected_status);
}

#endif
