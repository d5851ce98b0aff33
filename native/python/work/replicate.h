/* Large calls that give every member the same array, which they write once and share.
 *
 * A functional all_reduce or broadcast may meet the in-place one on another member, so each of these begins
 * with a vote. Each function takes a sealed call, and returns false if it has raised. */
#ifndef COLLRT_PYTHON_WORK_REPLICATE_H
#define COLLRT_PYTHON_WORK_REPLICATE_H

#include "python/work/work.h"

bool replicate_in_place(Work *work);
/* For a functional call, whose kind says what becomes of `input`. Only a broadcast's root reads it. */
bool replicate_input(Work *work, const view *input, cr_reduce_fn *reduce);
/* Each member gives a `box` of the result, whose `data` is an offset. Both must stay until the call has
 * ended. The call returns None if the members cannot share. */
bool replicate_boxes(Work *work, const view *input, const cr_strided *box, int axes, const int64_t *shape);

#endif
