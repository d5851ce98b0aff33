/* Works out the blocks and bounds of a derived datatype (MPI 4.1, sections 5.1.2 to 5.1.7 and 5.1.10).
 *
 * A type refers to those that it is made of, so its memory grows with its constructor's arguments and not
 * with the data that it describes. Bounds are MPICH's, which differ from the standard's: those of a resized
 * type count like any others, and only a struct of several types is padded. */
#include "mpi/datatypes/recipe.h"

#define MAX_DEPTH 1000 /* freeing recurses */

typedef __int128 wide;

void free_recipe(recipe *self) {
    for (MPI_Count index = 0; self && index < self->type_count; index++)
        release(self->types[index]);
    free(self);
}

static void destroy_type(void *self) {
    datatype *type = self;
    for (int index = 0; index < type->block_count; index++)
        release(type->blocks[index].type);
    free_recipe(type->made);
    release(type->external);
}

static bool check_count(MPI_Count count, const char *what) {
    return count >= 0 || fail(MPI_ERR_COUNT, "the %s is negative: %lld", what, count);
}

static bool check_size(wide bytes) {
    return (bytes <= LONG_MAX && bytes >= -LONG_MAX) ||
           fail(MPI_ERR_VALUE_TOO_LARGE, "the datatype would span more than 2^63 bytes");
}

/* Passes the type on if `valid`, and otherwise frees it. Like the functions below, it accepts NULL. */
static datatype *keep_if(bool valid, datatype *type) {
    if (!valid)
        release(type);
    return valid ? type : NULL;
}

static datatype *new_type(MPI_Count block_count, MPI_Count repeats, wide stride) {
    if (!check_count(repeats, "count") || !check_size(stride) ||
        (block_count > INT_MAX && !fail(MPI_ERR_COUNT, "a datatype can list at most %d blocks", INT_MAX)))
        return NULL;
    datatype *type =
        object_new(MPI_DATATYPE_NULL, sizeof *type + (size_t)block_count * sizeof(block), destroy_type);
    if (type) {
        type->blocks = (block *)(type + 1);
        type->repeats = repeats;
        type->stride = (MPI_Aint)stride;
    }
    return type;
}

/* A block counts for the bounds, even without data, unless it is `ignored`. */
static datatype *add_block(datatype *type, wide offset, MPI_Count count, datatype *part, bool ignored) {
    type = keep_if(type && part && check_count(count, "block length") && check_size(offset), type);
    if (type && type->repeats && !ignored)
        type->blocks[type->block_count++] = (block){(MPI_Aint)offset, count, retain(part), 0};
    return type;
}

typedef struct {
    wide low, high;
    bool any;
} bounds;

static void widen(bounds *self, wide low, wide high) {
    self->low = self->any && self->low < low ? self->low : low;
    self->high = self->any && self->high > high ? self->high : high;
    self->any = true;
}

static bool narrow(bounds from, MPI_Aint *lower, MPI_Aint *extent) {
    if (!check_size(from.low) || !check_size(from.high) || !check_size(from.high - from.low))
        return false;
    *lower = (MPI_Aint)from.low;
    *extent = (MPI_Aint)(from.high - from.low);
    return true;
}

static bool find_bounds(datatype *type, bool padded) {
    bounds outer = {0}, data = {0}, stated = {0};
    wide repeated = (wide)(type->repeats - 1) * type->stride;
    type->alignment = 1;
    for (const block *item = type->blocks; item < type->blocks + type->block_count; item++) {
        const datatype *part = item->type;
        wide along = (wide)(item->count - 1) * part->extent;
        wide low = item->offset + (part->extent < 0 ? along : 0) + (repeated < 0 ? repeated : 0);
        wide high = item->offset + (part->extent > 0 ? along : 0) + (repeated > 0 ? repeated : 0);
        widen(&outer, low + part->lower, high + part->lower + part->extent);
        widen(&stated, low + part->stated_lower, high + part->stated_lower + part->stated_extent);
        if (item->count && part->size)
            widen(&data, low + part->true_lower, high + part->true_lower + part->true_extent);
        type->alignment = part->alignment > type->alignment ? part->alignment : type->alignment;
    }
    wide rest = padded ? (outer.high - outer.low) % type->alignment : 0;
    outer.high += rest ? type->alignment - rest : 0;
    return narrow(outer, &type->lower, &type->extent) &&
           narrow(data, &type->true_lower, &type->true_extent) &&
           narrow(stated, &type->stated_lower, &type->stated_extent);
}

