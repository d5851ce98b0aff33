/* The vector types that every kernel is written in.
 *
 * The file of an instruction set defines VECTOR_BYTES and TARGET (its function attribute), includes this
 * header, defines the primitives declared at its end, and includes table_template.h. */
#ifndef COLLRT_VECTOR_H
#define COLLRT_VECTOR_H

#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline)) TARGET
#define VECTOR_OF(lane) lane __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(int8_t) i8v;
typedef VECTOR_OF(uint8_t) u8v;
typedef VECTOR_OF(int16_t) i16v;
typedef VECTOR_OF(uint16_t) u16v;
typedef VECTOR_OF(int32_t) i32v;
typedef VECTOR_OF(uint32_t) u32v;
typedef VECTOR_OF(int64_t) i64v;
typedef VECTOR_OF(uint64_t) u64v;
typedef VECTOR_OF(float) f32v;
typedef VECTOR_OF(double) f64v;

/* Raw bits. A cast between vector types keeps the bits and costs nothing. */
typedef u32v vector;

/* The running result for one vector of input. Only 16-bit floats, which widen, use the second half. */
typedef struct {
    vector first, second;
} accumulator;

/* The memory at `address` as an lvalue of `type`, whatever its alignment and declared type. */
#define UNALIGNED(type, address)                                                                             \
    (((struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)

INLINE vector load(const char *source) {
    return UNALIGNED(vector, source);
}

INLINE void store(char *target, vector value) {
    UNALIGNED(vector, target) = value;
}

/* Each lane of `mask` is all ones or all zeros. */
INLINE vector choose(vector mask, vector if_set, vector if_clear) {
    return (if_set & mask) | (if_clear & ~mask);
}

/* Move 0 < bytes < VECTOR_BYTES and touch no others. Which lanes hold them is up to the pair, so long as
 * elements stay whole. */
INLINE vector load_part(const char *source, size_t bytes);
INLINE void store_part(char *target, vector value, size_t bytes);

/* float16 to float32 and back, rounding to nearest even. The order of the lanes is up to the pair. */
INLINE accumulator widen_f16(vector halves);
INLINE vector narrow_f16(accumulator floats);

/* A non-temporal store to an aligned target, and the fence that orders such stores before later ones. */
INLINE void store_streaming(char *target, vector value);
INLINE void fence_streaming(void);

#endif
