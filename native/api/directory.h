/* The directory of groups: which region of the arena each group has.
 *
 * The first member to open a group takes an entry, and the last to close it frees the entry, so neither waits
 * for another member. Only taking an entry needs a lock. The kernel drops that lock when its holder dies, and
 * an entry appears with one final store, so a death at any point leaves the table sound. */
#ifndef COLLRT_DIRECTORY_H
#define COLLRT_DIRECTORY_H

#include "api/collrt.h"

#define CR_DIRECTORY_BYTES (16 * (CR_MAX_GROUPS + 1))
#define CR_WORLD_ENTRY (-1) /* the world has the first region, and needs no entry */

typedef struct {
    struct cr_directory_table *table; /* at the start of the arena */
    int fd;
    uint64_t world_offset, stride;
    pthread_mutex_t lock; /* threads share the open file, and with it the file's lock */
} cr_directory;

bool cr_directory_open(cr_directory *directory, const cr_engine *engine);
void cr_directory_close(cr_directory *directory);
/* Finds the group's entry, or takes one for it. Each of the `members` must release it. */
bool cr_directory_acquire(cr_directory *directory, uint64_t id, int members, uint64_t timeout, int *entry,
                          cr_error *error);
void cr_directory_release(cr_directory *directory, int entry);

static inline uint64_t cr_directory_offset(const cr_directory *directory, int entry) {
    return directory->world_offset + (uint64_t)(entry + 1) * directory->stride;
}

#endif
