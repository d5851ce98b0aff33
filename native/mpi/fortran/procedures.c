/* The Fortran procedures whose parameters are not those of C. The build generates the others. */
#include "mpi/fortran/arguments.h"

API void mpi_init_(int *ierror) {
    *ierror = MPI_Init(NULL, NULL);
}

API void mpi_init_thread_(int *required, int *provided, int *ierror) {
    *ierror = MPI_Init_thread(NULL, NULL, *required, provided);
}

API void mpi_info_create_env_(MPI_Info *info, int *ierror) {
    *ierror = MPI_Info_create_env(0, NULL, info);
}

API void mpi_pcontrol_(int *level) {
    MPI_Pcontrol(*level);
}

/* Its call keeps the compiler from holding the variable in a register. */
API void mpi_f_sync_reg_(UNUSED void *variable) {}

/* Strings whose length is an argument, which in Fortran counts no final null */

API void mpi_info_get_string_(MPI_Info *info, char *key, int *size, char *value, int *found, int *ierror,
                              size_t key_length, size_t value_length) {
    char *c_key = stripped(key, key_length), c_value[MPI_MAX_INFO_VAL + 1];
    int c_size = *size <= 0 ? *size : *size < MPI_MAX_INFO_VAL ? *size + 1 : MPI_MAX_INFO_VAL + 1;
    *ierror = MPI_Info_get_string(*info, c_key, &c_size, c_value, found);
    if (!*ierror && *found) {
        if (*size)
            pad(value, value_length, c_value);
        *size = c_size - 1;
    }
    free(c_key);
}

API void mpi_info_get_(MPI_Info *info, char *key, int *limit, char *value, int *found, int *ierror,
                       size_t key_length, size_t value_length) {
    char *c_key = stripped(key, key_length), c_value[MPI_MAX_INFO_VAL + 1];
    *ierror =
        MPI_Info_get(*info, c_key, *limit < MPI_MAX_INFO_VAL ? *limit : MPI_MAX_INFO_VAL, c_value, found);
    if (!*ierror && *found)
        pad(value, value_length, c_value);
    free(c_key);
}

API void mpi_session_get_nth_pset_(MPI_Session *session, MPI_Info *info, int *index, int *size, char *name,
                                   int *ierror, size_t name_length) {
    char c_name[MPI_MAX_PSET_NAME_LEN] = "";
    int c_size = *size <= 0 ? *size : *size < MPI_MAX_PSET_NAME_LEN ? *size + 1 : MPI_MAX_PSET_NAME_LEN;
    *ierror = MPI_Session_get_nth_pset(*session, *info, *index, &c_size, c_name);
    if (!*ierror && *size)
        pad(name, name_length, c_name);
    if (!*ierror)
        *size = c_size - 1;
}

/* Spawning. Only the root's commands and arguments may be read. */

static bool is_root(int root, MPI_Comm comm) {
    int rank;
    return PMPI_Comm_rank(comm, &rank) == MPI_SUCCESS && rank == root;
}

static bool is_blank(const char *text, size_t length) {
    while (length && text[length - 1] == ' ')
        length--;
    return !length;
}

/* The strings are `stride` bytes apart, and a blank one ends them. */
static char **c_list(const char *first, size_t length, size_t stride) {
    size_t count = 0;
    while (!is_blank(first + count * stride, length))
        count++;
    char **list = scratch(count + 1, sizeof *list);
    while (count--)
        list[count] = stripped(first + count * stride, length);
    return list;
}

static void free_list(char **list) {
    for (char **item = list; item && *item; item++)
        free(*item);
    free(list);
}

API void mpi_comm_spawn_(char *command, char *arguments, int *size, MPI_Info *info, int *root, MPI_Comm *comm,
                         MPI_Comm *children, int *codes, int *ierror, size_t command_length, size_t length) {
    bool reads = is_root(*root, *comm);
    char *c_command = stripped(command, reads ? command_length : 0);
    char **list = reads && !is_null_list(arguments) ? c_list(arguments, length, length) : MPI_ARGV_NULL;
    *ierror = MPI_Comm_spawn(c_command, list, *size, *info, *root, *comm, children, c_error_codes(codes));
    free_list(list);
    free(c_command);
}

