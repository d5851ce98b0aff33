#include "shm/heap.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "shm/files.h"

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
    free(heap->retained.items);
}

static size_t first_from(const cr_extents *list, size_t offset) {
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
    size_t index = first_from(list, extent.offset);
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
        !resize(&heap->retained, capacity))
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
    size_t next = first_from(gaps, gap.offset);
    if (next < gaps->count && gaps->items[next].offset == gap.offset + gap.bytes)
        gap.bytes += take(gaps, next).bytes;
    if (next && gaps->items[next - 1].offset + gaps->items[next - 1].bytes == gap.offset)
        gaps->items[next - 1].bytes += gap.bytes;
    else
        insert(gaps, gap);
}

static bool child_reads(const cr_heap *heap, cr_extent block) {
    return heap->fork.lent && !cr_unlocked(heap->fd, block.offset, block.bytes);
}

static void free_retained(cr_heap *heap) {
    for (size_t index = heap->retained.count; index--;) {
        if (!child_reads(heap, heap->retained.items[index])) {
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
static void ask_for_huge_pages(const cr_heap *heap, char *data, size_t bytes) {
    for (char *page = data; page + CR_HUGE_PAGE <= data + bytes; page += CR_HUGE_PAGE) {
        if (!cr_reserve(heap->fd, (uint64_t)(page - heap->base), 1))
            return;
        *(volatile char *)page = 0;
        if (madvise(page, CR_HUGE_PAGE, MADV_COLLAPSE))
            return;
    }
}

void *cr_heap_allocate(cr_heap *heap, size_t bytes) {
    if (bytes > SIZE_MAX / 2 || !cr_memory_suffices(bytes))
        return NULL;
    bytes = cr_round_up(cr_max(bytes, 1), cr_page_bytes());
    pthread_mutex_lock(&heap->lock);
    char *data = carve(heap, bytes);
    pthread_mutex_unlock(&heap->lock);
    if (data)
        ask_for_huge_pages(heap, data, bytes);
    if (data && !cr_reserve(heap->fd, (uint64_t)(data - heap->base), bytes)) {
        cr_heap_free(heap, data);
        return NULL;
    }
    return data;
}

size_t cr_heap_block_bytes(cr_heap *heap, const void *data) {
    pthread_mutex_lock(&heap->lock);
    size_t bytes = heap->used.items[first_from(&heap->used, (size_t)((const char *)data - heap->base))].bytes;
    pthread_mutex_unlock(&heap->lock);
    return bytes;
}

void cr_heap_free(cr_heap *heap, void *data) {
    cr_extent block = {(size_t)((char *)data - heap->base), cr_heap_block_bytes(heap, data)};
    if (heap->fd < 0) { /* in a forked child */
        mmap(data, block.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        return;
    }
    bool retain = child_reads(heap, block);
    if (!retain)
        cr_discard(heap->fd, block.offset, block.bytes);
    pthread_mutex_lock(&heap->lock);
    take(&heap->used, first_from(&heap->used, block.offset));
    free_retained(heap);
    if (retain)
        insert(&heap->retained, block);
    else
        add_gap(&heap->gaps, block);
    pthread_mutex_unlock(&heap->lock);
}
