/* What the algorithms need to know about a reduction kernel. */
#ifndef COLLRT_PROPERTIES_H
#define COLLRT_PROPERTIES_H

#include "kernels/kernels.h"

/* Whether reducing some sources, and then that result with the rest, is bitwise the same as reducing them all
 * at once. It is not for averages, nor for 16-bit floats, which are accumulated in float32. */
bool cr_resumable(const cr_kernels *kernels, cr_reduce_fn *kernel);
/* Fills whole elements with the reduction's identity. */
void cr_fill_identity(cr_type type, cr_reduction reduction, char *target, size_t bytes);

#endif
