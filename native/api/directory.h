/* The directory of groups: which region of the arena each group has.
 *
 * The first member to open a group takes an entry, and the last to close it gives the entry up, so neither
 * waits for another member. A region that was little used stays warm: it keeps its pages, and the next group
 * with the same members takes it without a system call. model/directory.pml checks the protocol.
 *
 * Only taking an entry needs the lock, which is taken from a holder that has died. An entry appears with one
 * final store, so a death at any point leaves the table sound. */
#ifndef COLLRT_DIRECTORY_H
#define COLLRT_DIRECTORY_H

#include "api/collrt.h"
#include "engine/engine.h"

#define CR_WORLD_ENTRY (-1) /* the world has the first region, and needs no entry */

typedef struct {
    struct cr_directory_table *table;
    cr_job *job;
    uint64_t world_offset, stride;
    _Atomic uint32_t departures, deaths; /* as last counted */
} cr_directory;

bool cr_directory_open(cr_directory *directory, cr_engine *engine);
void cr_directory_close(cr_directory *directory);
/* Finds the group's entry, or takes one for it. Each member must release it. */
bool cr_directory_acquire(cr_directory *directory, uint64_t id, const int *world_ranks, int size,
                          uint64_t timeout, int *entry, cr_error *error);
/* For a member that has left the channel. */
void cr_directory_release(cr_directory *directory, int entry, cr_channel *channel);
/* Changes whenever the entry's region loses its pages. */
uint32_t cr_directory_generation(const cr_directory *directory, int entry);
/* False if this rank has the group open or has yet to open it. True for an id that no group has. */
bool cr_directory_was_closed(const cr_directory *directory, uint64_t id);

static inline uint64_t cr_directory_offset(const cr_directory *directory, int entry) {
    return directory->world_offset + (uint64_t)(entry + 1) * directory->stride;
}

#endif