/* Keeps only the blocks that hold data, as a cursor expects. */
static void drop_empty_blocks(datatype *type) {
    block *kept = type->blocks;
    for (const block *item = kept; item < type->blocks + type->block_count; item++) {
        if (item->count && item->type->size)
            *kept++ = *item;
        else
            release(item->type);
    }
    type->block_count = (int)(kept - type->blocks);
}

static bool sum_blocks(datatype *type) {
    wide size = 0, begin = 0, end = 0;
    MPI_Count runs = 0;
    for (block *item = type->blocks; item < type->blocks + type->block_count; item++) {
        const datatype *part = item->type;
        wide bytes = (wide)item->count * part->size, start = (wide)item->offset + part->true_lower;
        if (!check_size(bytes) || !check_size((size + bytes) * type->repeats))
            return false;
        item->before = (MPI_Count)size;
        runs += (part->contiguous ? 1 : item->count * (part->gaps + 1)) - (size && start == end);
        type->unordered |= !is_ascending(part, item->count) || (size && start < end);
        type->basic = !size || type->basic == part->basic ? part->basic : NULL;
        type->elements += type->repeats * item->count * part->elements;
        type->external_size += type->repeats * item->count * part->external_size;
        begin = size ? begin : start;
        end = start + (wide)(item->count - 1) * part->extent + part->true_extent;
        size += bytes;
    }
    type->unordered |= size && type->repeats > 1 && type->stride < end - begin;
    type->size = (MPI_Count)(size * type->repeats);
    type->one_run = !type->unordered && type->true_extent == type->size;
    type->gaps = type->one_run ? 0 : runs * type->repeats - 1;
    type->contiguous = type->one_run && type->extent == type->size;
    return true;
}

/* Derives all else from the blocks. */
static datatype *measure(datatype *type, bool padded) {
    if (!(type = keep_if(type && find_bounds(type, padded), type)))
        return NULL;
    drop_empty_blocks(type);
    return keep_if(sum_blocks(type), type);
}

static datatype *resize(datatype *type, wide lower, wide extent) {
    type = keep_if(type && check_size(extent) &&
                       narrow((bounds){lower, lower + extent, true}, &type->lower, &type->extent),
                   type);
    if (type)
        type->contiguous = type->one_run && type->extent == type->size;
    return type;
}

static datatype *copy_of(datatype *part) {
    return measure(add_block(new_type(1, 1, 0), 0, 1, part, false), false);
}

static datatype *vector(MPI_Count count, MPI_Count length, wide stride, datatype *part) {
    return measure(add_block(new_type(1, count, stride), 0, length, part, !part->size), false);
}

/* Blocks of one type, at places that are counted in `unit` bytes. */
static datatype *indexed(argument lengths, bool one_length, argument places, MPI_Aint unit, datatype *part) {
    datatype *type = new_type(places.count, 1, 0);
    for (MPI_Count index = 0; type && index < places.count; index++) {
        MPI_Count length = value_at(lengths, one_length ? 0 : index);
        type = add_block(type, (wide)value_at(places, index) * unit, length, part,
                         !part->size || (!length && !one_length));
    }
    return measure(type, false);
}

static bool is_marker(const datatype *type) {
    return type->head.handle == MPI_LB || type->head.handle == MPI_UB;
}

/* What a type is a plain copy of, or else itself. */
static const datatype *original(const datatype *type) {
    while (type->made &&
           (type->made->combiner == MPI_COMBINER_DUP || (type->made->combiner == MPI_COMBINER_CONTIGUOUS &&
                                                         type->block_count && type->blocks->count == 1)))
        type = type->made->types[0];
    return type;
}

