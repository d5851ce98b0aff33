/* Goes through the data of a datatype's items in order, as runs of bytes. */
#ifndef COLLRT_MPI_CURSOR_H
#define COLLRT_MPI_CURSOR_H

#include "mpi/datatypes/datatype.h"

/* `count` runs of `bytes`, the first at `offset` from the buffer's address and the others `stride` apart. */
typedef struct {
    MPI_Aint offset, stride;
    size_t bytes, count;
} runs;

/* Where a cursor is in some items of one nested type. */
typedef struct {
    const datatype *type;
    MPI_Aint origin; /* of the current item */
    MPI_Count items_left, repeat;
    const block *block;
} cursor_level;

#define CURSOR_LEVELS 8

/* It holds no resources, and a copy goes on by itself. */
typedef struct {
    const datatype *root;
    size_t position, end; /* in the packed data */
    bool by_scalar;
    const datatype *scalar; /* with by_scalar, what the last runs consist of */
    runs pending;
    size_t used; /* of the first pending run */
    /* A ring of the innermost levels. Outer ones are found again from `position`. */
    unsigned top, known;
    cursor_level levels[CURSOR_LEVELS];
} cursor;

/* Covers bytes [first, first + bytes) of the packed data of items that lie one extent apart. The cost of
 * getting there does not grow with `first`. */
void open_cursor(cursor *self, const datatype *type, size_t first, size_t bytes);
/* The same, but no run mixes two predefined types, or the two halves of a pair such as MPI_DOUBLE_INT. */
void open_scalar_cursor(cursor *self, const datatype *type, size_t first, size_t bytes);

/* Each gives the next data, at most `limit` bytes of it, or false at the end. Runs are never empty, and may
 * touch. */
bool next_runs(cursor *self, size_t limit, runs *result);
bool next_run(cursor *self, size_t limit, MPI_Aint *offset, size_t *bytes);

#endif
