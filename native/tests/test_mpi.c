/* The MPI library, on three ranks that are real processes.
 *
 * With AS_ONE_RANK this is an ordinary MPI program, which tests/mpi builds against MPICH's header and
 * runs under collrt-launch. Otherwise it forks its own ranks. */
#include <pthread.h>
#include <signal.h>
#include <stddef.h>

#include "mpi_job.h"

#define RANKS 3
#define LARGE 300000 /* ints; more than a ring holds */

static int next, previous;

static MPI_Comm forgiving_copy(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

static void a_column_arrives_as_a_row_and_outlives_its_handles(void) {
    double matrix[4][3], row[6] = {0};
    for (int cell = 0; cell < 12; cell++)
        matrix[cell / 3][cell % 3] = 100 * rank + cell;
    MPI_Datatype column;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm comm = forgiving_copy();
    MPI_Type_vector(4, 1, 3, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    MPI_Irecv(row, 6, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[0]);
    MPI_Issend(&matrix[0][1], 1, column, next, 7, comm, &requests[1]);
    MPI_Type_free(&column);
    MPI_Comm_free(&comm);
    REQUIRE(MPI_Waitall(2, requests, statuses) == MPI_SUCCESS);
    int count;
    MPI_Get_count(&statuses[0], MPI_DOUBLE, &count);
    REQUIRE(count == 4 && statuses[0].MPI_SOURCE == previous && statuses[0].MPI_TAG == 7);
    REQUIRE(row[0] == 100 * previous + 1 && row[3] == 100 * previous + 10 && row[4] == 0);
}

static void a_short_message_fills_only_the_start_of_a_subarray(void) {
    int grid[3][4] = {{0}}, sent[] = {1, 2, 3}, elements, count;
    MPI_Datatype corner;
    MPI_Message message;
    MPI_Status status;
    MPI_Type_create_subarray(2, (int[]){3, 4}, (int[]){2, 2}, (int[]){1, 2}, MPI_ORDER_C, MPI_INT, &corner);
    MPI_Type_commit(&corner);
    MPI_Send(sent, 3, MPI_INT, next, 0, WORLD);
    MPI_Mprobe(previous, 0, WORLD, &message, &status);
    MPI_Mrecv(grid, 1, corner, &message, &status);
    MPI_Get_count(&status, corner, &count);
    MPI_Get_elements(&status, corner, &elements);
    REQUIRE(count == MPI_UNDEFINED && elements == 3);
    REQUIRE(!memcmp(grid, (int[3][4]){{0}, {0, 0, 1, 2}, {0, 0, 3, 0}}, sizeof grid));
    MPI_Type_free(&corner);
}

static void large_messages_in_every_mode(void) {
    int *data = malloc(LARGE * sizeof *data), *received = malloc(LARGE * sizeof *data);
    int room = LARGE * sizeof *data + MPI_BSEND_OVERHEAD, index;
    void *attached = malloc((size_t)room), *detached;
    for (index = 0; index < LARGE; index++)
        data[index] = index + rank;
    MPI_Buffer_attach(attached, room);
    MPI_Bsend(data, LARGE, MPI_INT, next, 1, WORLD);
    MPI_Sendrecv_replace(data, LARGE, MPI_INT, previous, 2, next, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(received, LARGE, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &room);
    REQUIRE(detached == attached && data[LARGE - 1] == LARGE - 1 + next);
    REQUIRE(received[LARGE - 1] == LARGE - 1 + previous);

    MPI_Request persistent, requests[2];
    MPI_Send_init(data, LARGE, MPI_INT, next, 3, WORLD, &persistent);
    MPI_Irecv(&room, 1, MPI_INT, previous, 99, WORLD, &requests[0]);
    for (int round = 0; round < 3; round++) {
        data[LARGE - 1] = round;
        MPI_Irecv(received, LARGE, MPI_INT, previous, 3, WORLD, &requests[1]);
        MPI_Start(&persistent);
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
        REQUIRE(index == 1 && received[LARGE - 1] == round);
    }
    MPI_Status status;
    MPI_Request_free(&persistent);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], &status);
    MPI_Test_cancelled(&status, &index);
    REQUIRE(index);
    free(data);
    free(received);
    free(attached);
}

/* Digits that are appended to each other, which does not commute. The struct has a hole and a tail. */
typedef struct {
    char length;
    long digits;
    short unused;
} number;

static void append(void *in, void *in_out, int *count, MPI_Datatype *type) {
    (void)type;
    for (number *left = in, *right = in_out; left < (number *)in + *count; left++, right++) {
        long digits = left->digits;
        for (int place = 0; place < right->length; place++)
            digits *= 10;
        *right = (number){(char)(left->length + right->length), digits + right->digits, 0};
    }
}

static void a_users_reduction_runs_in_rank_order(void) {
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    MPI_Type_create_struct(3, (int[]){1, 1, 1},
                           (MPI_Aint[]){0, offsetof(number, digits), offsetof(number, unused)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_LONG, MPI_SHORT}, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(append, 0, &op);
    number own[7], result[7] = {{0}};
    for (int index = 0; index < 7; index++)
        own[index] = (number){1, rank + 1 + index, 0};
    MPI_Exscan(own, result, 7, type, op, WORLD);
    REQUIRE(result[6].digits == (long[]){0, 7, 78}[rank]);
    MPI_Reduce(own, rank == 1 ? result : NULL, 7, type, op, 1, WORLD);
    REQUIRE(rank != 1 || result[2].digits == 345);
    MPI_Reduce_scatter(own, result, (int[]){5, 0, 2}, type, op, WORLD);
    REQUIRE(rank == 1 || result[1].digits == (rank ? 789 : 234));
    MPI_Iallreduce(MPI_IN_PLACE, own, 7, type, op, WORLD, &request);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int index = 0; index < 7; index++)
        REQUIRE(own[index].length == 3 && own[index].digits == 123 + 111 * index);
}

static void predefined_reductions(void) {
    struct {
        double value;
        int index;
    } least = {rank == 0 ? 2.0 : 1.0, rank};
    long double sum = 1.0L + rank / 1e18L;
    int all = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, WORLD);
    REQUIRE(least.value == 1.0 && least.index == 1 && all == 1);
    REQUIRE(sum == 1.0L + (1.0L + 1 / 1e18L) + (1.0L + 2 / 1e18L));
}

