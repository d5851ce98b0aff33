#include "mpi/fortran/arguments.h"

#include <stdio.h>

/* Constants such as MPI_IN_PLACE are variables in the common blocks of mpif.h. The loader merges each block
 * with the program's, whose compiler spells its name in one of three ways. */
#define COMMON(lower, upper, ...) API _Alignas(32) struct __VA_ARGS__ lower##_, lower, upper
#define IS(address, lower, upper, member)                                                                    \
    ((const void *)(address) == &lower##_.member || (const void *)(address) == &lower.member ||              \
     (const void *)(address) == &upper.member)

/* clang-format off */
COMMON(mpipriv1, MPIPRIV1, { int bottom, in_place, no_status[MPI_F_STATUS_SIZE]; });
COMMON(mpipriv2, MPIPRIV2, { int no_statuses[MPI_F_STATUS_SIZE], no_codes; });
COMMON(mpiprivc, MPIPRIVC, { char no_lists, no_list; });
COMMON(mpifcmb5, MPIFCMB5, { int unweighted; });
COMMON(mpifcmb9, MPIFCMB9, { int no_weights; });
COMMON(mpifcmba, MPIFCMBA, { int automatic; });
/* clang-format on */

__attribute__((constructor)) static void tell_c(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_.no_status;
    MPI_F_STATUSES_IGNORE = mpipriv2_.no_statuses;
}

void *c_buffer(void *buffer) {
    return IS(buffer, mpipriv1, MPIPRIV1, in_place)    ? MPI_IN_PLACE
           : IS(buffer, mpipriv1, MPIPRIV1, bottom)    ? MPI_BOTTOM
           : IS(buffer, mpifcmba, MPIFCMBA, automatic) ? MPI_BUFFER_AUTOMATIC
                                                       : buffer;
}

MPI_Status *c_status(MPI_Status *status) {
    bool ignored = IS(status, mpipriv1, MPIPRIV1, no_status) || IS(status, mpipriv2, MPIPRIV2, no_statuses);
    return ignored ? MPI_STATUS_IGNORE : status;
}

int *c_weights(int *weights) {
    return IS(weights, mpifcmb5, MPIFCMB5, unweighted)   ? MPI_UNWEIGHTED
           : IS(weights, mpifcmb9, MPIFCMB9, no_weights) ? MPI_WEIGHTS_EMPTY
                                                         : weights;
}

int *c_error_codes(int *codes) {
    return IS(codes, mpipriv2, MPIPRIV2, no_codes) ? MPI_ERRCODES_IGNORE : codes;
}

bool is_null_list(const char *arguments) {
    return IS(arguments, mpiprivc, MPIPRIVC, no_list) || IS(arguments, mpiprivc, MPIPRIVC, no_lists);
}

void count_from_one(int *indices, int count) {
    for (int place = 0; place < count; place++)
        indices[place]++;
}

void *scratch(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory) {
        fprintf(stderr, "collrt: no memory for the arguments of a Fortran MPI call\n");
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    }
    return memory;
}

char *trimmed(const char *text, size_t length) {
    while (length && text[length - 1] == ' ')
        length--;
    return memcpy(scratch(length + 1, 1), text, length);
}

char *stripped(const char *text, size_t length) {
    size_t start = 0;
    while (start < length && text[start] == ' ')
        start++;
    return trimmed(text + start, length - start);
}

void pad(char *text, size_t length, const char *from) {
    size_t used = strnlen(from, length);
    memcpy(text, from, used);
    memset(text + used, ' ', length - used);
}
