/* Wildcards, probes, cancelling, the shared inbox, the bound on unexpected messages, and waiting for several.
 */
#include <stdlib.h>
#include <string.h>

#include "engine/messages.h"
#include "tests/calls.h"

#define ANY_SIZE (CR_ANY_DTYPE | CR_UP_TO | CR_TRUNCATE)
#define UNTOUCHED 0x5a

/* In a slot, in an inbox's payload or a traded buffer, in chunks, and by rendezvous. */
static const size_t sizes[] = {0, 8, 216, 217, 400, 1500, 2048, 2049, 9000};

typedef struct {
    cr_op op;
    cr_span span;
    char bytes[];
} message;

static char byte_at(int sender, int64_t tag, size_t index) {
    return (char)cr_mix((uint64_t)tag * 4096 + (uint64_t)sender, index + 1);
}

static message *plan(test_rank *self, cr_kind kind, int partner, int64_t tag, size_t bytes, uint32_t flags) {
    message *made = calloc(1, sizeof *made + bytes + 1);
    made->span = (cr_span){.data = made->bytes, .bytes = bytes};
    made->op = (cr_op){.call = {.kind = kind, .root = partner, .tag = tag},
                       .send = &made->span,
                       .recv = &made->span,
                       .width = 1,
                       .root = partner,
                       .bytes = bytes,
                       .message.flags = flags};
    for (size_t index = 0; index <= bytes; index++)
        made->bytes[index] = kind == CR_SEND ? byte_at(self->rank, tag, index) : UNTOUCHED;
    return made;
}

static message *issue(test_rank *self, message *planned, bool attended) {
    REQUIRE(cr_submit(&self->world->queue, &planned->op, attended ? CR_BLOCKING : CR_BACKGROUND));
    return planned;
}

static message *post(test_rank *self, cr_kind kind, int partner, int64_t tag, size_t bytes, uint32_t flags) {
    return issue(self, plan(self, kind, partner, tag, bytes, flags), false);
}

static bool ends_well(message *pending) {
    for (cr_backoff backoff = {0}; !cr_op_ended(&pending->op);)
        drive(&pending->op, &backoff, CR_NEVER);
    return !(cr_op_state(&pending->op) & CR_OP_FAILED);
}

/* Checks what a receive got, and frees it. */
static cr_envelope complete(message *pending) {
    REQUIRE(ends_well(pending));
    cr_message *result = &pending->op.message;
    cr_envelope envelope = result->envelope;
    if (pending->op.call.kind == CR_RECV && !(result->flags & CR_PROBE)) {
        size_t kept = result->allocated ? envelope.bytes : cr_min(envelope.bytes, pending->span.bytes);
        const char *got = result->allocated ? result->allocated : pending->bytes;
        for (size_t index = 0; index < kept; index++)
            REQUIRE(got[index] == byte_at(envelope.sender, envelope.tag, index));
        for (size_t index = result->allocated ? 0 : kept; index <= pending->span.bytes; index++)
            REQUIRE(pending->bytes[index] == UNTOUCHED);
    }
    free(result->allocated);
    free(pending);
    return envelope;
}

static cr_envelope run(test_rank *self, cr_kind kind, int partner, int64_t tag, size_t bytes,
                       uint32_t flags) {
    return complete(issue(self, plan(self, kind, partner, tag, bytes, flags), true));
}

