/* Anonymous files that other processes of this user open through /proc, and locks on their bytes.
 *
 * Such a file has no name, so it cannot leak. Failures return -1 or false and leave errno set. */
#ifndef COLLRT_FILES_H
#define COLLRT_FILES_H

#include <stdbool.h>
#include <stddef.h>

#define CR_ADDRESS_BYTES 96

/* Both give a descriptor that closes on exec and is above 2. A program may have closed its standard
 * descriptors, and a library that logs to one would then write into our memory. */
int cr_create_file(const char *label);
int cr_open_file(const char *path, int flags);

/* "pid:fd:device:inode", valid while this process keeps `fd` open. */
void cr_file_address(int fd, char address[CR_ADDRESS_BYTES]);
/* A new open of the file at that address. */
int cr_open_address(const char *address, int flags);

/* Reads the start of a small file, such as one in /proc, and ends it with a zero. Returns the length. */
__attribute__((format(printf, 3, 4))) size_t cr_read_text(char *text, size_t bytes, const char *path_format,
                                                          ...);

/* A lock belongs to one open of a file, and the kernel drops it when the process dies. Byte 0 guards the
 * file's contents. Rank r holds byte r + 1 for as long as it lives. */
#define CR_GUARD_BYTE 0

static inline int cr_rank_byte(int rank) {
    return rank + 1;
}

/* `type` is F_WRLCK, F_RDLCK or F_UNLCK. Never waits. */
bool cr_set_lock(int fd, short type, size_t start, size_t bytes);
/* Whether no other open of the file has a lock there. */
bool cr_unlocked(int fd, size_t start, size_t bytes);

#endif
