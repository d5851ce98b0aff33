/* Makes every kernel for one instruction set (see vector.h), and KERNEL_TABLE to list them. */
#ifndef COLLRT_TABLE_TEMPLATE_H
#define COLLRT_TABLE_TEMPLATE_H

#include "kernels/copy_loops.h"
#include "kernels/reduce_loops.h"
#include "kernels/tables.h"

#define DEFINE_FOLD(name, widen, combine, finish)                                                            \
    static TARGET void fold_##name(char *const *targets, int target_count, const char *const *sources,       \
                                   int source_count, size_t bytes) {                                         \
        fold(targets, target_count, sources, source_count, bytes, widen, combine, finish);                   \
    }

#define DEFINE_PLAIN_FOLD(combine) DEFINE_FOLD(combine, widen_none, combine, finish_none)

#define DEFINE_INTEGER_FOLDS(bits)                                                                           \
    DEFINE_PLAIN_FOLD(sum_u##bits)                                                                           \
    DEFINE_PLAIN_FOLD(prod_u##bits)                                                                          \
    DEFINE_PLAIN_FOLD(min_u##bits)                                                                           \
    DEFINE_PLAIN_FOLD(max_u##bits)                                                                           \
    DEFINE_PLAIN_FOLD(min_i##bits)                                                                           \
    DEFINE_PLAIN_FOLD(max_i##bits)

#define DEFINE_FLOAT_FOLDS(type, wide_type, widen, finish)                                                   \
    DEFINE_FOLD(sum_##type, widen, sum_##wide_type, finish)                                                  \
    DEFINE_FOLD(avg_##type, widen, sum_##wide_type, average_##type)                                          \
    DEFINE_FOLD(prod_##type, widen, prod_##wide_type, finish)                                                \
    DEFINE_FOLD(min_##type, widen, min_##wide_type, finish)                                                  \
    DEFINE_FOLD(max_##type, widen, max_##wide_type, finish)

DEFINE_FOLD(any, widen_none, or_bits, finish_bool)
DEFINE_FOLD(all, widen_none, min_u8, finish_bool)
DEFINE_FOLD(parity, widen_bool, xor_bits, finish_none)
DEFINE_PLAIN_FOLD(and_bits)
DEFINE_PLAIN_FOLD(or_bits)
DEFINE_PLAIN_FOLD(xor_bits)
DEFINE_INTEGER_FOLDS(8)
DEFINE_INTEGER_FOLDS(16)
DEFINE_INTEGER_FOLDS(32)
DEFINE_INTEGER_FOLDS(64)
DEFINE_FLOAT_FOLDS(f16, f32, widen_f16, finish_f16)
DEFINE_FLOAT_FOLDS(bf16, f32, widen_bf16, finish_bf16)
DEFINE_FLOAT_FOLDS(f32, f32, widen_none, finish_none)
DEFINE_FLOAT_FOLDS(f64, f64, widen_none, finish_none)
DEFINE_PLAIN_FOLD(prod_c64)
DEFINE_PLAIN_FOLD(prod_c128)

/* clang-format off */
#define BOOL_ROW {                                                                                           \
    [CR_SUM] = fold_any, [CR_PROD] = fold_all, [CR_MIN] = fold_all, [CR_MAX] = fold_any,                     \
    [CR_BAND] = fold_all, [CR_BOR] = fold_any, [CR_BXOR] = fold_parity}

#define INTEGER_ROW(sign, bits) {                                                                            \
    [CR_SUM] = fold_sum_u##bits, [CR_PROD] = fold_prod_u##bits,                                              \
    [CR_MIN] = fold_min_##sign##bits, [CR_MAX] = fold_max_##sign##bits,                                      \
    [CR_BAND] = fold_and_bits, [CR_BOR] = fold_or_bits, [CR_BXOR] = fold_xor_bits}

#define FLOAT_ROW(type) {                                                                                    \
    [CR_SUM] = fold_sum_##type, [CR_AVG] = fold_avg_##type, [CR_PROD] = fold_prod_##type,                    \
    [CR_MIN] = fold_min_##type, [CR_MAX] = fold_max_##type}

#define COMPLEX_ROW(type, component) {                                                                       \
    [CR_SUM] = fold_sum_##component, [CR_AVG] = fold_avg_##component, [CR_PROD] = fold_prod_##type}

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
