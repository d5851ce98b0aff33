/* Handles and statuses in other languages (MPI 4.1, section 19.3), the datatype calls of MPI 1, and MPICH's
 * questions about GPUs. */
#include "mpi/base/objects.h"

/* libmpifort sets these when it is loaded. */
API MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
static MPI_F08_status no_status, no_statuses;
API MPI_F08_status *MPI_F08_STATUS_IGNORE = &no_status, *MPI_F08_STATUSES_IGNORE = &no_statuses;

#define SAME_IN_FORTRAN(Kind)                                                                                \
    API MPI_Fint MPI_##Kind##_c2f(int handle) {                                                              \
        return handle;                                                                                       \
    }                                                                                                        \
    ALIAS(MPI_##Kind##_f2c, MPI_##Kind##_c2f);                                                               \
    ALIAS(MPI_##Kind##_toint, MPI_##Kind##_c2f);                                                             \
    ALIAS(MPI_##Kind##_fromint, MPI_##Kind##_c2f)

SAME_IN_FORTRAN(Comm);
SAME_IN_FORTRAN(Errhandler);
SAME_IN_FORTRAN(Group);
SAME_IN_FORTRAN(Info);
SAME_IN_FORTRAN(Message);
SAME_IN_FORTRAN(Op);
SAME_IN_FORTRAN(Request);
SAME_IN_FORTRAN(Session);
SAME_IN_FORTRAN(Type);
SAME_IN_FORTRAN(Win);

API MPI_Fint MPI_File_c2f(MPI_File file) {
    return file ? file_number(file) : 0;
}

API MPI_File MPI_File_f2c(MPI_Fint file) {
    return file_handle(file);
}

ALIAS(MPI_File_toint, MPI_File_c2f);
ALIAS(MPI_File_fromint, MPI_File_f2c);

/* A status is the same five integers in every language. */
#define COPY_STATUS(name, From, To)                                                                          \
    API int MPI_Status_##name(const From *from, To *to) {                                                    \
        memcpy(to, from, sizeof(MPI_Status));                                                                \
        return MPI_SUCCESS;                                                                                  \
    }

COPY_STATUS(c2f08, MPI_Status, MPI_F08_status)
COPY_STATUS(f082c, MPI_F08_status, MPI_Status)
COPY_STATUS(f2f08, MPI_Fint, MPI_F08_status)
COPY_STATUS(f082f, MPI_F08_status, MPI_Fint)

API int MPI_Address(void *location, MPI_Aint *address) {
    return MPI_Get_address(location, address);
}

API int MPI_Type_hvector(int count, int length, MPI_Aint stride, MPI_Datatype old, MPI_Datatype *new) {
    return MPI_Type_create_hvector(count, length, stride, old, new);
}

API int MPI_Type_hindexed(int count, int lengths[], MPI_Aint offsets[], MPI_Datatype old, MPI_Datatype *new) {
    return MPI_Type_create_hindexed(count, lengths, offsets, old, new);
}

API int MPI_Type_struct(int count, int lengths[], MPI_Aint offsets[], MPI_Datatype old[], MPI_Datatype *new) {
    return MPI_Type_create_struct(count, lengths, offsets, old, new);
}

API int MPI_Type_extent(MPI_Datatype type, MPI_Aint *extent) {
    return MPI_Type_get_extent(type, &(MPI_Aint){0}, extent);
}

API int MPI_Type_lb(MPI_Datatype type, MPI_Aint *bound) {
    return MPI_Type_get_extent(type, bound, &(MPI_Aint){0});
}

API int MPI_Type_ub(MPI_Datatype type, MPI_Aint *bound) {
    MPI_Aint lower = 0, extent = 0;
    int code = MPI_Type_get_extent(type, &lower, &extent);
    *bound = lower + extent;
    return code;
}

API int MPIX_Query_cuda_support(void) {
    return false;
}

ALIAS(MPIX_Query_hip_support, MPIX_Query_cuda_support);
ALIAS(MPIX_Query_ze_support, MPIX_Query_cuda_support);

API int MPIX_GPU_query_support(UNUSED int kind, int *supported) {
    *supported = false;
    return MPI_SUCCESS;
}
