/* The table for aarch64, where every CPU has NEON and converts float16. */
#include "kernels/tables.h"

#ifdef CR_HAS_NEON_TABLE
#define VECTOR_BYTES 16
#define TARGET

#include <arm_neon.h>

#include "kernels/short_part.h"
#include "kernels/vector.h"

INLINE vector load_part(const char *source, size_t bytes) {
    return (vector)load_short(source, bytes);
}

INLINE void store_part(char *target, vector value, size_t bytes) {
    store_short(target, (short_vector)value, bytes);
}

INLINE accumulator widen_f16(vector halves) {
    return (accumulator){(vector)vcvt_f32_f16(vget_low_f16((float16x8_t)halves)),
                         (vector)vcvt_high_f32_f16((float16x8_t)halves)};
}

INLINE vector narrow_f16(accumulator floats) {
    return (vector)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)floats.first), (float32x4_t)floats.second);
}

/* Arm's non-temporal store is only a hint; its cores see a run of whole lines and stream it themselves. */
INLINE void store_streaming(char *target, vector value) {
    store(target, value);
}

INLINE void fence_streaming(void) {}

#include "kernels/table_template.h"

const cr_kernels cr_kernels_neon = KERNEL_TABLE("neon");
#endif
