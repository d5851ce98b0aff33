/* The three steps of every reduction: widen what was loaded, combine, and finish what is to be stored. */
#ifndef COLLRT_ARITHMETIC_H
#define COLLRT_ARITHMETIC_H

#include "kernels/vector.h"

typedef accumulator widen_fn(vector loaded);
typedef vector combine_fn(vector left, vector right);
typedef vector finish_fn(accumulator result, int source_count);

/* Widening */

INLINE accumulator widen_none(vector loaded) {
    return (accumulator){.first = loaded};
}

INLINE vector zero_or_one(vector bytes) {
    return (vector)(((u8v)bytes != 0) & 1);
}

INLINE accumulator widen_bool(vector loaded) {
    return widen_none(zero_or_one(loaded));
}

/* A bfloat16 is the top half of a float32, so even and odd elements part without a shuffle. */
INLINE accumulator widen_bf16(vector loaded) {
#ifdef __x86_64__
    /* Or gcc loads it once for each half, and most such loads straddle two cache lines. */
    __asm__("" : "+v"(loaded));
#endif
    return (accumulator){loaded << 16, loaded & 0xffff0000u};
}

/* Combining */

#define DEFINE_COMBINE(name, lanes, result)                                                                  \
    INLINE vector name(vector left, vector right) {                                                          \
        lanes a = (lanes)left, b = (lanes)right;                                                             \
        return (vector)(result);                                                                             \
    }

