/* The table for any CPU: the compiler lowers 16-byte vectors to what the architecture always has. */
#define VECTOR_BYTES 16
#define TARGET

#include "kernels/short_part.h"
#include "kernels/vector.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

INLINE vector load_part(const char *source, size_t bytes) {
    return (vector)load_short(source, bytes);
}

INLINE void store_part(char *target, vector value, size_t bytes) {
    store_short(target, (short_vector)value, bytes);
}

/* Magnitudes as float32 bits. */
enum {
    BIAS_GAP = (127 - 15) << 23,
    F16_LEAST_NORMAL = (127 - 14) << 23,
    F16_OVERFLOW = (127 + 16) << 23,
    F32_ONE_HALF = (127 - 1) << 23,
    F32_INFINITY = 255 << 23,
};

/* Converts the low half of each lane. */
INLINE vector f16_to_f32(vector halves) {
    vector normal = ((halves & 0x7fff) << 13) + BIAS_GAP;
    vector is_subnormal = (vector)((i32v)normal < F16_LEAST_NORMAL);
    vector is_not_finite = (vector)((i32v)normal >= F16_OVERFLOW);
    /* Read it with a leading one, and subtract that one. */
    vector subnormal = (vector)((f32v)(normal + (1 << 23)) - 0x1p-14f);
    return choose(is_subnormal, subnormal, normal + (is_not_finite & BIAS_GAP)) | (halves & 0x8000) << 16;
}

INLINE vector f32_to_f16(vector floats) {
    vector magnitude = floats & 0x7fffffff;
    vector normal = (magnitude - BIAS_GAP + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    /* The last place of 0.5 is that of a subnormal float16, so the addition does the rounding. */
    vector subnormal = (vector)((f32v)magnitude + 0.5f) - F32_ONE_HALF;
    vector finite = choose((vector)((i32v)magnitude < F16_LEAST_NORMAL), subnormal, normal);
    vector not_finite = 0x7c00 | ((vector)((i32v)magnitude > F32_INFINITY) & 0x200);
    return choose((vector)((i32v)magnitude < F16_OVERFLOW), finite, not_finite) | ((floats >> 16) & 0x8000);
}

INLINE accumulator widen_f16(vector halves) {
    return (accumulator){f16_to_f32(halves), f16_to_f32(halves >> 16)};
}

INLINE vector narrow_f16(accumulator floats) {
    return f32_to_f16(floats.first) | f32_to_f16(floats.second) << 16;
}

INLINE void store_streaming(char *target, vector value) {
#ifdef __SSE2__
    _mm_stream_si128((__m128i *)target, (__m128i)value);
#else
    store(target, value);
#endif
}

INLINE void fence_streaming(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#include "kernels/table_template.h"

const cr_kernels cr_kernels_portable = KERNEL_TABLE("portable");
