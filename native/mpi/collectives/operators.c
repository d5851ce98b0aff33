/* Reduction operations (MPI 4.1, sections 6.9.2 to 6.9.7): which kernel a predefined one uses, the kernels
 * that the core lacks, and the program's own functions. */
#include "kernels/float_mode.h"
#include "mpi/collectives/operator.h"

/* The program's function, in one of three forms. */
typedef struct {
    MPI_User_function *plain;
    MPI_User_function_c *large;
    void (*with_state)(void *in, void *in_out, MPI_Count count, MPI_Datatype type, void *state);
    void (*destroy_state)(void *state);
    void *state;
} user_function;

struct user_op {
    object head;
    user_function function;
    bool commutes;
};

#define OP(handle) ((handle) - MPI_MAX)
#define OP_COUNT (OP(MPI_NO_OP) + 1)

static const struct {
    const char *name;
    int code;
} predefined[OP_COUNT] = {
#define NAMED(handle, code) [OP(handle)] = {#handle, code}
#define OTHER(handle) [OP(handle)] = {#handle, CR_REDUCTION_COUNT + 1 + OP(handle)}
    NAMED(MPI_MAX, CR_MAX),   NAMED(MPI_MIN, CR_MIN), NAMED(MPI_SUM, CR_SUM),   NAMED(MPI_PROD, CR_PROD),
    NAMED(MPI_BAND, CR_BAND), NAMED(MPI_BOR, CR_BOR), NAMED(MPI_BXOR, CR_BXOR), OTHER(MPI_LAND),
    OTHER(MPI_LOR),           OTHER(MPI_LXOR),        OTHER(MPI_MINLOC),        OTHER(MPI_MAXLOC),
    OTHER(MPI_REPLACE),       OTHER(MPI_NO_OP),
};

/* x86's long double has six unused bytes, which are cleared so that equal results have equal bytes. */
static inline void clear_padding(UNUSED char *value) {
#if LDBL_MANT_DIG == 64
    memset(value + 10, 0, 6);
#endif
}
#define NO_PADDING(bytes)
#define ONE_PADDED(bytes) clear_padding(bytes)
#define TWO_PADDED(bytes) clear_padding(bytes), clear_padding(bytes + 16)

/* A cr_reduce_fn, in which `expression` combines the running result `a` with the next input `b`. */
#define KERNEL(name, Type, tidy, expression)                                                                 \
    static void name(char *const *targets, int target_count, const char *const *sources, int source_count,   \
                     size_t bytes) {                                                                         \
        for (size_t at = 0; at < bytes; at += sizeof(Type)) {                                                \
            Type a, b;                                                                                       \
            char result[sizeof a];                                                                           \
            memcpy(&a, sources[0] + at, sizeof a);                                                           \
            for (int source = 1; source < source_count; source++) {                                          \
                memcpy(&b, sources[source] + at, sizeof b);                                                  \
                a = expression;                                                                              \
            }                                                                                                \
            memcpy(result, &a, sizeof a);                                                                    \
            tidy(result);                                                                                    \
            for (int target = 0; target < target_count; target++)                                            \
                memcpy(targets[target] + at, result, sizeof a);                                              \
        }                                                                                                    \
    }

