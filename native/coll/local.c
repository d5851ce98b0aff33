/* A call without peers. Every piece that would come from a peer is the one this rank sends in its place. */
#include <string.h>

#include "coll/stream.h"

static void imitate(const cr_op *op, const cr_span *to, const cr_span *from) {
    for (int index = 0; index < op->width; index++) {
        size_t bytes = cr_min(to[index].bytes, from[index].bytes);
        if (bytes)
            memmove(to[index].data, from[index].data, bytes);
        if (bytes < to[index].bytes)
            memset(to[index].data + bytes, 0, to[index].bytes - bytes);
    }
}

void cr_run_locally(cr_op *op, int rank, int size) {
    cr_kind kind = op->call.kind;
    if (kind == CR_REDUCE_SCATTER)
        imitate(op, op->recv, cr_stream(op, op->send, rank));
    if (kind == CR_SCATTER && op->root == rank)
        imitate(op, &op->recv[rank], &op->send[rank]);
    for (int member = 0; member < size; member++) {
        if (kind == CR_ALL_GATHER)
            imitate(op, cr_stream(op, op->recv, member), op->send);
        if (kind == CR_GATHER)
            imitate(op, &op->recv[member], &op->send[op->root]);
        if (kind == CR_ALL_TO_ALL || kind == CR_ALL_TO_ALL_SINGLE)
            imitate(op, &op->recv[member], &op->send[member]);
    }
}
