/* An MPI_Op, resolved for one datatype. */
#ifndef COLLRT_MPI_OPERATOR_H
#define COLLRT_MPI_OPERATOR_H

#include "mpi/datatypes/datatype.h"

typedef struct user_op user_op;

/* A kernel for packed data, or else the program's function. */
typedef struct {
    cr_reduce_fn *kernel;
    user_op *user;
    const char *name;
    int code; /* what the ranks must agree on; a cr_reduction if the core has the kernel */
} reducer;

bool find_reducer(reducer *self, MPI_Op handle, const datatype *type);
/* The scratch memory that `combine_items` needs for so many items. */
size_t reducer_scratch_bytes(const reducer *self, const datatype *type, MPI_Count count);
/* Replaces `right` with `left op right`. Both hold `count` packed items. */
void combine_items(const reducer *self, datatype *type, MPI_Count count, char *left, char *right,
                   char *scratch);

#endif
