/* A call without peers, for a group of one or a fake one. What a peer would send is a copy of this rank's. */
#include <string.h>

#include "coll/scan.h"

static void copy_or_pad(const cr_op *op, const cr_span *to, const cr_span *from) {
    for (int index = 0; index < op->width; index++) {
        size_t bytes = cr_min(to[index].bytes, from[index].bytes);
        if (bytes && to[index].data != from[index].data)
            memmove(to[index].data, from[index].data, bytes);
        if (bytes < to[index].bytes)
            memset(to[index].data + bytes, 0, to[index].bytes - bytes);
    }
}

void cr_run_locally(cr_op *op, int rank, int size) {
    cr_kind kind = op->call.kind;
    if (kind == CR_ALL_REDUCE || (kind == CR_REDUCE && op->root == rank))
        copy_or_pad(op, op->recv, op->send);
    if (kind == CR_EXSCAN && rank == 0)
        cr_scan_identity(op, op->recv->data, op->recv->bytes);
    else if (cr_is_scan(op))
        copy_or_pad(op, op->recv, op->send);
    if (kind == CR_REDUCE_SCATTER)
        copy_or_pad(op, op->recv, cr_stream(op, op->send, rank));
    if (kind == CR_SCATTER && op->root == rank)
        copy_or_pad(op, &op->recv[rank], &op->send[rank]);
    for (int member = 0; member < size; member++) {
        if (kind == CR_ALL_GATHER)
            copy_or_pad(op, cr_stream(op, op->recv, member), op->send);
        if (kind == CR_GATHER)
            copy_or_pad(op, &op->recv[member], &op->send[op->root]);
        if (kind == CR_ALL_TO_ALL || kind == CR_ALL_TO_ALL_SINGLE)
            copy_or_pad(op, &op->recv[member], &op->send[member]);
    }
}
