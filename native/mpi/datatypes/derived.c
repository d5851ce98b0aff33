/* The constructors of derived datatypes (MPI 3.1, sections 4.1.2 to 4.1.4, 4.1.7, 4.1.10 and 17.1.9).
 *
 * A type refers to those that it is made of, so its memory grows with its constructor's arguments and not
 * with the data that it describes. */
#include "mpi/datatypes/datatype.h"

#define MAX_DEPTH 1000 /* packing and freeing recurse */

typedef __int128 wide;

static void destroy_type(void *self) {
    datatype *type = self;
    for (int index = 0; index < type->block_count; index++)
        release(type->blocks[index].type);
    for (int index = 0; index < type->made.type_count; index++)
        release(type->made.types[index]);
    free(type->made.integers);
    free(type->made.addresses);
    free(type->made.types);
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

static datatype *new_type(int block_count, MPI_Count repeats, wide stride) {
    if (!check_count(block_count, "count") || !check_count(repeats, "count") || !check_size(stride))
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

static datatype *add_block(datatype *type, wide offset, MPI_Count count, datatype *part) {
    type = keep_if(type && part && check_count(count, "block length") && check_size(offset), type);
    if (type && count && type->repeats && (part->size || part->resized))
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

/* Keeps only the blocks that hold data, as a cursor expects. */
static void index_blocks(datatype *type) {
    block *kept = type->blocks;
    MPI_Count before = 0;
    for (block *item = kept; item < type->blocks + type->block_count; item++) {
        item->before = before;
        before += item->count * item->type->size;
        if (item->type->size)
            *kept++ = *item;
        else
            release(item->type);
    }
    type->block_count = (int)(kept - type->blocks);
}

/* Derives all else from the blocks. */
static datatype *measure(datatype *type) {
    if (!type)
        return NULL;
    bounds data = {0}, natural = {0}, marked = {0};
    wide size = 0, end = 0, repeated = (wide)(type->repeats - 1) * type->stride;
    type->one_run = true;
    type->alignment = 1;
    for (const block *item = type->blocks; item < type->blocks + type->block_count; item++) {
        const datatype *part = item->type;
        wide along = (wide)(item->count - 1) * part->extent, bytes = (wide)item->count * part->size;
        wide low = item->offset + (along < 0 ? along : 0) + (repeated < 0 ? repeated : 0);
        wide high = item->offset + (along > 0 ? along : 0) + (repeated > 0 ? repeated : 0);
        if (!check_size(bytes) || !check_size((size + bytes) * type->repeats))
            return keep_if(false, type);
        widen(part->resized ? &marked : &natural, low + part->lower, high + part->lower + part->extent);
        type->depth = part->depth >= type->depth ? part->depth + 1 : type->depth;
        if (!bytes)
            continue;
        widen(&data, low + part->true_lower, high + part->true_lower + part->true_extent);
        wide start = (wide)item->offset + part->true_lower;
        type->one_run &= (item->count == 1 ? part->one_run : part->contiguous) && (!size || start == end);
        type->basic = !size || type->basic == part->basic ? part->basic : NULL;
        type->alignment = part->alignment > type->alignment ? part->alignment : type->alignment;
        type->elements += type->repeats * item->count * part->elements;
        type->external_size += type->repeats * item->count * part->external_size;
        size += bytes;
        end = start + bytes;
    }
    index_blocks(type);
    /* Explicit bounds hide all others. Without any, the extent is padded as a C struct's is. */
    bounds outer = marked.any ? marked : natural;
    wide span = data.high - data.low, extent = outer.high - outer.low,
         unit = marked.any ? 1 : type->alignment;
    extent = (extent + unit - 1) / unit * unit;
    type->one_run &= type->repeats <= 1 || !size || type->stride == size;
    type->size = (MPI_Count)(size * type->repeats);
    type->true_lower = (MPI_Aint)data.low;
    type->true_extent = (MPI_Aint)span;
    type->resized = marked.any;
    type->lower = (MPI_Aint)outer.low;
    type->extent = (MPI_Aint)extent;
    type->contiguous = type->one_run && type->extent == type->size;
    return keep_if(check_size(data.low) && check_size(data.high) && check_size(span) &&
                       check_size(outer.low) && check_size(outer.low + extent) && check_size(extent) &&
                       (type->depth <= MAX_DEPTH ||
                        fail(MPI_ERR_TYPE, "datatypes may be nested at most %d deep", MAX_DEPTH)),
                   type);
}

static datatype *resize(datatype *type, MPI_Aint lower, wide extent) {
    if ((type = keep_if(type && check_size(extent), type))) {
        type->resized = true;
        type->lower = lower;
        type->extent = (MPI_Aint)extent;
        type->contiguous = type->one_run && type->extent == type->size;
    }
    return type;
}

static datatype *strided(MPI_Count count, MPI_Count length, wide stride, wide offset, datatype *part) {
    return measure(add_block(new_type(1, count, stride), offset, length, part));
}

/* A run of a constructor's integer arguments. */
typedef struct {
    const int *values;
    int count;
} integers;
#define INTEGERS(...)                                                                                        \
    (const integers[]) {                                                                                     \
        __VA_ARGS__, {NULL, -1}                                                                              \
    }
#define NO_INTEGERS                                                                                          \
    (const integers[]) {{NULL, -1}}

/* Keeps the constructor's arguments for MPI_Type_get_contents, and hands the type to the program. */
static bool publish(datatype *type, int combiner, const integers *runs, const MPI_Aint *addresses,
                    int address_count, const MPI_Datatype *types, int type_count, MPI_Datatype *handle) {
    size_t count = 0;
    for (const integers *run = runs; type && run->count >= 0; run++)
        count += (size_t)run->count;
    if (!keep_if(type && (type->made.integers = allocate(count, sizeof(int))) &&
                     (type->made.addresses = allocate((size_t)address_count, sizeof(MPI_Aint))) &&
                     (type->made.types = allocate((size_t)type_count, sizeof(datatype *))),
                 type))
        return false;
    for (const integers *run = runs; run->count >= 0; run++)
        for (int index = 0; index < run->count; index++)
            type->made.integers[type->made.integer_count++] = run->values[index];
    for (int index = 0; index < address_count; index++)
        type->made.addresses[type->made.address_count++] = addresses[index];
    for (int index = 0; index < type_count; index++)
        type->made.types[type->made.type_count++] = retain(find_type(types[index]));
    type->made.combiner = combiner;
    type->handles = 1;
    return give_handle(type, handle);
}

API int MPI_Type_contiguous(int count, MPI_Datatype old, MPI_Datatype *result) {
    return RESULT(NO_HANDLE, publish(strided(1, count, 0, 0, find_type(old)), MPI_COMBINER_CONTIGUOUS,
                                     INTEGERS({&count, 1}), NULL, 0, &old, 1, result));
}

API int MPI_Type_vector(int count, int length, int stride, MPI_Datatype old, MPI_Datatype *result) {
    datatype *part = find_type(old);
    return RESULT(NO_HANDLE,
                  part && publish(strided(count, length, (wide)stride * part->extent, 0, part),
                                  MPI_COMBINER_VECTOR, INTEGERS({&count, 1}, {&length, 1}, {&stride, 1}),
                                  NULL, 0, &old, 1, result));
}

API int MPI_Type_create_hvector(int count, int length, MPI_Aint stride, MPI_Datatype old,
                                MPI_Datatype *result) {
    return RESULT(NO_HANDLE, publish(strided(count, length, stride, 0, find_type(old)), MPI_COMBINER_HVECTOR,
                                     INTEGERS({&count, 1}, {&length, 1}), &stride, 1, &old, 1, result));
}

/* A list of blocks, placed by `indices` in extents or else by `offsets` in bytes. */
static bool listed(int combiner, int count, const int *lengths, const int *indices, const MPI_Aint *offsets,
                   const MPI_Datatype *types, MPI_Datatype *result) {
    bool one_length = combiner == MPI_COMBINER_INDEXED_BLOCK || combiner == MPI_COMBINER_HINDEXED_BLOCK;
    bool one_type = combiner != MPI_COMBINER_STRUCT;
    datatype *type = !one_type || find_type(*types) ? new_type(count, 1, 0) : NULL;
    for (int index = 0; type && index < count; index++) {
        datatype *part = find_type(types[one_type ? 0 : index]);
        wide offset = !part ? 0 : indices ? (wide)indices[index] * part->extent : offsets[index];
        type = add_block(type, offset, lengths[one_length ? 0 : index], part);
    }
    return publish(measure(type), combiner,
                   INTEGERS({&count, 1}, {lengths, one_length ? 1 : count}, {indices, indices ? count : 0}),
                   offsets, offsets ? count : 0, types, one_type ? 1 : count, result);
}

API int MPI_Type_indexed(int count, const int lengths[], const int indices[], MPI_Datatype old,
                         MPI_Datatype *result) {
    return RESULT(NO_HANDLE, listed(MPI_COMBINER_INDEXED, count, lengths, indices, NULL, &old, result));
}

API int MPI_Type_create_hindexed(int count, const int lengths[], const MPI_Aint offsets[], MPI_Datatype old,
                                 MPI_Datatype *result) {
    return RESULT(NO_HANDLE, listed(MPI_COMBINER_HINDEXED, count, lengths, NULL, offsets, &old, result));
}

API int MPI_Type_create_indexed_block(int count, int length, const int indices[], MPI_Datatype old,
                                      MPI_Datatype *result) {
    return RESULT(NO_HANDLE, listed(MPI_COMBINER_INDEXED_BLOCK, count, &length, indices, NULL, &old, result));
}

API int MPI_Type_create_hindexed_block(int count, int length, const MPI_Aint offsets[], MPI_Datatype old,
                                       MPI_Datatype *result) {
    return RESULT(NO_HANDLE,
                  listed(MPI_COMBINER_HINDEXED_BLOCK, count, &length, NULL, offsets, &old, result));
}

API int MPI_Type_create_struct(int count, const int lengths[], const MPI_Aint offsets[],
                               const MPI_Datatype types[], MPI_Datatype *result) {
    return RESULT(NO_HANDLE, listed(MPI_COMBINER_STRUCT, count, lengths, NULL, offsets, types, result));
}

API int MPI_Type_create_resized(MPI_Datatype old, MPI_Aint lower, MPI_Aint extent, MPI_Datatype *result) {
    return RESULT(NO_HANDLE,
                  publish(resize(strided(1, 1, 0, 0, find_type(old)), lower, extent), MPI_COMBINER_RESIZED,
                          NO_INTEGERS, (MPI_Aint[]){lower, extent}, 2, &old, 1, result));
}

API int MPI_Type_dup(MPI_Datatype old, MPI_Datatype *result) {
    datatype *part = find_type(old), *type = strided(1, 1, 0, 0, part);
    if (!publish(type, MPI_COMBINER_DUP, NO_INTEGERS, NULL, 0, &old, 1, result))
        return RAISE(NO_HANDLE);
    type->committed = part->committed;
    if (copy_attributes(&part->head, &type->head))
        return MPI_SUCCESS;
    int code = error_code(__func__);
    delete_attributes(&type->head);
    release(type);
    *result = MPI_DATATYPE_NULL;
    return handle_error(NO_HANDLE, code);
}

/* One more axis of an array: of `size` items, runs of `length` that begin at `start` and then every `period`.
 * Takes over the reference to `part`. */
static datatype *add_axis(datatype *part, int size, wide start, int length, wide period) {
    if (!part)
        return NULL;
    MPI_Count runs = start + length > size ? 0 : (MPI_Count)((size - start - length) / period + 1);
    wide rest = start + runs * period;
    datatype *whole = strided(runs, length, runs > 1 ? period * part->extent : 0, 0, part);
    datatype *type = add_block(new_type(2, 1, 0), runs ? start * part->extent : 0, 1, whole);
    if (rest < size)
        type = add_block(type, rest * part->extent, (MPI_Count)(size - rest), part);
    type = resize(measure(type), 0, (wide)size * part->extent);
    release(whole);
    release(part);
    return type;
}

static datatype *array_element(int axes, int order, MPI_Datatype old) {
    bool valid = (axes > 0 || fail(MPI_ERR_ARG, "an array needs at least one dimension")) &&
                 (order == MPI_ORDER_C || order == MPI_ORDER_FORTRAN ||
                  fail(MPI_ERR_ARG, "the order must be MPI_ORDER_C or MPI_ORDER_FORTRAN"));
    return valid ? retain(find_type(old)) : NULL;
}

API int MPI_Type_create_subarray(int axes, const int sizes[], const int lengths[], const int starts[],
                                 int order, MPI_Datatype old, MPI_Datatype *result) {
    datatype *type = array_element(axes, order, old);
    for (int step = 0; type && step < axes; step++) {
        int axis = order == MPI_ORDER_C ? axes - 1 - step : step;
        int size = sizes[axis], length = lengths[axis], start = starts[axis];
        bool inside = (length >= 0 && start >= 0 && (wide)start + length <= size) ||
                      fail(MPI_ERR_ARG, "%d items from %d do not fit dimension %d, of size %d", length, start,
                           axis, size);
        type = add_axis(keep_if(inside, type), size, start, length, (wide)size + 1);
    }
    return RESULT(NO_HANDLE,
                  publish(type, MPI_COMBINER_SUBARRAY,
                          INTEGERS({&axes, 1}, {sizes, axes}, {lengths, axes}, {starts, axes}, {&order, 1}),
                          NULL, 0, &old, 1, result));
}

/* The length of a rank's runs along an axis, or 0 if the arguments are not valid. */
static int run_length(int size, int distribution, int argument, int ranks) {
    bool usual = argument == MPI_DISTRIBUTE_DFLT_DARG;
    if (size <= 0 || ranks <= 0)
        return 0;
    if (distribution == MPI_DISTRIBUTE_NONE)
        return size;
    if (distribution == MPI_DISTRIBUTE_BLOCK)
        return usual ? (size - 1) / ranks + 1 : (wide)argument * ranks >= size ? argument : 0;
    return distribution != MPI_DISTRIBUTE_CYCLIC ? 0 : usual ? 1 : argument > 0 ? argument : 0;
}

API int MPI_Type_create_darray(int size, int rank, int axes, const int sizes[], const int distributions[],
                               const int arguments[], const int grid[], int order, MPI_Datatype old,
                               MPI_Datatype *result) {
    datatype *type = array_element(axes, order, old);
    long cells = 1;
    for (int axis = 0; axis < axes && cells > 0 && cells <= size; axis++)
        cells *= grid[axis];
    type = keep_if(type && ((cells == size && rank >= 0 && rank < size) ||
                            fail(MPI_ERR_ARG, "the grid must have %d ranks, and %d among them", size, rank)),
                   type);
    for (int step = 0; type && step < axes; step++) {
        int axis = order == MPI_ORDER_C ? axes - 1 - step : step, place = rank;
        for (int later = axis + 1; later < axes; later++)
            place /= grid[later];
        int length = run_length(sizes[axis], distributions[axis], arguments[axis], grid[axis]);
        type =
            keep_if(length || fail(MPI_ERR_ARG, "the distribution of dimension %d is not valid", axis), type);
        type = add_axis(type, sizes[axis], (wide)(place % grid[axis]) * length, length,
                        (wide)grid[axis] * length);
    }
    return RESULT(NO_HANDLE,
                  publish(type, MPI_COMBINER_DARRAY,
                          INTEGERS({&size, 1}, {&rank, 1}, {&axes, 1}, {sizes, axes}, {distributions, axes},
                                   {arguments, axes}, {grid, axes}, {&order, 1}),
                          NULL, 0, &old, 1, result));
}

/* A Fortran kind is a predefined type that remembers how it was asked for. */
static bool fortran_kind(int combiner, const integers *arguments, MPI_Datatype old, MPI_Datatype *result) {
    if (old == MPI_DATATYPE_NULL)
        return fail(MPI_ERR_ARG, "no datatype has that precision and range");
    datatype *type = strided(1, 1, 0, 0, find_type(old));
    if (type)
        type->committed = type->permanent = true;
    return publish(type, combiner, arguments, NULL, 0, NULL, 0, result);
}

static MPI_Datatype by_precision(int digits, int range, MPI_Datatype of_4, MPI_Datatype of_8,
                                 MPI_Datatype of_16) {
    return digits <= 6 && range <= 37      ? of_4
           : digits <= 15 && range <= 307  ? of_8
           : digits <= 33 && range <= 4931 ? of_16
                                           : MPI_DATATYPE_NULL;
}

API int MPI_Type_create_f90_real(int digits, int range, MPI_Datatype *result) {
    return RESULT(NO_HANDLE,
                  fortran_kind(MPI_COMBINER_F90_REAL, INTEGERS({&digits, 1}, {&range, 1}),
                               by_precision(digits, range, MPI_REAL4, MPI_REAL8, MPI_REAL16), result));
}

API int MPI_Type_create_f90_complex(int digits, int range, MPI_Datatype *result) {
    return RESULT(NO_HANDLE,
                  fortran_kind(MPI_COMBINER_F90_COMPLEX, INTEGERS({&digits, 1}, {&range, 1}),
                               by_precision(digits, range, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32),
                               result));
}

API int MPI_Type_create_f90_integer(int range, MPI_Datatype *result) {
    MPI_Datatype old = range <= 2    ? MPI_INTEGER1
                       : range <= 4  ? MPI_INTEGER2
                       : range <= 9  ? MPI_INTEGER4
                       : range <= 18 ? MPI_INTEGER8
                       : range <= 38 ? MPI_INTEGER16
                                     : MPI_DATATYPE_NULL;
    return RESULT(NO_HANDLE, fortran_kind(MPI_COMBINER_F90_INTEGER, INTEGERS({&range, 1}), old, result));
}
