/* The table from handles to objects, reference counts, and objects' names.
 *
 * A handle holds two marker bits, its kind and an index. The table grows by pages that never move, so a
 * look-up takes no lock. */
#include "mpi/base/objects.h"

#include <stdio.h>

#define ALLOCATED 0xc0000000u
#define INDEX_MASK 0x03ffffffu
#define PAGE_ENTRIES 8192

typedef struct {
    _Atomic(object *) occupant;
    unsigned next_free; /* 0 ends the list, so that index is never used */
} entry;

pthread_mutex_t object_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(entry *) pages[(INDEX_MASK + 1) / PAGE_ENTRIES];
static unsigned first_free, first_unused = 1;

static entry *entry_at(unsigned index) {
    entry *page = atomic_load_explicit(&pages[index / PAGE_ENTRIES], memory_order_acquire);
    return page ? &page[index % PAGE_ENTRIES] : NULL;
}

/* Returns 0 on failure. */
static unsigned take_index(void) {
    unsigned index = first_free;
    if (index) {
        first_free = entry_at(index)->next_free;
        return index;
    }
    if (first_unused > INDEX_MASK)
        return fail(MPI_ERR_NO_MEM, "all %u handles are in use", INDEX_MASK);
    if (!entry_at(first_unused) &&
        !(pages[first_unused / PAGE_ENTRIES] = allocate(PAGE_ENTRIES, sizeof(entry))))
        return 0;
    return first_unused++;
}

void *object_new(int kind, size_t bytes, void (*destroy)(void *self)) {
    object *self = allocate(1, bytes);
    if (!self)
        return NULL;
    self->destroy = destroy;
    atomic_init(&self->references, 1);
    pthread_mutex_lock(&object_lock);
    unsigned index = take_index();
    self->handle = (int)(ALLOCATED | (unsigned)kind | index);
    if (index)
        atomic_store_explicit(&entry_at(index)->occupant, self, memory_order_release);
    pthread_mutex_unlock(&object_lock);
    if (index)
        return self;
    free(self);
    return NULL;
}

void *object_with(int handle, int kind) {
    if (((unsigned)handle & ~INDEX_MASK) != (ALLOCATED | (unsigned)kind))
        return NULL;
    entry *found = entry_at((unsigned)handle & INDEX_MASK);
    object *self = found ? atomic_load_explicit(&found->occupant, memory_order_acquire) : NULL;
    return self && self->handle == handle ? self : NULL;
}

void *object_find(int handle, int kind, int class, const char *what) {
    void *self = object_with(handle, kind);
    if (!self && handle == kind)
        fail(class, "the %s is null", what);
    else if (!self && ((unsigned)handle & ~INDEX_MASK) == (0x40000000u | (unsigned)kind))
        fail(class, "this predefined %s (%#x) is not allowed here", what, (unsigned)handle);
    else if (!self)
        fail(class, "%#x is not a valid %s, or it was freed", (unsigned)handle, what);
    return self;
}

void *retain(void *self) {
    object *head = self;
    if (head && head->destroy)
        atomic_fetch_add_explicit(&head->references, 1, memory_order_relaxed);
    return self;
}

void release(void *self) {
    object *head = self;
    if (!head || !head->destroy || atomic_fetch_sub(&head->references, 1) > 1)
        return;
    head->destroy(self);
    release(head->errhandler);
    unsigned index = (unsigned)head->handle & INDEX_MASK;
    pthread_mutex_lock(&object_lock);
    atomic_store_explicit(&entry_at(index)->occupant, NULL, memory_order_relaxed);
    entry_at(index)->next_free = first_free;
    first_free = index;
    pthread_mutex_unlock(&object_lock);
    free(head->name);
    free(self);
}

void holds_nothing(UNUSED void *self) {}

bool give_handle(const void *self, int *handle) {
    if (self)
        *handle = ((const object *)self)->handle;
    return self;
}

bool free_handle(void *self, int *handle, int null) {
    if (!self)
        return false;
    release(self);
    *handle = null;
    return true;
}

bool set_name(object *self, const char *name) {
    if (!self)
        return false;
    char *copy = allocate(MPI_MAX_OBJECT_NAME, 1);
    if (!copy)
        return false;
    snprintf(copy, MPI_MAX_OBJECT_NAME, "%s", name);
    for (size_t length = strlen(copy); length && copy[length - 1] == ' ';)
        copy[--length] = '\0';
    pthread_mutex_lock(&object_lock);
    free(self->name);
    self->name = copy;
    pthread_mutex_unlock(&object_lock);
    return true;
}

bool get_name(const object *self, const char *otherwise, char *name, int *length) {
    if (!self)
        return false;
    pthread_mutex_lock(&object_lock);
    *length = (int)strlen(strcpy(name, self->name ? self->name : otherwise));
    pthread_mutex_unlock(&object_lock);
    return true;
}

void *next_object(int kind, unsigned *index) {
    while (++*index < first_unused) {
        object *self = object_with((int)(ALLOCATED | (unsigned)kind | *index), kind);
        if (self)
            return self;
    }
    return NULL;
}
