/* Walks an array as planes of its last two axes, after merging the axes that step as one. */
#include "kernels/strided.h"

#include <stdbool.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LINE_BYTES = 64, TILE_ROWS = 64, TILE_COLUMNS = 32 };

/* Innermost axis first, and at least two of them. */
typedef struct {
    int axes;
    size_t shape[CR_MAX_AXES];
    int64_t strides[CR_MAX_AXES];
} layout;

typedef struct {
    int64_t row, column;
} steps;

typedef struct {
    char *target;
    const char *source;
    steps target_steps, source_steps;
    size_t rows, columns;
} plane;

static void merge_axes(layout *merged, const cr_strided *array) {
    int axes = 0;
    for (int axis = array->axes - 1; axis >= 0; axis--) {
        if (array->shape[axis] == 1)
            continue;
        if (axes && array->strides[axis] == merged->strides[axes - 1] * (int64_t)merged->shape[axes - 1]) {
            merged->shape[axes - 1] *= (size_t)array->shape[axis];
        } else {
            merged->shape[axes] = (size_t)array->shape[axis];
            merged->strides[axes++] = array->strides[axis];
        }
    }
    for (; axes < 2; axes++) {
        merged->shape[axes] = 1;
        merged->strides[axes] = 0;
    }
    merged->axes = axes;
}

#define MOVE_SWAPPED(bits)                                                                                   \
    do {                                                                                                     \
        uint##bits##_t unit;                                                                                 \
        memcpy(&unit, source, sizeof unit);                                                                  \
        unit = __builtin_bswap##bits(unit);                                                                  \
        memcpy(target, &unit, sizeof unit);                                                                  \
    } while (0)

INLINE void move_swapped(char *target, const char *source, size_t bytes) {
    if (bytes == 2) {
        MOVE_SWAPPED(16);
    } else if (bytes == 4) {
        MOVE_SWAPPED(32);
    } else if (bytes == 8) {
        MOVE_SWAPPED(64);
    } else {
        for (size_t i = 0; i < bytes; i++)
            target[i] = source[bytes - 1 - i];
    }
}

/* Inlined with constant sizes, an item is one load and one store. */
INLINE void move_items(plane p, size_t item_bytes, size_t swap_bytes) {
    for (int64_t row = 0; row < (int64_t)p.rows; row++) {
        int64_t to = row * p.target_steps.row, from = row * p.source_steps.row;
#pragma GCC unroll 4
        for (size_t column = 0; column < p.columns; column++) {
            if (swap_bytes) {
                for (size_t unit = 0; unit < item_bytes; unit += swap_bytes)
                    move_swapped(p.target + to + unit, p.source + from + unit, swap_bytes);
            } else {
                memcpy(p.target + to, p.source + from, item_bytes);
            }
            to += p.target_steps.column;
            from += p.source_steps.column;
        }
    }
}

INLINE void move_specialised(plane p, size_t item_bytes, size_t swap_bytes) {
#define SPECIALISE(item, swap)                                                                               \
    if (item_bytes == (item) && swap_bytes == (swap)) {                                                      \
        move_items(p, item, swap);                                                                           \
        return;                                                                                              \
    }
    SPECIALISE(4, 0)
    SPECIALISE(8, 0)
    SPECIALISE(2, 0)
    SPECIALISE(1, 0)
    SPECIALISE(16, 0)
    SPECIALISE(item_bytes, 0)
    SPECIALISE(2, 2)
    SPECIALISE(4, 4)
    SPECIALISE(8, 8)
    SPECIALISE(8, 4)
    SPECIALISE(16, 8)
    move_items(p, item_bytes, swap_bytes);
}

static void move_tile(plane p, size_t item_bytes, size_t swap_bytes) {
    move_specialised(p, item_bytes, swap_bytes);
}

