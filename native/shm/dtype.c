#include "shm/dtype.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"

#define BUILT_IN(type, bytes, name) [type] = {type + 1, type, bytes, name, NULL}

const cr_dtype cr_builtin_dtypes[CR_TYPE_COUNT] = {
    BUILT_IN(CR_BOOL, 1, "bool"),
    BUILT_IN(CR_INT8, 1, "int8"),
    BUILT_IN(CR_UINT8, 1, "uint8"),
    BUILT_IN(CR_INT16, 2, "int16"),
    BUILT_IN(CR_UINT16, 2, "uint16"),
    BUILT_IN(CR_INT32, 4, "int32"),
    BUILT_IN(CR_UINT32, 4, "uint32"),
    BUILT_IN(CR_INT64, 8, "int64"),
    BUILT_IN(CR_UINT64, 8, "uint64"),
    BUILT_IN(CR_FLOAT16, 2, "float16"),
    BUILT_IN(CR_BFLOAT16, 2, "bfloat16"),
    BUILT_IN(CR_FLOAT32, 4, "float32"),
    BUILT_IN(CR_FLOAT64, 8, "float64"),
    BUILT_IN(CR_COMPLEX64, 8, "complex64"),
    BUILT_IN(CR_COMPLEX128, 16, "complex128"),
};

static _Atomic(const cr_dtype *) registered;

static const cr_dtype *find(const cr_dtype *list, uint32_t id) {
    while (list && list->id != id)
        list = list->next;
    return list;
}

const cr_dtype *cr_dtype_with_id(uint32_t id) {
    return id >= 1 && id <= CR_TYPE_COUNT ? &cr_builtin_dtypes[id - 1] : find(atomic_load(&registered), id);
}

const cr_dtype *cr_dtype_named(const char *name, size_t bytes) {
    for (int type = 0; type < CR_TYPE_COUNT; type++)
        if (cr_builtin_dtypes[type].bytes == bytes && !strcmp(cr_builtin_dtypes[type].name, name))
            return &cr_builtin_dtypes[type];
    uint64_t hash = bytes;
    for (const char *letter = name; *letter; letter++)
        hash = cr_mix(hash, (unsigned char)*letter);
    uint32_t id = (uint32_t)hash | 1u << 31;
    for (;;) {
        const cr_dtype *newest = atomic_load(&registered), *known = find(newest, id);
        if (known && known->bytes == bytes)
            return known;
        cr_dtype *made = malloc(sizeof *made);
        if (!made)
            return NULL;
        *made = (cr_dtype){.id = id, .type = -1, .bytes = bytes, .next = newest};
        if (snprintf(made->name, sizeof made->name, "%s", name) >= (int)sizeof made->name)
            memcpy(made->name + sizeof made->name - 4, "...", 4);
        if (atomic_compare_exchange_strong(&registered, &newest, made))
            return made;
        free(made);
    }
}
