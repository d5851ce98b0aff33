/* The MPI functions that test_mpi.c calls. The library ships no header: programs use MPICH's. */
#ifndef COLLRT_TEST_MPI_PROTOTYPES_H
#define COLLRT_TEST_MPI_PROTOTYPES_H

#include "mpi/base/abi.h"

#define DATA int, MPI_Datatype
#define ENVELOPE int, int, MPI_Comm

int MPI_Init_thread(int *, char ***, int, int *), MPI_Finalize(void), MPI_Abort(MPI_Comm, int);
int MPI_Error_class(int, int *), MPI_Error_string(int, char *, int *);
int MPI_Comm_rank(MPI_Comm, int *), MPI_Comm_size(MPI_Comm, int *);
int MPI_Comm_set_errhandler(MPI_Comm, MPI_Errhandler);
int MPI_Comm_dup(MPI_Comm, MPI_Comm *), MPI_Comm_split(MPI_Comm, int, int, MPI_Comm *);
int MPI_Comm_free(MPI_Comm *), MPI_Comm_group(MPI_Comm, MPI_Group *), MPI_Group_free(MPI_Group *);
int MPI_Comm_create_group(MPI_Comm, MPI_Group, int, MPI_Comm *);
int MPI_Intercomm_create(MPI_Comm, int, MPI_Comm, int, int, MPI_Comm *);
int MPI_Intercomm_merge(MPI_Comm, int, MPI_Comm *);
int MPI_Cart_create(MPI_Comm, int, const int *, const int *, int, MPI_Comm *);
int MPI_Dist_graph_create(MPI_Comm, int, const int *, const int *, const int *, const int *, MPI_Info, int,
                          MPI_Comm *);
int MPI_Comm_create_keyval(MPI_Comm_copy_attr_function *, MPI_Comm_delete_attr_function *, int *, void *);
int MPI_Comm_free_keyval(int *), MPI_Comm_set_attr(MPI_Comm, int, void *);
int MPIR_Dup_fn(MPI_Comm, int, void *, void *, void *, int *);

int MPI_Type_vector(int, int, int, MPI_Datatype, MPI_Datatype *);
int MPI_Type_create_subarray(int, const int *, const int *, const int *, int, MPI_Datatype, MPI_Datatype *);
int MPI_Type_create_struct(int, const int *, const MPI_Aint *, const MPI_Datatype *, MPI_Datatype *);
int MPI_Type_commit(MPI_Datatype *), MPI_Type_free(MPI_Datatype *);
int MPI_Get_count(const MPI_Status *, MPI_Datatype, int *);
int MPI_Get_elements(const MPI_Status *, MPI_Datatype, int *);
int MPI_Op_create(MPI_User_function *, int, MPI_Op *), MPI_Op_free(MPI_Op *);

int MPI_Send(const void *, DATA, ENVELOPE), MPI_Bsend(const void *, DATA, ENVELOPE);
int MPI_Recv(void *, DATA, ENVELOPE, MPI_Status *), MPI_Irecv(void *, DATA, ENVELOPE, MPI_Request *);
int MPI_Isend(const void *, DATA, ENVELOPE, MPI_Request *);
int MPI_Issend(const void *, DATA, ENVELOPE, MPI_Request *);
int MPI_Send_init(const void *, DATA, ENVELOPE, MPI_Request *), MPI_Start(MPI_Request *);
int MPI_Sendrecv_replace(void *, DATA, int, int, ENVELOPE, MPI_Status *);
int MPI_Mprobe(ENVELOPE, MPI_Message *, MPI_Status *), MPI_Mrecv(void *, DATA, MPI_Message *, MPI_Status *);
int MPI_Buffer_attach(void *, int), MPI_Buffer_detach(void *, int *);
int MPI_Wait(MPI_Request *, MPI_Status *), MPI_Waitall(int, MPI_Request *, MPI_Status *);
int MPI_Waitany(int, MPI_Request *, int *, MPI_Status *), MPI_Request_free(MPI_Request *);
int MPI_Cancel(MPI_Request *), MPI_Test_cancelled(const MPI_Status *, int *);

int MPI_Barrier(MPI_Comm), MPI_Bcast(void *, DATA, int, MPI_Comm);
int MPI_Allreduce(const void *, void *, DATA, MPI_Op, MPI_Comm);
int MPI_Iallreduce(const void *, void *, DATA, MPI_Op, MPI_Comm, MPI_Request *);
int MPI_Exscan(const void *, void *, DATA, MPI_Op, MPI_Comm);
int MPI_Reduce(const void *, void *, DATA, MPI_Op, int, MPI_Comm);
int MPI_Reduce_scatter(const void *, void *, const int *, MPI_Datatype, MPI_Op, MPI_Comm);
int MPI_Allgather(const void *, DATA, void *, DATA, MPI_Comm);
int MPI_Alltoall(const void *, DATA, void *, DATA, MPI_Comm);
int MPI_Neighbor_alltoall(const void *, DATA, void *, DATA, MPI_Comm);

int MPI_Win_allocate_shared(MPI_Aint, int, MPI_Info, MPI_Comm, void *, MPI_Win *), MPI_Win_free(MPI_Win *);
int MPI_Win_shared_query(MPI_Win, int, MPI_Aint *, int *, void *), MPI_Win_fence(int, MPI_Win);
int MPI_Win_lock(int, int, int, MPI_Win), MPI_Win_unlock(int, MPI_Win);
int MPI_Win_create(void *, MPI_Aint, int, MPI_Info, MPI_Comm, MPI_Win *);

#endif