static datatype *structure(argument lengths, argument offsets, datatype *const *parts) {
    const datatype *first = NULL;
    bool mixed = false, has_data = false;
    for (MPI_Count index = 0; index < offsets.count; index++) {
        if (!is_marker(parts[index])) {
            first = first ? first : original(parts[index]);
            mixed |= first != original(parts[index]);
            has_data |= value_at(lengths, index) && parts[index]->size;
        }
    }
    datatype *type = new_type(offsets.count, 1, 0);
    for (MPI_Count index = 0; type && index < offsets.count; index++) {
        MPI_Count length = value_at(lengths, index);
        type = add_block(type, value_at(offsets, index), length, parts[index],
                         !length || is_marker(parts[index]) || !has_data);
    }
    if (!(type = measure(type, mixed)))
        return NULL;
    wide lower = type->lower, upper = lower + type->extent;
    for (MPI_Count index = 0; index < offsets.count; index++)
        if (is_marker(parts[index]))
            *(parts[index]->head.handle == MPI_LB ? &lower : &upper) = value_at(offsets, index);
    return resize(type, lower, upper - lower);
}

/* One more axis of an array: of `size` items, runs of `length` that begin at `start` and then every `period`.
 * Takes over the reference to `part`. */
static datatype *add_axis(datatype *part, MPI_Count size, wide start, MPI_Count length, wide period) {
    if (!part)
        return NULL;
    MPI_Count runs = start + length > size ? 0 : (MPI_Count)((size - start - length) / period + 1);
    wide rest = start + runs * period;
    datatype *whole = vector(runs, length, runs > 1 ? period * part->extent : 0, part);
    datatype *type =
        add_block(new_type(2, 1, 0), runs ? start * part->extent : 0, 1, whole, whole && !whole->size);
    if (rest < size)
        type = add_block(type, rest * part->extent, (MPI_Count)(size - rest), part, !part->size);
    type = resize(measure(type, false), 0, (wide)size * part->extent);
    release(whole);
    release(part);
    return type;
}

static bool check_array(MPI_Count axes, MPI_Count order) {
    return (axes > 0 || fail(MPI_ERR_ARG, "an array needs at least one dimension")) &&
           (axes <= MAX_DEPTH || fail(MPI_ERR_ARG, "an array can have at most %d dimensions", MAX_DEPTH)) &&
           (order == MPI_ORDER_C || order == MPI_ORDER_FORTRAN ||
            fail(MPI_ERR_ARG, "the order must be MPI_ORDER_C or MPI_ORDER_FORTRAN"));
}

static datatype *subarray(argument sizes, argument lengths, argument starts, MPI_Count order,
                          datatype *part) {
    datatype *type = check_array(sizes.count, order) ? retain(part) : NULL;
    for (MPI_Count step = 0; type && step < sizes.count; step++) {
        MPI_Count axis = order == MPI_ORDER_C ? sizes.count - 1 - step : step;
        MPI_Count size = value_at(sizes, axis), length = value_at(lengths, axis),
                  start = value_at(starts, axis);
        bool inside = (length >= 0 && start >= 0 && (wide)start + length <= size) ||
                      fail(MPI_ERR_ARG, "%lld items from %lld do not fit dimension %lld, of size %lld",
                           length, start, axis, size);
        type = add_axis(keep_if(inside, type), size, start, length, (wide)size + 1);
    }
    return type;
}

/* The length of a rank's runs along an axis, or 0 if the arguments are not valid. */
static MPI_Count run_length(MPI_Count size, MPI_Count distribution, MPI_Count asked, MPI_Count ranks) {
    bool usual = asked == MPI_DISTRIBUTE_DFLT_DARG;
    if (size <= 0 || ranks <= 0)
        return 0;
    if (distribution == MPI_DISTRIBUTE_BLOCK && !usual)
        return asked * ranks >= size ? asked : 0;
    if (distribution == MPI_DISTRIBUTE_BLOCK || distribution == MPI_DISTRIBUTE_NONE)
        return (size - 1) / ranks + 1;
    return distribution != MPI_DISTRIBUTE_CYCLIC ? 0 : usual ? 1 : asked > 0 ? asked : 0;
}

