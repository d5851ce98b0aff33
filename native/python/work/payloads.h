/* What a self-describing call sends, and where the data that it receives lands. */
#ifndef COLLRT_PYTHON_WORK_PAYLOADS_H
#define COLLRT_PYTHON_WORK_PAYLOADS_H

#include "python/arrays/views.h"
#include "python/memory/sharing.h"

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
    bool sized;             /* `core.received` is known */
    size_t smallest_shared, sent_bytes;
    int root;         /* of a broadcast */
    block_home *home; /* the group's; NULL if it shares nothing */
    sharing *sharing;
    cr_payload sent[];
};

/* For the op's `next_step`. Sets `core.streams`, and `*all_read` once it has done with the sent segments. */
cr_step payloads_next(struct exchange *self, cr_op *op, bool *all_read);
/* Points the payloads at a copy of the input. */
void payloads_relocate(struct exchange *self, const view *from, char *to);
void payloads_free(struct exchange *self, bool succeeded);

#endif