/* Each row of `arguments` belongs to one command. */
API void mpi_comm_spawn_multiple_(int *count, char *commands, char *arguments, int *sizes, MPI_Info *infos,
                                  int *root, MPI_Comm *comm, MPI_Comm *children, int *codes, int *ierror,
                                  size_t command_length, size_t length) {
    size_t rows = is_root(*root, *comm) && *count > 0 ? (size_t)*count : 0;
    char **c_commands = scratch(rows + 1, sizeof *c_commands);
    char ***lists = is_null_list(arguments) ? MPI_ARGVS_NULL : scratch(rows, sizeof *lists);
    for (size_t row = 0; row < rows; row++) {
        c_commands[row] = stripped(commands + row * command_length, command_length);
        if (lists)
            lists[row] = c_list(arguments + row * length, length, rows * length);
    }
    *ierror = MPI_Comm_spawn_multiple(*count, c_commands, lists, sizes, infos, *root, *comm, children,
                                      c_error_codes(codes));
    for (size_t row = 0; lists && row < rows; row++)
        free_list(lists[row]);
    free(lists);
    free_list(c_commands);
}

/* MPI 1, where addresses and extents are default integers */

/* The lower half of an address, which is enough for the difference of two. */
API void mpi_address_(void *location, int *address, int *ierror) {
    MPI_Aint whole = 0;
    *ierror = MPI_Address(c_buffer(location), &whole);
    *address = (int)whole;
}

static int measure(int (*function)(MPI_Datatype, MPI_Aint *), MPI_Datatype type, int *result) {
    MPI_Aint bytes = 0;
    int code = function(type, &bytes);
    *result = bytes == (int)bytes ? (int)bytes : MPI_UNDEFINED;
    return code;
}

API void mpi_type_extent_(MPI_Datatype *type, int *extent, int *ierror) {
    *ierror = measure(MPI_Type_extent, *type, extent);
}

API void mpi_type_lb_(MPI_Datatype *type, int *bound, int *ierror) {
    *ierror = measure(MPI_Type_lb, *type, bound);
}

API void mpi_type_ub_(MPI_Datatype *type, int *bound, int *ierror) {
    *ierror = measure(MPI_Type_ub, *type, bound);
}

API void mpi_type_hvector_(int *count, int *length, int *stride, MPI_Datatype *old, MPI_Datatype *new,
                           int *ierror) {
    *ierror = MPI_Type_hvector(*count, *length, *stride, *old, new);
}

static MPI_Aint *widened(const int *values, int count) {
    MPI_Aint *wide = scratch(count > 0 ? (size_t)count : 0, sizeof *wide);
    for (int index = 0; index < count; index++)
        wide[index] = values[index];
    return wide;
}

API void mpi_type_hindexed_(int *count, int *lengths, int *offsets, MPI_Datatype *old, MPI_Datatype *new,
                            int *ierror) {
    MPI_Aint *wide = widened(offsets, *count);
    *ierror = MPI_Type_hindexed(*count, lengths, wide, *old, new);
    free(wide);
}

API void mpi_type_struct_(int *count, int *lengths, int *offsets, MPI_Datatype *old, MPI_Datatype *new,
                          int *ierror) {
    MPI_Aint *wide = widened(offsets, *count);
    *ierror = MPI_Type_struct(*count, lengths, wide, old, new);
    free(wide);
}

/* The functions of MPICH's `mpi` module, as gfortran names them */

#define SIZE_OF(kind, bytes)                                                                                 \
    API void __mpi_sizeofs_MOD_mpi_sizeof_##kind(UNUSED void *variable, int *size, int *ierror) {            \
        *size = bytes;                                                                                       \
        *ierror = MPI_SUCCESS;                                                                               \
    }                                                                                                        \
    ALIAS(__mpi_sizeofs_MOD_mpi_sizeof_##kind##v, __mpi_sizeofs_MOD_mpi_sizeof_##kind);

#define COMPARE(kind)                                                                                        \
    API int __mpi_constants_MOD_##kind##eq(int *first, int *second) {                                        \
        return *first == *second;                                                                            \
    }                                                                                                        \
    API int __mpi_constants_MOD_##kind##neq(int *first, int *second) {                                       \
        return *first != *second;                                                                            \
    }

/* clang-format off */
SIZE_OF(ch1, 1) SIZE_OF(i1, 1) SIZE_OF(i2, 2) SIZE_OF(i4, 4) SIZE_OF(i8, 8) SIZE_OF(l4, 4)
SIZE_OF(r4, 4) SIZE_OF(r8, 8) SIZE_OF(r16, 16) SIZE_OF(cx8, 8) SIZE_OF(cx16, 16) SIZE_OF(cx32, 32)
COMPARE(comm) COMPARE(datatype) COMPARE(errhandler) COMPARE(file) COMPARE(group) COMPARE(info)
COMPARE(message) COMPARE(op) COMPARE(request) COMPARE(session) COMPARE(win)