/* Rank 0 takes every message of the others in a random way. Each must be its sender's oldest that matches. */
static void random_receives(test_rank *self) {
    enum { EACH = 150, TAGS = 3, MOST_RANKS = 8 };
    int64_t tags[MOST_RANKS][EACH];
    size_t lengths[MOST_RANKS][EACH];
    for (int rank = 1; rank < self->size; rank++) {
        for (int index = 0; index < EACH; index++) {
            tags[rank][index] = (int64_t)roll(&self->dice, TAGS);
            lengths[rank][index] = sizes[roll(&self->dice, roll(&self->dice, 3) ? 5 : COUNT(sizes))];
        }
    }
    if (self->rank) {
        message *sends[EACH];
        for (int index = 0; index < EACH; index++) {
            bool attended = self->setup->variant;
            message *next = plan(self, CR_SEND, 0, tags[self->rank][index], lengths[self->rank][index],
                                 !attended && index % 7 == 0 ? CR_SYNCHRONOUS : 0);
            sends[index] = issue(self, next, attended);
            REQUIRE(!attended || ends_well(next));
        }
        for (int index = 0; index < EACH; index++)
            complete(sends[index]);
        return;
    }
    for (int left = EACH * (self->size - 1); left; left--) {
        int source, index;
        do {
            source = 1 + (int)roll(&self->dice, (size_t)self->size - 1);
            index = (int)roll(&self->dice, EACH);
        } while (tags[source][index] < 0);
        int64_t tag = tags[source][index];
        uint32_t wild = roll(&self->dice, 2) ? CR_ANY_TAG : 0;
        source = roll(&self->dice, 2) ? CR_ANY_RANK : source;
        size_t way = roll(&self->dice, 4), room = sizes[roll(&self->dice, COUNT(sizes))];
        message *receive = plan(self, CR_RECV, source, tag, room, wild | (left % 2 ? ANY_SIZE : CR_ALLOCATE));
        cr_envelope probed = {0};
        if (way < 2) {
            message *probe = post(self, CR_RECV, source, tag, 0, wild | CR_PROBE | (way ? CR_CLAIM : 0));
            REQUIRE(ends_well(probe));
            receive->op.message.claimed = probe->op.message.claimed;
            probed = complete(probe);
        }
        cr_envelope got = complete(issue(self, receive, true));
        REQUIRE(way >= 2 ||
                (probed.sender == got.sender && probed.tag == got.tag && probed.bytes == got.bytes));
        REQUIRE((source == CR_ANY_RANK || source == got.sender) && got.member == got.sender);
        for (index = 0; tags[got.sender][index] < 0 || (!wild && tags[got.sender][index] != tag);)
            REQUIRE(++index < EACH);
        REQUIRE(got.tag == tags[got.sender][index] && got.bytes == lengths[got.sender][index]);
        tags[got.sender][index] = -1;
    }
    REQUIRE(self->engine.endpoint.unexpected_bytes == 0);
}

/* A message goes to the oldest receive that matches, whatever its pattern. */
static void oldest_receive_wins(test_rank *self) {
    message *receives[8];
    for (size_t index = 0; !self->rank && index < COUNT(receives); index++) {
        size_t pattern = (index + (size_t)self->setup->variant) % 4;
        receives[index] = post(self, CR_RECV, pattern & 1 ? CR_ANY_RANK : 1, 5, 100,
                               CR_UP_TO | (pattern & 2 ? CR_ANY_TAG : 0));
    }
    REQUIRE(self->rank || (cr_cancel(&receives[2]->op) && !cr_cancel(&receives[2]->op)));
    meet();
    for (size_t index = 0; index < COUNT(receives); index++) {
        if (self->rank && index != 2) {
            run(self, CR_SEND, 0, 5, index, 0);
        } else if (!self->rank) {
            REQUIRE(ends_well(receives[index]) && receives[index]->op.message.cancelled == (index == 2));
            REQUIRE(!cr_cancel(&receives[index]->op));
            REQUIRE(complete(receives[index]).bytes == (index == 2 ? 0 : index));
        }
    }
}

static bool has_message(test_rank *self, int source, int64_t tag) {
    message *probe = plan(self, CR_RECV, source, tag, 0, CR_PROBE);
    REQUIRE(cr_probe_now(&self->world->queue, &probe->op) && cr_op_ended(&probe->op));
    bool found = !probe->op.message.cancelled;
    complete(probe);
    return found;
}

