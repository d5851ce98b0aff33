/* The predefined datatypes, and what can be asked of any datatype (MPI 4.1, section 5.1). */
#include <stddef.h>

#include "mpi/datatypes/datatype.h"

#define SIZE_OF(handle) ((handle) >> 8 & 0xff)
#define PREDEFINED(name, text, kind)                                                                         \
    .head.handle = name, .label = text, .arithmetic = kind, .committed = true, .permanent = true,            \
    .basic = &predefined_types[TYPE_INDEX(name)]

/* A number of `parts` equal parts, which takes `external` bytes in external32. */
#define NUMBER(name, text, kind, parts, external)                                                            \
    [TYPE_INDEX(name)] = {PREDEFINED(name, text, kind),                                                      \
                          .size = SIZE_OF(name),                                                             \
                          .extent = SIZE_OF(name),                                                           \
                          .true_extent = SIZE_OF(name),                                                      \
                          .stated_extent = SIZE_OF(name),                                                    \
                          .one_run = true,                                                                   \
                          .contiguous = true,                                                                \
                          .alignment = SIZE_OF(name) / parts,                                                \
                          .elements = SIZE_OF(name) > 0,                                                     \
                          .external_size = external}
#define SCALAR(name, kind) NUMBER(name, #name, kind, 1, SIZE_OF(name))
#define NARROWED(name, kind, external) NUMBER(name, #name, kind, 1, external)
#define COMPLEX(name, kind) NUMBER(name, #name, kind, 2, SIZE_OF(name))

