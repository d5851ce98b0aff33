/* The loops of a reduction, written once. Each kernel inlines them with its own three steps.
 * Every source is read at an offset before any target is written there, so a target may be a source. */
#ifndef COLLRT_REDUCE_LOOPS_H
#define COLLRT_REDUCE_LOOPS_H

#include "kernels/arithmetic.h"

/* Four widened vectors and their constants still fit the 16 registers of AVX2. */
enum { BLOCK_VECTORS = 4, BLOCK_BYTES = BLOCK_VECTORS * VECTOR_BYTES };

#define FOR_EACH_VECTOR(index, count) _Pragma("GCC unroll 4") for (size_t index = 0; index < (count); index++)

/* The steps travel as separate arguments, which compilers resolve earlier than members of a struct. */
#define STEP_PARAMETERS widen_fn *widen, combine_fn *combine, finish_fn *finish
#define STEPS widen, combine, finish

INLINE void store_vectors(char *target, const vector *values, size_t count) {
    FOR_EACH_VECTOR(v, count) {
        store(target + v * VECTOR_BYTES, values[v]);
    }
}

/* The compiler drops the second half wherever the finishing step ignores it. */
INLINE accumulator accumulate(accumulator left, accumulator right, combine_fn *combine) {
    return (accumulator){combine(left.first, right.first), combine(left.second, right.second)};
}

/* Two sources into one or two targets, with every pointer in a register. `bytes` is whole blocks. */
INLINE void reduce_pair(char *target, char *other_target, const char *left, const char *right, size_t bytes,
                        STEP_PARAMETERS) {
    for (size_t at = 0; at < bytes; at += BLOCK_BYTES) {
        vector results[BLOCK_VECTORS];
        FOR_EACH_VECTOR(v, BLOCK_VECTORS) {
            size_t offset = at + v * VECTOR_BYTES;
            results[v] =
                finish(accumulate(widen(load(left + offset)), widen(load(right + offset)), combine), 2);
        }
        store_vectors(target + at, results, BLOCK_VECTORS);
        if (other_target)
            store_vectors(other_target + at, results, BLOCK_VECTORS);
    }
}

/* `count` vectors, a constant, stay in registers across all sources. */
INLINE void reduce_vectors(char *const *targets, int target_count, const char *const *sources,
                           int source_count, size_t at, size_t count, STEP_PARAMETERS) {
    accumulator running[BLOCK_VECTORS];
    vector results[BLOCK_VECTORS];
    FOR_EACH_VECTOR(v, count) {
        running[v] = widen(load(sources[0] + at + v * VECTOR_BYTES));
    }
    for (int s = 1; s < source_count; s++) {
        const char *source = sources[s] + at;
        FOR_EACH_VECTOR(v, count) {
            running[v] = accumulate(running[v], widen(load(source + v * VECTOR_BYTES)), combine);
        }
    }
    FOR_EACH_VECTOR(v, count) {
        results[v] = finish(running[v], source_count);
    }
    for (int t = 0; t < target_count; t++)
        store_vectors(targets[t] + at, results, count);
}

/* The tail runs the same vector steps as the body, so the two cannot round differently. */
INLINE void reduce_part(char *const *targets, int target_count, const char *const *sources, int source_count,
                        size_t at, size_t bytes, STEP_PARAMETERS) {
    accumulator running = widen(load_part(sources[0] + at, bytes));
    for (int s = 1; s < source_count; s++)
        running = accumulate(running, widen(load_part(sources[s] + at, bytes)), combine);
    vector result = finish(running, source_count);
    for (int t = 0; t < target_count; t++)
        store_part(targets[t] + at, result, bytes);
}

INLINE void reduce(char *const *targets, int target_count, const char *const *sources, int source_count,
                   size_t bytes, STEP_PARAMETERS) {
    if (target_count < 1 || source_count < 1)
        __builtin_unreachable();
    size_t body = bytes - bytes % BLOCK_BYTES;
    if (body && source_count == 2 && target_count <= 2) {
        reduce_pair(targets[0], target_count == 2 ? targets[1] : NULL, sources[0], sources[1], body, STEPS);
    } else {
        for (size_t at = 0; at < body; at += BLOCK_BYTES)
            reduce_vectors(targets, target_count, sources, source_count, at, BLOCK_VECTORS, STEPS);
    }
    size_t at = body;
#pragma GCC unroll 1
    for (; bytes - at >= VECTOR_BYTES; at += VECTOR_BYTES)
        reduce_vectors(targets, target_count, sources, source_count, at, 1, STEPS);
    if (at < bytes)
        reduce_part(targets, target_count, sources, source_count, at, bytes - at, STEPS);
}

#endif
