/* Two ranks wait for each other, beside a thread of the kind that argv[1] names. Exits with 0 if that thread
 * ends the wait, and with 3 if the library reports a deadlock. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define OUTLASTS_THE_SEARCH 4
enum { WORLD = 0x44000000, INT = 0x4c000405, ERRORS_RETURN = 0x54000001, MULTIPLE = 3, ANY_SOURCE = -2 };
int MPI_Init_thread(int *, char ***, int, int *), MPI_Finalize(void), MPI_Comm_rank(int, int *);
int MPI_Send(const void *, int, int, int, int, int), MPI_Recv(void *, int, int, int, int, int, void *);
int MPI_Comm_set_errhandler(int, int), MPI_Error_string(int, char *, int *);

static const char *kind;
static int rank;
static sem_t *semaphore;

static int is(const char *name) {
    return !strcmp(kind, name);
}

static void receive(int source, int tag) {
    char text[4096];
    int value, length, code = MPI_Recv(&value, 1, INT, source, tag, WORLD, (void *)1);
    if (code) {
        MPI_Error_string(code, text, &length);
        puts(text);
        fflush(stdout);
        _exit(3);
    }
}

static void post_in_child(int fd) {
    if (fork())
        return;
    sleep(OUTLASTS_THE_SEARCH);
    sem_post(semaphore);
    _exit(write(fd, "", 1) != 1);
}

static void post(int number) {
    (void)number;
    sem_post(semaphore);
}

static void *run(void *unused) {
    int ends[2];
    if (pipe(ends))
        abort();
    if (is("sleeping") || is("sending_to_itself")) {
        sleep(OUTLASTS_THE_SEARCH);
    } else if (is("computing")) {
        for (time_t start = time(NULL); time(NULL) <= start + OUTLASTS_THE_SEARCH;)
            sched_yield();
    } else if (is("reading")) {
        post_in_child(ends[1]);
        (void)!read(ends[0], ends, 1);
    } else if (is("awaiting_a_child")) {
        (void)!system("sleep 4");
    } else if (is("timed_wait")) {
        sem_timedwait(semaphore, &(struct timespec){time(NULL) + OUTLASTS_THE_SEARCH + 1, 0});
    } else if (is("receiving")) {
        receive(1 - rank, 1);
    } else if (is("ending_without_a_send")) {
        sleep(2);
        return unused;
    } else {
        if (is("shared_semaphore"))
            post_in_child(ends[1]);
        if (is("alarm")) {
            signal(SIGALRM, post);
            alarm(OUTLASTS_THE_SEARCH);
        }
        while (sem_wait(semaphore)) {
        }
    }
    MPI_Send(&rank, 1, INT, !is("sending_to_itself"), 0, WORLD);
    return unused;
}

int main(int count, char **arguments) {
    int level;
    pthread_t thread = pthread_self();
    kind = arguments[1];
    semaphore = mmap(NULL, sizeof *semaphore, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(semaphore, !is("parked") && !is("alarm") && !is("alone"), 0);
    MPI_Init_thread(&count, &arguments, MULTIPLE, &level);
    MPI_Comm_set_errhandler(WORLD, ERRORS_RETURN);
    MPI_Comm_rank(WORLD, &rank);
    int from_anyone =
        is("sending_to_itself") || is("ending_without_a_send") || is("alone") || is("alone_with_a_timer");
    if (is("alone_with_a_timer"))
        alarm(100);
    if (rank == 0) {
        if (!is("alone_with_a_timer"))
            pthread_create(&thread, NULL, run, NULL);
        receive(from_anyone ? ANY_SOURCE : 1, 0);
        pthread_join(thread, NULL);
    } else if (!from_anyone) {
        receive(0, 0);
        MPI_Send(&rank, 1, INT, 0, 0, WORLD);
    }
    return MPI_Finalize();
}
