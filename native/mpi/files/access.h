/* One rank's part in a read or a write. */
#ifndef COLLRT_MPI_ACCESS_H
#define COLLRT_MPI_ACCESS_H

#include "mpi/files/file.h"

#define WINDOW_BYTES ((size_t)1 << 20) /* of a file, held in memory at a time */
#define CALL_BYTES 8192                /* can be copied in about the time of a system call */

/* Memory that grows, and loses its contents when it does. */
typedef struct {
    char *data;
    size_t bytes;
} area;

/* Runs at offsets in the file. */
typedef struct {
    runs *items;
    size_t count, capacity;
} run_list;

typedef struct {
    file *file;
    const char *name;
    bool writing;
    buffer data; /* in the file's representation; the end of the file shortens `bytes` */
    MPI_Offset position, low, high;
    MPI_Offset advanced; /* how far it has moved the individual file pointer */
    bool ascending;
    run_list list;
    area converted, packed, window, covered;
} file_access;

/* sieving.c */

bool reserve(area *self, size_t bytes);
void free_access(file_access *self);
/* Leaves out of a read what lies beyond the end of the file. */
bool stop_at_end(file_access *self);
/* Appends the runs of bytes [first, first + bytes) of the data to `list`. */
bool list_runs(file_access *self, size_t first, size_t bytes);
/* Where that part of the data is packed, or is to be read to; and then puts what was read in its place. */
char *open_part(file_access *self, size_t first, size_t bytes);
void close_part(file_access *self, size_t first, size_t bytes);
/* Moves between these runs of the file and their packed data. */
bool move_runs(file_access *self, const runs *items, size_t count, char *packed);
bool move_alone(file_access *self);

/* two_phase.c */

/* For a collective call, which a rank that is not `valid` fails for all. */
bool move_together(file_access *self, bool valid);

#endif
