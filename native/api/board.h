/* The status board: a table that a launcher shares with its ranks, in an anonymous file of the launcher's.
 * It says how each rank ended, and whose loss it reported. With a descriptor of -1, nothing is recorded. */
#ifndef COLLRT_BOARD_H
#define COLLRT_BOARD_H

#include <stdbool.h>

typedef enum {
    CR_BOARD_RETURNCODE, /* by the launcher: the exit status, or minus the number of a signal */
    CR_BOARD_BLAMED,     /* by the rank: it failed only because this other rank went first */
    CR_BOARD_FIELDS
} cr_board_field;

void cr_board_write(int fd, int rank, cr_board_field field, int value);
/* Returns whether the field has been written. */
bool cr_board_read(int fd, int rank, cr_board_field field, int *value);
/* The lowest rank that has ended, or -1. */
int cr_board_first_ended(int fd, int size);
/* Records the blame, and reads the lost rank's return code. That lags behind a death, so with `died` it waits
 * a moment for it. */
bool cr_board_blame(int fd, int rank, int lost_rank, bool died, int *returncode);

#endif
