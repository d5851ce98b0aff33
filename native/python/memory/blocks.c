#include "python/memory/blocks.h"

#include <stdlib.h>
#include <sys/mman.h>

typedef enum { ALLOCATED, MAPPED, BUFFER, SHARED } block_kind;

/* In a shared block, all members write the same one. */
typedef struct {
    size_t capacity, used; /* the latter is the most that was ever asked of it */
    block_kind kind;
} header;

/* An idle block: a mapped one, a buffer, or a whole shared one. */
typedef struct {
    block_kind kind;
    void *block;
    size_t capacity, charge;
} entry;

static struct {
    pthread_mutex_t lock;
    entry idle[KEPT_BLOCKS + 1]; /* oldest first */
    int count;
    shared_block *in_use; /* newest first */
    _Atomic int in_use_count;
    unsigned forks;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static header *header_of(const char *block) {
    return (header *)(block - BLOCK_HEADER_BYTES);
}

static char *with_header(char *base, block_kind kind, size_t capacity, size_t used) {
    if (!base)
        return NULL;
    *(header *)base = (header){capacity, used, kind};
    return base + BLOCK_HEADER_BYTES;
}

size_t block_capacity(const char *block) {
    return header_of(block)->capacity;
}

bool block_is_shared(const char *block) {
    return header_of(block)->kind == SHARED;
}

static CR_NOINLINE void destroy(entry idle) {
    if (idle.kind == SHARED)
        shared_block_close(idle.block, true);
    else if (idle.kind == BUFFER)
        cr_heap_free(cr_heap_holding(idle.block), header_of(idle.block));
    else
        munmap(header_of(idle.block), BLOCK_HEADER_BYTES + idle.capacity);
}

static entry take(int index) {
    entry taken = cache.idle[index];
    for (cache.count--; index < cache.count; index++)
        cache.idle[index] = cache.idle[index + 1];
    return taken;
}

typedef bool entry_test(const entry *idle, void *context);

/* Destroys the entries for which the test holds, which sees the newest first. It drops the lock before that,
 * since unmapping is slow and the heap has a lock of its own. */
static void evict_and_unlock(entry_test *goes, void *context) {
    entry gone[KEPT_BLOCKS + 1];
    int count = 0;
    for (int index = cache.count; index--;)
        if (goes(&cache.idle[index], context))
            gone[count++] = take(index);
    pthread_mutex_unlock(&cache.lock);
    while (count--)
        destroy(gone[count]);
}

static void evict(entry_test *goes, void *context) {
    pthread_mutex_lock(&cache.lock);
    evict_and_unlock(goes, context);
}

typedef struct {
    size_t bytes;
    int blocks, buffers;
} tally;

static bool is_past_limits(const entry *idle, void *context) {
    tally *kept = context;
    tally with = {kept->bytes + idle->charge, kept->blocks + 1, kept->buffers + (idle->kind == BUFFER)};
    if (with.bytes > MOST_KEPT || with.blocks > KEPT_BLOCKS || with.buffers > KEPT_BUFFERS ||
        (idle->kind == SHARED && ((shared_block *)idle->block)->home->closed))
        return true;
    *kept = with;
    return false;
}

/* Headers and untouched room are not charged, so that two arrays of half the limit fit. */
static void keep(block_kind kind, void *block, size_t capacity, size_t used, bool as_newest) {
    entry idle = {kind, block, capacity, kind == BUFFER ? 0 : used - used % SMALLEST_KEPT};
    pthread_mutex_lock(&cache.lock);
    int index = cache.count++;
    for (; index && !as_newest; index--)
        cache.idle[index] = cache.idle[index - 1];
    cache.idle[index] = idle;
    evict_and_unlock(is_past_limits, &(tally){0});
}

/* The newest that fits closely, since it is the likeliest to be in the CPU's cache. */
static char *reuse(block_kind kind, size_t bytes) {
    pthread_mutex_lock(&cache.lock);
    int index = cache.count - 1;
    while (index >= 0 && (cache.idle[index].kind != kind || cache.idle[index].capacity - bytes > bytes / 2))
        index--;
    char *block = index < 0 ? NULL : take(index).block;
    pthread_mutex_unlock(&cache.lock);
    if (block)
        header_of(block)->used = cr_max(header_of(block)->used, bytes);
    return block;
}

static char *map(size_t bytes, size_t spare) {
    size_t length = cr_round_up(BLOCK_HEADER_BYTES + bytes + spare, 4096);
    char *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    /* The header first, or a block that is never used would have a huge page cleared. */
    char *block = with_header(base, MAPPED, length - BLOCK_HEADER_BYTES, bytes);
    if (bytes >= 2 * CR_HUGE_PAGE) /* as NumPy does */
        madvise(base, length, MADV_HUGEPAGE);
    return block;
}

static bool is_of_kind(const entry *idle, void *kind) {
    return !kind || idle->kind == *(block_kind *)kind;
}

CR_NOINLINE char *block_allocate(size_t bytes) {
    if (bytes < SMALLEST_KEPT)
        return with_header(malloc(BLOCK_HEADER_BYTES + bytes), ALLOCATED, bytes, bytes);
    char *block = NULL;
    if (bytes > SIZE_MAX / 2 || (block = reuse(MAPPED, bytes)) || (block = map(bytes, spare_for(bytes))))
        return block;
    evict(is_of_kind, NULL);
    return map(bytes, 0);
}

void drop_buffers(void) {
    evict(is_of_kind, &(block_kind){BUFFER});
}

char *buffer_allocate(size_t bytes) {
    cr_heap *heap = cr_process_heap();
    char *block = reuse(BUFFER, bytes);
    if (block && cr_heap_holding(block) == heap)
        return block;
    if (block) /* a forked child's copy, which no peer can reach */
        destroy((entry){.kind = BUFFER, .block = block});
    return with_header(heap ? cr_heap_allocate(heap, BLOCK_HEADER_BYTES + bytes) : NULL, BUFFER, bytes,
                       bytes);
}

static shared_block *holder_of(const char *block) {
    pthread_mutex_lock(&cache.lock);
    shared_block *holder = cache.in_use;
    while ((uintptr_t)header_of(block) - (uintptr_t)holder->view >= holder->capacity)
        holder = holder->next;
    pthread_mutex_unlock(&cache.lock);
    return holder;
}

CR_NOINLINE void block_release(char *block, block_fate fate) {
    const header *head = block ? header_of(block) : NULL;
    if (!head || head->kind == ALLOCATED)
        free((void *)head);
    else if (head->kind == SHARED)
        shared_block_release(holder_of(block));
    else if (fate == DISCARD)
        destroy((entry){head->kind, block, head->capacity, 0});
    else
        keep(head->kind, block, head->capacity, head->used, fate == KEEP);
}

int shared_blocks_take(block_home *home, bool regions, size_t least, size_t largest, shared_block **found,
                       int most) {
    int count = 0;
    pthread_mutex_lock(&cache.lock);
    for (int index = cache.count; index-- && count < most;) {
        const shared_block *block = cache.idle[index].block;
        if (cache.idle[index].kind == SHARED && block->home == home && block->regions == regions &&
            block->capacity >= least && block->capacity <= largest)
            found[count++] = take(index).block;
    }
    pthread_mutex_unlock(&cache.lock);
    return count;
}

/* As the oldest: a peer may have dropped it, and then it is of no more use. */
void shared_block_put_back(shared_block *block) {
    keep(SHARED, block, block->capacity, block->used, false);
}

bool shared_blocks_have_room(void) {
    return cache.in_use_count < MOST_SHARED_BLOCKS;
}

void shared_block_use(shared_block *block) {
    block->references = 1;
    pthread_mutex_lock(&cache.lock);
    block->forks = cache.forks;
    block->next = cache.in_use;
    cache.in_use = block;
    cache.in_use_count++;
    pthread_mutex_unlock(&cache.lock);
}

char *shared_block_cut(shared_block *block, size_t offset, size_t bytes) {
    block->references++;
    with_header(block->file + block->start + offset - BLOCK_HEADER_BYTES, SHARED, bytes, bytes);
    return block->view + offset;
}

void shared_block_release(shared_block *block) {
    if (--block->references)
        return;
    pthread_mutex_lock(&cache.lock);
    shared_block **link = &cache.in_use;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    cache.in_use_count--;
    bool unseen = block->forks == cache.forks;
    pthread_mutex_unlock(&cache.lock);
    if (unseen && !block->spoiled)
        keep(SHARED, block, block->capacity, block->used, true);
    else
        shared_block_close(block, unseen);
}

void home_close(block_home *home) {
    home->closed = true;
    evict(is_past_limits, &(tally){0});
}

static void before_fork(void) {
    pthread_mutex_lock(&cache.lock);
    cache.forks++;
}

static void in_parent(void) {
    pthread_mutex_unlock(&cache.lock);
}

static void in_child(void) {
    for (int index = cache.count; index--;)
        if (cache.idle[index].kind == SHARED)
            shared_block_close(take(index).block, false);
    pthread_mutex_unlock(&cache.lock);
}

void blocks_init(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}
