#include "api/board.h"

#include <stdlib.h>
#include <unistd.h>

#include "shm/system.h"

#define RETURNCODE_WAIT (200 * CR_MILLISECOND)
#define POLL_MICROSECONDS 200

typedef struct {
    int32_t written, value;
} cell;

static off_t offset_of(int rank, cr_board_field field) {
    return ((off_t)rank * CR_BOARD_FIELDS + field) * (off_t)sizeof(cell);
}

/* The value is written before its flag and read after it, so a reader never sees half a record. */
void cr_board_write(int fd, int rank, cr_board_field field, int value) {
    cell entry = {1, value};
    off_t offset = offset_of(rank, field);
    if (pwrite(fd, &entry.value, sizeof entry.value, offset + (off_t)offsetof(cell, value)) > 0)
        (void)!pwrite(fd, &entry.written, sizeof entry.written, offset);
}

bool cr_board_read(int fd, int rank, cr_board_field field, int *value) {
    cell entry = {0};
    off_t offset = offset_of(rank, field);
    if (pread(fd, &entry.written, sizeof entry.written, offset) <= 0 || !entry.written ||
        pread(fd, &entry, sizeof entry, offset) != sizeof entry)
        return false;
    *value = entry.value;
    return true;
}

int cr_board_first_ended(int fd, int size) {
    cell(*table)[CR_BOARD_FIELDS] = calloc((size_t)size, sizeof *table);
    int rank = table && pread(fd, table, (size_t)size * sizeof *table, 0) > 0 ? 0 : size;
    while (rank < size && !table[rank][CR_BOARD_RETURNCODE].written)
        rank++;
    free(table);
    return rank < size ? rank : -1;
}

bool cr_board_blame(int fd, int rank, int lost_rank, bool died, int *returncode) {
    if (fd < 0 || lost_rank == rank)
        return false;
    cr_board_write(fd, rank, CR_BOARD_BLAMED, lost_rank);
    uint64_t start = cr_now();
    while (!cr_board_read(fd, lost_rank, CR_BOARD_RETURNCODE, returncode)) {
        uint64_t waited = cr_now() - start;
        if (!died || waited > RETURNCODE_WAIT)
            return false;
        usleep((useconds_t)(POLL_MICROSECONDS + waited / CR_MICROSECOND / 8));
    }
    return true;
}
