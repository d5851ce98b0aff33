/* The table for x86-64 with AVX-512 F, BW, DQ and VL. */
#include "kernels/tables.h"

#ifdef CR_HAS_X86_TABLES
#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))

#include <immintrin.h>

#include "kernels/vector.h"

INLINE __mmask64 first_bytes(size_t bytes) {
    return (UINT64_C(1) << bytes) - 1;
}

INLINE vector load_part(const char *source, size_t bytes) {
    return (vector)_mm512_maskz_loadu_epi8(first_bytes(bytes), source);
}

INLINE void store_part(char *target, vector value, size_t bytes) {
    _mm512_mask_storeu_epi8(target, first_bytes(bytes), (__m512i)value);
}

/* Through a union, the compiler loads each half by itself and needs no shuffle. */
INLINE accumulator widen_f16(vector halves) {
    union {
        vector whole;
        __m256i parts[2];
    } split = {halves};
    return (accumulator){(vector)_mm512_cvtph_ps(split.parts[0]), (vector)_mm512_cvtph_ps(split.parts[1])};
}

INLINE vector narrow_f16(accumulator floats) {
    __m256i low = _mm512_cvtps_ph((__m512)floats.first, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)floats.second, _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE void store_streaming(char *target, vector value) {
    _mm512_stream_si512((void *)target, (__m512i)value);
}

INLINE void fence_streaming(void) {
    _mm_sfence();
}

#include "kernels/table_template.h"

const cr_kernels cr_kernels_avx512 = KERNEL_TABLE("avx512");
#endif
