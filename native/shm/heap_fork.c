/* What a forked child gets of the heap.
 *
 * Shared pages are not copy-on-write, so the child would see its parent change or free them. It gets a copy
 * of each block instead. It maps the common blocks, and holds a lock on them that keeps the parent from
 * freeing their pages. A fork cannot be refused from here, so it also maps, privately, what memory has no
 * room for. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/heap.h"

static void lend(cr_heap *heap, cr_extent block) {
    if (heap->fork.fd < 0) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", heap->fd);
        heap->fork.fd = cr_open_file(path, O_RDWR);
    }
    heap->lent = true;
    cr_set_lock(heap->fork.fd, F_RDLCK, block.offset, block.bytes);
}

static char *copy_block(const cr_heap *heap, cr_extent block) {
    char *copy = cr_memory_suffices(block.bytes + block.bytes / 4)
                     ? mmap(NULL, block.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : MAP_FAILED;
    if (copy == MAP_FAILED)
        return NULL;
    if (block.bytes >= CR_HUGE_PAGE)
        madvise(copy, block.bytes, MADV_HUGEPAGE);
    /* Not memcpy: a block that another thread is just allocating may have no pages yet. */
    size_t done = 0;
    for (ssize_t got = 1; got > 0 && done < block.bytes; done += (size_t)got)
        got = pread(heap->fd, copy + done, block.bytes - done, (off_t)(block.offset + done));
    return copy;
}

static char *copy_of(const cr_heap *heap, size_t index) {
    return heap->fork.copies ? heap->fork.copies[index] : NULL;
}

void cr_heap_before_fork(cr_heap *heap) {
    pthread_mutex_lock(&heap->lock);
    heap->fork.copies = calloc(heap->used.count, sizeof(char *));
    heap->fork.fd = -1;
    size_t uncopied = 0;
    for (size_t index = 0; index < heap->used.count; index++) {
        cr_extent block = heap->used.items[index];
        bool common = cr_heap_is_common(heap, block);
        if (!common && heap->fork.copies && (heap->fork.copies[index] = copy_block(heap, block)))
            continue;
        lend(heap, block);
        uncopied += common ? 0 : block.bytes;
    }
    if (uncopied)
        dprintf(STDERR_FILENO,
                "collrt: there is no memory to copy %zu KiB of shared arrays for a forked child, "
                "which may see its parent's later writes to them\n",
                uncopied >> 10);
}

/* Block by block, since strict accounting would charge a private mapping of the whole window. A mapping keeps
 * the open file, and with it the locks. */
static void take_blocks(cr_heap *heap) {
    for (size_t index = 0; index < heap->used.count; index++) {
        cr_extent block = heap->used.items[index];
        char *data = heap->base + block.offset;
        if (copy_of(heap, index))
            mremap(copy_of(heap, index), block.bytes, block.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, data);
        else
            mmap(data, block.bytes, PROT_READ | PROT_WRITE,
                 (cr_heap_is_common(heap, block) ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED,
                 heap->fork.fd >= 0 ? heap->fork.fd : heap->fd, (off_t)block.offset);
    }
    close(heap->fd);
    heap->fd = -1;
}

void cr_heap_after_fork(cr_heap *heap, bool in_child) {
    if (in_child)
        take_blocks(heap);
    for (size_t index = 0; !in_child && index < heap->used.count; index++)
        if (copy_of(heap, index))
            munmap(copy_of(heap, index), heap->used.items[index].bytes);
    free(heap->fork.copies);
    if (heap->fork.fd >= 0)
        close(heap->fork.fd);
    pthread_mutex_unlock(&heap->lock);
}