/* Unsigned lanes wrap, and give the bits of the signed result too. */
#define DEFINE_SUM_AND_PROD(type)                                                                            \
    DEFINE_COMBINE(sum_##type, type##v, (a + b))                                                             \
    DEFINE_COMBINE(prod_##type, type##v, (a * b))

#define DEFINE_INTEGER_MIN_AND_MAX(type)                                                                     \
    DEFINE_COMBINE(min_##type, type##v, choose((vector)(b < a), right, left))                                \
    DEFINE_COMBINE(max_##type, type##v, choose((vector)(b > a), right, left))

/* A NaN on the left compares false and stays; one on the right is taken. */
#define DEFINE_FLOAT_MIN_AND_MAX(type)                                                                       \
    DEFINE_COMBINE(min_##type, type##v, choose((vector)(b < a) | (vector)(b != b), right, left))             \
    DEFINE_COMBINE(max_##type, type##v, choose((vector)(b > a) | (vector)(b != b), right, left))

#define DEFINE_INTEGER_COMBINES(bits)                                                                        \
    DEFINE_SUM_AND_PROD(u##bits)                                                                             \
    DEFINE_INTEGER_MIN_AND_MAX(u##bits)                                                                      \
    DEFINE_INTEGER_MIN_AND_MAX(i##bits)

DEFINE_INTEGER_COMBINES(8)
DEFINE_INTEGER_COMBINES(16)
DEFINE_INTEGER_COMBINES(32)
DEFINE_INTEGER_COMBINES(64)
DEFINE_SUM_AND_PROD(f32)
DEFINE_SUM_AND_PROD(f64)
DEFINE_FLOAT_MIN_AND_MAX(f32)
DEFINE_FLOAT_MIN_AND_MAX(f64)
DEFINE_COMBINE(and_bits, vector, (a & b))
DEFINE_COMBINE(or_bits, vector, (a | b))
DEFINE_COMBINE(xor_bits, vector, (a ^ b))

/* Apply `f` to the index of the real lane of each complex number in a vector. */
#define PAIRS_1(f) f(0)
#define PAIRS_2(f) PAIRS_1(f), f(2)
#define PAIRS_4(f) PAIRS_2(f), f(4), f(6)
#define PAIRS_8(f) PAIRS_4(f), f(8), f(10), f(12), f(14)
#if VECTOR_BYTES == 16
#define PAIRS_OF_32 PAIRS_2
#define PAIRS_OF_64 PAIRS_1
#elif VECTOR_BYTES == 32
#define PAIRS_OF_32 PAIRS_4
#define PAIRS_OF_64 PAIRS_2
#else
#define PAIRS_OF_32 PAIRS_8
#define PAIRS_OF_64 PAIRS_4
#endif
#define REAL_TWICE(real) real, real
#define IMAGINARY_TWICE(real) real + 1, real + 1
#define SWAPPED(real) real + 1, real
#define ONE_IN_REAL(real) 1, 0

#ifdef __clang__
#define SHUFFLE(bits, value, order) __builtin_shufflevector(value, value, PAIRS_OF_##bits(order))
#else
#define SHUFFLE(bits, value, order) __builtin_shuffle(value, (u##bits##v){PAIRS_OF_##bits(order)})
#endif

/* (ar br - ai bi, ar bi + ai br). Flipping the sign as an integer subtracts exactly, and leaves the
 * vectoriser no multiply-add pattern to fuse, which some versions of gcc do despite -ffp-contract=off. */
#define DEFINE_COMPLEX_PROD(name, bits)                                                                      \
    INLINE vector name(vector left, vector right) {                                                          \
        f##bits##v a = (f##bits##v)left, b = (f##bits##v)right;                                              \
        f##bits##v straight = SHUFFLE(bits, a, REAL_TWICE) * b;                                              \
        f##bits##v crossed = SHUFFLE(bits, a, IMAGINARY_TWICE) * SHUFFLE(bits, b, SWAPPED);                  \
        u##bits##v real_signs = (u##bits##v){PAIRS_OF_##bits(ONE_IN_REAL)} << (bits - 1);                    \
        return (vector)(straight + (f##bits##v)((u##bits##v)crossed ^ real_signs));                          \
    }

DEFINE_COMPLEX_PROD(prod_c64, 32)
DEFINE_COMPLEX_PROD(prod_c128, 64)

/* Finishing */

/* The low half of each lane of `low`, and the high half of each lane of `high`. */
#ifndef JOIN_HALVES
#define JOIN_HALVES(low, high) choose((vector){0} + 0xffffu, low, high)
#endif

/* Keeps rounding from carrying a NaN's low half into its exponent. */
INLINE vector guard_nan(vector floats) {
#if defined(__x86_64__) || defined(__aarch64__)
    return floats; /* here a NaN is an operand's or the default one, and the low half of both is zero */
#else
    return choose((vector)((f32v)floats != (f32v)floats), (floats & 0xffff0000u) | 0x00400000, floats);
#endif
}

/* Rounds to nearest, ties to even, after packing, which takes one set of steps for both vectors. */
INLINE vector narrow_bf16(accumulator floats) {
    vector even = guard_nan(floats.first), odd = guard_nan(floats.second);
    u16v kept = (u16v)JOIN_HALVES(even >> 16, odd), dropped = (u16v)JOIN_HALVES(even, odd << 16);
    i16v goes_up = (i16v)((dropped | (kept & 1)) ^ 0x8000) > 0;
    return (vector)(kept - (u16v)goes_up);
}

INLINE accumulator divide_f32(accumulator sum, int count) {
    return (accumulator){(vector)((f32v)sum.first / (float)count), (vector)((f32v)sum.second / (float)count)};
}

#define DEFINE_FINISH(name, stored)                                                                          \
    INLINE vector name(accumulator result, int source_count) {                                               \
        (void)source_count;                                                                                  \
        return stored;                                                                                       \
    }

DEFINE_FINISH(finish_none, result.first)
DEFINE_FINISH(finish_bool, zero_or_one(result.first))
DEFINE_FINISH(finish_f16, narrow_f16(result))
DEFINE_FINISH(finish_bf16, narrow_bf16(result))
DEFINE_FINISH(average_f16, narrow_f16(divide_f32(result, source_count)))
DEFINE_FINISH(average_bf16, narrow_bf16(divide_f32(result, source_count)))
DEFINE_FINISH(average_f32, divide_f32(result, source_count).first)
DEFINE_FINISH(average_f64, (vector)((f64v)result.first / (double)source_count))

#endif