/* Neither a probe nor a receive that passes it ends a synchronous send. */
static void synchronous_send(test_rank *self) {
    size_t bytes = sizes[self->setup->variant];
    REQUIRE(!has_message(self, CR_ANY_RANK, 1));
    meet();
    message *send = self->rank ? post(self, CR_SEND, 0, 1, bytes, CR_SYNCHRONOUS) : NULL;
    run(self, self->rank ? CR_SEND : CR_RECV, !self->rank, 2, 8, 0);
    REQUIRE(self->rank || (has_message(self, 1, 1) && !has_message(self, 1, 2)));
    run(self, self->rank ? CR_RECV : CR_SEND, !self->rank, 3, 8, 0);
    REQUIRE(!send || !cr_op_ended(&send->op));
    meet();
    complete(send ? send : post(self, CR_RECV, 1, 1, bytes, 0));
    send = post(self, CR_SEND, self->rank, 4, bytes, CR_SYNCHRONOUS);
    run(self, CR_RECV, self->rank, 4, bytes, 0);
    complete(send);
}

/* The traded buffers go back and forth, and both ways at once. */
static void round_trips(test_rank *self) {
    for (int64_t tag = 0; tag < 60; tag++) {
        size_t bytes = 200 + roll(&self->dice, self->engine.endpoint.tuning.ring.buffer_bytes);
        bool sends_first = tag % 5 == 4 || self->rank == (tag % 7 == 0);
        run(self, sends_first ? CR_SEND : CR_RECV, !self->rank, tag, bytes, 0);
        run(self, sends_first ? CR_RECV : CR_SEND, !self->rank, tag, bytes, 0);
    }
    const cr_peer *peer = &self->engine.endpoint.peers[!self->rank];
    REQUIRE(peer->out->position < 70); /* few went in chunks */
}

/* Far more than the rings hold, while the receiver sends as well or is in a collective. */
static void blocked_ranks_buffer(test_rank *self) {
    int next = (self->rank + 1) % self->size, previous = (self->rank + self->size - 1) % self->size;
    bool sends = self->rank || self->setup->variant, receives = previous || self->setup->variant;
    for (int64_t tag = 0; sends && tag < 5 * CR_PAIR_SLOTS; tag++)
        run(self, CR_SEND, next, tag, sizes[tag % 6], 0);
    perform(self->world, (call_plan){.kind = CR_BARRIER});
    for (int64_t tag = 0; receives && tag < 5 * CR_PAIR_SLOTS; tag++)
        REQUIRE(run(self, CR_RECV, previous, 0, 1500, CR_ANY_TAG | CR_UP_TO).tag == tag);
}

#define SMALL_BOUND 100000

/* Past half the bound, sends that do not block stay with their sender, so more can be received in reverse. */
static void senders_keep_their_data(test_rank *self) {
    enum { MESSAGES = 100, BYTES = 2000 };
    self->engine.endpoint.unexpected_limit = SMALL_BOUND;
    meet();
    message *sends[MESSAGES];
    for (int tag = 0; self->rank && tag < MESSAGES; tag++)
        sends[tag] = post(self, CR_SEND, 0, tag, BYTES, 0);
    for (int tag = MESSAGES; tag--;) {
        complete(self->rank ? sends[tag] : post(self, CR_RECV, 1, tag, BYTES, 0));
        REQUIRE(self->engine.endpoint.unexpected_bytes <= SMALL_BOUND);
    }
}

static void flood(test_rank *self) {
    size_t bytes = self->setup->variant ? 9000 : 100;
    self->engine.endpoint.unexpected_limit = SMALL_BOUND;
    meet();
    for (bool going = true; going;) {
        message *next = self->rank ? plan(self, CR_SEND, 0, 1, bytes, 0) : plan(self, CR_RECV, 1, 2, 8, 0);
        going = ends_well(issue(self, next, true));
        free(next);
    }
    const cr_fault *fault = &self->world->group.fault;
    REQUIRE(fault->kind == CR_FAULT_OVERFLOW && fault->rank == 0 && fault->expected.bytes == SMALL_BOUND);
    REQUIRE(self->engine.endpoint.unexpected_bytes <= SMALL_BOUND);
    char text[200];
    cr_describe_unexpected(&self->world->queue, NULL, text, sizeof text);
    REQUIRE(self->rank ? !text[0] : strstr(text, "from rank 1 with tag=1") != NULL);
}

