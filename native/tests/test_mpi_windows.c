/* One-sided calls, persistent collectives and partitioned messages, on three ranks that are real processes.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "mpi/base/objects.h"
#include "mpi_job.h"

#define RANKS 3
#define COUNT 40000 /* longs; more than a mailbox holds, and than a user's reduction gets whole */
#define TURNS 200

static int next, previous;
static long source[2 * COUNT], result[2 * COUNT];

static long value(int of, int index) {
    return 1000003L * (of + 1) + index;
}

static void move_data(MPI_Win window, long *own, MPI_Aint start) {
    MPI_Datatype every_other;
    MPI_Request pending;
    MPI_Type_vector(COUNT, 1, 2, MPI_LONG, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Win_fence(0, window);
    MPI_Put(source, 2 * COUNT, MPI_LONG, next, start, 2 * COUNT, MPI_LONG, window);
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(source, COUNT, MPI_LONG, result, COUNT, MPI_LONG, next, start, 1, every_other, MPI_SUM,
                       window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int index = 0; index < COUNT; index++) {
        REQUIRE(result[index] == value(rank, 2 * index));
        REQUIRE(own[2 * index] == value(previous, 2 * index) + value(previous, index));
        REQUIRE(own[2 * index + 1] == value(previous, 2 * index + 1));
    }
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Rget_c(result, 1, every_other, next, start + 8, 1, every_other, window, &pending);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, window);
    for (int index = 0; index < COUNT; index++)
        REQUIRE(result[2 * index] == value(rank, 2 * index + 1));
    MPI_Type_free(&every_other);
    MPI_Win_fence(0, window);
}

static MPI_Win counted;
static MPI_Aint counter;

static void *count_up(UNUSED void *nothing) {
    for (int turn = 0; turn < TURNS; turn++) {
        long number = 1;
        MPI_Fetch_and_op(&number, &number, MPI_LONG, 0, counter, MPI_SUM, counted);
        MPI_Win_flush(0, counted);
        REQUIRE(number >= turn);
    }
    return NULL;
}

static void count_from_threads_and_under_locks(MPI_Win window, long *own, MPI_Aint start) {
    pthread_t other;
    counted = window;
    counter = start;
    own[0] = 0;
    MPI_Win_fence(0, window);
    MPI_Win_lock_all(0, window);
    pthread_create(&other, NULL, count_up, NULL);
    count_up(NULL);
    pthread_join(other, NULL);
    MPI_Win_unlock_all(window);
    for (long turn = 0, number; turn < TURNS; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&number, 1, MPI_LONG, 0, start, 1, MPI_LONG, window);
        number++;
        MPI_Put(&number, 1, MPI_LONG, 0, start, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_fence(0, window);
    REQUIRE(own[0] == (rank ? 0 : 3 * TURNS * RANKS));
}

/* An emulator has no filters, and no single copies either. */
static void forbid_single_copies(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules});
}

