#include "tests/calls.h"

#include <stdlib.h>
#include <string.h>

#include "shm/dtype.h"

#define UNWRITTEN (-1.0f)
#define SCRIBBLE 0x55

/* What member `from` has for member `to` in one of the call's arrays. */
typedef struct {
    int from, to, column;
} piece;

typedef struct {
    piece piece;
    float *values; /* exactly sized, so that AddressSanitizer sees any access outside */
    char *packed;
    int64_t count, stride;
    bool read, written;
} array;

struct test_call {
    cr_op op;
    call_plan plan;
    test_group *group;
    array *arrays;
    int array_count;
};

static bool is_reduction(cr_kind kind) {
    return kind >= CR_ALL_REDUCE && kind <= CR_EXSCAN;
}

static bool is_exchange(cr_kind kind) {
    return kind == CR_ALL_TO_ALL || kind == CR_GATHER || kind == CR_SCATTER;
}

static bool is_message(cr_kind kind) {
    return kind == CR_SEND || kind == CR_RECV;
}

static bool has_root(cr_kind kind) {
    return kind == CR_REDUCE || kind == CR_BROADCAST || kind == CR_GATHER || kind == CR_SCATTER ||
           is_message(kind);
}

static bool sends_pieces(cr_kind kind) {
    return kind == CR_REDUCE_SCATTER || is_exchange(kind);
}

static bool receives_pieces(cr_kind kind) {
    return kind == CR_ALL_GATHER || is_exchange(kind);
}

size_t random_items(uint64_t *dice, size_t most_bytes) {
    size_t most = most_bytes / sizeof(float);
    for (size_t quarterings = roll(dice, 7); quarterings > 1; quarterings--)
        most /= 4;
    return roll(dice, most + 1);
}

call_plan random_collective(uint64_t *dice, int size, size_t most_bytes) {
    static const cr_kind kinds[] = {CR_BARRIER,        CR_ALL_REDUCE, CR_ALL_REDUCE, CR_REDUCE,
                                    CR_REDUCE_SCATTER, CR_ALL_GATHER, CR_BROADCAST,  CR_GATHER,
                                    CR_SCATTER,        CR_ALL_TO_ALL, CR_SCAN,       CR_EXSCAN};
    call_plan plan = {.kind = kinds[roll(dice, COUNT(kinds))]};
    plan.items = random_items(dice, most_bytes);
    plan.root = (int)roll(dice, (size_t)size);
    plan.placement = (placement)roll(dice, MIXED + 1);
    plan.seed = roll(dice, INT32_MAX);
    plan.out_of_place = is_reduction(plan.kind) && roll(dice, 2);
    plan.private_inputs = !roll(dice, 4);
    if (!has_root(plan.kind)) {
        plan.uneven = roll(dice, 2);
        plan.extra_arrays =
            plan.kind == CR_ALL_TO_ALL || plan.kind == CR_SCAN || plan.kind == CR_EXSCAN || roll(dice, 3) ? 0
                                                                                                          : 2;
    }
    return plan;
}

static size_t items_in(const call_plan *plan, piece part) {
    cr_kind kind = plan->kind;
    if (kind == CR_BARRIER || (kind == CR_GATHER && part.to != plan->root) ||
        (kind == CR_SCATTER && part.from != plan->root))
        return 0;
    size_t items = plan->items / (size_t)(1 + 2 * part.column);
    if (!plan->uneven || !(sends_pieces(kind) || receives_pieces(kind)))
        return items;
    uint64_t key = cr_mix(cr_mix(plan->seed, receives_pieces(kind) ? (uint64_t)part.from : 0),
                          sends_pieces(kind) ? (uint64_t)part.to : 0);
    return key % 5 ? items >> (key / 5 % 3 * 3) : 0;
}

/* Of many magnitudes, so that a sum in another order has other bits. */
static float value_at(const call_plan *plan, piece part, size_t index) {
    uint64_t to = sends_pieces(plan->kind) ? (uint64_t)part.to : 0;
    uint64_t hash =
        cr_mix(cr_mix(plan->seed, (uint64_t)part.from << 32 | to << 8 | (uint64_t)part.column), index);
    return (float)(hash & 0xffffff) / (float)(1 << (hash >> 60));
}

