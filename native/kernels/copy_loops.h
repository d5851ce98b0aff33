/* The copies, written once. `twice` is a constant that says whether there is a second target. */
#ifndef COLLRT_COPY_LOOPS_H
#define COLLRT_COPY_LOOPS_H

#include <stdbool.h>

#include "kernels/fold_loops.h"

enum { LINE_BYTES = 64, LINE_VECTORS = LINE_BYTES / VECTOR_BYTES };

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint8_t bytes32 __attribute__((vector_size(32)));

/* Covers one to two times the size of `type` with two moves that may overlap. */
#define COPY_ENDS(type)                                                                                      \
    do {                                                                                                     \
        size_t last = bytes - sizeof(type);                                                                  \
        type head = UNALIGNED(type, source), tail = UNALIGNED(type, source + last);                          \
        UNALIGNED(type, first) = head;                                                                       \
        UNALIGNED(type, first + last) = tail;                                                                \
        if (twice) {                                                                                         \
            UNALIGNED(type, second) = head;                                                                  \
            UNALIGNED(type, second + last) = tail;                                                           \
        }                                                                                                    \
    } while (0)

/* Up to two vectors. Unlike masked moves, these never reach for a neighbouring cache line. */
INLINE void copy_small(char *first, char *second, const char *source, size_t bytes, bool twice) {
    if (bytes >= VECTOR_BYTES)
        COPY_ENDS(vector);
    else if (bytes >= 32)
        COPY_ENDS(bytes32);
    else if (bytes >= 16)
        COPY_ENDS(bytes16);
    else if (bytes >= 8)
        COPY_ENDS(uint64_t);
    else if (bytes >= 4)
        COPY_ENDS(uint32_t);
    else if (bytes >= 2)
        COPY_ENDS(uint16_t);
    else if (bytes)
        COPY_ENDS(uint8_t);
}

INLINE void load_vectors(vector *values, const char *source, size_t count) {
    FOR_EACH_VECTOR(v, count) {
        values[v] = load(source + v * VECTOR_BYTES);
    }
}

INLINE void copy_vectors(char *first, char *second, const char *source, size_t at, size_t count, bool twice) {
    vector values[BLOCK_VECTORS];
    load_vectors(values, source + at, count);
    store_vectors(first + at, values, count);
    if (twice)
        store_vectors(second + at, values, count);
    /* Keeps the compiler from turning the loop around this into memcpy, and so into rep movsb. */
    __asm__ volatile("");
}

INLINE void copy_cached(char *first, char *second, const char *source, size_t bytes, bool twice) {
    if (bytes <= 2 * VECTOR_BYTES) {
        copy_small(first, second, source, bytes, twice);
        return;
    }
    /* One unaligned vector at each end lets the stores between them be aligned. */
    size_t at = -(uintptr_t)first % VECTOR_BYTES;
    if (at)
        copy_vectors(first, second, source, 0, 1, twice);
    for (; bytes - at >= BLOCK_BYTES; at += BLOCK_BYTES)
        copy_vectors(first, second, source, at, BLOCK_VECTORS, twice);
    for (; bytes - at >= VECTOR_BYTES; at += VECTOR_BYTES)
        copy_vectors(first, second, source, at, 1, twice);
    if (at < bytes)
        copy_vectors(first, second, source, bytes - VECTOR_BYTES, 1, twice);
}

/* Only whole lines go past the cache: memory would have to merge a partly written one. */
INLINE void copy_past_cache(char *streamed, char *cached, const char *source, size_t bytes, bool twice) {
    size_t at = -(uintptr_t)streamed % LINE_BYTES;
    if (bytes < at + LINE_BYTES) {
        copy_cached(streamed, cached, source, bytes, twice);
        return;
    }
    copy_cached(streamed, cached, source, at, twice);
    for (; bytes - at >= LINE_BYTES; at += LINE_BYTES) {
        vector values[LINE_VECTORS];
        if (twice) /* the CPU's own prefetcher stops at each page */
            __builtin_prefetch((const char *)((uintptr_t)source + at + 4096), 0, 2);
        load_vectors(values, source + at, LINE_VECTORS);
        FOR_EACH_VECTOR(v, LINE_VECTORS) {
            store_streaming(streamed + at + v * VECTOR_BYTES, values[v]);
        }
        if (twice)
            store_vectors(cached + at, values, LINE_VECTORS);
    }
    copy_cached(streamed + at, twice ? cached + at : NULL, source + at, bytes - at, twice);
    fence_streaming();
}

static TARGET void copy(char *target, const char *source, size_t bytes) {
    copy_cached(target, NULL, source, bytes, false);
}

static TARGET void copy_streaming(char *target, const char *source, size_t bytes) {
    copy_past_cache(target, NULL, source, bytes, false);
}

static TARGET void copy_twice(char *first, char *second, const char *source, size_t bytes, bool streaming) {
    if (streaming)
        copy_past_cache(second, first, source, bytes, true);
    else
        copy_cached(first, second, source, bytes, true);
}

#endif