static void use_window(int flavor, bool from_mpi, bool loses_single_copy) {
    MPI_Win window;
    MPI_Aint starts[RANKS] = {0};
    bool allocates = flavor == MPI_WIN_FLAVOR_ALLOCATE || flavor == MPI_WIN_FLAVOR_SHARED;
    long *own = allocates || from_mpi ? NULL : malloc(sizeof source);
    if (from_mpi)
        MPI_Alloc_mem(sizeof source, MPI_INFO_NULL, &own);
    if (allocates) {
        (flavor == MPI_WIN_FLAVOR_SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(
            sizeof source, 1, MPI_INFO_NULL, WORLD, &own, &window);
    } else if (flavor == MPI_WIN_FLAVOR_CREATE) {
        MPI_Win_create(own, sizeof source, 1, MPI_INFO_NULL, WORLD, &window);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, own, sizeof source);
        MPI_Allgather(&own, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
    }
    move_data(window, own, starts[next]);
    if (loses_single_copy && rank)
        forbid_single_copies();
    count_from_threads_and_under_locks(window, own, starts[0]);
    MPI_Win_free(&window);
    if (from_mpi)
        MPI_Free_mem(own);
    else if (!allocates)
        free(own);
}

static void triple_and_add(void *in, void *in_out, MPI_Count *count, UNUSED MPI_Datatype *type) {
    for (MPI_Count index = 0; index < *count; index++)
        ((long *)in_out)[index] += 3 * ((long *)in)[index];
}

static void require_reduced(int first, int count) {
    for (int index = 0; index < count; index++)
        REQUIRE(result[index] ==
                9 * value(0, first + index) + 3 * value(1, first + index) + value(2, first + index));
    memset(result, 0, sizeof result);
}

static void persistent_reductions_outlive_their_arguments(void) {
    MPI_Op op;
    MPI_Request requests[2];
    MPI_Count *counts =
        memcpy(malloc(RANKS * sizeof *counts), (MPI_Count[]){5, 0, 7}, RANKS * sizeof *counts);
    MPI_Op_create_c(triple_and_add, 0, &op);
    MPI_Allreduce(source, result, 2 * COUNT, MPI_LONG, op, WORLD);
    require_reduced(0, 2 * COUNT);
    MPI_Allreduce_init(source, result, COUNT, MPI_LONG, op, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Reduce_scatter_init_c(source, result, counts, MPI_LONG, op, WORLD, MPI_INFO_NULL, &requests[1]);
    int own = (int)counts[rank];
    free(counts);
    MPI_Op_free(&op);
    for (int turn = 0; turn < 4; turn++) {
        MPI_Start(&requests[turn % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        require_reduced(turn % 2 && rank ? 5 : 0, turn % 2 ? own : COUNT);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void count_calls(UNUSED void *in, UNUSED void *in_out, UNUSED MPI_Count count,
                        UNUSED MPI_Datatype type, void *calls) {
    ++*(int *)calls;
}

static void negate(void *calls) {
    *(int *)calls *= -1;
}

static void a_reductions_state_lasts_until_its_last_call(void) {
    MPI_Op op;
    MPI_Request pending;
    int calls = 0;
    MPIX_Op_create_x(count_calls, negate, 1, &calls, &op);
    MPI_Iallreduce(source, result, 4, MPI_LONG, op, WORLD, &pending);
    MPI_Op_free(&op);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    REQUIRE(calls == 1 - RANKS);
}

static MPI_Request partitioned_send;

static void *mark_ready(void *partition) {
    MPI_Pready((int)(intptr_t)partition, partitioned_send);
    return NULL;
}

static void partitions_come_from_threads(void) {
    MPI_Request receive;
    pthread_t threads[4];
    MPI_Psend_init(source, 4, COUNT / 2, MPI_LONG, next, 9, WORLD, MPI_INFO_NULL, &partitioned_send);
    MPI_Precv_init(result, 2, COUNT, MPI_LONG, previous, 9, WORLD, MPI_INFO_NULL, &receive);
    for (int turn = 0; turn < 10; turn++) {
        MPI_Status status;
        memset(result, 0, sizeof result);
        MPI_Start(&receive);
        MPI_Start(&partitioned_send);
        MPI_Request send = partitioned_send;
        for (int index = 0; index < 4; index++)
            pthread_create(&threads[index], NULL, mark_ready, (void *)(intptr_t)index);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, &status);
        REQUIRE(status.MPI_SOURCE == previous && status.MPI_TAG == 9);
        REQUIRE(result[2 * COUNT - 1] == value(previous, 2 * COUNT - 1));
        for (int index = 0; index < 4; index++)
            pthread_join(threads[index], NULL);
    }
    MPI_Request_free(&partitioned_send);
    MPI_Request_free(&receive);
}

static void everything(void) {
    next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    for (int index = 0; index < 2 * COUNT; index++)
        source[index] = value(rank, index);
    persistent_reductions_outlive_their_arguments();
    a_reductions_state_lasts_until_its_last_call();
    partitions_come_from_threads();
    use_window(MPI_WIN_FLAVOR_ALLOCATE, false, false);
    use_window(MPI_WIN_FLAVOR_SHARED, false, false);
    use_window(MPI_WIN_FLAVOR_CREATE, true, false);
    use_window(MPI_WIN_FLAVOR_DYNAMIC, true, false);
    use_window(MPI_WIN_FLAVOR_CREATE, false, true);
    use_window(MPI_WIN_FLAVOR_DYNAMIC, false, false);
}

int main(void) {
    run_job(RANKS, everything, 0);
    return 0;
}
