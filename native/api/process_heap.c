/* The one shared heap of this process, which all its sessions use. */
#include <stdlib.h>

#include "api/collrt.h"

/* A forked child keeps its ancestors' heaps, since it may hold arrays in them. */
typedef struct heap_link {
    cr_heap heap;
    struct heap_link *inherited;
} heap_link;

static _Atomic(heap_link *) heaps;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;

static cr_heap *own_heap(void) {
    heap_link *newest = atomic_load(&heaps);
    return newest && newest->heap.fd >= 0 ? &newest->heap : NULL;
}

static void before_fork(void) {
    pthread_mutex_lock(&creation_lock);
    if (own_heap())
        cr_heap_before_fork(own_heap());
}

static void after_fork(bool in_child) {
    if (own_heap())
        cr_heap_after_fork(own_heap(), in_child);
    pthread_mutex_unlock(&creation_lock);
}

static void in_parent(void) {
    after_fork(false);
}

static void in_child(void) {
    after_fork(true);
}

static void watch_for_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

cr_heap *cr_process_heap(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (own_heap())
        return own_heap();
    pthread_once(&once, watch_for_forks);
    pthread_mutex_lock(&creation_lock);
    heap_link *link = own_heap() ? NULL : malloc(sizeof *link);
    if (link && cr_heap_open(&link->heap)) {
        link->inherited = atomic_load(&heaps);
        atomic_store(&heaps, link);
    } else {
        free(link);
    }
    pthread_mutex_unlock(&creation_lock);
    return own_heap();
}

cr_heap *cr_heap_holding(const void *data) {
    uint64_t offset;
    heap_link *link = atomic_load(&heaps);
    while (link && !cr_heap_find(&link->heap, data, &offset))
        link = link->inherited;
    return link ? &link->heap : NULL;
}