static void exchanges_in_place_and_among_neighbours(void) {
    int pieces[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, got[4], sent[4];
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, pieces, 1, MPI_INT, WORLD);
    REQUIRE(pieces[0] == rank && pieces[1] == 10 + rank && pieces[2] == 20 + rank);

    MPI_Comm comm; /* along its second axis, a rank is both of its own neighbours */
    for (int index = 0; index < 4; index++)
        sent[index] = 10 * rank + index;
    MPI_Cart_create(WORLD, 2, (int[]){RANKS, 1}, (int[]){1, 1}, 0, &comm);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, comm);
    REQUIRE(got[0] == 10 * previous + 1 && got[1] == 10 * next && got[2] == sent[3] && got[3] == sent[2]);
    MPI_Comm_free(&comm);
    MPI_Dist_graph_create(WORLD, 1, &next, (int[]){1}, &previous, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, comm);
    REQUIRE(got[0] == 10 * previous);
    MPI_Comm_free(&comm);
}

static void an_intercommunicator_joins_unequal_sides(void) {
    MPI_Comm side, both, merged;
    int own = 1 << rank, sum, others[2], place;
    MPI_Comm_split(WORLD, rank == 1, -rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 1 ? 2 : 1, 5, &both);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, both);
    MPI_Allgather(&own, 1, MPI_INT, others, 1, MPI_INT, both);
    REQUIRE(rank == 1 ? sum == 5 && others[0] == 4 && others[1] == 1 : sum == 2 && others[0] == 2);
    sum = 0;
    MPI_Reduce(&own, &sum, 1, MPI_INT, MPI_SUM, (int[]){MPI_ROOT, 1, MPI_PROC_NULL}[rank], both);
    REQUIRE(sum == (rank ? 0 : 2));
    MPI_Intercomm_merge(both, rank == 1, &merged);
    MPI_Comm_rank(merged, &place);
    REQUIRE(place == (int[]){1, 2, 0}[rank]);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state;
    ++*(int *)value;
    return MPI_SUCCESS;
}

static void attributes_are_copied_and_deleted(void) {
    int key, deletions = 0;
    MPI_Comm first = forgiving_copy(), second;
    MPI_Comm_create_keyval(MPIR_Dup_fn, count_deletion, &key, NULL);
    MPI_Comm_set_attr(first, key, &deletions);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_dup(first, &second);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
    REQUIRE(deletions == 2);
}

