/* Turning a call's arrays into the engine's spans and stages. */
#ifndef COLLRT_PYTHON_WORK_PLAN_H
#define COLLRT_PYTHON_WORK_PLAN_H

#include "python/work/work.h"

/* `send_streams` and `recv_streams` of `width` empty spans each; without the latter, recv is send. */
Work *plan_new(Group *group, cr_kind kind, Py_ssize_t views, Py_ssize_t width, int send_streams,
               int recv_streams);
view *plan_add(Work *work, PyObject *source, int role, label name);
/* Makes the span that part of the view. */
void plan_span(const Work *work, cr_span *span, const view *array, size_t start, size_t bytes);
/* Enters an array's dtype and its shape from `first_axis` on in the call's signature. */
void plan_sign(Work *work, const view *array, int first_axis);
/* A piece's dtype and shape, for its span; see cr_piece. */
static inline uint64_t form_of(const view *array) {
    return (uint64_t)array->element->id << 32 |
           (uint32_t)cr_shape_hash(array->element, array->layout.shape, array->layout.axes, 0);
}
/* Stages what needs it, and gives the spans their addresses. */
bool plan_finish(Work *work);

#endif
