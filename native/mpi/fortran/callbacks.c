/* Attributes, and the Fortran callbacks that C cannot call as they are. */
#include "mpi/fortran/arguments.h"

/* Attributes are address-sized integers, or default ones in the calls of MPI 1. */

#define PROXIES(prefix, integer)                                                                             \
    static int prefix##_copy(MPI_Comm_copy_attr_function *function, int handle, int key, void *state,        \
                             UNUSED int form, void *in, void **out, int *keep) {                             \
        integer extra = (integer)(MPI_Aint)state, old = (integer)(MPI_Aint)in, new = 0;                      \
        int code = MPI_SUCCESS;                                                                              \
        ((void (*)(int *, int *, integer *, integer *, integer *, int *, int *))(void (*)(void))function)(   \
            &handle, &key, &extra, &old, &new, keep, &code);                                                 \
        *out = (void *)(MPI_Aint)new;                                                                        \
        return code;                                                                                         \
    }                                                                                                        \
    static int prefix##_delete(MPI_Comm_delete_attr_function *function, int handle, int key,                 \
                               UNUSED int form, void *value, void *state) {                                  \
        integer extra = (integer)(MPI_Aint)state, old = (integer)(MPI_Aint)value;                            \
        int code = MPI_SUCCESS;                                                                              \
        ((void (*)(int *, int *, integer *, integer *, int *))(void (*)(void))function)(&handle, &key, &old, \
                                                                                        &extra, &code);      \
        return code;                                                                                         \
    }

PROXIES(wide, MPI_Aint)
PROXIES(narrow, int)

typedef MPI_Comm_copy_attr_function copier;
typedef MPI_Comm_delete_attr_function deleter;

static int in_fortran(int code, const int *key, bool wide) {
    if (code == MPI_SUCCESS) {
        MPII_Keyval_set_proxy(*key, wide ? wide_copy : narrow_copy, wide ? wide_delete : narrow_delete);
        MPII_Keyval_set_integer(*key);
    }
    return code;
}

API void mpi_comm_create_keyval_(copier *copy, deleter *delete, int *key, MPI_Aint *state, int *ierror) {
    *ierror = in_fortran(MPI_Comm_create_keyval(copy, delete, key, (void *)*state), key, true);
}

API void mpi_type_create_keyval_(copier *copy, deleter *delete, int *key, MPI_Aint *state, int *ierror) {
    *ierror = in_fortran(MPI_Type_create_keyval(copy, delete, key, (void *)*state), key, true);
}

API void mpi_win_create_keyval_(copier *copy, deleter *delete, int *key, MPI_Aint *state, int *ierror) {
    *ierror = in_fortran(MPI_Win_create_keyval(copy, delete, key, (void *)*state), key, true);
}

API void mpi_keyval_create_(copier *copy, deleter *delete, int *key, int *state, int *ierror) {
    *ierror = in_fortran(MPI_Keyval_create(copy, delete, key, (void *)(MPI_Aint)*state), key, false);
}

API void mpi_comm_set_attr_(int *handle, int *key, MPI_Aint *value, int *ierror) {
    *ierror = MPII_Attr_set_integer(*handle, *key, *value);
}

API void mpi_comm_get_attr_(int *handle, int *key, MPI_Aint *value, int *found, int *ierror) {
    *ierror = MPII_Attr_get_integer(*handle, *key, value, found);
}

ALIAS(mpi_type_set_attr_, mpi_comm_set_attr_);
ALIAS(mpi_type_get_attr_, mpi_comm_get_attr_);
ALIAS(mpi_win_set_attr_, mpi_comm_set_attr_);
ALIAS(mpi_win_get_attr_, mpi_comm_get_attr_);

API void mpi_attr_put_(int *handle, int *key, int *value, int *ierror) {
    *ierror = MPII_Attr_set_integer(*handle, *key, *value);
}

API void mpi_attr_get_(int *handle, int *key, int *value, int *found, int *ierror) {
    MPI_Aint wide;
    *ierror = MPII_Attr_get_integer(*handle, *key, &wide, found);
    if (!*ierror && *found)
        *value = (int)wide;
}

API void mpi_comm_dup_fn_(UNUSED int *handle, UNUSED int *key, UNUSED void *state, MPI_Aint *in,
                          MPI_Aint *out, int *keep, int *ierror) {
    *out = *in;
    *keep = true;
    *ierror = MPI_SUCCESS;
}

API void mpi_dup_fn_(UNUSED int *handle, UNUSED int *key, UNUSED void *state, int *in, int *out, int *keep,
                     int *ierror) {
    *out = *in;
    *keep = true;
    *ierror = MPI_SUCCESS;
}

