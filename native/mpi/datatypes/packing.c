/* Packing and unpacking (MPI 3.1, sections 4.2 and 4.3). The packed form is the data's bytes in the order of
 * the type map, with no header. */
#include "mpi/datatypes/datatype.h"

typedef struct {
    char *packed;
    size_t left; /* bytes of data that may still be moved */
    bool unpacking, external;
} cursor;

static inline void copy_strided(char *to, MPI_Aint to_step, const char *from, MPI_Aint from_step,
                                size_t bytes, size_t count) {
    for (; count--; to = displaced(to, to_step), from = displaced(from, from_step))
        memcpy(to, from, bytes);
}

/* Moves `count` runs of `bytes` that lie `stride` apart. */
static void move_runs(cursor *at, char *address, size_t bytes, size_t count, MPI_Aint stride) {
    bool cut_short = count * bytes > at->left;
    if (cut_short)
        count = at->left / bytes;
    char *to = at->unpacking ? address : at->packed, *from = at->unpacking ? at->packed : address;
    MPI_Aint to_step = at->unpacking ? stride : (MPI_Aint)bytes,
             from_step = at->unpacking ? (MPI_Aint)bytes : stride;
    /* A constant size turns each copy into one load and one store. */
    if (bytes == 4)
        copy_strided(to, to_step, from, from_step, 4, count);
    else if (bytes == 8)
        copy_strided(to, to_step, from, from_step, 8, count);
    else if (bytes == 16)
        copy_strided(to, to_step, from, from_step, 16, count);
    else
        copy_strided(to, to_step, from, from_step, bytes, count);
    at->packed += count * bytes;
    at->left -= count * bytes;
    if (cut_short && at->left)
        move_runs(at, displaced(address, (MPI_Aint)count * stride), at->left, 1, 0);
}

/* One real number or integer to or from external32: big-endian, with long double as IEEE quadruple precision,
 * and with fewer bytes for long and wchar_t. */
static void move_external(cursor *at, const datatype *type, char *address) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
                   "external32 is written for little-endian hosts");
    size_t bytes = (size_t)type->alignment,
           external = (size_t)(type->external_size * type->alignment / type->size);
    bool extended = type->arithmetic == LONG_DOUBLE || type->arithmetic == LONG_DOUBLE_COMPLEX;
    union {
        char bytes[16];
        long double native;
        quad portable;
    } value;
    if (at->unpacking) {
        memset(&value, type->arithmetic == CR_INT64 && (at->packed[0] & 0x80) ? 0xff : 0, sizeof value);
        for (size_t index = 0; index < external; index++)
            value.bytes[index] = at->packed[external - 1 - index];
        if (extended)
            value.native = (long double)value.portable;
        memcpy(address, &value, bytes);
    } else {
        memcpy(&value, address, bytes);
        if (extended)
            value.portable = value.native;
        for (size_t index = 0; index < external; index++)
            at->packed[external - 1 - index] = value.bytes[index];
    }
    at->packed += external;
}

static void move_items(cursor *at, const datatype *type, char *address, MPI_Count count) {
    if (!type->size || !count)
        return;
    if (at->external && !type->block_count) {
        for (MPI_Count offset = 0; offset < count * type->size; offset += type->alignment)
            move_external(at, type, address + offset);
        return;
    }
    if (!at->external && type->one_run) {
        size_t runs = type->contiguous ? 1 : (size_t)count, items = type->contiguous ? (size_t)count : 1;
        move_runs(at, displaced(address, type->true_lower), items * (size_t)type->size, runs, type->extent);
        return;
    }
    const block *first = type->blocks, *end = first + type->block_count;
    bool is_vector = !at->external && type->block_count == 1 &&
                     (first->count == 1 ? first->type->one_run : first->type->contiguous);
    for (; count-- && at->left; address = displaced(address, type->extent)) {
        if (is_vector)
            move_runs(at, displaced(address, first->offset + first->type->true_lower),
                      (size_t)(first->count * first->type->size), (size_t)type->repeats, type->stride);
        for (MPI_Count repeat = 0; !is_vector && repeat < type->repeats && at->left; repeat++)
            for (const block *item = first; item < end; item++)
                move_items(at, item->type, displaced(address, repeat * type->stride + item->offset),
                           item->count);
    }
}

void pack(const buffer *from, char *packed) {
    move_items(&(cursor){.packed = packed, .left = from->bytes}, from->type, from->address, from->count);
}

