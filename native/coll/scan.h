/* Prefix reductions of one array. CR_SCAN includes the member's own array, and CR_EXSCAN does not. */
#ifndef COLLRT_SCAN_H
#define COLLRT_SCAN_H

#include "coll/reduce.h"
#include "shm/dtype.h"

static inline bool cr_is_scan(const cr_op *op) {
    return op->call.kind == CR_SCAN || op->call.kind == CR_EXSCAN;
}

/* How many members' arrays go into that member's result. */
static inline int cr_scan_terms(const cr_op *op, int member) {
    return member + (op->call.kind == CR_SCAN);
}

/* The first member's result in an exclusive scan. Writes nothing unless the output's `form` names a dtype. */
static inline void cr_scan_identity(const cr_op *op, char *target, size_t bytes) {
    for (int type = 0; type < CR_TYPE_COUNT; type++)
        if (op->recv->form && cr_builtin_dtypes[type].id == op->recv->form >> 32)
            cr_fill_identity(type, op->call.reduction, target, bytes);
}

static inline bool cr_scan_leaves_output(const cr_op *op) {
    return op->call.kind == CR_EXSCAN && !op->group->channel.rank && !op->recv->form;
}

/* The middle of the two-shot algorithm: replaces each member's operands for this slice by its results. */
void cr_scan_slice(const cr_op *op, cr_range slice);

cr_algorithm cr_scan_oneshot;

#endif