void cr_copy_items(char *target, int64_t target_step, const char *source, int64_t source_step, size_t count,
                   size_t item_bytes, size_t swap_bytes) {
    move_specialised((plane){target, source, {0, target_step}, {0, source_step}, 1, count}, item_bytes,
                     swap_bytes > 1 ? swap_bytes : 0);
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static int64_t magnitude(int64_t step) {
    return step < 0 ? -step : step;
}

/* Neighbouring rows share cache lines, which a walk along a whole row would evict before their next use. */
static bool is_transposed(steps s) {
    return magnitude(s.row) < LINE_BYTES && magnitude(s.column) >= LINE_BYTES;
}

static int64_t offset_of(steps s, size_t row, size_t column) {
    return (int64_t)row * s.row + (int64_t)column * s.column;
}

static steps flipped(steps s) {
    return (steps){s.column, s.row};
}

static plane flipped_plane(plane p) {
    return (plane){p.target, p.source, flipped(p.target_steps), flipped(p.source_steps), p.columns, p.rows};
}

static void move_in_tiles(plane p, size_t item_bytes, size_t swap_bytes) {
    for (size_t row = 0; row < p.rows; row += TILE_ROWS) {
        for (size_t column = 0; column < p.columns; column += TILE_COLUMNS) {
            plane tile = p;
            tile.target += offset_of(p.target_steps, row, column);
            tile.source += offset_of(p.source_steps, row, column);
            tile.rows = least(TILE_ROWS, p.rows - row);
            tile.columns = least(TILE_COLUMNS, p.columns - column);
            /* Scattered loads overlap better than scattered stores, so the inner loop follows the target. */
            move_tile(is_transposed(p.target_steps) ? flipped_plane(tile) : tile, item_bytes, swap_bytes);
        }
    }
}

static void move_plane(plane p, size_t item_bytes, size_t swap_bytes) {
    if (!swap_bytes && p.target_steps.column == (int64_t)item_bytes &&
        p.source_steps.column == (int64_t)item_bytes) {
        /* A contiguous row is one large item. */
        item_bytes *= p.columns;
        p.columns = 1;
        move_tile(flipped_plane(p), item_bytes, 0);
    } else if (p.rows > 1 && (is_transposed(p.target_steps) || is_transposed(p.source_steps))) {
        move_in_tiles(p, item_bytes, swap_bytes);
    } else {
        move_tile(p, item_bytes, swap_bytes);
    }
}

/* Moves bytes [start, start + bytes) of each item. */
static void transfer(char *packed, const cr_strided *array, size_t first, size_t count, size_t start,
                     size_t bytes, bool packing) {
    size_t item_bytes = array->item_bytes, swap_bytes = array->swap_bytes > 1 ? array->swap_bytes : 0;
    if (!count || !item_bytes)
        return;
    layout merged;
    merge_axes(&merged, array);
    size_t index[CR_MAX_AXES], rest = first;
    int64_t offset = (int64_t)start;
    for (int axis = 0; axis < merged.axes; axis++) {
        index[axis] = rest % merged.shape[axis];
        rest /= merged.shape[axis];
        offset += (int64_t)index[axis] * merged.strides[axis];
    }
    size_t width = merged.shape[0];
    steps array_steps = {merged.strides[1], merged.strides[0]};
    steps packed_steps = {(int64_t)(width * item_bytes), (int64_t)item_bytes};
    packed += first * item_bytes + start;
    for (;;) {
        /* A range that starts or ends inside a row moves that piece by itself. */
        size_t columns = least(width - index[0], count);
        size_t rows = columns == width ? least(merged.shape[1] - index[1], count / width) : 1;
        char *item = array->data + offset;
        move_plane(packing ? (plane){packed, item, packed_steps, array_steps, rows, columns}
                           : (plane){item, packed, array_steps, packed_steps, rows, columns},
                   bytes, swap_bytes);
        if (!(count -= rows * columns))
            return;
        packed += rows * columns * item_bytes;

        offset += offset_of(array_steps, rows, 0) - offset_of(array_steps, 0, index[0]);
        index[0] = 0;
        index[1] += rows;
        for (int axis = 1; axis + 1 < merged.axes && index[axis] == merged.shape[axis]; axis++) {
            offset += merged.strides[axis + 1] - (int64_t)index[axis] * merged.strides[axis];
            index[axis] = 0;
            index[axis + 1]++;
        }
    }
}

__attribute__((noinline)) void cr_pack(char *packed, const cr_strided *array, size_t first, size_t count) {
    transfer(packed, array, first, count, 0, array->item_bytes, true);
}

__attribute__((noinline)) void cr_unpack(const cr_strided *array, const char *packed, size_t first,
                                         size_t count) {
    const char *mask = array->field_mask;
    if (!mask) {
        transfer((char *)packed, array, first, count, 0, array->item_bytes, false);
        return;
    }
    for (size_t start = 0, end; start < array->item_bytes; start = end + 1) {
        for (end = start; end < array->item_bytes && mask[end];)
            end++;
        if (end > start)
            transfer((char *)packed, array, first, count, start, end - start, false);
    }
}
