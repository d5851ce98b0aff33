/* Element types, as signatures and error messages know them. */
#ifndef COLLRT_DTYPE_H
#define COLLRT_DTYPE_H

#include "shm/call.h"

/* Never freed, so compare the pointers. */
typedef struct cr_dtype {
    uint32_t id; /* the same in every process; the upper half of a span's `form` */
    int type;    /* a cr_type, or -1 if it can only be moved */
    size_t bytes;
    char name[CR_DTYPE_NAME_BYTES];
    const struct cr_dtype *next;
} cr_dtype;

/* Indexed by cr_type. */
extern const cr_dtype cr_builtin_dtypes[];

/* Finds the type, or registers it. NULL if memory has run out. */
const cr_dtype *cr_dtype_named(const char *name, size_t bytes);
/* NULL if this process has not seen that type. */
const cr_dtype *cr_dtype_with_id(uint32_t id);

#endif
