/* How a derived datatype was asked for. Its layout is worked out from this, and MPI_Type_get_contents gives
 * it back. */
#ifndef COLLRT_MPI_RECIPE_H
#define COLLRT_MPI_RECIPE_H

#include "mpi/datatypes/datatype.h"

typedef enum { INTEGERS, ADDRESSES, LARGE_COUNTS, NUMBER_KINDS } number_kind;

/* One argument of a constructor: a number, or an array of them. */
typedef struct {
    number_kind kind;
    MPI_Count count;
    const void *values;
} argument;

#define MAX_ARGUMENTS 8

struct recipe {
    int combiner;
    argument arguments[MAX_ARGUMENTS]; /* in the constructor's order; the unused ones are empty */
    MPI_Count type_count;
    datatype *types[];
};

static inline MPI_Count value_at(argument list, MPI_Count index) {
    return list.kind == INTEGERS    ? ((const int *)list.values)[index]
           : list.kind == ADDRESSES ? ((const MPI_Aint *)list.values)[index]
                                    : ((const MPI_Count *)list.values)[index];
}

/* layout.c */

/* A new type that follows the recipe, with `parts` in place of its types. */
datatype *lay_out(const recipe *how, datatype *const *parts);
/* Releases its types too. */
void free_recipe(recipe *self);

#endif
