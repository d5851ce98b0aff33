/* The few services of Linux that the transport needs. Failures return NULL or false and leave errno set. */
#ifndef COLLRT_SYSTEM_H
#define COLLRT_SYSTEM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CR_MICROSECOND ((uint64_t)1000)
#define CR_MILLISECOND (1000 * CR_MICROSECOND)
#define CR_NEVER UINT64_MAX
#define CR_MAX_RANKS 4096
#define CR_APART _Alignas(128) /* two cache lines, since CPUs fetch them in pairs */
#define CR_HUGE_PAGE ((uint64_t)2 << 20)

/* After a context switch most branches and returns are mispredicted, so the path of a small call is made
 * straight: a hot function takes in all that it calls, but for the cold ones. */
#define CR_HOT __attribute__((hot, flatten))
/* The same for one that several hot functions call, which would else each take in a copy. */
#define CR_HOT_SHARED __attribute__((hot, flatten, noinline))
#define CR_COLD __attribute__((cold, noinline))
#define CR_NOINLINE __attribute__((noinline)) /* a common path of other calls */

static inline size_t cr_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t cr_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline size_t cr_round_up(size_t value, size_t unit) {
    return (value + unit - 1) & ~(unit - 1);
}

static inline void cr_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Takes the line from the other cores' caches, so that a store to it need not wait. */
static inline void cr_prefetch_to_write(const void *address) {
#if defined(__x86_64__) /* the builtin would prefetch for reading, unless told of a CPU model */
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

uint64_t cr_now(void);
size_t cr_page_bytes(void);

static inline uint64_t cr_deadline_after(uint64_t timeout) {
    uint64_t now = cr_now();
    return timeout < CR_NEVER - now ? now + timeout : CR_NEVER;
}

/* True for one of the callers that share `last_turn`, once in each interval. */
bool cr_take_turn(_Atomic uint64_t *last_turn, uint64_t now, uint64_t interval);

/* Maps part of a file for writing, where a forked child does not see it and core dumps skip it. */
void *cr_map(int fd, uint64_t offset, size_t bytes);
/* Makes pages exist, so that a shortage is an error here and not SIGBUS at the first touch. */
bool cr_reserve(int fd, uint64_t offset, size_t bytes);
void cr_discard(int fd, uint64_t offset, size_t bytes);
/* Whether the page at that address has been touched. */
bool cr_resident(const void *address);

/* Sleeps while the word holds `seen`, at most `nanoseconds`; a signal ends the sleep too. */
void cr_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t nanoseconds);
/* Wakes all who sleep on the word. */
void cr_futex_wake(_Atomic uint32_t *word);
/* Changes the word and wakes all who sleep on it. */
void cr_futex_ring(_Atomic uint32_t *word);

#endif
