/* From the arguments of Fortran to those of C, for libmpifort.so.12. */
#ifndef COLLRT_MPI_FORTRAN_ARGUMENTS_H
#define COLLRT_MPI_FORTRAN_ARGUMENTS_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/base/exports.h"

void *c_buffer(void *buffer);
MPI_Status *c_status(MPI_Status *status);
int *c_weights(int *weights);
int *c_error_codes(int *codes);
/* Whether this is MPI_ARGV_NULL or MPI_ARGVS_NULL. */
bool is_null_list(const char *arguments);
void count_from_one(int *indices, int count);

/* Zeroed memory. Without it, the process ends. */
void *scratch(size_t count, size_t item_bytes);
/* A copy without the blanks at the end, which the caller frees. */
char *trimmed(const char *text, size_t length);
/* The same without those at the start too. */
char *stripped(const char *text, size_t length);
/* Copies as much of a C string as fits, and fills the rest with blanks. */
void pad(char *text, size_t length, const char *from);

#endif
