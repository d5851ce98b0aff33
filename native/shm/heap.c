#include "shm/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* from Linux 6.1; earlier ones refuse it */
#endif

bool cr_heap_open(cr_heap *heap) {
    *heap = (cr_heap){.fd = cr_create_file("collrt-heap"), .lock = PTHREAD_MUTEX_INITIALIZER};
    struct stat status;
    if (heap->fd < 0 || fstat(heap->fd, &status))
        return false;
    heap->inode = status.st_ino;
    return true;
}

void cr_heap_close(cr_heap *heap) {
    if (heap->base)
        munmap(heap->base, heap->window_bytes);
    close(heap->fd);
    free(heap->used.items);
    free(heap->gaps.items);
    free(heap->common.items);
    free(heap->retained.items);
}

size_t cr_extents_from(const cr_extents *list, size_t offset) {
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (list->items[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(cr_extents *list, cr_extent extent) {
    if (!extent.bytes)
        return;
    size_t index = cr_extents_from(list, extent.offset);
    memmove(list->items + index + 1, list->items + index, (list->count++ - index) * sizeof extent);
    list->items[index] = extent;
}

static cr_extent take(cr_extents *list, size_t index) {
    cr_extent extent = list->items[index];
    memmove(list->items + index, list->items + index + 1, (--list->count - index) * sizeof extent);
    return extent;
}

static bool resize(cr_extents *list, size_t capacity) {
    cr_extent *items = realloc(list->items, capacity * sizeof *items);
    if (items)
        list->items = items;
    return items != NULL;
}

static bool make_room(cr_heap *heap) {
    /* There is at most one more gap than there are blocks. */
    if (heap->used.count + heap->retained.count + 2 <= heap->capacity)
        return true;
    size_t capacity = 2 * heap->capacity + 16;
    if (!resize(&heap->used, capacity) || !resize(&heap->gaps, capacity) ||
        !resize(&heap->common, capacity) || !resize(&heap->retained, capacity))
        return false;
    heap->capacity = capacity;
    return true;
}

/* Twice the machine's memory leaves room for gaps; under a limit on address space, take a part of that. */
static bool map_window(cr_heap *heap) {
    struct sysinfo machine;
    struct rlimit limit;
    sysinfo(&machine);
    getrlimit(RLIMIT_AS, &limit);
    size_t bytes = cr_min(2 * (machine.totalram + machine.totalswap) * machine.mem_unit, limit.rlim_cur / 4);
    for (; bytes > CR_HUGE_PAGE; bytes /= 2) {
        heap->window_bytes = cr_round_up(bytes, CR_HUGE_PAGE);
        char *base = cr_map(heap->fd, 0, heap->window_bytes);
        if (base) {
            madvise(base, heap->window_bytes, MADV_DOFORK);
            insert(&heap->gaps, (cr_extent){0, heap->window_bytes});
            atomic_store_explicit(&heap->base, base, memory_order_release);
            return true;
        }
    }
    return false;
}

bool cr_memory_suffices(size_t bytes) {
    FILE *file = bytes >= ((size_t)16 << 20) ? fopen("/proc/meminfo", "re") : NULL;
    if (!file)
        return true;
    char line[128];
    size_t kib, available = 0;
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "MemAvailable: %zu", &kib) == 1 || sscanf(line, "SwapFree: %zu", &kib) == 1)
            available += kib << 10;
    fclose(file);
    return bytes <= available;
}

static void add_gap(cr_extents *gaps, cr_extent gap) {
    size_t next = cr_extents_from(gaps, gap.offset);
    if (next < gaps->count && gaps->items[next].offset == gap.offset + gap.bytes)
        gap.bytes += take(gaps, next).bytes;
    if (next && gaps->items[next - 1].offset + gaps->items[next - 1].bytes == gap.offset)
        gaps->items[next - 1].bytes += gap.bytes;
    else
        insert(gaps, gap);
}

static bool is_lent(const cr_heap *heap, cr_extent block) {
    return heap->lent && !cr_unlocked(heap->fd, block.offset, block.bytes);
}

static void free_retained(cr_heap *heap) {
    for (size_t index = heap->retained.count; index--;) {
        if (!is_lent(heap, heap->retained.items[index])) {
            cr_extent block = take(&heap->retained, index);
            cr_discard(heap->fd, block.offset, block.bytes);
            add_gap(&heap->gaps, block);
        }
    }
}

static char *carve(cr_heap *heap, size_t bytes) {
    free_retained(heap);
    if (!make_room(heap) || (!heap->base && !map_window(heap)))
        return NULL;
    size_t alignment = bytes >= CR_HUGE_PAGE ? CR_HUGE_PAGE : 1;
    for (size_t index = 0; index < heap->gaps.count; index++) {
        cr_extent gap = heap->gaps.items[index];
        size_t start = cr_round_up(gap.offset, alignment), end = gap.offset + gap.bytes;
        if (start + bytes > end)
            continue;
        take(&heap->gaps, index);
        insert(&heap->gaps, (cr_extent){gap.offset, start - gap.offset});
        insert(&heap->gaps, (cr_extent){start + bytes, end - start - bytes});
        insert(&heap->used, (cr_extent){start, bytes});
        return heap->base + start;
    }
    return NULL;
}

/* NumPy's large arrays get huge pages, and shared memory usually only does on this request. It needs a
 * page to start from. */
static void ask_for_huge_pages(int fd, uint64_t offset, char *data, size_t bytes) {
    for (size_t done = 0; done + CR_HUGE_PAGE <= bytes; done += CR_HUGE_PAGE) {
        if (!cr_reserve(fd, offset + done, 1))
            return;
        *(volatile char *)(data + done) = 0;
        if (madvise(data + done, CR_HUGE_PAGE, MADV_COLLAPSE))
            return;
    }
}

bool cr_reserve_mapped(int fd, uint64_t offset, char *data, size_t bytes) {
    ask_for_huge_pages(fd, offset, data, bytes);
    return cr_reserve(fd, offset, bytes);
}

void *cr_heap_allocate(cr_heap *heap, size_t bytes) {
    if (bytes > SIZE_MAX / 2 || !cr_memory_suffices(bytes))
        return NULL;
    bytes = cr_round_up(cr_max(bytes, 1), cr_page_bytes());
    pthread_mutex_lock(&heap->lock);
    char *data = carve(heap, bytes);
    pthread_mutex_unlock(&heap->lock);
    if (data && !cr_reserve_mapped(heap->fd, (uint64_t)(data - heap->base), data, bytes)) {
        cr_heap_free(heap, data);
        return NULL;
    }
    return data;
}

void *cr_heap_allocate_common(cr_heap *heap, size_t bytes, cr_heap_address *address) {
    char *data = cr_heap_allocate(heap, bytes);
    if (!data)
        return NULL;
    cr_extent block = {(size_t)(data - heap->base), cr_heap_block_bytes(heap, data)};
    pthread_mutex_lock(&heap->lock);
    insert(&heap->common, block);
    pthread_mutex_unlock(&heap->lock);
    heap->lent = true;
    *address = (cr_heap_address){.offset = block.offset};
    cr_file_address(heap->fd, address->file);
    return data;
}

/* A mapping keeps the open file, and with it the lock. */
void *cr_heap_map_common(const cr_heap_address *address, size_t bytes) {
    int fd = cr_open_address(address->file, O_RDWR);
    if (fd < 0)
        return NULL;
    void *data = cr_set_lock(fd, F_RDLCK, address->offset, bytes)
                     ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)address->offset)
                     : MAP_FAILED;
    close(fd);
    return data == MAP_FAILED ? NULL : data;
}

size_t cr_heap_block_bytes(cr_heap *heap, const void *data) {
    pthread_mutex_lock(&heap->lock);
    size_t bytes =
        heap->used.items[cr_extents_from(&heap->used, (size_t)((const char *)data - heap->base))].bytes;
    pthread_mutex_unlock(&heap->lock);
    return bytes;
}

CR_NOINLINE void cr_heap_free(cr_heap *heap, void *data) {
    cr_extent block = {(size_t)((char *)data - heap->base), cr_heap_block_bytes(heap, data)};
    if (heap->fd < 0) { /* in a forked child */
        mmap(data, block.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        return;
    }
    bool retain = is_lent(heap, block);
    if (!retain)
        cr_discard(heap->fd, block.offset, block.bytes);
    pthread_mutex_lock(&heap->lock);
    take(&heap->used, cr_extents_from(&heap->used, block.offset));
    if (cr_heap_is_common(heap, block))
        take(&heap->common, cr_extents_from(&heap->common, block.offset));
    free_retained(heap);
    if (retain)
        insert(&heap->retained, block);
    else
        add_gap(&heap->gaps, block);
    pthread_mutex_unlock(&heap->lock);
}
