/* A library can leave a thread flushing subnormals to zero or rounding another way, which would make one
 * rank's result differ from the others'. Reductions run in IEEE's default mode. */
#ifndef COLLRT_FLOAT_MODE_H
#define COLLRT_FLOAT_MODE_H

#include "kernels/kernels.h"

#if defined(__x86_64__)
#define CR_FLOAT_MODE_BITS 0xe040u /* MXCSR: flush to zero, rounding, denormals are zero */

static inline uint64_t cr_float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void cr_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#elif defined(__aarch64__)
#define CR_FLOAT_MODE_BITS 0x5c80000u /* FPCR: other half format, flush to zero (both), rounding */

static inline uint64_t cr_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void cr_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define CR_FLOAT_MODE_BITS 0u

static inline uint64_t cr_float_mode(void) {
    return 0;
}

static inline void cr_set_float_mode(uint64_t mode) {
    (void)mode;
}
#endif

static inline void cr_reduce_in_default_mode(cr_reduce_fn *kernel, char *const *targets, int target_count,
                                             const char *const *sources, int source_count, size_t bytes) {
    uint64_t mode = cr_float_mode();
    if (mode & CR_FLOAT_MODE_BITS)
        cr_set_float_mode(mode & ~(uint64_t)CR_FLOAT_MODE_BITS);
    kernel(targets, target_count, sources, source_count, bytes);
    if (mode & CR_FLOAT_MODE_BITS)
        cr_set_float_mode(mode);
}

#endif
