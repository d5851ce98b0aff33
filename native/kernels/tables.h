/* The tables that this architecture is built with. Only dispatch.c knows which of them the CPU can run. */
#ifndef COLLRT_TABLES_H
#define COLLRT_TABLES_H

#include "kernels/kernels.h"

extern const cr_kernels cr_kernels_portable;

#if defined(__x86_64__)
#define CR_HAS_X86_TABLES
extern const cr_kernels cr_kernels_avx2;
extern const cr_kernels cr_kernels_avx512;
#elif defined(__aarch64__) && defined(__ARM_NEON) && !defined(__ARM_BIG_ENDIAN)
#define CR_HAS_NEON_TABLE
extern const cr_kernels cr_kernels_neon;
#endif

#endif
