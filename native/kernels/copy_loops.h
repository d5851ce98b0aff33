/* The copies, written once. `twice` is a constant that says whether there is a second target. */
#ifndef COLLRT_COPY_LOOPS_H
#define COLLRT_COPY_LOOPS_H

#include <stdbool.h>

#include "kernels/reduce_loops.h"

enum { LINE_BYTES = 64, LINE_VECTORS = LINE_BYTES / VECTOR_BYTES, STRANDED_BYTES = 8192, RELAY_LAG = 1024 };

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

INLINE void copy_line(char *target, const char *source, bool streaming) {
    vector values[LINE_VECTORS];
    load_vectors(values, source, LINE_VECTORS);
    FOR_EACH_VECTOR(v, LINE_VECTORS) {
        if (streaming)
            store_streaming(target + v * VECTOR_BYTES, values[v]);
        else
            store(target + v * VECTOR_BYTES, values[v]);
    }
}

/* On x86 the builtin only reads, after which a line that a peer holds would have to be asked for again. */
INLINE void prefetch_to_write(uintptr_t address) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch((const char *)address, 1);
#endif
}

/* For a target that is not in the core's cache. Stores retire in order, so few of their misses overlap. */
INLINE void copy_line_out(char *target, const char *source, bool streaming) {
    if (!streaming)
        prefetch_to_write((uintptr_t)target + 8 * LINE_BYTES);
    copy_line(target, source, streaming);
}

/* The ends of a long copy; not inlined, since there are many. */
static TARGET __attribute__((noinline)) void copy_range(char *target, const char *source, size_t from,
                                                        size_t to) {
    copy_cached(target + from, NULL, source + from, to - from, false);
}

/* One run of loads keeps too few misses in flight, so a long copy goes as several strands side by side.
 * Their distance is whole lines and no multiple of 512, or they would compete for the same cache sets. */
INLINE size_t strand_bytes(size_t bytes, size_t strands) {
    size_t even = bytes / strands, skew = 5 * LINE_BYTES;
    return strands == 1 ? even / LINE_BYTES * LINE_BYTES : even < skew ? 0 : (even - skew) / 512 * 512 + skew;
}

/* Only whole lines get non-temporal stores, since memory would have to merge a partly written one, and only
 * in one strand, since several can be much slower there. */
INLINE void copy_lines(char *target, const char *source, size_t bytes, bool streaming) {
    size_t head = -(uintptr_t)target % LINE_BYTES, strands = streaming ? 1 : 4;
    if (head > bytes)
        head = bytes;
    size_t length = strand_bytes(bytes - head, strands);
    copy_range(target, source, 0, head);
    /* A load stalls on a streamed store to the same place in a page, so never run into those. */
    bool backwards = streaming && ((uintptr_t)target - (uintptr_t)source - 1) % 4096 < 512;
    size_t at = backwards ? head + length - LINE_BYTES : head,
           step = backwards ? -(size_t)LINE_BYTES : LINE_BYTES;
    for (size_t done = 0; done < length; done += LINE_BYTES, at += step) {
        FOR_EACH_VECTOR(strand, strands) {
            copy_line_out(target + at + strand * length, source + at + strand * length, streaming);
        }
    }
    copy_range(target, source, head + strands * length, bytes);
    if (streaming)
        fence_streaming();
}

/* Each of the three copies stores whole lines of its own target. The refill stays well behind the emptying,
 * since some CPUs stall when a line is stored to just after it was streamed from. */
INLINE void relay_lines(char *target, char *buffer, const char *source, char *twin, size_t bytes,
                        bool streaming, bool twice) {
    size_t out = -(uintptr_t)target % LINE_BYTES + RELAY_LAG, in = -(uintptr_t)buffer % LINE_BYTES;
    size_t aside = -(uintptr_t)twin % LINE_BYTES;
    size_t strands = streaming ? 1 : 2, length = strand_bytes(bytes, strands);
    if (length < out)
        out = in = aside = length = 0;
    for (size_t strand = 0, start = 0; strand < strands; strand++, start += length) {
        copy_range(target, buffer, start, start + out);
        copy_range(buffer, source, start, start + in);
        if (twice)
            copy_range(twin, source, start, start + aside);
    }
    size_t body = (length - out) / LINE_BYTES * LINE_BYTES;
    for (size_t line = 0; line < body; line += LINE_BYTES) {
        FOR_EACH_VECTOR(strand, strands) {
            size_t at = line + strand * length;
            if (streaming) /* the CPU's own prefetcher stops at each page */
                __builtin_prefetch((const char *)((uintptr_t)source + at + 2048), 0, 2);
            copy_line_out(target + at + out, buffer + at + out, streaming);
            copy_line(buffer + at + in, source + at + in, false);
            if (twice)
                copy_line_out(twin + at + aside, source + at + aside, streaming);
        }
    }
    for (size_t strand = 0, start = 0; strand < strands; strand++, start += length) {
        size_t end = strand == strands - 1 ? bytes : start + length;
        copy_range(target, buffer, start + body + out, end);
        copy_range(buffer, source, start + body + in, end);
        if (twice)
            copy_range(twin, source, start + body + aside, end);
    }
    if (streaming)
        fence_streaming();
}

static TARGET void copy(char *target, const char *source, size_t bytes) {
    if (bytes < STRANDED_BYTES)
        copy_cached(target, NULL, source, bytes, false);
    else
        copy_lines(target, source, bytes, false);
}

static TARGET void copy_streaming(char *target, const char *source, size_t bytes) {
    copy_lines(target, source, bytes, true);
}

static TARGET void copy_twice(char *first, char *second, const char *source, size_t bytes) {
    copy_cached(first, second, source, bytes, true);
}

static TARGET void relay(char *target, char *buffer, const char *source, char *twin, size_t bytes,
                         bool streaming) {
    if (streaming && twin)
        relay_lines(target, buffer, source, twin, bytes, true, true);
    else if (streaming)
        relay_lines(target, buffer, source, NULL, bytes, true, false);
    else if (twin)
        relay_lines(target, buffer, source, twin, bytes, false, true);
    else
        relay_lines(target, buffer, source, NULL, bytes, false, false);
}

#endif
