/* A process's shared heap: an anonymous file, mapped as one window, whose pages peers can map too. */
#ifndef COLLRT_HEAP_H
#define COLLRT_HEAP_H

#include <pthread.h>

#include "shm/system.h"

typedef struct {
    size_t offset, bytes;
} cr_extent;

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
    cr_extents retained; /* blocks that are freed here, but that a forked child still reads */
    size_t capacity;     /* of each list, so that freeing never allocates */
    struct {
        char *copies; /* during a fork: of the blocks that the child gets a copy of */
        size_t copied_bytes;
        int fd;            /* during a fork: the open of the file through which it maps the others */
        _Atomic bool lent; /* some child has mapped blocks */
    } fork;
} cr_heap;

/* The kernel answers a file that outgrows memory by killing a process, so ask first. */
bool cr_memory_suffices(size_t bytes);

bool cr_heap_open(cr_heap *heap);
void cr_heap_close(cr_heap *heap);
/* Zeroed whole pages, or NULL. */
void *cr_heap_allocate(cr_heap *heap, size_t bytes);
/* The size of the block that starts at `data`. */
size_t cr_heap_block_bytes(cr_heap *heap, const void *data);
/* Returns the pages to the system. */
void cr_heap_free(cr_heap *heap, void *data);
/* Around a fork. The child gets the blocks as private memory, and its heap is closed. */
void cr_heap_before_fork(cr_heap *heap);
void cr_heap_after_fork(cr_heap *heap, bool in_child);

static inline bool cr_heap_find(cr_heap *heap, const void *data, uint64_t *offset) {
    char *base = atomic_load_explicit(&heap->base, memory_order_acquire);
    *offset = (uintptr_t)data - (uintptr_t)base;
    return base && *offset < heap->window_bytes;
}

#endif
