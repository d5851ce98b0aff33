/* Self-describing calls in the binding: their plan, where their data lands, and their results. */
#ifndef COLLRT_EXCHANGE_H
#define COLLRT_EXCHANGE_H

#include "python/arrays/results.h"
#include "python/work/operation.h"

/* The members' segments of one index, end to end in one block. */
typedef struct {
    char *block; /* whoever takes it sets this to NULL */
    size_t lead; /* bytes that are left free at its start */
    /* Of the input, which its owner may reshape before the call has ended. */
    PyArray_Descr *dtype;
    bool swapped;
    int axes;
    size_t row_bytes;
    npy_intp shape[CR_MAX_AXES];
} column;

struct exchange {
    cr_exchange core;
    /* Segments from `first_joined` on are joined in `columns`. Each of the others has a block of its own,
     * unless it is eager. */
    int first_joined, column_count;
    column *columns;
    PyObject *kept;         /* a list of what owns the sent segments, and of what `finish` needs */
    PyObject *segment_room; /* for more segments than were foreseen */
    cr_payload sent[];
};

/* A call with room for `views` arrays, and empty payloads. `name` is a template; see shm/call.h. */
Work *exchange_new(Group *group, cr_kind pattern, const char *name, Py_ssize_t views, size_t segments,
                   int columns);
/* The room for that many segments, which the caller shares out among the payloads. */
cr_segment *exchange_segments(Work *work);
/* Opens the ndarray that a column takes after, and packs it at once if it is not contiguous. */
view *exchange_input(Work *work, int index, PyObject *source, label name);
/* Takes the reference, which may be NULL. */
bool exchange_keep(Work *work, PyObject *object);
/* As issue_if. */
PyObject *exchange_issue(bool planned, Work *work, PyObject *async);
/* A joined column as an array with that many rows. */
PyObject *exchange_take_column(Work *work, int index, int64_t rows);
/* Points the payloads at a copy of the input. */
void exchange_relocate(Work *work, const view *from, char *to);
void exchange_free(Work *work);

/* Checked lengths for each member that add up to `total`; even ones for None. */
bool read_split_sizes(PyObject *argument, const char *name, int size, int64_t total, const char *unit,
                      int64_t *lengths);

/* pickling.c. A pickle's parts are a list: the stream, and then each large buffer. */
PyObject *pickle_parts(PyObject *object);
cr_segment part_memory(PyObject *part);
/* `buffers` is a tuple of the out-of-band ones, or NULL. */
PyObject *unpickle_stream(cr_segment stream, PyObject *buffers);
/* Takes the blocks of the buffers that are not eager, and sets their `data` to NULL. */
PyObject *unpickle(cr_payload *payload);

/* plain_objects.c: a stream that starts with an ASCII character; NULL without an error for other objects. */
PyObject *marshal_if_plain(PyObject *object);
PyObject *unmarshal(cr_segment stream);

extern PyTypeObject PendingArrayType, MoveType, PickleSinkType;
PyObject *pending_array_new(PyTypeObject *type, Work *work, Py_ssize_t index, PyArray_Descr *dtype, int axes,
                            PyObject *array);
extern PyMethodDef object_calls[], functional_calls[], jagged_calls[], pickling_functions[];

#endif
