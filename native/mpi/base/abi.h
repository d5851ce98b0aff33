/* The types and constants of MPICH's ABI (libmpi.so.12) on 64-bit Linux. tests/mpi compares them, and every
 * function's signature, with MPICH's header. */
#ifndef COLLRT_MPI_ABI_H
#define COLLRT_MPI_ABI_H

#include "mpi/base/constants.h"

typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op, MPI_Request,
    MPI_Session, MPI_Win, MPI_Fint, MPIX_Stream;
typedef long MPI_Aint;
typedef long long MPI_Count, MPI_Offset;
typedef struct ADIOI_FileD *MPI_File; /* the tags are part of the names of C++ functions */

typedef struct MPI_Status {
    int count_lo, count_hi_and_cancelled; /* of bytes; the second word's lowest bit is the flag */
    int MPI_SOURCE, MPI_TAG, MPI_ERROR;
} MPI_Status;

typedef struct {
    MPI_Fint count_lo, count_hi_and_cancelled, MPI_SOURCE, MPI_TAG, MPI_ERROR;
} MPI_F08_status;

typedef void MPI_User_function(void *in, void *in_out, int *count, MPI_Datatype *type);
typedef void MPI_User_function_c(void *in, void *in_out, MPI_Count *count, MPI_Datatype *type);

typedef void MPI_Comm_errhandler_function(int *handle, int *code, ...);
typedef void MPI_File_errhandler_function(MPI_File *handle, int *code, ...);
typedef MPI_Comm_errhandler_function MPI_Win_errhandler_function, MPI_Session_errhandler_function,
    MPI_Handler_function, MPI_Comm_errhandler_fn, MPI_Win_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;

typedef int MPI_Comm_copy_attr_function(int handle, int keyval, void *state, void *in, void *out, int *keep);
typedef int MPI_Comm_delete_attr_function(int handle, int keyval, void *value, void *state);
typedef MPI_Comm_copy_attr_function MPI_Type_copy_attr_function, MPI_Win_copy_attr_function,
    MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Type_delete_attr_function, MPI_Win_delete_attr_function,
    MPI_Delete_function;

typedef int MPI_Grequest_query_function(void *state, MPI_Status *status);
typedef int MPI_Grequest_free_function(void *state);
typedef int MPI_Grequest_cancel_function(void *state, int complete);

typedef int MPI_Datarep_conversion_function(void *memory, MPI_Datatype type, int count, void *file,
                                            MPI_Offset position, void *state);
typedef int MPI_Datarep_conversion_function_c(void *memory, MPI_Datatype type, MPI_Count count, void *file,
                                              MPI_Offset position, void *state);
typedef int MPI_Datarep_extent_function(MPI_Datatype type, MPI_Aint *extent, void *state);

/* MPICH's callbacks with a state of their own, which its C++ binding uses */
typedef void MPIX_User_function_x(void *in, void *in_out, MPI_Count count, MPI_Datatype type, void *state);
typedef void MPIX_Comm_errhandler_function_x(int handle, int code, void *state);
typedef void MPIX_File_errhandler_function_x(MPI_File handle, int code, void *state);
typedef MPIX_Comm_errhandler_function_x MPIX_Win_errhandler_function_x, MPIX_Session_errhandler_function_x;
typedef void MPIX_Destructor_function(void *state);

MPI_Copy_function MPIR_Dup_fn;
#define MPI_DUP_FN MPIR_Dup_fn
#define MPI_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_COMM_DUP_FN MPIR_Dup_fn
#define MPI_COMM_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_TYPE_DUP_FN MPIR_Dup_fn
#define MPI_TYPE_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_TYPE_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_WIN_DUP_FN MPIR_Dup_fn
#define MPI_WIN_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_WIN_NULL_DELETE_FN ((MPI_Delete_function *)0)

#define MPI_FILE_NULL ((MPI_File)0)
#define MPI_BOTTOM ((void *)0)
#define MPI_IN_PLACE ((void *)-1)
#define MPI_BUFFER_AUTOMATIC ((void *)-2)
#define MPI_STATUS_IGNORE ((MPI_Status *)1)
#define MPI_STATUSES_IGNORE ((MPI_Status *)1)
#define MPI_ERRCODES_IGNORE ((int *)0)
#define MPI_ARGV_NULL ((char **)0)
#define MPI_ARGVS_NULL ((char ***)0)
#define MPI_CONVERSION_FN_NULL ((MPI_Datarep_conversion_function *)0)
#define MPI_CONVERSION_FN_NULL_C ((MPI_Datarep_conversion_function_c *)0)
extern int *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;
extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

#endif
