/* The memory of results and buffers, and the one cache of it. A fresh block costs a page fault for each page,
 * which more than doubles a large call's time, so some freed ones are kept. Nothing here needs the GIL or
 * raises. */
#ifndef COLLRT_PYTHON_MEMORY_BLOCKS_H
#define COLLRT_PYTHON_MEMORY_BLOCKS_H

#include "python/memory/shared_block.h"

#define BLOCK_HEADER_BYTES 64 /* before every block; it keeps a large one on a cache line */

char *block_allocate(size_t bytes);
/* A block in the shared heap, which peers use in place. */
char *buffer_allocate(size_t bytes);
/* Each takes NULL, or a block of any kind. */
typedef enum { KEEP, KEEP_IF_ROOM, DISCARD } block_fate;
void block_release(char *block, block_fate fate);
static inline void block_free(char *block) {
    block_release(block, KEEP);
}
size_t block_capacity(const char *block);
bool block_is_shared(const char *block);
void drop_buffers(void);

/* Takes out of the cache up to `most` of the home's blocks that have from `least` to `largest` bytes, the
 * latest first, and returns how many. Each goes to shared_block_put_back or shared_block_use. */
int shared_blocks_take(block_home *home, bool regions, size_t least, size_t largest, shared_block **found,
                       int most);
void shared_block_put_back(shared_block *block);
/* Gives the caller a reference to a block that is new or was taken. */
void shared_block_use(shared_block *block);
void shared_block_release(shared_block *block);
bool shared_blocks_have_room(void);
/* Makes `bytes` at `offset` in the member's region a block of its own. Its header goes before that. */
char *shared_block_cut(shared_block *block, size_t offset, size_t bytes);
/* Frees the home's idle blocks, and keeps none from now on. */
void home_close(block_home *home);

void blocks_init(void);

#endif