static datatype *distributed_array(const argument *given, datatype *part) {
    MPI_Count ranks = value_at(given[0], 0), rank = value_at(given[1], 0), order = value_at(given[7], 0);
    argument sizes = given[3], distributions = given[4], asked = given[5], grid = given[6];
    MPI_Count cells = 1;
    for (MPI_Count axis = 0; axis < grid.count && cells > 0 && cells <= ranks; axis++)
        cells *= value_at(grid, axis);
    bool valid = check_array(grid.count, order) &&
                 ((cells == ranks && rank >= 0 && rank < ranks) ||
                  fail(MPI_ERR_ARG, "the grid must have %lld ranks, and %lld among them", ranks, rank));
    datatype *type = valid ? retain(part) : NULL;
    for (MPI_Count step = 0; type && step < grid.count; step++) {
        MPI_Count axis = order == MPI_ORDER_C ? grid.count - 1 - step : step, place = rank;
        for (MPI_Count later = axis + 1; later < grid.count; later++)
            place /= value_at(grid, later);
        MPI_Count size = value_at(sizes, axis), width = value_at(grid, axis);
        MPI_Count length = run_length(size, value_at(distributions, axis), value_at(asked, axis), width);
        type = keep_if(length || fail(MPI_ERR_ARG, "the distribution of dimension %lld is not valid", axis),
                       type);
        type = add_axis(type, size, (wide)(place % width) * length, length, (wide)width * length);
    }
    return type;
}

static datatype *follow(const recipe *how, datatype *const *parts) {
    const argument *given = how->arguments;
    int combiner = how->combiner;
    bool in_items = combiner == MPI_COMBINER_VECTOR || combiner == MPI_COMBINER_INDEXED ||
                    combiner == MPI_COMBINER_INDEXED_BLOCK;
    MPI_Aint unit = in_items ? parts[0]->extent : 1;
    switch (combiner) {
    case MPI_COMBINER_CONTIGUOUS:
        return check_count(value_at(given[0], 0), "count")
                   ? vector(value_at(given[0], 0) > 0, value_at(given[0], 0), 0, parts[0])
                   : NULL;
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
        return vector(value_at(given[0], 0), value_at(given[1], 0), (wide)value_at(given[2], 0) * unit,
                      parts[0]);
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
        return indexed(given[1], false, given[2], unit, parts[0]);
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
        return indexed(given[1], true, given[2], unit, parts[0]);
    case MPI_COMBINER_STRUCT:
        return structure(given[1], given[2], parts);
    case MPI_COMBINER_SUBARRAY:
        return subarray(given[1], given[2], given[3], value_at(given[4], 0), parts[0]);
    case MPI_COMBINER_DARRAY:
        return distributed_array(given, parts[0]);
    case MPI_COMBINER_RESIZED:
        return resize(copy_of(parts[0]), value_at(given[0], 0), value_at(given[1], 0));
    default:
        return copy_of(parts[0]);
    }
}

datatype *lay_out(const recipe *how, datatype *const *parts) {
    int depth = how->combiner == MPI_COMBINER_SUBARRAY || how->combiner == MPI_COMBINER_DARRAY
                    ? (int)how->arguments[3].count
                    : 1,
        below = 0;
    for (MPI_Count index = 0; index < how->type_count; index++)
        below = parts[index]->depth > below ? parts[index]->depth : below;
    datatype *type = follow(how, parts);
    if (type)
        type->depth = below + depth;
    return keep_if(type && (type->depth <= MAX_DEPTH ||
                            fail(MPI_ERR_TYPE, "datatypes may be nested at most %d deep", MAX_DEPTH)),
                   type);
}

static datatype *lay_out_external(datatype *type) {
    if (!type->made || !type->made->type_count)
        return vector(1, type->external_size, 0, find_type(MPI_BYTE));
    datatype **parts = allocate((size_t)type->made->type_count, sizeof *parts);
    bool found = parts;
    for (MPI_Count index = 0; found && index < type->made->type_count; index++)
        found = (parts[index] = external_layout(type->made->types[index]));
    datatype *result = found ? lay_out(type->made, parts) : NULL;
    free(parts);
    return result;
}

datatype *external_layout(datatype *type) {
    if (type->external_size == type->size)
        return type;
    if (!type->external) {
        datatype *layout = lay_out_external(type), *none = NULL;
        if (layout && !atomic_compare_exchange_strong(&type->external, &none, layout))
            release(layout);
    }
    return type->external;
}
