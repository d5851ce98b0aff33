/* The functions of MPI 3.1 that this library exports only to refuse: one-sided communication outside shared
 * windows, dynamic processes, and file I/O. docs/mpi.md lists them. */
#include "mpi/base/objects.h"

static int refuse(const char *function, const char *what) {
    fail(MPI_ERR_UNSUPPORTED_OPERATION, "collrt's MPI library does not support %s", what);
    return error_code(function);
}

/* These functions take only integers and pointers, so one list of parameters fits all. Only the one that is
 * the communicator or window is read; `a0` stands for none. */
#define WORD(number) UNUSED long a##number
#define REFUSE(name, place, what)                                                                            \
    __attribute__((weak)) API int name(WORD(1), WORD(2), WORD(3), WORD(4), WORD(5), WORD(6), WORD(7),        \
                                       WORD(8), WORD(9), WORD(10), WORD(11), WORD(12)) {                     \
        WORD(0) = NO_HANDLE;                                                                                 \
        return handle_error((int)a##place, refuse(#name, what));                                             \
    }
#define ONE_SIDED(name, place) REFUSE(MPI_##name, place, "one-sided communication, except for shared windows")
#define DYNAMIC(name, place) REFUSE(MPI_##name, place, "spawning or connecting processes")

/* The error handler of files is MPI_ERRORS_RETURN. */
#define IO(name)                                                                                             \
    __attribute__((weak)) API int MPI_##name(void) {                                                         \
        return refuse(__func__, "file I/O");                                                                 \
    }
#define FILE_IO(name) IO(File_##name)
#define READ_WRITE(before, after) FILE_IO(before##read##after) FILE_IO(before##write##after)

/* clang-format off */
ONE_SIDED(Win_create, 5) ONE_SIDED(Win_allocate, 4) ONE_SIDED(Win_create_dynamic, 2)
ONE_SIDED(Win_attach, 1) ONE_SIDED(Win_detach, 1)
ONE_SIDED(Put, 8) ONE_SIDED(Get, 8) ONE_SIDED(Accumulate, 9) ONE_SIDED(Get_accumulate, 12)
ONE_SIDED(Rput, 8) ONE_SIDED(Rget, 8) ONE_SIDED(Raccumulate, 9) ONE_SIDED(Rget_accumulate, 12)
ONE_SIDED(Fetch_and_op, 7) ONE_SIDED(Compare_and_swap, 7)

DYNAMIC(Comm_spawn, 6) DYNAMIC(Comm_spawn_multiple, 7) DYNAMIC(Comm_accept, 4) DYNAMIC(Comm_connect, 4)
DYNAMIC(Comm_join, 0) DYNAMIC(Open_port, 0) DYNAMIC(Close_port, 0)
DYNAMIC(Publish_name, 0) DYNAMIC(Unpublish_name, 0) DYNAMIC(Lookup_name, 0)

IO(Register_datarep) FILE_IO(open) FILE_IO(close) FILE_IO(delete) FILE_IO(sync) FILE_IO(preallocate)
FILE_IO(seek) FILE_IO(seek_shared) FILE_IO(get_position) FILE_IO(get_position_shared)
FILE_IO(get_amode) FILE_IO(get_group) FILE_IO(get_byte_offset) FILE_IO(get_type_extent)
FILE_IO(get_atomicity) FILE_IO(get_info) FILE_IO(get_size) FILE_IO(get_view)
FILE_IO(set_atomicity) FILE_IO(set_info) FILE_IO(set_size) FILE_IO(set_view)
READ_WRITE(, ) READ_WRITE(, _at) READ_WRITE(, _all) READ_WRITE(, _at_all) READ_WRITE(, _shared)
READ_WRITE(i, ) READ_WRITE(i, _at) READ_WRITE(i, _all) READ_WRITE(i, _at_all) READ_WRITE(i, _shared)
READ_WRITE(, _ordered) READ_WRITE(, _ordered_begin) READ_WRITE(, _ordered_end)
READ_WRITE(, _all_begin) READ_WRITE(, _all_end) READ_WRITE(, _at_all_begin) READ_WRITE(, _at_all_end)
