/* Compares packing and unpacking with a byte-by-byte reference, on seeded layouts. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/strided.h"

enum { LAYOUTS = 2000, MAX_SPAN = 1 << 17 };

typedef struct {
    int64_t shape[CR_MAX_AXES], strides[CR_MAX_AXES];
    cr_strided array;
    size_t items, span, origin; /* `origin` is the offset of item 0 within the `span` bytes */
    bool repeats;
} view;

static int layout_number;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "layout %d: %s\n", layout_number, what);
        exit(1);
    }
}

static size_t below(size_t limit) {
    static uint64_t state = 7;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % limit;
}

/* Exactly sized, so that AddressSanitizer sees any access outside. */
static char *noise(size_t bytes) {
    char *memory = malloc(bytes ? bytes : 1);
    require(memory != NULL, "out of memory");
    for (size_t i = 0; i < bytes; i++)
        memory[i] = (char)below(256);
    return memory;
}

static char *duplicate(const char *original, size_t bytes) {
    return memcpy(noise(bytes), original, bytes);
}

static char *byte_in_array(const cr_strided *array, size_t item, size_t byte) {
    int64_t offset = 0;
    for (int axis = array->axes - 1; axis >= 0; axis--) {
        offset += (int64_t)(item % (size_t)array->shape[axis]) * array->strides[axis];
        item /= (size_t)array->shape[axis];
    }
    size_t unit = array->swap_bytes ? array->swap_bytes : 1;
    return array->data + offset + byte / unit * unit + (unit - 1 - byte % unit);
}

/* Axes are permuted, stepped, padded, reversed and broadcast, as views of a NumPy array are. */
static void choose_view(view *v) {
    static const size_t items[][2] = {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {16, 0}, {3, 0},  {40, 0},  {1, 1},
                                      {2, 2}, {4, 4}, {8, 8}, {8, 4}, {16, 8}, {12, 4}, {32, 16}, {6, 3}};
    const size_t *item = items[below(sizeof items / sizeof *items)];
    int axes = below(50) ? (int)below(6) : CR_MAX_AXES, order[CR_MAX_AXES];
    *v = (view){.array = {NULL, item[0], item[1], axes, v->shape, v->strides, NULL}, .items = 1};
    static char mask[40];
    for (size_t i = 0; i < item[0]; i++)
        mask[i] = below(3) != 0;
    v->array.field_mask = item[1] || below(3) ? NULL : mask;
    bool permuted = below(2);
    for (int i = 0; i < axes; i++) {
        int other = permuted ? (int)below((size_t)i + 1) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    v->span = item[0];
    for (int i = axes - 1; i >= 0; i--) {
        size_t length = 1 + below(axes <= 2 && !below(4) ? 150 : 6);
        size_t stride = v->span * (below(5) ? 1 : 2) + (below(5) ? 0 : below(9));
        if (stride * length > MAX_SPAN || v->items * length > MAX_SPAN / item[0] || (axes > 6 && below(8)))
            length = 1;
        if (!below(20)) {
            stride = 0;
            v->repeats = true;
        }
        bool reversed = !below(5);
        v->shape[order[i]] = (int64_t)length;
        v->strides[order[i]] = reversed ? -(int64_t)stride : (int64_t)stride;
        v->origin += reversed ? (length - 1) * stride : 0;
        v->span += (length - 1) * stride;
        v->items *= length;
    }
}

static void check_range(view *v, size_t first, size_t count) {
    size_t item_bytes = v->array.item_bytes, packed_bytes = v->items * item_bytes;
    char *memory = noise(v->span), *packed = noise(packed_bytes), *expected = duplicate(packed, packed_bytes);
    v->array.data = memory + v->origin;
    for (size_t at = first * item_bytes; at < (first + count) * item_bytes; at++)
        expected[at] = *byte_in_array(&v->array, at / item_bytes, at % item_bytes);
    cr_pack(packed, &v->array, first, count);
    require(memcmp(packed, expected, packed_bytes) == 0, "cr_pack differs from the reference");

    /* Items that share an address were packed alike, so the order of their stores cannot matter. */
    char *fresh = v->repeats ? duplicate(packed, packed_bytes) : noise(packed_bytes);
    char *unpacked = noise(v->span);
    memcpy(memory, unpacked, v->span);
    for (size_t at = first * item_bytes; at < (first + count) * item_bytes; at++)
        if (!v->array.field_mask || v->array.field_mask[at % item_bytes])
            *byte_in_array(&v->array, at / item_bytes, at % item_bytes) = fresh[at];
    v->array.data = unpacked + v->origin;
    cr_unpack(&v->array, fresh, first, count);
    require(memcmp(unpacked, memory, v->span) == 0, "cr_unpack differs from the reference");
    free(memory);
    free(packed);
    free(expected);
    free(fresh);
    free(unpacked);
}

static void check_empty_array(void) {
    cr_strided empty = {NULL, 4, 0, 3, (int64_t[]){1, 0, 2}, (int64_t[]){0, 8, 4}, NULL};
    char untouched = 'x';
    cr_pack(&untouched, &empty, 0, 0);
    cr_unpack(&empty, &untouched, 0, 0);
    require(untouched == 'x', "an empty array was packed into something");
}

/* Broadcasting reaches item numbers past 2^32 with three bytes of memory. */
static void check_huge_index(void) {
#if SIZE_MAX > UINT32_MAX
    char row[] = "abc", window[8] = "";
    size_t first = (size_t)3 << 32 | 1;
    cr_strided huge = {row, 1, 0, 2, (int64_t[]){INT64_C(1) << 33, 3}, (int64_t[]){0, 1}, NULL};
    cr_pack((char *)((uintptr_t)window - first), &huge, first, 7);
    require(strcmp(window, "bcabcab") == 0, "cr_pack is wrong past item 2^32");
#endif
}

int main(void) {
    check_empty_array();
    check_huge_index();
    for (layout_number = 1; layout_number <= LAYOUTS; layout_number++) {
        view v;
        choose_view(&v);
        size_t first = below(v.items);
        check_range(&v, 0, v.items);
        check_range(&v, first, below(v.items - first + 1));
    }
    printf("strided: %d layouts match the reference\n", LAYOUTS);
    return 0;
}
