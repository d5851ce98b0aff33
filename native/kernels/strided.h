/* Copies between an array of any layout and its packed form: C order, native byte order. */
#ifndef COLLRT_STRIDED_H
#define COLLRT_STRIDED_H

#include <stddef.h>
#include <stdint.h>

#define CR_MAX_AXES 64

typedef struct {
    char *data; /* the element at index (0, 0, ...); need not be aligned */
    size_t item_bytes;
    size_t swap_bytes; /* 0, or the width of the units within an item whose bytes are reversed */
    int axes;          /* 0 to CR_MAX_AXES */
    const int64_t *shape;
    const int64_t *strides; /* in bytes; may be negative or zero */
    const char *field_mask; /* NULL, or for each byte of an item whether cr_unpack may write it */
} cr_strided;

/* Each moves items [first, first + count) of the logical order. `packed` is the address of item 0. */
void cr_pack(char *packed, const cr_strided *array, size_t first, size_t count);
void cr_unpack(const cr_strided *array, const char *packed, size_t first, size_t count);

/* Copies `count` items that lie a step apart on each side. `swap_bytes` is as above. */
void cr_copy_items(char *target, int64_t target_step, const char *source, int64_t source_step, size_t count,
                   size_t item_bytes, size_t swap_bytes);

#endif
