/* The named file in /dev/shm through which the ranks of a job find each other.
 *
 * Every process that uses a segment holds a shared lock on its guard byte. Whoever gets the exclusive lock
 * therefore knows that the segment is new, or left over from a job that was killed while it was joining. */
#ifndef COLLRT_SEGMENT_H
#define COLLRT_SEGMENT_H

#include "api/collrt.h"

#define CR_SHM_FOLDER "/dev/shm"
#define CR_SEGMENT_PATH_BYTES 64

/* The start of the path of each of this user's segments. Returns its length. */
int cr_segment_prefix(char path[CR_SEGMENT_PATH_BYTES]);
void cr_segment_path(const cr_placement *placement, cr_binding binding, char path[CR_SEGMENT_PATH_BYTES]);
/* Opens or creates the segment, and checks that it is this user's alone. Returns -1 on failure. */
int cr_segment_open(const char *path, cr_error *error);
/* Whether the segment still has its name. */
bool cr_segment_linked(int fd);
/* Removes the segment unless some process is using it. */
void cr_segment_remove_if_unused(const char *path);
/* The same for all of this user's segments. */
void cr_segment_sweep(void);

#endif
