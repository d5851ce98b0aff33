#include "kernels/properties.h"

#include <string.h>

bool cr_resumable(const cr_kernels *kernels, cr_reduce_fn *kernel) {
    for (int type = CR_FLOAT16; type < CR_TYPE_COUNT; type++)
        if (kernel == kernels->reduce[type][CR_AVG])
            return false;
    for (int reduction = CR_SUM; reduction <= CR_MAX; reduction++)
        if (kernel == kernels->reduce[CR_FLOAT16][reduction] ||
            kernel == kernels->reduce[CR_BFLOAT16][reduction])
            return false;
    return true;
}

/* As bit patterns. A complex number's is that of its real part. */
static const struct {
    size_t bytes, parts;
    uint64_t one, lowest, highest;
} constants[CR_TYPE_COUNT] = {
    [CR_BOOL] = {1, 1, 1, 0, 1},
    [CR_INT8] = {1, 1, 1, 0x80, INT8_MAX},
    [CR_UINT8] = {1, 1, 1, 0, UINT8_MAX},
    [CR_INT16] = {2, 1, 1, 0x8000, INT16_MAX},
    [CR_UINT16] = {2, 1, 1, 0, UINT16_MAX},
    [CR_INT32] = {4, 1, 1, 0x80000000, INT32_MAX},
    [CR_UINT32] = {4, 1, 1, 0, UINT32_MAX},
    [CR_INT64] = {8, 1, 1, 0x8000000000000000, INT64_MAX},
    [CR_UINT64] = {8, 1, 1, 0, UINT64_MAX},
    [CR_FLOAT16] = {2, 1, 0x3c00, 0xfc00, 0x7c00},
    [CR_BFLOAT16] = {2, 1, 0x3f80, 0xff80, 0x7f80},
    [CR_FLOAT32] = {4, 1, 0x3f800000, 0xff800000, 0x7f800000},
    [CR_FLOAT64] = {8, 1, 0x3ff0000000000000, 0xfff0000000000000, 0x7ff0000000000000},
    [CR_COMPLEX64] = {4, 2, 0x3f800000, 0, 0},
    [CR_COMPLEX128] = {8, 2, 0x3ff0000000000000, 0, 0},
};

void cr_fill_identity(cr_type type, cr_reduction reduction, char *target, size_t bytes) {
    uint64_t bits = reduction == CR_PROD   ? constants[type].one
                    : reduction == CR_MIN  ? constants[type].highest
                    : reduction == CR_MAX  ? constants[type].lowest
                    : reduction == CR_BAND ? constants[type].highest | constants[type].lowest
                                           : 0;
    size_t part = constants[type].bytes, element = part * constants[type].parts;
    size_t low_bytes = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof bits - part : 0;
    char pattern[64] = {0};
    for (size_t at = 0; at < sizeof pattern; at += element)
        memcpy(pattern + at, (char *)&bits + low_bytes, part);
    for (size_t at = 0; at < bytes; at += sizeof pattern)
        memcpy(target + at, pattern, bytes - at < sizeof pattern ? bytes - at : sizeof pattern);
}