void unpack(const buffer *to, const char *packed, size_t bytes) {
    move_items(&(cursor){.packed = (char *)packed, .left = bytes, .unpacking = true}, to->type, to->address,
               to->count);
}

static bool check_representation(const char *name) {
    return !name || !strcmp(name, "external32") ||
           fail(MPI_ERR_UNSUPPORTED_DATAREP, "the data representation must be \"external32\", not \"%s\"",
                name);
}

/* `representation` is NULL for the native one. */
static bool packed_size(const char *representation, MPI_Count count, MPI_Datatype handle, MPI_Count limit,
                        MPI_Count *bytes) {
    const datatype *type = check_representation(representation) ? find_type(handle) : NULL;
    if (!type || (count < 0 && !fail(MPI_ERR_COUNT, "the count is negative: %lld", count)))
        return false;
    return (!__builtin_mul_overflow(count, representation ? type->external_size : type->size, bytes) &&
            *bytes <= limit) ||
           fail(MPI_ERR_VALUE_TOO_LARGE, "the size of %lld items does not fit the result's type", count);
}

static bool move_at(const char *representation, bool unpacking, const void *address, MPI_Count count,
                    MPI_Datatype handle, const void *packed, MPI_Count room, MPI_Count *position) {
    buffer data;
    MPI_Count bytes;
    if (!open_buffer(&data, address, count, handle) ||
        !packed_size(representation, count, handle, LLONG_MAX, &bytes))
        return false;
    if (*position < 0 || room < *position || bytes > room - *position)
        return fail(MPI_ERR_TRUNCATE, "%lld bytes at position %lld do not fit the packed buffer of %lld",
                    bytes, *position, room);
    cursor at = {displaced(packed, *position), data.bytes, unpacking, representation != NULL};
    move_items(&at, data.type, data.address, count);
    *position += bytes;
    return true;
}

/* The body of a function that packs or unpacks, whatever the type of its position. */
#define MOVE(handle, representation, unpacking)                                                              \
    MPI_Count at = *position;                                                                                \
    if (!move_at(representation, unpacking, address, count, type, packed, room, &at))                        \
        return RAISE(handle);                                                                                \
    *position = (__typeof__(*position))at;                                                                   \
    return MPI_SUCCESS

#define PACKING_FUNCTIONS(suffix, Count, Size, limit)                                                        \
    API int MPI_Pack##suffix(const void *address, Count count, MPI_Datatype type, void *packed, Count room,  \
                             Count *position, MPI_Comm comm) {                                               \
        MOVE(comm, NULL, false);                                                                             \
    }                                                                                                        \
    API int MPI_Unpack##suffix(const void *packed, Count room, Count *position, void *address, Count count,  \
                               MPI_Datatype type, MPI_Comm comm) {                                           \
        MOVE(comm, NULL, true);                                                                              \
    }                                                                                                        \
    API int MPI_Pack_external##suffix(const char *representation, const void *address, Count count,          \
                                      MPI_Datatype type, void *packed, Size room, Size *position) {          \
        MOVE(NO_HANDLE, representation, false);                                                              \
    }                                                                                                        \
    API int MPI_Unpack_external##suffix(const char *representation, const void *packed, Size room,           \
                                        Size *position, void *address, Count count, MPI_Datatype type) {     \
        MOVE(NO_HANDLE, representation, true);                                                               \
    }                                                                                                        \
    API int MPI_Pack_size##suffix(Count count, MPI_Datatype type, MPI_Comm comm, Count *size) {              \
        MPI_Count bytes;                                                                                     \
        if (!packed_size(NULL, count, type, limit, &bytes))                                                  \
            return RAISE(comm);                                                                              \
        *size = (Count)bytes;                                                                                \
        return MPI_SUCCESS;                                                                                  \
    }                                                                                                        \
    API int MPI_Pack_external_size##suffix(const char *representation, Count count, MPI_Datatype type,       \
                                           Size *size) {                                                     \
        MPI_Count bytes;                                                                                     \
        if (!packed_size(representation, count, type, LONG_MAX, &bytes))                                     \
            return RAISE(NO_HANDLE);                                                                         \
        *size = (Size)bytes;                                                                                 \
        return MPI_SUCCESS;                                                                                  \
    }

PACKING_FUNCTIONS(, int, MPI_Aint, INT_MAX)
PACKING_FUNCTIONS(_c, MPI_Count, MPI_Count, LLONG_MAX)
