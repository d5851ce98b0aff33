/* What a forked child gets of the heap.
 *
 * Shared pages are not copy-on-write, so the child would see its parent change or free them. It gets a copy
 * of the blocks instead, up to a limit that keeps forks quick. It maps the other blocks privately, and holds
 * a lock on them that keeps the parent from freeing their pages. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/files.h"
#include "shm/heap.h"

#define MOST_COPIED_BYTES ((size_t)256 << 20)

/* Parent and child go through the blocks in the same order, and so choose the same ones. */
static bool is_copied(cr_extent block, size_t copied_so_far, size_t limit) {
    return block.bytes <= limit - copied_so_far;
}

static void lend(cr_heap *heap, cr_extent block) {
    if (heap->fork.fd < 0) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", heap->fd);
        heap->fork.fd = cr_open_file(path, O_RDONLY);
    }
    heap->fork.lent = true;
    cr_set_lock(heap->fork.fd, F_RDLCK, block.offset, block.bytes);
}

void cr_heap_before_fork(cr_heap *heap) {
    pthread_mutex_lock(&heap->lock);
    const cr_extent *blocks = heap->used.items;
    size_t total = 0;
    for (size_t index = 0; index < heap->used.count; index++)
        total += is_copied(blocks[index], total, MOST_COPIED_BYTES) ? blocks[index].bytes : 0;
    heap->fork.copies = total && cr_memory_suffices(2 * total)
                            ? mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                            : MAP_FAILED;
    heap->fork.copied_bytes = heap->fork.copies == MAP_FAILED ? 0 : total;
    heap->fork.fd = -1;
    for (size_t index = 0, done = 0; index < heap->used.count; index++) {
        cr_extent block = blocks[index];
        if (!is_copied(block, done, heap->fork.copied_bytes)) {
            lend(heap, block);
            continue;
        }
        /* Not memcpy: a block that another thread is just allocating may have no pages yet. */
        (void)!pread(heap->fd, heap->fork.copies + done, block.bytes, (off_t)block.offset);
        done += block.bytes;
    }
}

/* Block by block, since strict accounting would charge a private mapping of the whole window. A mapping keeps
 * the open file, and with it the locks. */
static void make_private(cr_heap *heap) {
    for (size_t index = 0, done = 0; index < heap->used.count; index++) {
        cr_extent block = heap->used.items[index];
        char *data = heap->base + block.offset;
        if (is_copied(block, done, heap->fork.copied_bytes)) {
            mremap(heap->fork.copies + done, block.bytes, block.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, data);
            done += block.bytes;
        } else {
            mmap(data, block.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED,
                 heap->fork.fd >= 0 ? heap->fork.fd : heap->fd, (off_t)block.offset);
        }
    }
    close(heap->fd);
    heap->fd = -1;
}

void cr_heap_after_fork(cr_heap *heap, bool in_child) {
    if (in_child)
        make_private(heap);
    else if (heap->fork.copied_bytes)
        munmap(heap->fork.copies, heap->fork.copied_bytes);
    if (heap->fork.fd >= 0)
        close(heap->fork.fd);
    pthread_mutex_unlock(&heap->lock);
}