/* Each family is a macro for its kernels, and one for their entries in the table. */
#define LOGICAL_KERNELS(name, Type)                                                                          \
    KERNEL(land_##name, Type, NO_PADDING, a &&b)                                                             \
    KERNEL(lor_##name, Type, NO_PADDING, a || b)                                                             \
    KERNEL(lxor_##name, Type, NO_PADDING, !a != !b)
#define LOGICAL(name) [OP(MPI_LAND)] = land_##name, [OP(MPI_LOR)] = lor_##name, [OP(MPI_LXOR)] = lxor_##name

#define BITWISE_KERNELS(name, Type)                                                                          \
    KERNEL(band_##name, Type, NO_PADDING, a &b)                                                              \
    KERNEL(bor_##name, Type, NO_PADDING, a | b)                                                              \
    KERNEL(bxor_##name, Type, NO_PADDING, a ^ b)
#define BITWISE(name) [OP(MPI_BAND)] = band_##name, [OP(MPI_BOR)] = bor_##name, [OP(MPI_BXOR)] = bxor_##name

/* As in the core, a NaN wins. */
#define ORDERED_KERNELS(name, Type, tidy, is_nan)                                                            \
    KERNEL(min_##name, Type, tidy, b < a || is_nan(b) ? b : a)                                               \
    KERNEL(max_##name, Type, tidy, b > a || is_nan(b) ? b : a)
#define ORDERED(name) [OP(MPI_MIN)] = min_##name, [OP(MPI_MAX)] = max_##name
#define IS_NAN(value) (value != value)
#define NEVER_NAN(value) false

#define REAL_KERNELS(name, Type, tidy)                                                                       \
    KERNEL(sum_##name, Type, tidy, a + b)                                                                    \
    KERNEL(prod_##name, Type, tidy, a *b)
#define COMPLEX_KERNELS(name, Part, tidy)                                                                    \
    typedef struct {                                                                                         \
        Part re, im;                                                                                         \
    } name;                                                                                                  \
    KERNEL(sum_##name, name, tidy, ((name){a.re + b.re, a.im + b.im}))                                       \
    KERNEL(prod_##name, name, tidy, ((name){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}))
#define ARITHMETIC(name) [OP(MPI_SUM)] = sum_##name, [OP(MPI_PROD)] = prod_##name

#define PAIR_KERNELS(name, Value, Index, tidy)                                                               \
    typedef struct __attribute__((packed)) {                                                                 \
        Value value;                                                                                         \
        Index index;                                                                                         \
    } name;                                                                                                  \
    KERNEL(minloc_##name, name, tidy,                                                                        \
           b.value < a.value || (b.value == a.value && b.index < a.index) ? b : a)                           \
    KERNEL(maxloc_##name, name, tidy, b.value > a.value || (b.value == a.value && b.index < a.index) ? b : a)
#define LOCATION(name) [OP(MPI_MINLOC)] = minloc_##name, [OP(MPI_MAXLOC)] = maxloc_##name

/* Not every compiler has a 16-bit float, so the core computes the parts. */
static uint16_t half(cr_reduction what, uint16_t a, uint16_t b) {
    process.kernels->reduce[CR_FLOAT16][what]((char *[]){(char *)&a}, 1,
                                              (const char *[]){(char *)&a, (char *)&b}, 2, sizeof a);
    return a;
}

typedef struct {
    uint16_t re, im;
} half_complex;

static half_complex times(half_complex a, half_complex b) {
    return (half_complex){half(CR_SUM, half(CR_PROD, a.re, b.re), half(CR_PROD, a.im, b.im) ^ 0x8000),
                          half(CR_SUM, half(CR_PROD, a.re, b.im), half(CR_PROD, a.im, b.re))};
}

KERNEL(prod_half_complex, half_complex, NO_PADDING, times(a, b))
LOGICAL_KERNELS(8, uint8_t)
LOGICAL_KERNELS(16, uint16_t)
LOGICAL_KERNELS(32, uint32_t)
LOGICAL_KERNELS(64, uint64_t)
LOGICAL_KERNELS(128, __int128)
BITWISE_KERNELS(128, __int128)
ORDERED_KERNELS(128, __int128, NO_PADDING, NEVER_NAN)
REAL_KERNELS(128, unsigned __int128, NO_PADDING)
ORDERED_KERNELS(extended, long double, ONE_PADDED, IS_NAN)
REAL_KERNELS(extended, long double, ONE_PADDED)
ORDERED_KERNELS(quad, quad, NO_PADDING, IS_NAN)
REAL_KERNELS(quad, quad, NO_PADDING)
COMPLEX_KERNELS(extended_complex, long double, TWO_PADDED)
COMPLEX_KERNELS(quad_complex, quad, NO_PADDING)
PAIR_KERNELS(short_int, short, int, NO_PADDING)
PAIR_KERNELS(int_int, int, int, NO_PADDING)
PAIR_KERNELS(long_int, long, int, NO_PADDING)
PAIR_KERNELS(float_int, float, int, NO_PADDING)
PAIR_KERNELS(double_int, double, int, NO_PADDING)
PAIR_KERNELS(extended_int, long double, int, ONE_PADDED)
PAIR_KERNELS(float_float, float, float, NO_PADDING)
PAIR_KERNELS(double_double, double, double, NO_PADDING)

/* clang-format off */
static cr_reduce_fn *const own_kernels[ARITHMETIC_COUNT][OP_COUNT] = {
    [CR_BOOL] = {LOGICAL(8)},
    [CR_INT8] = {LOGICAL(8)}, [CR_UINT8] = {LOGICAL(8)}, [CR_INT16] = {LOGICAL(16)}, [CR_UINT16] = {LOGICAL(16)},
    [CR_INT32] = {LOGICAL(32)}, [CR_UINT32] = {LOGICAL(32)},
    [CR_INT64] = {LOGICAL(64)}, [CR_UINT64] = {LOGICAL(64)},
    [INT128] = {LOGICAL(128), BITWISE(128), ORDERED(128), ARITHMETIC(128)},
    [LONG_DOUBLE] = {ORDERED(extended), ARITHMETIC(extended)}, [QUAD] = {ORDERED(quad), ARITHMETIC(quad)},
    [LONG_DOUBLE_COMPLEX] = {ARITHMETIC(extended_complex)}, [QUAD_COMPLEX] = {ARITHMETIC(quad_complex)},
    [HALF_COMPLEX] = {[OP(MPI_PROD)] = prod_half_complex},
    [SHORT_INT_PAIR] = {LOCATION(short_int)}, [INT_PAIR] = {LOCATION(int_int)},
    [LONG_INT_PAIR] = {LOCATION(long_int)}, [FLOAT_INT_PAIR] = {LOCATION(float_int)},
    [DOUBLE_INT_PAIR] = {LOCATION(double_int)}, [LONG_DOUBLE_INT_PAIR] = {LOCATION(extended_int)},
    [FLOAT_PAIR] = {LOCATION(float_float)}, [DOUBLE_PAIR] = {LOCATION(double_double)},
};
/* clang-format on */

static bool is_predefined(MPI_Op handle) {
    return handle >= MPI_MAX && handle <= MPI_NO_OP;
}

static user_op *find_user_op(MPI_Op handle) {
    return object_find(handle, MPI_OP_NULL, MPI_ERR_OP, "reduction");
}

bool find_reducer(reducer *self, MPI_Op handle, const datatype *type) {
    if (!is_predefined(handle)) {
        *self = (reducer){.user = find_user_op(handle), .name = "user-defined", .code = CR_REDUCTION_COUNT};
        return self->user;
    }
    const char *name = predefined[OP(handle)].name;
    if (!type->basic)
        return fail(MPI_ERR_OP, "%s needs a datatype that is made of one predefined type", name);
    int code = predefined[OP(handle)].code, arithmetic = type->basic->arithmetic;
    if (arithmetic == HALF_COMPLEX && handle == MPI_SUM)
        arithmetic = CR_FLOAT16;
    *self = (reducer){.name = name,
                      .code = code,
                      .kernel = arithmetic < CR_TYPE_COUNT && code < CR_REDUCTION_COUNT
                                    ? process.kernels->reduce[arithmetic][code]
                                    : own_kernels[arithmetic][OP(handle)]};
    return self->kernel || fail(MPI_ERR_OP, "%s is not defined for %s", name, type->basic->label);
}

/* The bytes that items cover in their own layout, and how far into those the first item's address lies. */
static size_t footprint(const datatype *type, MPI_Count count, MPI_Aint *origin) {
    __int128 along = (__int128)(count ? count - 1 : 0) * type->extent, back = along < 0 ? -along : 0;
    /* A function may well assign whole structs, padding included. */
    MPI_Aint low = type->true_lower < type->lower ? type->true_lower : type->lower;
    MPI_Aint high = type->true_lower + type->true_extent;
    high = high > type->lower + type->extent ? high : type->lower + type->extent;
    __int128 bytes = (along < 0 ? back : along) + high - low + 32;
    *origin = (MPI_Aint)((uint64_t)(back - low + 15) & ~(uint64_t)15);
    return bytes < LONG_MAX / 4 ? (size_t)bytes & ~(size_t)15 : LONG_MAX / 4;
}

static bool needs_layout(const reducer *self, const datatype *type) {
    return !self->kernel && (!type->contiguous || type->true_lower);
}

size_t reducer_scratch_bytes(const reducer *self, const datatype *type, MPI_Count count) {
    return needs_layout(self, type) ? 2 * footprint(type, count, &(MPI_Aint){0}) : 0;
}

static void call_function(const reducer *self, const buffer *left, const buffer *right) {
    const user_function *function = &self->user->function;
    MPI_Count most = function->plain ? INT_MAX : left->count;
    for (MPI_Count done = 0; done < left->count; done += most) {
        char *in = displaced(left->address, done * left->type->extent),
             *in_out = displaced(right->address, done * left->type->extent);
        MPI_Count count = left->count - done < most ? left->count - done : most;
        MPI_Datatype type = left->type->head.handle;
        if (function->plain)
            function->plain(in, in_out, &(int){(int)count}, &type);
        else if (function->large)
            function->large(in, in_out, &count, &type);
        else
            function->with_state(in, in_out, count, type, function->state);
    }
}

void combine_items(const reducer *self, datatype *type, MPI_Count count, char *left, char *right,
                   char *scratch) {
    size_t bytes = (size_t)(count * type->size);
    buffer first = {left, count, type, bytes}, second = {right, count, type, bytes};
    if (self->kernel) {
        cr_reduce_in_default_mode(self->kernel, &right, 1, (const char *[]){left, right}, 2, bytes);
    } else if (needs_layout(self, type)) {
        MPI_Aint origin, room = (MPI_Aint)footprint(type, count, &origin);
        first.address = displaced(scratch, origin);
        second.address = displaced(scratch, room + origin);
        unpack(&first, left, bytes);
        unpack(&second, right, bytes);
        call_function(self, &first, &second);
        pack(&second, right);
    } else {
        call_function(self, &first, &second);
    }
}

static bool reduce_local(const void *from, void *to, MPI_Count count, MPI_Datatype type, MPI_Op op) {
    buffer left, right;
    reducer how;
    if (!check_initialized() || !open_buffer(&left, from, count, type) ||
        !open_buffer(&right, to, count, type) || !find_reducer(&how, op, left.type))
        return false;
    if (!how.kernel) {
        call_function(&how, &left, &right);
    } else if (!is_contiguous(&left)) {
        char *packed = allocate(2, left.bytes);
        if (!packed)
            return false;
        pack(&left, packed);
        pack(&right, packed + left.bytes);
        combine_items(&how, left.type, count, packed, packed + left.bytes, NULL);
        unpack(&right, packed + left.bytes, left.bytes);
        free(packed);
    } else if (left.bytes) {
        combine_items(&how, left.type, count, first_byte(&left), first_byte(&right), NULL);
    }
    return true;
}

API int MPI_Reduce_local(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op) {
    return RESULT(NO_HANDLE, reduce_local(from, to, count, type, op));
}

API int MPI_Reduce_local_c(const void *from, void *to, MPI_Count count, MPI_Datatype type, MPI_Op op) {
    return RESULT(NO_HANDLE, reduce_local(from, to, count, type, op));
}

static void destroy_op(void *self) {
    const user_function *function = &((user_op *)self)->function;
    if (function->destroy_state)
        function->destroy_state(function->state);
}

static bool create_op(user_function function, bool commutes, MPI_Op *handle) {
    bool valid =
        function.plain || function.large || function.with_state || fail(MPI_ERR_ARG, "the function is null");
    user_op *op = valid ? object_new(MPI_OP_NULL, sizeof *op, destroy_op) : NULL;
    if (op) {
        op->function = function;
        op->commutes = commutes;
    }
    return give_handle(op, handle);
}

API int MPI_Op_create(MPI_User_function *function, int commutes, MPI_Op *handle) {
    return RESULT(NO_HANDLE, create_op((user_function){.plain = function}, commutes, handle));
}

API int MPI_Op_create_c(MPI_User_function_c *function, int commutes, MPI_Op *handle) {
    return RESULT(NO_HANDLE, create_op((user_function){.large = function}, commutes, handle));
}

/* MPICH's C++ library makes its reductions with this. */
API int MPIX_Op_create_x(void (*function)(void *, void *, MPI_Count, MPI_Datatype, void *),
                         void (*destroy_state)(void *), int commutes, void *state, MPI_Op *handle) {
    user_function given = {.with_state = function, .destroy_state = destroy_state, .state = state};
    return RESULT(NO_HANDLE, create_op(given, commutes, handle));
}

API int MPI_Op_commutative(MPI_Op handle, int *commutes) {
    const user_op *op =
        is_predefined(handle) ? &(user_op){.commutes = handle < MPI_REPLACE} : find_user_op(handle);
    if (op)
        *commutes = op->commutes;
    return RESULT(NO_HANDLE, op);
}

API int MPI_Op_free(MPI_Op *handle) {
    return RESULT(NO_HANDLE, free_handle(find_user_op(*handle), handle, MPI_OP_NULL));
}
