/* Datatypes.
 *
 * The core moves bytes. A buffer whose data is one run of bytes is passed as it is; any other is packed
 * first. So two ranks' datatypes agree whenever they describe the same number of bytes. */
#ifndef COLLRT_MPI_DATATYPE_H
#define COLLRT_MPI_DATATYPE_H

#include <float.h>

#include "mpi/base/objects.h"

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

/* How a predefined type computes: the values of cr_type, and then these. */
enum {
    INT128 = CR_TYPE_COUNT,
    LONG_DOUBLE,
    QUAD,
    HALF_COMPLEX,
    LONG_DOUBLE_COMPLEX,
    QUAD_COMPLEX,
    SHORT_INT_PAIR,
    INT_PAIR,
    LONG_INT_PAIR,
    FLOAT_INT_PAIR,
    DOUBLE_INT_PAIR,
    LONG_DOUBLE_INT_PAIR,
    FLOAT_PAIR,
    DOUBLE_PAIR,
    ARITHMETIC_COUNT
};

typedef struct datatype datatype;
typedef struct recipe recipe;

/* `count` items of a type, one extent apart. */
typedef struct {
    MPI_Aint offset;
    MPI_Count count;
    datatype *type;
    MPI_Count before; /* the bytes of data in the blocks before it */
} block;

/* A type is a list of blocks, repeated `repeats` times `stride` bytes apart; or, without repeats, a scalar.
 */
struct datatype {
    object head;
    MPI_Count size; /* of its data */
    MPI_Aint lower, extent, true_lower, true_extent;
    /* The true bounds that programs are told. As in MPICH, parts without data count for them too. */
    MPI_Aint stated_lower, stated_extent;
    bool one_run;    /* an item's data is `size` bytes in a row, from true_lower */
    bool contiguous; /* and so is that of several items */
    bool unordered;  /* some of an item's data lies before, or on top of, earlier data */
    bool committed;
    bool permanent; /* it is not the program's to free */
    int alignment, depth;
    MPI_Count elements, external_size; /* its scalars, and its size in external32 */
    MPI_Count gaps;                    /* between the runs of an item, at most */
    const datatype *basic;             /* the one predefined type that it is made of, or NULL */

    MPI_Count repeats;
    MPI_Aint stride;
    int block_count;
    block *blocks;

    /* A predefined type's. */
    const char *label;
    int arithmetic;

    /* A derived type's: how many handles the program holds, and its constructor's arguments. */
    _Atomic int handles;
    recipe *made;
    _Atomic(datatype *) external; /* see external_layout */
};

/* datatypes.c */

#define PREDEFINED_TYPES 128
#define TYPE_INDEX(handle) (((handle) & 0x7f) ^ ((handle) < 0 ? 0x60 : 0))
extern datatype predefined_types[PREDEFINED_TYPES];

static inline datatype *find_type(MPI_Datatype handle) {
    datatype *type = &predefined_types[TYPE_INDEX(handle)];
    return handle && type->head.handle == handle
               ? type
               : object_find(handle, MPI_DATATYPE_NULL, MPI_ERR_TYPE, "datatype");
}

/* Whether the data of so many items lies at ever higher addresses. */
static inline bool is_ascending(const datatype *type, MPI_Count count) {
    return !type->unordered && (count <= 1 || type->extent >= type->true_extent);
}

/* One more handle for the program to free, unless the type is predefined. */
MPI_Datatype share_type(datatype *type);

/* Addresses are computed as integers, since a buffer may be MPI_BOTTOM, which is NULL. */
static inline char *displaced(const void *address, MPI_Aint bytes) {
    return (char *)((uintptr_t)address + (uintptr_t)bytes);
}

/* A checked buffer argument. */
typedef struct {
    char *address;
    MPI_Count count;
    datatype *type;
    size_t bytes; /* of its data */
} buffer;

bool refuse_buffer(const buffer *self);

static inline bool open_buffer(buffer *self, const void *address, MPI_Count count, MPI_Datatype handle) {
    /* Programs pass MPI_DATATYPE_NULL along with a count of 0, and other libraries accept it. */
    datatype *type = find_type(!count && handle == MPI_DATATYPE_NULL ? MPI_BYTE : handle);
    MPI_Count bytes = 0;
    bool overflows = type && __builtin_mul_overflow(count, type->size, &bytes);
    *self = (buffer){(char *)address, count, type, (size_t)bytes};
    if (!type)
        return false;
    bool misplaced = address == MPI_IN_PLACE || (!address && !type->true_lower);
    return (count >= 0 && type->committed && !overflows && !(bytes && misplaced)) || refuse_buffer(self);
}

static inline bool is_contiguous(const buffer *self) {
    return self->type->contiguous || !self->bytes || (self->count == 1 && self->type->one_run);
}

static inline char *first_byte(const buffer *self) {
    return displaced(self->address, self->type->true_lower);
}

static inline MPI_Count status_bytes(const MPI_Status *status) {
    return (MPI_Count)((unsigned)status->count_hi_and_cancelled >> 1) << 32 | (unsigned)status->count_lo;
}

static inline void set_status_bytes(MPI_Status *status, MPI_Count bytes, bool cancelled) {
    status->count_lo = (int)bytes;
    status->count_hi_and_cancelled = (int)(bytes >> 32 << 1 | cancelled);
}

/* layout.c */

/* Where the type's data lies in a file in external32, which gives long and wchar_t fewer bytes. The result
 * lasts as long as the type. */
datatype *external_layout(datatype *type);

/* packing.c */

void pack(const buffer *from, char *packed);
/* Fills the start of the buffer with `bytes` of data, which may end within an item. */
void unpack(const buffer *to, const char *packed, size_t bytes);
/* Each moves bytes [first, first + bytes) of the buffer's data. `packed` holds only those. */
void pack_part(const buffer *from, size_t first, size_t bytes, char *packed);
void unpack_part(const buffer *to, size_t first, size_t bytes, const char *packed);
/* The same, with `packed` in external32. The part must consist of whole scalars. */
void move_external(const buffer *data, size_t first, size_t bytes, char *packed, bool unpacking);
/* How much of the data of some items so many bytes of external32 hold, in whole scalars. */
size_t native_bytes(const datatype *type, size_t external_bytes);

#endif
