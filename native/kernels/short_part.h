/* Moves 1 to 15 bytes without masked instructions, as the first and the last piece of a power-of-two size.
 * The pieces may overlap: an element that is in both gets the same result twice. */
#ifndef COLLRT_SHORT_PART_H
#define COLLRT_SHORT_PART_H

#include "kernels/vector.h"

typedef uint64_t short_vector __attribute__((vector_size(16)));
typedef uint32_t short_u32v __attribute__((vector_size(16)));
typedef uint16_t short_u16v __attribute__((vector_size(16)));

INLINE short_vector load_short(const char *source, size_t bytes) {
    const char *end = source + bytes;
    if (bytes >= 8)
        return (short_vector){UNALIGNED(uint64_t, source), UNALIGNED(uint64_t, end - 8)};
    if (bytes >= 4)
        return (short_vector)(short_u32v){UNALIGNED(uint32_t, source), UNALIGNED(uint32_t, end - 4)};
    if (bytes >= 2)
        return (short_vector)(short_u16v){UNALIGNED(uint16_t, source), UNALIGNED(uint16_t, end - 2)};
    return (short_vector){(uint8_t)*source};
}

INLINE void store_short(char *target, short_vector value, size_t bytes) {
    char *end = target + bytes;
    if (bytes >= 8) {
        UNALIGNED(uint64_t, target) = value[0];
        UNALIGNED(uint64_t, end - 8) = value[1];
    } else if (bytes >= 4) {
        UNALIGNED(uint32_t, target) = ((short_u32v)value)[0];
        UNALIGNED(uint32_t, end - 4) = ((short_u32v)value)[1];
    } else if (bytes >= 2) {
        UNALIGNED(uint16_t, target) = ((short_u16v)value)[0];
        UNALIGNED(uint16_t, end - 2) = ((short_u16v)value)[1];
    } else {
        *target = (char)value[0];
    }
}

#endif
