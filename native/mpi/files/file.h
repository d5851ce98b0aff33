/* File I/O (MPI 4.1, chapter 14).
 *
 * All ranks share one page cache, so the library caches nothing: a write is visible to all once it has
 * returned. */
#ifndef COLLRT_MPI_FILE_H
#define COLLRT_MPI_FILE_H

#include "mpi/communicators/communicator.h"
#include "mpi/datatypes/cursor.h"

#define OFFSET_LIMIT ((MPI_Offset)1 << 62)

/* The part of a file that a rank sees. A position counts the bytes of that part, without the holes. */
typedef struct {
    MPI_Offset displacement;
    datatype *etype, *filetype;
    const datatype *layout; /* the filetype as it lies in the file */
    MPI_Count unit;         /* the bytes of an etype in the file */
    bool external;
    char representation[MPI_MAX_DATAREP_STRING];
} view;

/* What a rank tells the others in a collective call. */
typedef struct {
    MPI_Offset failed, values[3];
} report;

typedef struct {
    object head;
    communicator *comm; /* its own */
    int descriptor, mode;
    bool readable; /* by the system's leave, whatever the mode */
    bool atomic;
    char *path; /* absolute */
    MPI_Info hints;
    view view;
    _Atomic MPI_Offset position;
    /* In rank 0's heap, or else rank 0's `unshared`. NULL if the system does not let this rank map it. */
    _Atomic MPI_Offset *shared_position, unshared;
    _Atomic bool moved_shared, unsynced; /* by this rank, since the last view and the last MPI_File_sync */
    pthread_mutex_t range_lock;
    struct {
        const char *name; /* of the call that began a split collective, until it is ended */
        size_t bytes;
    } split;
    report reports[]; /* of the last round */
} file;

static inline file *find_file(MPI_File handle) {
    return object_find(file_number(handle), FILE_KIND, MPI_ERR_FILE, "file");
}

#define FILE_RESULT(succeeded) RESULT(file_number(handle), succeeded)

static inline bool check_seekable(const file *self) {
    return !(self->mode & MPI_MODE_SEQUENTIAL) ||
           fail(MPI_ERR_UNSUPPORTED_OPERATION, "%s was opened with MPI_MODE_SEQUENTIAL", self->path);
}

static inline bool check_writable(const file *self) {
    return !(self->mode & MPI_MODE_RDONLY) ||
           fail(MPI_ERR_READ_ONLY, "%s was opened with MPI_MODE_RDONLY", self->path);
}

/* storage.c */

/* Records errno as the reason why this rank cannot `act` on the path. */
bool fail_on_path(const char *act, const char *path);
bool write_fully(file *self, const char *data, size_t bytes, MPI_Offset offset);
/* Lowers `*bytes` if the file ends first. */
bool read_fully(const file *self, char *data, size_t *bytes, MPI_Offset offset);
bool find_size(const file *self, MPI_Offset *size);
/* Keeps other writers of this library out of [low, high), and readers that lock too if `writing`. False,
 * with errno and no recorded error, if the system gives no lock. */
bool lock_range(file *self, MPI_Offset low, MPI_Offset high, bool writing);
void unlock_range(file *self);

/* agreement.c */

/* A round in which all ranks gather their reports. If one has not `succeeded`, all fail with its error. */
bool gather_reports(communicator *comm, const char *name, bool succeeded, report own, report *all);
bool share_report(file *self, const char *name, bool succeeded, report own);
bool agree(file *self, const char *name, bool succeeded);
/* Whether all ranks reported the same first two values, which are `what`. */
bool check_same(const report *all, int size, const char *what);

/* views.c */

void set_default_view(view *self);
void release_view(view *self);
/* The position of so many etypes. */
bool position_of(const view *self, MPI_Offset etypes, MPI_Offset *position);
/* Bounds for the offsets of so many bytes from a position on. They are exact if the data is `ascending`. */
bool find_range(const view *self, MPI_Offset position, size_t bytes, MPI_Offset *low, MPI_Offset *high,
                bool *ascending);
/* These two need positions that find_range has accepted. */
MPI_Offset offset_at(const view *self, MPI_Offset position);
/* Of so many bytes of ascending data, how many lie before `offset`. */
size_t bytes_before(const view *self, MPI_Offset position, size_t bytes, MPI_Offset offset);

/* pointers.c */

/* Moves the shared file pointer on, and gives where it was. */
bool advance_shared(file *self, size_t bytes, MPI_Offset *position);

#endif
