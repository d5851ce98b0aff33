#include "shm/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND (1000 * CR_MILLISECOND)

uint64_t cr_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

bool cr_take_turn(_Atomic uint64_t *last_turn, uint64_t now, uint64_t interval) {
    uint64_t last = atomic_load_explicit(last_turn, memory_order_relaxed);
    uint64_t distance = now > last ? now - last : last - now; /* time namespaces shift clocks */
    return distance >= interval && atomic_compare_exchange_strong(last_turn, &last, now);
}

size_t cr_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* An address at which the mapping could use huge pages. It is only a hint, so a race for it is harmless. */
static void *aligned_place(size_t bytes) {
    size_t room = bytes + CR_HUGE_PAGE;
    void *found = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (found == MAP_FAILED)
        return NULL;
    munmap(found, room);
    return (void *)cr_round_up((uintptr_t)found, CR_HUGE_PAGE);
}

void *cr_map(int fd, uint64_t offset, size_t bytes) {
    void *place = offset == 0 ? aligned_place(bytes) : NULL;
    void *base = mmap(place, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, bytes, MADV_DONTFORK);
    madvise(base, bytes, MADV_DONTDUMP);
    return base;
}

bool cr_reserve(int fd, uint64_t offset, size_t bytes) {
    /* In pieces, since a signal undoes the whole call and a timer would keep a large one from ever ending. */
    const size_t piece = (size_t)4 << 20;
    for (size_t done = 0; done < bytes;) {
        if (fallocate(fd, 0, (off_t)(offset + done), (off_t)cr_min(piece, bytes - done)) == 0)
            done += piece;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

void cr_discard(int fd, uint64_t offset, size_t bytes) {
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

bool cr_resident(const void *address) {
    unsigned char state = 0;
    return mincore((void *)((uintptr_t)address & ~(cr_page_bytes() - 1)), 1, &state) == 0 && (state & 1);
}

void cr_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t nanoseconds) {
    struct timespec limit = {(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, nanoseconds == CR_NEVER ? NULL : &limit, NULL, 0);
}

void cr_futex_wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void cr_futex_ring(_Atomic uint32_t *word) {
    atomic_fetch_add(word, 1);
    cr_futex_wake(word);
}
