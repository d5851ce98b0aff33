/* Makes every kernel for one instruction set (see vector.h), and KERNEL_TABLE to list them. */
#ifndef COLLRT_TABLE_TEMPLATE_H
#define COLLRT_TABLE_TEMPLATE_H

#include "kernels/copy_loops.h"
#include "kernels/reduce_loops.h"
#include "kernels/tables.h"

#define DEFINE_KERNEL(name, widen, combine, finish)                                                          \
    static TARGET void reduce_##name(char *const *targets, int target_count, const char *const *sources,     \
                                     int source_count, size_t bytes) {                                       \
        reduce(targets, target_count, sources, source_count, bytes, widen, combine, finish);                 \
    }

#define DEFINE_PLAIN_KERNEL(combine) DEFINE_KERNEL(combine, widen_none, combine, finish_none)

#define DEFINE_INTEGER_KERNELS(bits)                                                                         \
    DEFINE_PLAIN_KERNEL(sum_u##bits)                                                                         \
    DEFINE_PLAIN_KERNEL(prod_u##bits)                                                                        \
    DEFINE_PLAIN_KERNEL(min_u##bits)                                                                         \
    DEFINE_PLAIN_KERNEL(max_u##bits)                                                                         \
    DEFINE_PLAIN_KERNEL(min_i##bits)                                                                         \
    DEFINE_PLAIN_KERNEL(max_i##bits)

#define DEFINE_FLOAT_KERNELS(type, wide_type, widen, finish)                                                 \
    DEFINE_KERNEL(sum_##type, widen, sum_##wide_type, finish)                                                \
    DEFINE_KERNEL(avg_##type, widen, sum_##wide_type, average_##type)                                        \
    DEFINE_KERNEL(prod_##type, widen, prod_##wide_type, finish)                                              \
    DEFINE_KERNEL(min_##type, widen, min_##wide_type, finish)                                                \
    DEFINE_KERNEL(max_##type, widen, max_##wide_type, finish)

DEFINE_KERNEL(any, widen_none, or_bits, finish_bool)
DEFINE_KERNEL(all, widen_none, min_u8, finish_bool)
DEFINE_KERNEL(parity, widen_bool, xor_bits, finish_none)
DEFINE_PLAIN_KERNEL(and_bits)
DEFINE_PLAIN_KERNEL(or_bits)
DEFINE_PLAIN_KERNEL(xor_bits)
DEFINE_INTEGER_KERNELS(8)
DEFINE_INTEGER_KERNELS(16)
DEFINE_INTEGER_KERNELS(32)
DEFINE_INTEGER_KERNELS(64)
DEFINE_FLOAT_KERNELS(f16, f32, widen_f16, finish_f16)
DEFINE_FLOAT_KERNELS(bf16, f32, widen_bf16, finish_bf16)
DEFINE_FLOAT_KERNELS(f32, f32, widen_none, finish_none)
DEFINE_FLOAT_KERNELS(f64, f64, widen_none, finish_none)
DEFINE_PLAIN_KERNEL(prod_c64)
DEFINE_PLAIN_KERNEL(prod_c128)

/* clang-format off */
#define BOOL_ROW {                                                                                           \
    [CR_SUM] = reduce_any, [CR_PROD] = reduce_all, [CR_MIN] = reduce_all, [CR_MAX] = reduce_any,                     \
    [CR_BAND] = reduce_all, [CR_BOR] = reduce_any, [CR_BXOR] = reduce_parity}

#define INTEGER_ROW(sign, bits) {                                                                            \
    [CR_SUM] = reduce_sum_u##bits, [CR_PROD] = reduce_prod_u##bits,                                              \
    [CR_MIN] = reduce_min_##sign##bits, [CR_MAX] = reduce_max_##sign##bits,                                      \
    [CR_BAND] = reduce_and_bits, [CR_BOR] = reduce_or_bits, [CR_BXOR] = reduce_xor_bits}

#define FLOAT_ROW(type) {                                                                                    \
    [CR_SUM] = reduce_sum_##type, [CR_AVG] = reduce_avg_##type, [CR_PROD] = reduce_prod_##type,                    \
    [CR_MIN] = reduce_min_##type, [CR_MAX] = reduce_max_##type}

#define COMPLEX_ROW(type, component) {                                                                       \
    [CR_SUM] = reduce_sum_##component, [CR_AVG] = reduce_avg_##component, [CR_PROD] = reduce_prod_##type}

#define KERNEL_TABLE(table_name) {                                                                           \
    .name = table_name,                                                                                      \
    .reduce = {                                                                                                \
        [CR_BOOL] = BOOL_ROW,                                                                                \
        [CR_INT8] = INTEGER_ROW(i, 8),          [CR_UINT8] = INTEGER_ROW(u, 8),                              \
        [CR_INT16] = INTEGER_ROW(i, 16),        [CR_UINT16] = INTEGER_ROW(u, 16),                            \
        [CR_INT32] = INTEGER_ROW(i, 32),        [CR_UINT32] = INTEGER_ROW(u, 32),                            \
        [CR_INT64] = INTEGER_ROW(i, 64),        [CR_UINT64] = INTEGER_ROW(u, 64),                            \
        [CR_FLOAT16] = FLOAT_ROW(f16),          [CR_BFLOAT16] = FLOAT_ROW(bf16),                             \
        [CR_FLOAT32] = FLOAT_ROW(f32),          [CR_FLOAT64] = FLOAT_ROW(f64),                               \
        [CR_COMPLEX64] = COMPLEX_ROW(c64, f32), [CR_COMPLEX128] = COMPLEX_ROW(c128, f64),                    \
    },                                                                                                       \
    .copy = copy, .copy_streaming = copy_streaming, .copy_twice = copy_twice, .relay = relay}
/* clang-format on */

#endif