/* Rank 2 dies with a slot of rank 0's inbox, and rank 1's message lies behind it. */
static void death_in_the_inbox(test_rank *self) {
    cr_endpoint *endpoint = &self->engine.endpoint;
    if (self->rank == 2) {
        run(self, CR_SEND, 0, 1, 8, 0);
        REQUIRE(cr_inbox_claim(&endpoint->peers[0].inbox, endpoint->job, endpoint->tuning.inbox, false));
    }
    meet();
    if (self->rank == 1) {
        run(self, CR_SEND, 0, 1, 8, 0);
        REQUIRE(endpoint->peers[0].inbox_sent == 1);
    }
    meet();
    REQUIRE(self->rank || !has_message(self, 1, 1));
    meet();
    if (self->rank == 2)
        drop_lock(self);
    for (int source = 1; !self->rank && source <= 2; source++)
        run(self, CR_RECV, source, 1, 8, 0);
    meet();
}

/* A receive that nobody waits for neither times out nor minds a clean exit. One that is waited for times out,
 * however many other messages pass. */
static void time_outs(test_rank *self) {
    self->world->group.timeout = self->rank ? CR_NEVER : 20 * CR_MILLISECOND;
    REQUIRE(cr_progress_start(&self->engine));
    if (self->rank) {
        meet();
        for (bool going = true; going; nap(100 * CR_MICROSECOND)) {
            message *next = post(self, CR_SEND, 0, 2, 8, 0);
            going = ends_well(next);
            free(next);
        }
        return;
    }
    message *idle = post(self, CR_RECV, self->setup->variant ? 1 : CR_ANY_RANK, 1, 8, 0);
    cr_hand_over(&idle->op, true);
    nap(150 * CR_MILLISECOND);
    REQUIRE(!cr_op_ended(&idle->op));
    meet();
    REQUIRE(!ends_well(idle) && self->world->group.fault.kind == CR_FAULT_TIMEOUT);
    free(idle);
}

static void own_thread_may_send(test_rank *self) {
    if (self->rank) {
        close_group(self->world);
        self->world = NULL;
    }
    meet();
    if (self->rank)
        return;
    message *receive = post(self, CR_RECV, CR_ANY_RANK, 1, 8, CR_SELF_MAY_SEND);
    cr_poll(&receive->op, false);
    run(self, CR_SEND, 0, 1, 8, 0);
    REQUIRE(complete(receive).sender == 0);
    receive = post(self, CR_RECV, CR_ANY_RANK, 1, 8, 0);
    cr_poll(&receive->op, false);
    REQUIRE(cr_op_state(&receive->op) & CR_OP_FAILED);
    free(receive);
}

/* Blocking calls take the short path where they can, and the others cannot. Order holds across both. */
static void short_paths_keep_order(test_rank *self) {
    enum { BURST = 5 };
    for (int turn = 0; turn < 300; turn++) {
        message *posted[BURST] = {0};
        bool sends = (turn + self->rank) % 2;
        for (int index = 0; index < BURST; index++) {
            size_t bytes = sizes[roll(&self->dice, COUNT(sizes))], manner = roll(&self->dice, 16);
            uint32_t flags = sends ? (manner % 4 == 3 ? CR_SYNCHRONOUS : 0) : CR_ANY_TAG | ANY_SIZE;
            bool blocks = (sends ? manner : manner / 4) % 4 < 2;
            posted[index] =
                issue(self, plan(self, sends ? CR_SEND : CR_RECV, !self->rank, index, bytes, flags), blocks);
            REQUIRE(!blocks || ends_well(posted[index]));
        }
        for (int index = 0; index < BURST; index++)
            REQUIRE(complete(posted[index]).tag == index || sends);
    }
}

/* No progress thread runs here, so the rank that waits in the barrier must answer the send itself. */
static void a_waiter_sees_to_other_queues(test_rank *self) {
    message *receive = self->rank ? NULL : post(self, CR_RECV, 1, 1, 8, 0);
    message *send = self->rank ? post(self, CR_SEND, 0, 1, 8, CR_SYNCHRONOUS) : NULL;
    meet();
    if (send)
        complete(send);
    perform(self->world, (call_plan){.kind = CR_BARRIER});
    if (receive)
        complete(receive);
}

