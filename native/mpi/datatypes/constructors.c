/* The constructors of derived datatypes, and the calls that give their arguments back (MPI 4.1, sections 5.1
 * and 19.1.9). */
#include "mpi/datatypes/recipe.h"

#define ARGUMENTS(...) ((const argument[MAX_ARGUMENTS]){__VA_ARGS__})

static size_t bytes_of(argument list) {
    return (size_t)list.count * (list.kind == INTEGERS ? sizeof(int) : sizeof(MPI_Count));
}

static bool check_list(MPI_Count count, const void *values) {
    return (count >= 0 || fail(MPI_ERR_COUNT, "the count is negative: %lld", count)) &&
           (count <= INT_MAX || fail(MPI_ERR_COUNT, "a datatype can list at most %d blocks", INT_MAX)) &&
           (!count || values || fail(MPI_ERR_ARG, "an array of %lld entries is null", count));
}

/* One allocation holds the recipe, its types and its numbers. */
static recipe *new_recipe(int combiner, const argument *arguments, MPI_Count type_count,
                          const MPI_Datatype *types) {
    if (!check_list(type_count, types))
        return NULL;
    size_t used = sizeof(recipe) + (size_t)type_count * sizeof(datatype *), bytes = used;
    for (int index = 0; index < MAX_ARGUMENTS; index++) {
        if (!check_list(arguments[index].count, arguments[index].values))
            return NULL;
        bytes += cr_round_up(bytes_of(arguments[index]), sizeof(MPI_Count));
    }
    recipe *self = allocate(1, bytes);
    if (!self)
        return NULL;
    self->combiner = combiner;
    for (int index = 0; index < MAX_ARGUMENTS; index++) {
        argument list = arguments[index];
        if (list.count)
            list.values = memcpy((char *)self + used, list.values, bytes_of(list));
        self->arguments[index] = list;
        used += cr_round_up(bytes_of(list), sizeof(MPI_Count));
    }
    for (; self->type_count < type_count; self->type_count++) {
        if (!(self->types[self->type_count] = retain(find_type(types[self->type_count])))) {
            free_recipe(self);
            return NULL;
        }
    }
    return self;
}

/* Takes over the recipe, which may be NULL. */
static datatype *make_type(recipe *how, datatype *const *parts) {
    datatype *type = how ? lay_out(how, parts ? parts : how->types) : NULL;
    if (!type) {
        free_recipe(how);
        return NULL;
    }
    type->made = how;
    type->handles = 1;
    return type;
}

static bool construct(int combiner, const argument *arguments, MPI_Count type_count,
                      const MPI_Datatype *types, MPI_Datatype *result) {
    return give_handle(make_type(new_recipe(combiner, arguments, type_count, types), NULL), result);
}

