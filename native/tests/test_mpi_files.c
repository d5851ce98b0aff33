/* File I/O and the datatypes under it, on ranks that are real processes. */
#include <limits.h>
#include <pthread.h>

#include "mpi_job.h"

#define OK(call) REQUIRE((call) == MPI_SUCCESS)
#define IGNORE MPI_STATUS_IGNORE

static char path[PATH_MAX];

static MPI_File open_scratch(void) {
    MPI_File file;
    OK(MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                     MPI_INFO_NULL, &file));
    return file;
}

static MPI_Datatype every(int step, MPI_Datatype type, int bytes) {
    OK(MPI_Type_create_resized_c(type, 0, step * bytes, &type));
    OK(MPI_Type_commit(&type));
    return type;
}

/* The view outlives the handle of its filetype. */
static void view_column(MPI_File file, int width, const char *representation, MPI_Datatype type, int bytes) {
    MPI_Datatype column = every(width, type, bytes);
    OK(MPI_File_set_view(file, rank * bytes, type, column, representation, MPI_INFO_NULL));
    OK(MPI_Type_free(&column));
}

static int count_in(const MPI_Status *status, MPI_Datatype type) {
    int count;
    OK(MPI_Get_count(status, type, &count));
    return count;
}

/* Enough for several windows, from memory with gaps. */
static void columns_interleave(int holes, int together) {
    int width = ranks + holes, rows = 900000 / width - rank, *values = calloc(2 * (size_t)rows, sizeof(int));
    MPI_File file = open_scratch();
    MPI_Datatype spaced = every(2, MPI_INT, sizeof(int));
    MPI_Status status;
    for (int row = 0; row < rows; row++)
        values[2 * row] = row * width + rank;
    view_column(file, width, "native", MPI_INT, sizeof(int));
    OK((together ? MPI_File_write_all : MPI_File_write)(file, values, rows, spaced, &status));
    REQUIRE(count_in(&status, MPI_INT) == rows);
    OK(MPI_File_sync(file));
    memset(values, 0, 2 * (size_t)rows * sizeof(int));
    OK((together ? MPI_File_read_at_all : MPI_File_read_at)(file, 1, values, rows - 1, spaced, IGNORE));
    for (int row = 1; row < rows; row++)
        REQUIRE(values[2 * row - 2] == row * width + rank && !values[2 * row - 1]);
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "internal", MPI_INFO_NULL));
    OK(MPI_File_read_at_c(file, 0, values, rows, MPI_INT, IGNORE));
    for (int index = 0; index < rows; index++)
        REQUIRE(values[index] == (index % width < ranks ? index : 0));
    OK(MPI_Type_free(&spaced));
    OK(MPI_File_close(&file));
    REQUIRE(file == MPI_FILE_NULL && access(path, F_OK));
    free(values);
    OK(MPI_Barrier(WORLD));
}

static void external32_narrows_a_long(void) {
    MPI_File file = open_scratch();
    MPI_Status status;
    MPI_Request pending;
    long values[3] = {-1 - rank, 258, 7};
    unsigned char bytes[4];
    view_column(file, ranks, "external32", MPI_LONG, 4);
    OK(MPI_File_iwrite_all(file, values, 2, MPI_LONG, &pending));
    OK(MPI_Wait(&pending, IGNORE));
    values[0] = values[1] = 0;
    OK(MPI_File_read_at_all_begin(file, 0, values, 3, MPI_LONG));
    require_error(MPI_File_read_all_begin(file, values, 1, MPI_LONG), MPI_ERR_IO, "has not been ended");
    OK(MPI_File_read_at_all_end(file, values, &status));
    REQUIRE(count_in(&status, MPI_LONG) == 2 && values[0] == -1 - rank && values[1] == 258 && values[2] == 7);
    OK(MPI_File_read_at(file, 1, bytes, 4, MPI_BYTE, IGNORE));
    REQUIRE(!memcmp(bytes, "\0\0\1\2", 4));
    OK(MPI_File_close(&file));
}

enum { RECORDS = 200 };

static void *append_records(void *file) {
    for (int record = 1; record <= RECORDS; record++)
        OK(MPI_File_write_shared(file, (int[]){record, -record}, 2, MPI_INT, IGNORE));
    return NULL;
}

static void threads_share_the_pointer(int atomic) {
    MPI_File file = open_scratch();
    MPI_Datatype spaced = every(3, MPI_INT, sizeof(int));
    OK(MPI_File_set_view(file, 0, MPI_INT, spaced, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, atomic));
    pthread_t thread;
    pthread_create(&thread, NULL, append_records, file);
    append_records(file);
    pthread_join(thread, NULL);
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    int records[2 * RECORDS][2], sum = 0;
    OK(MPI_File_read_ordered(file, records, 4 * RECORDS, MPI_INT, IGNORE));
    for (int index = 0; index < 2 * RECORDS; sum += records[index++][0])
        REQUIRE(records[index][0] > 0 && records[index][0] == -records[index][1]);
    OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    REQUIRE(sum == ranks * RECORDS * (RECORDS + 1));
    OK(MPI_Type_free(&spaced));
    OK(MPI_File_close(&file));
}

static int handled;

static void count_error(MPI_File *file, int *code, ...) {
    handled += *file != MPI_FILE_NULL && *code;
}