static size_t wait_any(cr_op **ops, size_t count) {
    cr_op *pending[4];
    size_t left = 0, index = 0;
    for (size_t each = 0; each < count; each++)
        if (ops[each])
            pending[left++] = ops[each];
    for (cr_backoff backoff = {0}; cr_drive(pending, left, &backoff, CR_NEVER) != CR_WAIT_OVER;) {
    }
    while (!ops[index] || !cr_op_ended(ops[index]))
        REQUIRE(++index < count);
    ops[index] = NULL;
    return index;
}

/* Rank 1 ends them one at a time, the collective among them. */
static void waiting_for_any(test_rank *self) {
    static const size_t order[] = {2, 3, 0, 1};
    message *receives[3];
    cr_op *ops[4];
    test_call *barrier = prepare(self->world, (call_plan){.kind = CR_BARRIER});
    for (size_t index = 0; !self->rank && index < 3; index++)
        ops[index] = &(receives[index] = post(self, CR_RECV, 1, (int64_t)index, sizes[3 * index + 2], 0))->op;
    if (!self->rank)
        ops[3] = op_of(submit(barrier));
    for (size_t turn = 0; turn < COUNT(order); turn++) {
        size_t index = order[turn];
        if (!self->rank) {
            REQUIRE(wait_any(ops, COUNT(ops)) == index);
            index == 3 ? (void)finish(barrier) : (void)complete(receives[index]);
        } else {
            await_sleepers(self, 1);
            index == 3 ? (void)finish(submit(barrier))
                       : (void)run(self, CR_SEND, 0, (int64_t)index, sizes[3 * index + 2], 0);
        }
        meet();
    }
}

int main(void) {
    uint64_t seed = 0;
    for (pace pace = 0; pace < PACE_COUNT; pace++) {
        for (int ranks = 2; ranks <= 6; ranks += 2)
            for (int variant = 0; variant < 2; variant++)
                run_job("random receives",
                        (job_setup){ranks, .pace = pace, .buffers_only = seed % 3 == 0, .seed = seed + 1,
                                    .variant = variant},
                        random_receives),
                    seed++;
        for (int variant = 0; variant < 2; variant++)
            run_job("blocked ranks buffer", (job_setup){3, .pace = pace, .variant = variant},
                    blocked_ranks_buffer);
        for (int variant = 0; variant < 2; variant++)
            run_job("short paths keep order",
                    (job_setup){2, variant ? USUAL_RING : 0, .pace = pace, .seed = ++seed},
                    short_paths_keep_order);
        run_job("a waiter sees to other queues", (job_setup){2, .pace = pace}, a_waiter_sees_to_other_queues);
        run_job("waiting for any", (job_setup){2, .pace = pace}, waiting_for_any);
        run_job("round trips", (job_setup){2, USUAL_RING, .pace = pace, .buffers_only = true, .seed = ++seed},
                round_trips);
    }
    for (int variant = 0; variant < 4; variant++)
        run_job("the oldest receive wins", (job_setup){2, .variant = variant}, oldest_receive_wins);
    for (int variant = 0; variant < (int)COUNT(sizes); variant++)
        run_job("a synchronous send", (job_setup){2, .variant = variant}, synchronous_send);
    run_job("senders keep their data", (job_setup){2, .buffers_only = true}, senders_keep_their_data);
    run_job("its own thread may send", (job_setup){.ranks = 2}, own_thread_may_send);
    run_job("a death in the inbox", (job_setup){3, .ticking = true}, death_in_the_inbox);
    for (int variant = 0; variant < 2; variant++) {
        run_job("a flood", (job_setup){2, .ticking = true, .variant = variant}, flood);
        run_job("time-outs", (job_setup){2, .ticking = true, .variant = variant}, time_outs);
    }
    return 0;
}