#define FROM_OLD(combiner, ...)                                                                              \
    return RESULT(NO_HANDLE, construct(MPI_COMBINER_##combiner, ARGUMENTS(__VA_ARGS__), 1, &old, result))

/* `Count` and `Offset` are the types of the arguments, and `COUNT` and `OFFSET` their kinds. */
#define CONSTRUCTORS(suffix, Count, COUNT, Offset, OFFSET)                                                   \
    API int MPI_Type_contiguous##suffix(Count count, MPI_Datatype old, MPI_Datatype *result) {               \
        FROM_OLD(CONTIGUOUS, {COUNT, 1, &count});                                                            \
    }                                                                                                        \
    API int MPI_Type_vector##suffix(Count count, Count length, Count stride, MPI_Datatype old,               \
                                    MPI_Datatype *result) {                                                  \
        FROM_OLD(VECTOR, {COUNT, 1, &count}, {COUNT, 1, &length}, {COUNT, 1, &stride});                      \
    }                                                                                                        \
    API int MPI_Type_create_hvector##suffix(Count count, Count length, Offset stride, MPI_Datatype old,      \
                                            MPI_Datatype *result) {                                          \
        FROM_OLD(HVECTOR, {COUNT, 1, &count}, {COUNT, 1, &length}, {OFFSET, 1, &stride});                    \
    }                                                                                                        \
    API int MPI_Type_indexed##suffix(Count count, const Count lengths[], const Count places[],               \
                                     MPI_Datatype old, MPI_Datatype *result) {                               \
        FROM_OLD(INDEXED, {COUNT, 1, &count}, {COUNT, count, lengths}, {COUNT, count, places});              \
    }                                                                                                        \
    API int MPI_Type_create_hindexed##suffix(Count count, const Count lengths[], const Offset offsets[],     \
                                             MPI_Datatype old, MPI_Datatype *result) {                       \
        FROM_OLD(HINDEXED, {COUNT, 1, &count}, {COUNT, count, lengths}, {OFFSET, count, offsets});           \
    }                                                                                                        \
    API int MPI_Type_create_indexed_block##suffix(Count count, Count length, const Count places[],           \
                                                  MPI_Datatype old, MPI_Datatype *result) {                  \
        FROM_OLD(INDEXED_BLOCK, {COUNT, 1, &count}, {COUNT, 1, &length}, {COUNT, count, places});            \
    }                                                                                                        \
    API int MPI_Type_create_hindexed_block##suffix(Count count, Count length, const Offset offsets[],        \
                                                   MPI_Datatype old, MPI_Datatype *result) {                 \
        FROM_OLD(HINDEXED_BLOCK, {COUNT, 1, &count}, {COUNT, 1, &length}, {OFFSET, count, offsets});         \
    }                                                                                                        \
    API int MPI_Type_create_struct##suffix(Count count, const Count lengths[], const Offset offsets[],       \
                                           const MPI_Datatype types[], MPI_Datatype *result) {               \
        return RESULT(NO_HANDLE, construct(MPI_COMBINER_STRUCT,                                              \
                                           ARGUMENTS({COUNT, 1, &count}, {COUNT, count, lengths},            \
                                                     {OFFSET, count, offsets}),                              \
                                           count, types, result));                                           \
    }                                                                                                        \
    API int MPI_Type_create_resized##suffix(MPI_Datatype old, Offset lower, Offset extent,                   \
                                            MPI_Datatype *result) {                                          \
        FROM_OLD(RESIZED, {OFFSET, 1, &lower}, {OFFSET, 1, &extent});                                        \
    }                                                                                                        \
    API int MPI_Type_create_subarray##suffix(int axes, const Count sizes[], const Count lengths[],           \
                                             const Count starts[], int order, MPI_Datatype old,              \
                                             MPI_Datatype *result) {                                         \
        FROM_OLD(SUBARRAY, {INTEGERS, 1, &axes}, {COUNT, axes, sizes}, {COUNT, axes, lengths},               \
                 {COUNT, axes, starts}, {INTEGERS, 1, &order});                                              \
    }                                                                                                        \
    API int MPI_Type_create_darray##suffix(int size, int rank, int axes, const Count sizes[],                \
                                           const int distributions[], const int lengths[], const int grid[], \
                                           int order, MPI_Datatype old, MPI_Datatype *result) {              \
        FROM_OLD(DARRAY, {INTEGERS, 1, &size}, {INTEGERS, 1, &rank}, {INTEGERS, 1, &axes},                   \
                 {COUNT, axes, sizes}, {INTEGERS, axes, distributions}, {INTEGERS, axes, lengths},           \
                 {INTEGERS, axes, grid}, {INTEGERS, 1, &order});                                             \
    }

CONSTRUCTORS(, int, INTEGERS, MPI_Aint, ADDRESSES)
CONSTRUCTORS(_c, MPI_Count, LARGE_COUNTS, MPI_Count, LARGE_COUNTS)

API int MPI_Type_dup(MPI_Datatype old, MPI_Datatype *result) {
    if (!construct(MPI_COMBINER_DUP, ARGUMENTS({INTEGERS, 0, NULL}), 1, &old, result))
        return RAISE(NO_HANDLE);
    datatype *part = find_type(old), *type = find_type(*result);
    type->committed = part->committed;
    if (copy_attributes(&part->head, &type->head))
        return MPI_SUCCESS;
    int code = error_code(__func__);
    delete_attributes(&type->head);
    release(type);
    *result = MPI_DATATYPE_NULL;
    return handle_error(NO_HANDLE, code);
}

/* A Fortran kind is a predefined type that remembers how it was asked for. Since it cannot be freed, the same
 * request gives the same one again. */
typedef struct fortran_kind {
    struct fortran_kind *next;
    int request[3];
    datatype *type;
} fortran_kind;

