/* An argument as memory. */
#ifndef COLLRT_PYTHON_ARRAYS_VIEWS_H
#define COLLRT_PYTHON_ARRAYS_VIEWS_H

#include "python/arrays/dtypes.h"

enum { READ = 1, WRITE = 2, RESULT = 4 };

typedef struct {
    PyObject *source; /* the argument */
    PyObject *owner;  /* of `data`, if that is another object */
    PyObject *packed; /* the staging array */
    const element *element;
    cr_strided layout;
    char *data; /* contiguous, once staged */
    size_t count, bytes;
    int role;
    bool needs_stage, in_place;
} view;

typedef struct {
    uintptr_t low, high;
} interval;

/* The addresses between which the elements lie. There must be some. */
interval bounds_of(const cr_strided *layout);

bool view_open(view *array, PyObject *source, int role, label name);
/* Sets what follows from the layout. */
void view_measure(view *array);
void view_release(view *array);
PyObject *view_shape(const view *array);
/* Packs an input into memory of its own, now. */
bool view_pack(view *array);
void copy_input(char *to, const char *from, size_t bytes);

bool same_dtype(const view *array, label name, const view *model, const char *model_name);
bool same_shape(const view *array, int first_axis, const view *model, int model_first_axis);
bool complain_of_shape(const view *array, label name, const char *expectation, const view *model);

/* Points `*data` into the copy if it points into the view. */
static inline void relocate(char **data, const view *from, char *to) {
    if ((uintptr_t)*data - (uintptr_t)from->data < from->bytes)
        *data = to + (*data - from->data);
}

#endif
