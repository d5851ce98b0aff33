/* A process's shared heap: an anonymous file, mapped as one window, whose pages peers can map too. */
#ifndef COLLRT_HEAP_H
#define COLLRT_HEAP_H

#include <pthread.h>

#include "shm/files.h"
#include "shm/system.h"

typedef struct {
    size_t offset, bytes;
} cr_extent;

/* Where another process of this user finds a block. */
typedef struct {
    char file[CR_ADDRESS_BYTES];
    uint64_t offset;
} cr_heap_address;

typedef struct {
    cr_extent *items; /* by offset */
    size_t count;
} cr_extents;

typedef struct {
    int fd;
    uint64_t inode;
    _Atomic(char *) base; /* NULL until the first allocation */
    size_t window_bytes;
    pthread_mutex_t lock;
    cr_extents used, gaps;
    cr_extents common;   /* the used blocks that forked children share */
    cr_extents retained; /* blocks that are freed here, but that another process still maps */
    size_t capacity;     /* of each list, so that freeing never allocates */
    _Atomic bool lent;   /* another process may hold a lock on some block */
    struct {
        char **copies; /* for each used block: the child's copy, or NULL if it maps the block */
        int fd;        /* the open of the file through which it does that */
    } fork;
} cr_heap;

/* The kernel answers a file that outgrows memory by killing a process, so ask first. */
bool cr_memory_suffices(size_t bytes);

/* Gives `bytes` of a file their pages, huge ones where possible. They are mapped at `data`. */
bool cr_reserve_mapped(int fd, uint64_t offset, char *data, size_t bytes);

bool cr_heap_open(cr_heap *heap);
void cr_heap_close(cr_heap *heap);
/* Zeroed whole pages, or NULL. */
void *cr_heap_allocate(cr_heap *heap, size_t bytes);
/* The same, but a forked child shares the block instead of getting a copy. Fills in its address. */
void *cr_heap_allocate_common(cr_heap *heap, size_t bytes, cr_heap_address *address);
/* Maps such a block of another process, or returns NULL. Forked children share the mapping, and the pages
 * stay until the last has called munmap. The owner must not free the block before this returns. */
void *cr_heap_map_common(const cr_heap_address *address, size_t bytes);
/* The size of the block that starts at `data`. */
size_t cr_heap_block_bytes(cr_heap *heap, const void *data);
/* Returns the pages to the system. */
void cr_heap_free(cr_heap *heap, void *data);
/* Around a fork. The child gets a copy of each block that is not common, and its heap is closed. */
void cr_heap_before_fork(cr_heap *heap);
void cr_heap_after_fork(cr_heap *heap, bool in_child);

/* The index of the first extent that starts at `offset` or later. */
size_t cr_extents_from(const cr_extents *list, size_t offset);

static inline bool cr_heap_is_common(const cr_heap *heap, cr_extent block) {
    size_t index = cr_extents_from(&heap->common, block.offset);
    return index < heap->common.count && heap->common.items[index].offset == block.offset;
}

static inline bool cr_heap_find(cr_heap *heap, const void *data, uint64_t *offset) {
    char *base = atomic_load_explicit(&heap->base, memory_order_acquire);
    *offset = (uintptr_t)data - (uintptr_t)base;
    return base && *offset < heap->window_bytes;
}

#endif
