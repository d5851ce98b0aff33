#include "python/memory/shared_block.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "python/memory/mapping.h"

block_home *home_new(void) {
    block_home *home = calloc(1, sizeof *home);
    if (home)
        home->references = 1;
    return home;
}

void home_release(block_home *home) {
    if (home && !--home->references)
        free(home);
}

static size_t capacity_for(size_t wanted) {
    return cr_round_up(cr_max(wanted + spare_for(wanted), 1), cr_page_bytes());
}

size_t shared_block_bytes(const size_t *wanted, int regions) {
    size_t bytes = 0;
    for (int region = 0; region < regions; region++)
        bytes += cr_round_up(capacity_for(wanted[region]), CR_HUGE_PAGE);
    return bytes;
}

/* Clearing the pages is most of a new block's cost, so the members share that out. */
static bool reserve_share(const shared_block *block, int fd, int rank, int size) {
    size_t share =
        block->regions ? block->capacity : cr_round_up(block->capacity / (size_t)size + 1, CR_HUGE_PAGE);
    size_t from = block->regions ? 0 : cr_min((size_t)rank * share, block->capacity),
           offset = block->start + from;
    return cr_reserve_mapped(fd, offset, block->file + offset, cr_min(share, block->capacity - from));
}

shared_block *shared_block_open(block_home *home, int fd, const size_t *wanted, bool regions, int rank,
                                int size) {
    int count = regions ? size : 1, own = regions ? rank : 0;
    shared_block *block = calloc(1, sizeof *block + (size_t)count * sizeof *block->starts);
    if (!block)
        return NULL;
    for (int region = 1; region < count; region++)
        block->starts[region] = block->starts[region - 1] + shared_block_bytes(&wanted[region - 1], 1);
    home->references++;
    block->home = home;
    block->id = home->blocks_made;
    block->regions = regions;
    block->process = getpid();
    block->file_bytes = shared_block_bytes(wanted, count);
    block->start = block->starts[own];
    block->capacity = capacity_for(block->used = wanted[own]);
    block->file = map_aligned(fd, 0, block->file_bytes, MAP_SHARED);
    block->view = map_aligned(fd, block->start, block->capacity, MAP_PRIVATE);
    if (block->file != MAP_FAILED && block->view != MAP_FAILED) {
        madvise(block->file, block->file_bytes, MADV_DONTDUMP);
        if (reserve_share(block, fd, rank, size))
            return block;
    }
    shared_block_close(block, false);
    return NULL;
}

void shared_block_close(shared_block *block, bool unseen) {
    /* Or a peer's result would keep this member's pages too. */
    if (block->regions && unseen && block->process == getpid())
        madvise(block->file + block->start, block->capacity, MADV_REMOVE);
    if (block->file != MAP_FAILED)
        munmap(block->file, block->file_bytes);
    if (block->view != MAP_FAILED)
        munmap(block->view, block->capacity);
    home_release(block->home);
    free(block);
}