static bool find_kind(int combiner, int digits, int range, MPI_Datatype old, MPI_Datatype *result) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static fortran_kind *kinds;
    if (old == MPI_DATATYPE_NULL || (digits == MPI_UNDEFINED && range == MPI_UNDEFINED))
        return fail(MPI_ERR_ARG, "no datatype has that precision and range");
    fortran_kind asked = {.request = {combiner, digits, range}}, *kind;
    pthread_mutex_lock(&lock);
    for (kind = kinds; kind && memcmp(kind->request, asked.request, sizeof asked.request);)
        kind = kind->next;
    if (!kind && (kind = allocate(1, sizeof *kind))) {
        const argument *given =
            ARGUMENTS({INTEGERS, combiner != MPI_COMBINER_F90_INTEGER, &digits}, {INTEGERS, 1, &range});
        asked.next = kinds;
        if ((asked.type = make_type(new_recipe(combiner, given, 0, NULL), &(datatype *){find_type(old)}))) {
            asked.type->committed = asked.type->permanent = true;
            *(kinds = kind) = asked;
        } else {
            free(kind);
            kind = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return kind && give_handle(kind->type, result);
}

static MPI_Datatype by_precision(int digits, int range, MPI_Datatype of_4, MPI_Datatype of_8,
                                 MPI_Datatype of_16) {
    return digits <= 6 && range <= 37      ? of_4
           : digits <= 15 && range <= 307  ? of_8
           : digits <= 33 && range <= 4931 ? of_16
                                           : MPI_DATATYPE_NULL;
}

API int MPI_Type_create_f90_real(int digits, int range, MPI_Datatype *result) {
    MPI_Datatype old = by_precision(digits, range, MPI_REAL4, MPI_REAL8, MPI_REAL16);
    return RESULT(NO_HANDLE, find_kind(MPI_COMBINER_F90_REAL, digits, range, old, result));
}

API int MPI_Type_create_f90_complex(int digits, int range, MPI_Datatype *result) {
    MPI_Datatype old = by_precision(digits, range, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32);
    return RESULT(NO_HANDLE, find_kind(MPI_COMBINER_F90_COMPLEX, digits, range, old, result));
}

API int MPI_Type_create_f90_integer(int range, MPI_Datatype *result) {
    MPI_Datatype old = range <= 2    ? MPI_INTEGER1
                       : range <= 4  ? MPI_INTEGER2
                       : range <= 9  ? MPI_INTEGER4
                       : range <= 18 ? MPI_INTEGER8
                       : range <= 38 ? MPI_INTEGER16
                                     : MPI_DATATYPE_NULL;
    return RESULT(NO_HANDLE, find_kind(MPI_COMBINER_F90_INTEGER, MPI_UNDEFINED, range, old, result));
}

/* How many numbers of each kind a constructor took, and how many types. */
typedef struct {
    MPI_Count numbers[NUMBER_KINDS], types;
} envelope;

static bool find_envelope(const datatype *type, bool large, envelope *result) {
    if (!type)
        return false;
    *result = (envelope){.types = type->made ? type->made->type_count : 0};
    for (int index = 0; type->made && index < MAX_ARGUMENTS; index++)
        result->numbers[type->made->arguments[index].kind] += type->made->arguments[index].count;
    return large || (!result->numbers[LARGE_COUNTS] && result->numbers[INTEGERS] <= INT_MAX) ||
           fail(MPI_ERR_TYPE, "the datatype was made with large counts, so it needs this call's _c form");
}

API int MPI_Type_get_envelope_c(MPI_Datatype handle, MPI_Count *integers, MPI_Count *addresses,
                                MPI_Count *large_counts, MPI_Count *types, int *combiner) {
    const datatype *type = find_type(handle);
    envelope found;
    if (!find_envelope(type, true, &found))
        return RAISE(NO_HANDLE);
    *integers = found.numbers[INTEGERS];
    *addresses = found.numbers[ADDRESSES];
    *large_counts = found.numbers[LARGE_COUNTS];
    *types = found.types;
    *combiner = type->made ? type->made->combiner : MPI_COMBINER_NAMED;
    return MPI_SUCCESS;
}

API int MPI_Type_get_envelope(MPI_Datatype handle, int *integers, int *addresses, int *types, int *combiner) {
    const datatype *type = find_type(handle);
    envelope found;
    if (!find_envelope(type, false, &found))
        return RAISE(NO_HANDLE);
    *integers = (int)found.numbers[INTEGERS];
    *addresses = (int)found.numbers[ADDRESSES];
    *types = (int)found.types;
    *combiner = type->made ? type->made->combiner : MPI_COMBINER_NAMED;
    return MPI_SUCCESS;
}

static bool get_contents(MPI_Datatype handle, bool large, envelope room, void *numbers[NUMBER_KINDS],
                         MPI_Datatype *types) {
    const datatype *type = find_type(handle);
    envelope needed;
    if (!find_envelope(type, large, &needed))
        return false;
    if (!type->made)
        return fail(MPI_ERR_TYPE, "%s is predefined and has no contents", type->label);
    bool fits = room.types >= needed.types;
    for (int kind = 0; kind < NUMBER_KINDS; kind++)
        fits &= room.numbers[kind] >= needed.numbers[kind];
    if (!fits)
        return fail(MPI_ERR_ARG, "the arrays are shorter than the datatype's envelope");
    for (const argument *list = type->made->arguments; list < type->made->arguments + MAX_ARGUMENTS; list++)
        if (list->count)
            numbers[list->kind] = mempcpy(numbers[list->kind], list->values, bytes_of(*list));
    for (MPI_Count index = 0; index < needed.types; index++)
        types[index] = share_type(type->made->types[index]);
    return true;
}

API int MPI_Type_get_contents(MPI_Datatype handle, int integer_room, int address_room, int type_room,
                              int integers[], MPI_Aint addresses[], MPI_Datatype types[]) {
    envelope room = {{integer_room, address_room, 0}, type_room};
    return RESULT(NO_HANDLE, get_contents(handle, false, room, (void *[]){integers, addresses, NULL}, types));
}

API int MPI_Type_get_contents_c(MPI_Datatype handle, MPI_Count integer_room, MPI_Count address_room,
                                MPI_Count count_room, MPI_Count type_room, int integers[],
                                MPI_Aint addresses[], MPI_Count counts[], MPI_Datatype types[]) {
    envelope room = {{integer_room, address_room, count_room}, type_room};
    return RESULT(NO_HANDLE,
                  get_contents(handle, true, room, (void *[]){integers, addresses, counts}, types));
}