static void one_ranks_full_disk_reaches_every_handler(void) {
    MPI_File file;
    MPI_Errhandler handler;
    MPI_Status status;
    require_error(MPI_File_open(WORLD, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE,
                  "cannot open");
    require_error(MPI_File_sync(file), MPI_ERR_FILE, "null");
    OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    OK(MPI_File_create_errhandler(count_error, &handler));
    OK(MPI_File_set_errhandler(file, handler));
    OK(MPI_Errhandler_free(&handler));
    require_error(MPI_File_write_all(file, "a", rank == 1, MPI_CHAR, &status), MPI_ERR_NO_SPACE,
                  rank == 1 ? "MPI_File_write_all: cannot write"
                            : "MPI_File_write_all: on rank 1: cannot write");
    REQUIRE(handled == 1 && !count_in(&status, MPI_CHAR));
    OK(MPI_File_close(&file));
}

/* Each level takes items 0 and 2 of the one below, so the bits of a position become base-3 digits. */
static void a_deep_type_is_entered_anywhere(void) {
    enum { DEPTH = 11, COUNT = 1 << DEPTH, EXTENT = 177147 };
    static int content[EXTENT], got[COUNT];
    MPI_Datatype type = MPI_INT, inner;
    for (int level = 0; level < DEPTH; level++) {
        OK(level % 2 ? MPI_Type_vector(2, 1, 2, inner = type, &type)
                     : MPI_Type_create_indexed_block(2, 1, (int[]){0, 2}, inner = type, &type));
        if (level)
            OK(MPI_Type_free(&inner));
    }
    OK(MPI_Type_commit(&type));
    for (int index = 0; index < EXTENT; index++)
        content[index] = index;
    MPI_File file = open_scratch();
    OK(MPI_File_write_all(file, content, rank ? 0 : EXTENT, MPI_INT, IGNORE));
    OK(MPI_File_set_view(file, 0, MPI_INT, type, "native", MPI_INFO_NULL));
    for (int first = rank; first < COUNT; first += 301) {
        OK(MPI_File_read_at(file, first, got, COUNT - first, MPI_INT, IGNORE));
        for (int position = first; position < COUNT; position++) {
            int expected = 0;
            for (int bit = DEPTH - 1; bit >= 0; bit--)
                expected = 3 * expected + 2 * (position >> bit & 1);
            REQUIRE(got[position - first] == expected);
        }
    }
    OK(MPI_Type_free(&type));
    OK(MPI_File_close(&file));
}

static void require_bounds(MPI_Datatype type, MPI_Count lower, MPI_Count extent) {
    MPI_Count found[2];
    OK(MPI_Type_get_extent_c(type, &found[0], &found[1]));
    REQUIRE(found[0] == lower && found[1] == extent);
}

/* The bounds are those that MPICH 5.0 gives. */
static void markers_set_the_bounds_of_their_own_struct(void) {
    MPI_Datatype inner, outer;
    int ones[] = {1, 1, 1};
    OK(MPI_Type_create_struct(3, ones, (MPI_Aint[]){0, 5, -2}, (MPI_Datatype[]){MPI_INT, MPI_CHAR, MPI_LB},
                              &inner));
    require_bounds(inner, -2, 10);
    OK(MPI_Type_free(&inner));
    OK(MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 5}, (MPI_Datatype[]){MPI_INT, MPI_UB}, &inner));
    require_bounds(inner, 0, 5);
    OK(MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 20}, (MPI_Datatype[]){inner, MPI_INT}, &outer));
    require_bounds(outer, 0, 24);
    OK(MPI_Type_free(&inner));
    OK(MPI_Type_free(&outer));
}

static void large_counts_come_back_and_overflow_is_refused(void) {
    MPI_Count large = 1LL << 33, counts[6], sizes[4];
    MPI_Datatype type, part, other;
    int integers[2], combiner;
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    OK(MPI_Type_create_subarray_c(2, (MPI_Count[]){large, 3}, (MPI_Count[]){large - 1, 2},
                                  (MPI_Count[]){1, 0}, MPI_ORDER_C, MPI_SHORT, &type));
    require_bounds(type, 0, 6 * large);
    OK(MPI_Type_get_envelope_c(type, &sizes[0], &sizes[1], &sizes[2], &sizes[3], &combiner));
    REQUIRE(!memcmp(sizes, (MPI_Count[]){2, 0, 6, 1}, sizeof sizes) && combiner == MPI_COMBINER_SUBARRAY);
    OK(MPI_Type_get_contents_c(type, 2, 0, 6, 1, integers, NULL, counts, &part));
    REQUIRE(counts[2] == large - 1 && counts[4] == 1 && integers[1] == MPI_ORDER_C && part == MPI_SHORT);
    require_error(MPI_Type_get_contents(type, 9, 9, 9, integers, NULL, &part), MPI_ERR_TYPE, "_c form");
    require_error(MPI_Type_contiguous_c(large, type, &other), MPI_ERR_VALUE_TOO_LARGE, "2^63");
    require_error(MPI_Type_vector_c(LLONG_MAX, LLONG_MAX, LLONG_MAX, MPI_BYTE, &other),
                  MPI_ERR_VALUE_TOO_LARGE, "2^63");
    require_error(MPI_Type_indexed(2, NULL, NULL, MPI_INT, &other), MPI_ERR_ARG, "null");
    OK(MPI_Type_free(&type));
    OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type));
    OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &other));
    REQUIRE(type == other);
}

static void everything(void) {
    for (int variant = 0; variant < 4; variant++)
        columns_interleave(variant % 2, variant / 2);
    external32_narrows_a_long();
    threads_share_the_pointer(0);
    threads_share_the_pointer(1);
    one_ranks_full_disk_reaches_every_handler();
    a_deep_type_is_entered_anywhere();
    markers_set_the_bounds_of_their_own_struct();
    large_counts_come_back_and_overflow_is_refused();
}

static void more_ranks_than_windows(void) {
    columns_interleave(0, 1);
}

int main(void) {
    char folder[] = "test_mpi_files-XXXXXX";
    REQUIRE(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/data", folder);
    run_job(3, everything, 0);
    run_job(34, more_ranks_than_windows, 0);
    return rmdir(folder);
}