static float result_at(const test_call *call, piece part, size_t index) {
    if (!is_reduction(call->plan.kind))
        return value_at(&call->plan, part, index);
    float sum = 0;
    cr_kind kind = call->plan.kind;
    int terms =
        kind == CR_SCAN || kind == CR_EXSCAN ? call->group->rank + (kind == CR_SCAN) : call->group->size;
    for (part.from = 0; part.from < terms; part.from++)
        sum += value_at(&call->plan, part, index);
    return sum;
}

static void add_array(test_call *call, cr_span *span, piece part, bool read, bool written) {
    const call_plan *plan = &call->plan;
    size_t count = items_in(plan, part), step = plan->placement == STRIDED ? 2 : 1;
    span->reduce = call->group->group.kernels->reduce[CR_FLOAT32][CR_SUM];
    span->form = (uint64_t)cr_builtin_dtypes[CR_FLOAT32].id << 32;
    span->bytes = count * sizeof(float);
    span->offset = part.column ? cr_round_up(span[-1].offset + span[-1].bytes, 16) : 0;
    if (!count)
        return;
    float *values = plan->placement == SHARED ? cr_heap_allocate(call->group->heap, span->bytes)
                                              : malloc(span->bytes * step);
    REQUIRE(values);
    for (size_t index = 0; index < count; index++)
        values[index * step] = read ? value_at(plan, part, index) : UNWRITTEN;
    array *added = &call->arrays[call->array_count++];
    *added = (array){part, values, NULL, (int64_t)count, (int64_t)(step * sizeof(float)), read, written};
    span->data = (char *)values;
    call->op.bytes += span->bytes;
    if (plan->placement == STRIDED) {
        cr_strided layout = {span->data, sizeof(float), 0, 1, &added->count, &added->stride, NULL};
        span->data = added->packed = malloc(span->bytes);
        call->op.stages[call->op.stage_count++] = (cr_stage){layout, added->packed, count, read, written};
    }
}

static void add_arrays(test_call *call, int column) {
    cr_op *op = &call->op;
    cr_kind kind = call->plan.kind;
    int rank = call->group->rank, size = call->group->size;
    if (op->recv == op->send) {
        bool receives = kind == CR_RECV || (kind == CR_BROADCAST && rank != op->root);
        bool reduces = is_reduction(kind) && (kind != CR_REDUCE || rank == op->root);
        add_array(call, op->send + column, (piece){receives ? op->root : rank, rank, column}, !receives,
                  receives || reduces);
        return;
    }
    for (int to = 0; to < (sends_pieces(kind) ? size : 1); to++)
        add_array(call, op->send + to * op->width + column, (piece){rank, to, column}, true, false);
    if (kind == CR_REDUCE && rank != op->root)
        return;
    for (int from = 0; from < (receives_pieces(kind) ? size : 1); from++)
        add_array(call, op->recv + from * op->width + column, (piece){from, rank, column}, false, true);
}

static cr_call describe(const test_group *group, const call_plan *plan, int root) {
    /* As in the binding, the sizes of an all_to_all are left to the exchange to compare. */
    uint64_t sizes = plan->kind == CR_ALL_TO_ALL ? 0 : cr_mix(plan->items, plan->uneven ? plan->seed : 0);
    uint64_t form = (uint64_t)plan->kind << 48 | (uint64_t)plan->extra_arrays << 32 | (uint32_t)root;
    return (cr_call){.signature = cr_mix(sizes, form),
                     .kind = (uint16_t)plan->kind,
                     .tag = plan->tag,
                     .root = root == CR_ANY_RANK ? root : group->group.channel.world_ranks[root]};
}

test_call *prepare(test_group *group, call_plan plan) {
    if (plan.placement == MIXED)
        plan.placement = (placement)(cr_mix(plan.seed, (uint64_t)group->rank) % MIXED);
    test_call *call = calloc(1, sizeof *call);
    call->plan = plan;
    call->group = group;
    cr_op *op = &call->op;
    op->width = 1 + plan.extra_arrays;
    op->root = has_root(plan.kind) ? plan.root : CR_ANY_RANK;
    op->call = describe(group, &plan, op->root);
    size_t side = (size_t)(group->size * op->width);
    op->send = calloc(2 * side, sizeof *op->send);
    op->recv =
        op->send + (sends_pieces(plan.kind) || receives_pieces(plan.kind) || plan.out_of_place ? side : 0);
    op->private_inputs = plan.private_inputs && cr_mix(plan.seed, (uint64_t)group->rank) % 2;
    op->stages = calloc(2 * side, sizeof *op->stages);
    call->arrays = calloc(2 * side, sizeof *call->arrays);
    for (int column = 0; column < op->width; column++)
        add_arrays(call, column);
    return call;
}

