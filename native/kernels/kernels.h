/* Reductions and copies: pure functions, in one table per instruction set. */
#ifndef COLLRT_KERNELS_H
#define COLLRT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    CR_BOOL,
    CR_INT8,
    CR_UINT8,
    CR_INT16,
    CR_UINT16,
    CR_INT32,
    CR_UINT32,
    CR_INT64,
    CR_UINT64,
    CR_FLOAT16,
    CR_BFLOAT16,
    CR_FLOAT32,
    CR_FLOAT64,
    CR_COMPLEX64,
    CR_COMPLEX128,
    CR_TYPE_COUNT
} cr_type;

typedef enum {
    CR_SUM,
    CR_AVG,
    CR_PROD,
    CR_MIN,
    CR_MAX,
    CR_BAND,
    CR_BOR,
    CR_BXOR,
    CR_REDUCTION_COUNT
} cr_reduction;

/* Reduces `bytes` of every source in order, ((s0 . s1) . s2) ..., in one pass, and stores the result in
 * every target. Both counts are at least 1 and `bytes` is a whole number of elements. No pointer need be
 * aligned. A target may be exactly one of the sources; nothing overlaps otherwise. */
typedef void cr_reduce_fn(char *const *targets, int target_count, const char *const *sources,
                          int source_count, size_t bytes);

typedef struct {
    const char *name;                                        /* "portable", "avx2", "avx512" or "neon" */
    cr_reduce_fn *reduce[CR_TYPE_COUNT][CR_REDUCTION_COUNT]; /* NULL where the type refuses the reduction */
    /* Copies between areas that do not overlap, at any alignment. */
    void (*copy)(char *target, const char *source, size_t bytes);
    /* The same with non-temporal stores if the CPU has them; the stores are ordered when it returns. */
    void (*copy_streaming)(char *target, const char *source, size_t bytes);
    /* Reads the source once and writes both targets. */
    void (*copy_twice)(char *first, char *second, const char *source, size_t bytes);
    /* Empties `buffer` into `target` and refills it from `source` in one pass, so that the waits for all
     * three overlap. `twin`, unless NULL, gets the source too. `streaming` writes it and the target with
     * non-temporal stores. */
    void (*relay)(char *target, char *buffer, const char *source, char *twin, size_t bytes, bool streaming);
} cr_kernels;

/* The index-th table that this CPU can run, fastest first; NULL past the last. */
const cr_kernels *cr_kernels_supported(int index);
/* Whether the instruction that Linux copies with keeps up with these loops. */
bool cr_kernel_copy_is_quick(void);
/* Whether a core writes more slowly past the cache than through it. */
bool cr_streaming_is_slow(void);

#endif
