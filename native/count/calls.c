/* The calls that the model can run, on float32, and their right results. */
#include <stdlib.h>
#include <string.h>

#include "count/model.h"
#include "kernels/tables.h"

/* An all_to_all of one float between every two ranks, and one large piece from rank 0 to rank 1. */
#define HOT_PIECE "hot_piece"

/* Every input is a window on these, at an offset of its own. Their sums depend on the order. */
static float *values;

static char *input(int from, int to, int size) {
    return (char *)(values + from * size + to);
}

static void make_values(size_t count) {
    values = allocate(count * sizeof *values);
    for (size_t index = 0; index < count; index++) {
        uint64_t hash = cr_mix(cr_mix(1, index), 1);
        values[index] = (float)(hash & 0xffffff) / (float)(1 << (hash >> 60)) + 1;
    }
}

static bool is_exchange(cr_kind kind) {
    return kind == CR_GATHER || kind == CR_SCATTER || kind == CR_ALL_TO_ALL;
}

static size_t piece_bytes(const char *name, cr_kind kind, size_t bytes, int from, int to) {
    if (!strcmp(name, HOT_PIECE))
        return from == 0 && to == 1 ? bytes : sizeof(float);
    return (kind == CR_GATHER && to) || (kind == CR_SCATTER && from) || kind == CR_BARRIER ? 0 : bytes;
}

static cr_kind kind_named(const char *name) {
    for (cr_kind kind = CR_BARRIER; kind <= CR_ALL_TO_ALL; kind++)
        if (kind != CR_EXSCAN && !strcmp(strcmp(name, HOT_PIECE) ? name : "all_to_all", cr_kind_names[kind]))
            return kind;
    fail("there is no call named %s", name);
}

void plan_call(cr_op *op, const char *name, size_t bytes, int rank, int size) {
    cr_kind kind = kind_named(name);
    if (!values)
        make_values(bytes / sizeof(float) + (size_t)size * (size_t)size);
    bool rooted = kind == CR_REDUCE || kind == CR_BROADCAST || kind == CR_GATHER || kind == CR_SCATTER;
    *op = (cr_op){
        .call = {.kind = (uint16_t)kind, .signature = kind}, .width = 1, .root = rooted ? 0 : CR_ANY_RANK};
    op->send = calloc(2 * (size_t)size, sizeof(cr_span));
    op->recv = op->send + size;
    for (int to = 0; to < (is_exchange(kind) || kind == CR_REDUCE_SCATTER ? size : 1); to++)
        op->send[to] = (cr_span){.data = input(rank, to, size),
                                 .bytes = piece_bytes(name, kind, bytes, rank, to),
                                 .reduce = cr_kernels_portable.reduce[CR_FLOAT32][CR_SUM]};
    for (int from = 0; from < (is_exchange(kind) || kind == CR_ALL_GATHER ? size : 1); from++) {
        size_t piece = piece_bytes(name, kind, bytes, from, rank);
        op->recv[from] = (cr_span){.data = calloc(piece, 1), .bytes = piece};
    }
    for (const cr_span *span = op->send; span < op->recv + size; span++)
        op->bytes += span->bytes;
    if (kind == CR_BROADCAST)
        *(rank ? &op->send : &op->recv) = rank ? op->recv : op->send;
}

static void require_equal(const cr_span *output, const void *expected, int rank) {
    if (output->bytes && memcmp(output->data, expected, output->bytes))
        fail("rank %d has a wrong result", rank);
    memset(output->data, 0, output->bytes);
}

static void add_inputs(float *sum, size_t bytes, int first, int end, int to, int size) {
    for (int from = first; from < end; from++)
        for (size_t index = 0; index < bytes / sizeof *sum; index++)
            sum[index] += ((const float *)input(from, to, size))[index];
}

void check_and_clear_results(model_rank *ranks, int size) {
    cr_kind kind = ranks->op.call.kind;
    size_t bytes = ranks->op.recv->bytes;
    float *sum = calloc(bytes, 1);
    if (kind == CR_ALL_REDUCE || kind == CR_REDUCE)
        add_inputs(sum, bytes, 0, size, 0, size);
    for (int rank = kind == CR_BROADCAST; rank < (kind == CR_REDUCE ? 1 : size); rank++) {
        const cr_span *outputs = ranks[rank].op.recv;
        if (kind == CR_SCAN)
            add_inputs(sum, bytes, rank, rank + 1, 0, size);
        if (kind == CR_REDUCE_SCATTER)
            add_inputs(memset(sum, 0, bytes), bytes, 0, size, rank, size);
        if (kind >= CR_ALL_REDUCE && kind <= CR_SCAN)
            require_equal(outputs, sum, rank);
        for (int from = 0; kind >= CR_ALL_GATHER && from < (kind == CR_BROADCAST ? 1 : size); from++)
            if (outputs[from].bytes)
                require_equal(&outputs[from], input(from, is_exchange(kind) ? rank : 0, size), rank);
    }
    free(sum);
}