/* A value and an index, laid out as a C struct. */
#define INDEX_OFFSET(value, index) (SIZE_OF(value) > SIZE_OF(index) ? SIZE_OF(value) : SIZE_OF(index))
#define PAIR(name, kind, value, index, external)                                                             \
    [TYPE_INDEX(name)] = {PREDEFINED(name, #name, kind),                                                     \
                          .size = SIZE_OF(value) + SIZE_OF(index),                                           \
                          .extent = 2 * INDEX_OFFSET(value, index),                                          \
                          .true_extent = INDEX_OFFSET(value, index) + SIZE_OF(index),                        \
                          .stated_extent = INDEX_OFFSET(value, index) + SIZE_OF(index),                      \
                          .gaps = SIZE_OF(value) < SIZE_OF(index),                                           \
                          .one_run = SIZE_OF(value) >= SIZE_OF(index),                                       \
                          .contiguous = SIZE_OF(value) == SIZE_OF(index),                                    \
                          .alignment = INDEX_OFFSET(value, index),                                           \
                          .elements = 2,                                                                     \
                          .external_size = external,                                                         \
                          .repeats = 1,                                                                      \
                          .block_count = 2,                                                                  \
                          .blocks = (block[]){{0, 1, &predefined_types[TYPE_INDEX(value)], 0},               \
                                              {INDEX_OFFSET(value, index), 1,                                \
                                               &predefined_types[TYPE_INDEX(index)], SIZE_OF(value)}}}

_Static_assert(sizeof(long double) == SIZE_OF(MPI_LONG_DOUBLE), "the ABI's long double has 16 bytes");

/* clang-format off */
datatype predefined_types[PREDEFINED_TYPES] = {
    SCALAR(MPI_LB, CR_UINT8), SCALAR(MPI_UB, CR_UINT8),
    SCALAR(MPI_CHAR, CHAR_MIN ? CR_INT8 : CR_UINT8), SCALAR(MPI_CHARACTER, CR_UINT8),
    SCALAR(MPI_BYTE, CR_UINT8), SCALAR(MPI_PACKED, CR_UINT8), NARROWED(MPI_WCHAR, CR_UINT32, 2),
    SCALAR(MPI_SIGNED_CHAR, CR_INT8), SCALAR(MPI_UNSIGNED_CHAR, CR_UINT8),
    SCALAR(MPI_SHORT, CR_INT16), SCALAR(MPI_UNSIGNED_SHORT, CR_UINT16),
    SCALAR(MPI_INT, CR_INT32), SCALAR(MPI_UNSIGNED, CR_UINT32),
    NARROWED(MPI_LONG, CR_INT64, 4), NARROWED(MPI_UNSIGNED_LONG, CR_UINT64, 4),
    SCALAR(MPI_LONG_LONG_INT, CR_INT64), SCALAR(MPI_UNSIGNED_LONG_LONG, CR_UINT64),
    SCALAR(MPI_INT8_T, CR_INT8), SCALAR(MPI_UINT8_T, CR_UINT8),
    SCALAR(MPI_INT16_T, CR_INT16), SCALAR(MPI_UINT16_T, CR_UINT16),
    SCALAR(MPI_INT32_T, CR_INT32), SCALAR(MPI_UINT32_T, CR_UINT32),
    SCALAR(MPI_INT64_T, CR_INT64), SCALAR(MPI_UINT64_T, CR_UINT64),
    SCALAR(MPI_AINT, CR_INT64), SCALAR(MPI_OFFSET, CR_INT64), SCALAR(MPI_COUNT, CR_INT64),
    SCALAR(MPI_C_BOOL, CR_BOOL), SCALAR(MPI_CXX_BOOL, CR_BOOL),
    SCALAR(MPIX_C_FLOAT16, CR_FLOAT16), SCALAR(MPIX_BFLOAT16, CR_BFLOAT16),
    SCALAR(MPI_FLOAT, CR_FLOAT32), SCALAR(MPI_DOUBLE, CR_FLOAT64), SCALAR(MPI_LONG_DOUBLE, LONG_DOUBLE),
    COMPLEX(MPI_C_FLOAT_COMPLEX, CR_COMPLEX64), COMPLEX(MPI_CXX_FLOAT_COMPLEX, CR_COMPLEX64),
    COMPLEX(MPI_C_DOUBLE_COMPLEX, CR_COMPLEX128), COMPLEX(MPI_CXX_DOUBLE_COMPLEX, CR_COMPLEX128),
    COMPLEX(MPI_C_LONG_DOUBLE_COMPLEX, LONG_DOUBLE_COMPLEX),
    COMPLEX(MPI_CXX_LONG_DOUBLE_COMPLEX, LONG_DOUBLE_COMPLEX),

    SCALAR(MPI_INTEGER, CR_INT32), SCALAR(MPI_INTEGER1, CR_INT8), SCALAR(MPI_INTEGER2, CR_INT16),
    SCALAR(MPI_INTEGER4, CR_INT32), SCALAR(MPI_INTEGER8, CR_INT64), SCALAR(MPI_INTEGER16, INT128),
    SCALAR(MPI_LOGICAL, CR_INT32), SCALAR(MPI_LOGICAL1, CR_INT8), SCALAR(MPI_LOGICAL2, CR_INT16),
    SCALAR(MPI_LOGICAL4, CR_INT32), SCALAR(MPI_LOGICAL8, CR_INT64), SCALAR(MPI_LOGICAL16, INT128),
    SCALAR(MPI_REAL, CR_FLOAT32), SCALAR(MPI_DOUBLE_PRECISION, CR_FLOAT64), SCALAR(MPI_REAL2, CR_FLOAT16),
    SCALAR(MPI_REAL4, CR_FLOAT32), SCALAR(MPI_REAL8, CR_FLOAT64), SCALAR(MPI_REAL16, QUAD),
    COMPLEX(MPI_COMPLEX, CR_COMPLEX64), COMPLEX(MPI_DOUBLE_COMPLEX, CR_COMPLEX128),
    COMPLEX(MPI_COMPLEX4, HALF_COMPLEX), COMPLEX(MPI_COMPLEX8, CR_COMPLEX64),
    COMPLEX(MPI_COMPLEX16, CR_COMPLEX128), COMPLEX(MPI_COMPLEX32, QUAD_COMPLEX),

    PAIR(MPI_SHORT_INT, SHORT_INT_PAIR, MPI_SHORT, MPI_INT, 6),
    PAIR(MPI_2INT, INT_PAIR, MPI_INT, MPI_INT, 8),
    PAIR(MPI_LONG_INT, LONG_INT_PAIR, MPI_LONG, MPI_INT, 8),
    PAIR(MPI_FLOAT_INT, FLOAT_INT_PAIR, MPI_FLOAT, MPI_INT, 8),
    PAIR(MPI_DOUBLE_INT, DOUBLE_INT_PAIR, MPI_DOUBLE, MPI_INT, 12),
    PAIR(MPI_LONG_DOUBLE_INT, LONG_DOUBLE_INT_PAIR, MPI_LONG_DOUBLE, MPI_INT, 20),
    PAIR(MPI_2INTEGER, INT_PAIR, MPI_INTEGER, MPI_INTEGER, 8),
    PAIR(MPI_2REAL, FLOAT_PAIR, MPI_REAL, MPI_REAL, 8),
    PAIR(MPI_2DOUBLE_PRECISION, DOUBLE_PAIR, MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, 16),
};
/* clang-format on */

bool refuse_buffer(const buffer *self) {
    if (self->count < 0)
        return fail(MPI_ERR_COUNT, "the count is negative: %lld", self->count);
    if (!self->type->committed)
        return fail(MPI_ERR_TYPE, "the datatype has not been committed");
    if (self->type->size && self->count > LLONG_MAX / self->type->size)
        return fail(MPI_ERR_COUNT, "%lld items of %lld bytes are too many", self->count, self->type->size);
    return fail(MPI_ERR_BUFFER, self->address ? "MPI_IN_PLACE is not allowed here" : "the buffer is null");
}

static int narrowed(MPI_Count value) {
    return value > INT_MAX ? MPI_UNDEFINED : (int)value;
}

/* A function with an `int` result, and its form for large counts. */
#define COUNT_QUERY(name, large_name, value, ...)                                                            \
    API int name(__VA_ARGS__, int *result) {                                                                 \
        const datatype *type = find_type(handle);                                                            \
        if (type)                                                                                            \
            *result = narrowed(value);                                                                       \
        return RESULT(NO_HANDLE, type);                                                                      \
    }                                                                                                        \
    API int large_name(__VA_ARGS__, MPI_Count *result) {                                                     \
        const datatype *type = find_type(handle);                                                            \
        if (type)                                                                                            \
            *result = value;                                                                                 \
        return RESULT(NO_HANDLE, type);                                                                      \
    }

#define EXTENT_QUERY(name, Integer, lower_field, extent_field)                                               \
    API int name(MPI_Datatype handle, Integer *lower, Integer *extent) {                                     \
        const datatype *type = find_type(handle);                                                            \
        if (!type)                                                                                           \
            return RAISE(NO_HANDLE);                                                                         \
        *lower = type->lower_field;                                                                          \
        *extent = type->extent_field;                                                                        \
        return MPI_SUCCESS;                                                                                  \
    }

COUNT_QUERY(MPI_Type_size, MPI_Type_size_x, type->size, MPI_Datatype handle)
EXTENT_QUERY(MPI_Type_get_extent, MPI_Aint, lower, extent)
EXTENT_QUERY(MPI_Type_get_extent_x, MPI_Count, lower, extent)
EXTENT_QUERY(MPI_Type_get_true_extent, MPI_Aint, stated_lower, stated_extent)
EXTENT_QUERY(MPI_Type_get_true_extent_x, MPI_Count, stated_lower, stated_extent)
ALIAS(MPI_Type_size_c, MPI_Type_size_x);
ALIAS(MPI_Type_get_extent_c, MPI_Type_get_extent_x);
ALIAS(MPI_Type_get_true_extent_c, MPI_Type_get_true_extent_x);

/* The scalars in the first `amount` bytes of a run of items, or with `to_bytes` the reverse. Negative if the
 * bytes end within a scalar. */
static MPI_Count convert(const datatype *type, MPI_Count amount, bool to_bytes) {
    MPI_Count from = to_bytes ? type->elements : type->size, to = to_bytes ? type->size : type->elements;
    if (!from)
        return 0;
    MPI_Count repeats = type->repeats ? type->repeats : 1;
    MPI_Count result = amount / (from / repeats) * (to / repeats), rest = amount % (from / repeats);
    for (int index = 0; rest && index < type->block_count; index++) {
        const block *item = &type->blocks[index];
        MPI_Count whole = item->count * (to_bytes ? item->type->elements : item->type->size);
        MPI_Count taken = rest < whole ? rest : whole, part = convert(item->type, taken, to_bytes);
        if (part < 0)
            return part;
        result += part;
        rest -= taken;
    }
    return rest ? MPI_UNDEFINED : result;
}

static MPI_Count whole_items(const datatype *type, MPI_Count bytes) {
    return !bytes ? 0 : !type->size || bytes % type->size ? MPI_UNDEFINED : bytes / type->size;
}

COUNT_QUERY(MPI_Get_count, MPI_Get_count_c, whole_items(type, status_bytes(status)), const MPI_Status *status,
            MPI_Datatype handle)
COUNT_QUERY(MPI_Get_elements, MPI_Get_elements_x, convert(type, status_bytes(status), false),
            const MPI_Status *status, MPI_Datatype handle)

API int MPI_Status_set_elements_x(MPI_Status *status, MPI_Datatype handle, MPI_Count count) {
    const datatype *type = find_type(handle);
    if (!type || (count < 0 && !fail(MPI_ERR_COUNT, "the count is negative: %lld", count)))
        return RAISE(NO_HANDLE);
    set_status_bytes(status, convert(type, count, true), status->count_hi_and_cancelled & 1);
    return MPI_SUCCESS;
}

ALIAS(MPI_Get_elements_c, MPI_Get_elements_x);
ALIAS(MPI_Status_set_elements_c, MPI_Status_set_elements_x);

API int MPI_Status_set_elements(MPI_Status *status, MPI_Datatype handle, int count) {
    return MPI_Status_set_elements_x(status, handle, count);
}

API int MPI_Type_commit(MPI_Datatype *handle) {
    datatype *type = find_type(*handle);
    if (type && !type->committed)
        type->committed = true;
    return RESULT(NO_HANDLE, type);
}

API int MPI_Type_free(MPI_Datatype *handle) {
    datatype *type = find_type(*handle);
    if (!type || (type->permanent && !fail(MPI_ERR_TYPE, "a predefined datatype cannot be freed")) ||
        (!type->handles && !fail(MPI_ERR_TYPE, "the datatype was freed before")) ||
        (type->handles == 1 && !delete_attributes(&type->head)))
        return RAISE(NO_HANDLE);
    type->handles--;
    release(type);
    *handle = MPI_DATATYPE_NULL;
    return MPI_SUCCESS;
}

MPI_Datatype share_type(datatype *type) {
    if (!type->permanent)
        ((datatype *)retain(type))->handles++;
    return type->head.handle;
}

API int MPI_Type_set_name(MPI_Datatype handle, const char *name) {
    return RESULT(NO_HANDLE, set_name((object *)find_type(handle), name));
}

API int MPI_Type_get_name(MPI_Datatype handle, char *name, int *length) {
    static const datatype null = {.label = "MPI_DATATYPE_NULL"};
    const datatype *type = handle == MPI_DATATYPE_NULL ? &null : find_type(handle);
    return RESULT(NO_HANDLE, type && get_name(&type->head, type->label ? type->label : "", name, length));
}

API int MPI_Type_match_size(int class, int size, MPI_Datatype *handle) {
    static const MPI_Datatype choices[][5] = {
        [MPI_TYPECLASS_REAL] = {MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16},
        [MPI_TYPECLASS_INTEGER] = {MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16},
        [MPI_TYPECLASS_COMPLEX] = {MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32}};
    for (int index = 0; class >= 0 && class < LENGTH(choices) && index < LENGTH(*choices); index++)
        if ((*handle = choices[class][index]) && SIZE_OF(*handle) == size)
            return MPI_SUCCESS;
    *handle = MPI_DATATYPE_NULL;
    return RESULT(NO_HANDLE, fail(MPI_ERR_ARG, "type class %d has no datatype of %d bytes", class, size));
}

API int MPI_Type_get_value_index(MPI_Datatype value_handle, MPI_Datatype index_handle, MPI_Datatype *pair) {
    const datatype *value = find_type(value_handle), *index = value ? find_type(index_handle) : NULL;
    if (!index)
        return RAISE(NO_HANDLE);
    *pair = MPI_DATATYPE_NULL;
    for (const datatype *type = predefined_types; type < predefined_types + PREDEFINED_TYPES; type++)
        if (type->block_count && type->blocks[0].type == value && type->blocks[1].type == index)
            *pair = type->head.handle;
    return MPI_SUCCESS;
}

API int MPI_Get_address(const void *location, MPI_Aint *address) {
    *address = (MPI_Aint)location;
    return MPI_SUCCESS;
}

API MPI_Aint MPI_Aint_add(MPI_Aint base, MPI_Aint displacement) {
    return (MPI_Aint)((uintptr_t)base + (uintptr_t)displacement);
}

API MPI_Aint MPI_Aint_diff(MPI_Aint first, MPI_Aint second) {
    return (MPI_Aint)((uintptr_t)first - (uintptr_t)second);
}