API void mpi_null_copy_fn_(UNUSED int *handle, UNUSED int *key, UNUSED void *state, UNUSED void *in,
                           UNUSED void *out, int *keep, int *ierror) {
    *keep = false;
    *ierror = MPI_SUCCESS;
}

API void mpi_null_delete_fn_(UNUSED int *handle, UNUSED int *key, UNUSED void *value, UNUSED void *state,
                             int *ierror) {
    *ierror = MPI_SUCCESS;
}

ALIAS(mpi_type_dup_fn_, mpi_comm_dup_fn_);
ALIAS(mpi_win_dup_fn_, mpi_comm_dup_fn_);
ALIAS(mpi_comm_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_type_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_win_null_copy_fn_, mpi_null_copy_fn_);
ALIAS(mpi_comm_null_delete_fn_, mpi_null_delete_fn_);
ALIAS(mpi_type_null_delete_fn_, mpi_null_delete_fn_);
ALIAS(mpi_win_null_delete_fn_, mpi_null_delete_fn_);

/* Error handlers of files. The other handles are the same in both languages. */

static void handle_file_error(MPI_File file, int code, void *state) {
    (*(void (**)(int *, int *))state)(&(int){PMPI_File_c2f(file)}, &code);
}

API void mpi_file_create_errhandler_(void (*function)(int *, int *), MPI_Errhandler *handler, int *ierror) {
    void *state = memcpy(scratch(1, sizeof function), &function, sizeof function);
    if ((*ierror = MPIX_File_create_errhandler_x(handle_file_error, free, state, handler)))
        free(state);
}

/* Generalized requests */

typedef struct {
    void (*query)(MPI_Aint *state, MPI_Status *status, int *ierror);
    void (*free)(MPI_Aint *state, int *ierror);
    void (*cancel)(MPI_Aint *state, int *complete, int *ierror);
    MPI_Aint *state; /* programs count on changes to their own variable, as on MPICH */
} request_callbacks;

static int query_request(void *state, MPI_Status *status) {
    request_callbacks *own = state;
    int code = MPI_SUCCESS;
    own->query(own->state, status, &code);
    return code;
}

static int free_request(void *state) {
    request_callbacks *own = state;
    int code = MPI_SUCCESS;
    own->free(own->state, &code);
    free(own);
    return code;
}

static int cancel_request(void *state, int complete) {
    request_callbacks *own = state;
    int code = MPI_SUCCESS;
    own->cancel(own->state, &(int){complete != 0}, &code);
    return code;
}

API void mpi_grequest_start_(void (*query)(MPI_Aint *, MPI_Status *, int *),
                             void (*release)(MPI_Aint *, int *), void (*cancel)(MPI_Aint *, int *, int *),
                             MPI_Aint *state, MPI_Request *request, int *ierror) {
    request_callbacks *own = scratch(1, sizeof *own);
    *own = (request_callbacks){query, release, cancel, state};
    if ((*ierror = MPI_Grequest_start(query_request, free_request, cancel_request, own, request)))
        free(own);
}

/* Data representations, which are never removed */

typedef void conversion(void *memory, MPI_Datatype *type, int *count, void *file, MPI_Offset *position,
                        MPI_Aint *state, int *ierror);

typedef struct {
    conversion *read, *write;
    void (*extent)(MPI_Datatype *type, MPI_Aint *extent, MPI_Aint *state, int *ierror);
    MPI_Aint state;
} representation;

#define CONVERT(direction)                                                                                   \
    static int convert_##direction(void *memory, MPI_Datatype type, int count, void *file,                   \
                                   MPI_Offset position, void *state) {                                       \
        representation *own = state;                                                                         \
        int code = MPI_SUCCESS;                                                                              \
        own->direction(memory, &type, &count, file, &position, &own->state, &code);                          \
        return code;                                                                                         \
    }

CONVERT(read)
CONVERT(write)

static int extent_in_file(MPI_Datatype type, MPI_Aint *extent, void *state) {
    representation *own = state;
    int code = MPI_SUCCESS;
    own->extent(&type, extent, &own->state, &code);
    return code;
}

/* Only its address matters. */
API void mpi_conversion_fn_null_(void) {}

static bool converts(conversion *function) {
    return (void (*)(void))function != mpi_conversion_fn_null_;
}

API void mpi_register_datarep_(char *name, conversion *read, conversion *write,
                               void (*extent)(MPI_Datatype *, MPI_Aint *, MPI_Aint *, int *), MPI_Aint *state,
                               int *ierror, size_t name_length) {
    char *c_name = trimmed(name, name_length);
    representation *own = scratch(1, sizeof *own);
    *own = (representation){read, write, extent, *state};
    if ((*ierror = MPI_Register_datarep(c_name, converts(read) ? convert_read : NULL,
                                        converts(write) ? convert_write : NULL, extent_in_file, own)))
        free(own);
    free(c_name);
}
