/* Copies between a buffer and its packed data, native or in external32 (MPI 4.1, sections 5.2 and 5.3). */
#include "kernels/strided.h"
#include "mpi/datatypes/cursor.h"

/* Several items of a vector are the rows of a plane, which the kernel can transpose in tiles. */
static void move_rows(char *place, runs row, size_t rows, MPI_Aint step, char *packed, bool unpacking) {
    cr_strided array = {.data = place,
                        .item_bytes = row.bytes,
                        .axes = 2,
                        .shape = (int64_t[]){(int64_t)rows, (int64_t)row.count},
                        .strides = (int64_t[]){step, row.stride}};
    if (unpacking)
        cr_unpack(&array, packed, 0, rows * row.count);
    else
        cr_pack(packed, &array, 0, rows * row.count);
}

static void move(const buffer *data, size_t first, size_t bytes, char *packed, bool unpacking) {
    cursor at;
    open_cursor(&at, data->type, first, bytes);
    for (runs next; next_runs(&at, SIZE_MAX, &next); packed += next.count * next.bytes) {
        char *place = displaced(data->address, next.offset);
        MPI_Aint step;
        size_t more;
        if (next.count == 1) {
            memcpy(unpacking ? place : packed, unpacking ? packed : place, next.bytes);
        } else if ((more = skip_like_items(&at, &next, &step))) {
            move_rows(place, next, 1 + more, step, packed, unpacking);
            packed += more * next.count * next.bytes;
        } else if (unpacking) {
            cr_copy_items(place, next.stride, packed, (int64_t)next.bytes, next.count, next.bytes, 0);
        } else {
            cr_copy_items(packed, (int64_t)next.bytes, place, next.stride, next.count, next.bytes, 0);
        }
    }
}

void pack_part(const buffer *from, size_t first, size_t bytes, char *packed) {
    move(from, first, bytes, packed, false);
}

void unpack_part(const buffer *to, size_t first, size_t bytes, const char *packed) {
    move(to, first, bytes, (char *)packed, true);
}

void pack(const buffer *from, char *packed) {
    pack_part(from, 0, from->bytes, packed);
}

void unpack(const buffer *to, const char *packed, size_t bytes) {
    unpack_part(to, 0, bytes, packed);
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "external32 is written for little-endian hosts");

static bool is_extended(const datatype *scalar) {
    return scalar->arithmetic == LONG_DOUBLE || scalar->arithmetic == LONG_DOUBLE_COMPLEX;
}

/* One number that external32 does not just reverse: long double becomes IEEE quadruple precision, and long
 * and wchar_t get fewer bytes. Returns its size there. */
static size_t convert_number(const datatype *scalar, char *place, char *packed, bool unpacking) {
    size_t bytes = (size_t)scalar->alignment,
           external = (size_t)(scalar->external_size * scalar->alignment / scalar->size);
    union {
        char bytes[16];
        long double native;
        quad portable;
    } value;
    if (unpacking) {
        memset(&value, scalar->arithmetic == CR_INT64 && (packed[0] & 0x80) ? 0xff : 0, sizeof value);
        for (size_t index = 0; index < external; index++)
            value.bytes[index] = packed[external - 1 - index];
        if (is_extended(scalar))
            value.native = (long double)value.portable;
        memcpy(place, &value, bytes);
    } else {
        memcpy(&value, place, bytes);
        if (is_extended(scalar))
            value.portable = value.native;
        for (size_t index = 0; index < external; index++)
            packed[external - 1 - index] = value.bytes[index];
    }
    return external;
}

void move_external(const buffer *data, size_t first, size_t bytes, char *packed, bool unpacking) {
    cursor at;
    open_scalar_cursor(&at, data->type, first, bytes);
    MPI_Aint offset;
    for (size_t length; next_run(&at, SIZE_MAX, &offset, &length);) {
        char *place = displaced(data->address, offset);
        size_t unit = (size_t)at.scalar->alignment;
        if (is_extended(at.scalar) || at.scalar->external_size != at.scalar->size) {
            for (size_t done = 0; done < length; done += unit)
                packed += convert_number(at.scalar, place + done, packed, unpacking);
        } else {
            cr_copy_items(unpacking ? place : packed, (int64_t)unit, unpacking ? packed : place,
                          (int64_t)unit, length / unit, unit, unit);
            packed += length;
        }
    }
}

size_t native_bytes(const datatype *type, size_t external_bytes) {
    if (!type->size)
        return 0;
    size_t bytes = external_bytes / (size_t)type->external_size * (size_t)type->size,
           rest = external_bytes % (size_t)type->external_size;
    cursor at;
    open_scalar_cursor(&at, type, 0, (size_t)type->size);
    for (runs next; rest && next_runs(&at, SIZE_MAX, &next);) {
        size_t present = next.count * next.bytes / (size_t)at.scalar->size,
               whole = cr_min(present, rest / (size_t)at.scalar->external_size);
        bytes += whole * (size_t)at.scalar->size;
        rest = whole < present ? 0 : rest - whole * (size_t)at.scalar->external_size;
    }
    return bytes;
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
    (representation ? move_external : move)(&data, 0, data.bytes, displaced(packed, *position), unpacking);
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
