/* A collective whose receivers do not know the sizes: a broadcast, all_gather or all_to_all of payloads, each
 * a list of segments.
 *
 * It is a chain of ordinary collectives, so every back end can run it. The first moves one envelope for each
 * payload: the segments' sizes, and as many segments as fit. A small call ends there, after one round.
 * Otherwise the receivers allocate, and further collectives move the rest. */
#ifndef COLLRT_SELF_DESCRIBING_H
#define COLLRT_SELF_DESCRIBING_H

#include "coll/op.h"

#define CR_MAX_SEGMENTS (1 << 24)

typedef struct {
    char *data;
    size_t bytes;
} cr_segment;

typedef struct {
    cr_segment *segments;
    int count;
    int eager; /* how many of the first travel in the envelope */
} cr_payload;

typedef struct cr_exchange {
    /* Set by the caller. */
    cr_kind pattern; /* CR_BROADCAST, CR_ALL_GATHER or CR_ALL_TO_ALL */
    int rank, size;
    cr_payload *sent; /* one, or for CR_ALL_TO_ALL one for each member */
    bool large;       /* a vote that travels with the envelopes */

    cr_payload *received; /* one for a broadcast, none on its root; else one for each member */
    int senders, large_senders;
    int streams; /* of the current collective */

    /* Private. */
    char *scratch, *outgoing, *incoming, *spilled;
    cr_span *spans, *wide_spans;
    cr_segment *segments;
    size_t slot_bytes;
    int step, steps;
} cr_exchange;

/* Plans the op's first collective; a broadcast's `root` must be set. Returns 0, or the bytes that it could
 * not allocate. Eager segments are copied here. */
size_t cr_exchange_start(cr_exchange *exchange, cr_op *op);
/* These two are for the op's `next_step`. The first returns CR_FINISHED once `received` has the sizes. An
 * eager segment's `data` then points into its envelope, and the caller sets that of the others. */
cr_step cr_exchange_read(cr_exchange *exchange, cr_op *op);
/* Plans the next collective that moves those others, or returns CR_FINISHED. */
cr_step cr_exchange_move(cr_exchange *exchange, cr_op *op);
/* Frees the envelopes and `received`. */
void cr_exchange_free(cr_exchange *exchange);

/* length_prefixed.c, for the first collective on shared memory. */
cr_algorithm cr_length_prefixed;
bool cr_length_prefixed_fits(const cr_op *op);

static inline int cr_exchange_payloads_sent(const cr_exchange *exchange) {
    return exchange->pattern == CR_ALL_TO_ALL ? exchange->size : 1;
}

#endif
