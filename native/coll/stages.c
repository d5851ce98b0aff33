#include "coll/op.h"

CR_NOINLINE bool cr_stage_step(cr_op *op, bool unpack, size_t limit) {
    for (; op->run.stage < op->stage_count; op->run.stage++, op->run.staged = 0) {
        const cr_stage *stage = &op->stages[op->run.stage];
        if (!(unpack ? stage->written : stage->read))
            continue;
        size_t item_bytes = stage->array.item_bytes;
        size_t count = cr_min(stage->count - op->run.staged, cr_max(limit / item_bytes, 1));
        if (unpack)
            cr_unpack(&stage->array, stage->packed, op->run.staged, count);
        else
            cr_pack(stage->packed, &stage->array, op->run.staged, count);
        limit -= cr_min(limit, count * item_bytes);
        if ((op->run.staged += count) < stage->count)
            return false;
    }
    op->run.stage = 0;
    return true;
}