cr_op *op_of(test_call *call) {
    return &call->op;
}

static test_call *issue(test_call *call, bool attended) {
    if (is_message(call->plan.kind))
        cr_stage_step(&call->op, false, SIZE_MAX);
    REQUIRE(cr_submit(&call->group->queue, &call->op, attended ? CR_BLOCKING : CR_BACKGROUND));
    return call;
}

test_call *submit(test_call *call) {
    return issue(call, false);
}

test_call *start(test_group *group, call_plan plan) {
    REQUIRE(cr_progress_start(group->queue.engine));
    test_call *call = submit(prepare(group, plan));
    cr_hand_over(&call->op, cr_op_heavy(&call->op));
    return call;
}

static int sender_in_group(const test_call *call) {
    int member = 0;
    while (call->group->group.channel.world_ranks[member] != call->op.message.envelope.sender)
        REQUIRE(++member < call->group->size);
    REQUIRE(call->plan.root == CR_ANY_RANK || call->plan.root == member);
    return member;
}

static void verify(const test_call *call, const array *checked) {
    piece part = checked->piece;
    if (call->plan.kind == CR_RECV)
        part.from = sender_in_group(call);
    size_t step = (size_t)checked->stride / sizeof(float);
    for (size_t index = 0; index < (size_t)checked->count; index++) {
        float expected = checked->written ? result_at(call, part, index) : value_at(&call->plan, part, index);
        if (checked->values[index * step] != expected)
            fail("%s of %zu items, call %d: member %d has %g for %g at %zu of array %d from %d",
                 cr_kind_names[call->plan.kind], call->plan.items, (int)call->op.run.number,
                 call->group->rank, checked->values[index * step], expected, index, part.column, part.from);
    }
}

bool succeeds(test_call *call) {
    cr_backoff backoff = {0};
    while (!cr_op_ended(&call->op))
        drive(&call->op, &backoff, CR_NEVER);
    if (cr_op_state(&call->op) & CR_OP_FAILED) {
        REQUIRE(cr_group_broken(&call->group->group));
        return false;
    }
    for (int index = 0; index < call->array_count; index++)
        verify(call, &call->arrays[index]);
    return true;
}

void scribble(test_call *call) {
    for (const array *each = call->arrays; each < call->arrays + call->array_count; each++)
        memset(each->values, SCRIBBLE, (size_t)(each->count * each->stride));
}

bool still_scribbled(const test_call *call) {
    for (const array *each = call->arrays; each < call->arrays + call->array_count; each++)
        for (int64_t at = 0; at < each->count * each->stride; at++)
            if (((const char *)each->values)[at] != SCRIBBLE)
                return false;
    return true;
}

void discard(test_call *call) {
    for (const array *each = call->arrays; each < call->arrays + call->array_count; each++) {
        if (call->plan.placement == SHARED)
            cr_heap_free(call->group->heap, each->values);
        else
            free(each->values);
        free(each->packed);
    }
    free(call->arrays);
    free(call->op.stages);
    free(call->op.send);
    free(call);
}

int finish(test_call *call) {
    if (!succeeds(call)) {
        const cr_fault *fault = &call->group->group.fault;
        fail("%s failed with fault %d between ranks %d and %d", cr_kind_names[call->plan.kind],
             (int)fault->kind, fault->rank, fault->peer);
    }
    int sender = call->op.message.envelope.sender;
    scribble(call); /* a peer that still reads them gets a wrong result, or races */
    discard(call);
    return sender;
}

void finish_idly(test_call *call) {
    while (!cr_op_ended(&call->op))
        nap(100 * CR_MICROSECOND);
    finish(call);
}

int perform(test_group *group, call_plan plan) {
    return finish(issue(prepare(group, plan), true));
}
