/* The table for x86-64 with AVX2 and F16C. */
#include "kernels/tables.h"

#ifdef CR_HAS_X86_TABLES
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,f16c")))

#include <immintrin.h>

#include "kernels/short_part.h"
#include "kernels/vector.h"

INLINE vector join(__m128i low, __m128i high) {
    return (vector)_mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
}

INLINE __m128i low_half(vector value) {
    return _mm256_castsi256_si128((__m256i)value);
}

INLINE __m128i high_half(vector value) {
    return _mm256_extracti128_si256((__m256i)value, 1);
}

INLINE vector load_part(const char *source, size_t bytes) {
    if (bytes >= 16)
        return join(UNALIGNED(__m128i, source), UNALIGNED(__m128i, source + bytes - 16));
    return join((__m128i)load_short(source, bytes), _mm_setzero_si128());
}

INLINE void store_part(char *target, vector value, size_t bytes) {
    if (bytes >= 16) {
        UNALIGNED(__m128i, target) = low_half(value);
        UNALIGNED(__m128i, target + bytes - 16) = high_half(value);
    } else {
        store_short(target, (short_vector)low_half(value), bytes);
    }
}

/* Through a union, the compiler loads each half by itself and needs no shuffle. */
INLINE accumulator widen_f16(vector halves) {
    union {
        vector whole;
        __m128i parts[2];
    } split = {halves};
    return (accumulator){(vector)_mm256_cvtph_ps(split.parts[0]), (vector)_mm256_cvtph_ps(split.parts[1])};
}

INLINE vector narrow_f16(accumulator floats) {
    return join(_mm256_cvtps_ph((__m256)floats.first, _MM_FROUND_TO_NEAREST_INT),
                _mm256_cvtps_ph((__m256)floats.second, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_streaming(char *target, vector value) {
    _mm256_stream_si256((__m256i *)target, (__m256i)value);
}

INLINE void fence_streaming(void) {
    _mm_sfence();
}

#define JOIN_HALVES(low, high) ((vector)_mm256_blend_epi16((__m256i)(low), (__m256i)(high), 0xaa))

#include "kernels/table_template.h"

const cr_kernels cr_kernels_avx2 = KERNEL_TABLE("avx2");
#endif