static void *use_own_communicators(void *argument) {
    int tag = (int)(size_t)argument;
    MPI_Group everyone;
    MPI_Comm_group(WORLD, &everyone);
    for (int round = 0; round < 20; round++) {
        MPI_Comm comm;
        MPI_Request requests[3];
        int sum = tag + round, sent = sum, received;
        MPI_Comm_create_group(WORLD, everyone, tag, &comm);
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[0]);
        MPI_Irecv(&received, 1, MPI_INT, previous, tag, WORLD, &requests[1]);
        MPI_Isend(&sent, 1, MPI_INT, next, tag, WORLD, &requests[2]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        REQUIRE(sum == RANKS * sent && received == sent);
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&everyone);
    return NULL;
}

static void threads_communicate_at_once(void) {
    pthread_t threads[3];
    for (size_t index = 0; index < 3; index++)
        REQUIRE(!pthread_create(&threads[index], NULL, use_own_communicators, (void *)(100 * index + 100)));
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

static void a_lock_guards_a_shared_counter(void) {
    MPI_Win window;
    MPI_Aint bytes;
    int unit;
    long *own, *counter;
    MPI_Win_allocate_shared(rank ? sizeof(long) : 0, sizeof(long), MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &bytes, &unit, &counter);
    REQUIRE(bytes == sizeof(long) && (!rank || own == counter + rank - 1));
    for (int round = 0; round < 50; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        long seen = *counter;
        sched_yield();
        *counter = seen + 1;
        MPI_Win_unlock(1, window);
    }
    MPI_Win_fence(0, window);
    REQUIRE(*counter == 50 * RANKS);
    MPI_Win_free(&window);
}

static void mistakes_are_errors(void) {
    MPI_Comm comm = forgiving_copy();
    MPI_Win window;
    int data[4] = {1, 2, 3, 4}, got[3] = {0};
    require_error(MPI_Send(data, 1, MPI_INT, RANKS, 0, comm), MPI_ERR_RANK, "MPI_Send: there is no rank 3");
    require_error(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "null");
    require_error(MPI_Bcast(data, -1, MPI_INT, 0, comm), MPI_ERR_COUNT, "-1");
    require_error(MPI_Bcast(data, 1, 12345, 0, comm), MPI_ERR_TYPE, "0x3039");
    require_error(MPI_Allreduce(data, got, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP, "MPI_FLOAT");
    require_error(MPI_Win_create(data, -4, 1, MPI_INFO_NULL, comm, &window), MPI_ERR_SIZE, "MPI_Win_create");
    MPI_Send(data, 4, MPI_INT, next, 0, comm);
    require_error(MPI_Recv(got, 2, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE,
                  "16 bytes");
    REQUIRE(got[1] == 2 && got[2] == 0 && MPI_Barrier(comm) == MPI_SUCCESS);
    require_error(rank ? MPI_Barrier(comm) : MPI_Bcast(data, 1, MPI_INT, 0, comm), MPI_ERR_NOT_SAME,
                  "MPI_Bcast");
    MPI_Comm_free(&comm);
}

static void everything_that_ends_well(void) {
    REQUIRE(ranks == RANKS);
    next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    a_column_arrives_as_a_row_and_outlives_its_handles();
    a_short_message_fills_only_the_start_of_a_subarray();
    large_messages_in_every_mode();
    a_users_reduction_runs_in_rank_order();
    predefined_reductions();
    exchanges_in_place_and_among_neighbours();
    an_intercommunicator_joins_unequal_sides();
    attributes_are_copied_and_deleted();
    threads_communicate_at_once();
    a_lock_guards_a_shared_counter();
    mistakes_are_errors();
}

#ifdef AS_ONE_RANK
int main(void) {
    run_rank(everything_that_ends_well);
    printf("rank %d passed\n", rank);
    return 0;
}
#else
static void a_dead_peer_is_an_error(void) {
    MPI_Comm comm = forgiving_copy();
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
        _exit(0);
    }
    MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    require_error(MPI_Barrier(comm), MPI_ERR_PROC_ABORTED, "rank 1");
}

static void an_abort_ends_everyone(void) {
    if (rank == 2)
        MPI_Abort(WORLD, 42);
    pause();
}

int main(void) {
    run_job(RANKS, everything_that_ends_well, 0);
    run_job(RANKS, a_dead_peer_is_an_error, 0);
    run_job(RANKS, an_abort_ends_everyone, 42);
    return 0;
}
#endif
