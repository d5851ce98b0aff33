/* Self-describing calls in the binding: their plan, where their data lands, and their results. */
#ifndef COLLRT_EXCHANGE_H
#define COLLRT_EXCHANGE_H

#include "python/arrays/results.h"
#include "python/work/issue.h"
#include "python/work/operation.h"
#include "python/work/payloads.h"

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

/* Checked lengths for each member that add up to `total`; even ones for None. */
bool read_split_sizes(PyObject *argument, const char *name, int size, int64_t total, const char *unit,
                      int64_t *lengths);

#endif
