/* How a call's members agree on a shared block, as steps of that call.
 *
 * Each offers the idle blocks that would hold its result, and all take the first that all have offered. If
 * there is none, the first member makes a file, and all say whether they could map it. Any member may
 * decline, and the call then copies. Once the block is written, a barrier ends the call. */
#ifndef COLLRT_PYTHON_MEMORY_SHARING_H
#define COLLRT_PYTHON_MEMORY_SHARING_H

#include "python/memory/blocks.h"

#define OFFERED_BLOCKS 4
#define MOST_PLACES 3

/* What one member tells another. */
typedef struct {
    uint64_t bytes; /* for a new region; 0 to decline */
    uint64_t ids[OFFERED_BLOCKS];
    uint64_t places[MOST_PLACES]; /* for the caller: where in this member's region the other's data goes */
} offer;

typedef enum {
    SHARING_NEW,
    SHARING_OFFERS,
    SHARING_ADDRESS,
    SHARING_MAPPINGS,
    SHARING_SETTLED,
    SHARING_CLOSES
} sharing_phase;

typedef struct sharing {
    block_home *home;
    share_purpose purpose;
    int rank, size;
    sharing_phase phase;
    shared_block *block; /* once settled; NULL if the call copies */
    offer *sent, *received;
    cr_span *spans; /* two for each member, which the caller may use too once it is settled */
    int streams;    /* of the collective that was planned last */

    /* Private. */
    size_t bytes, *wanted;
    bool reused;
    shared_block *offered[OFFERED_BLOCKS];
    int fd;
    char address[CR_ADDRESS_BYTES];
} sharing;

sharing *sharing_new(block_home *home, share_purpose purpose, int rank, int size);
/* Plans the first collective, for a region of `bytes`. This member sends `sent_bytes`. */
cr_step sharing_offer(sharing *self, cr_op *op, size_t bytes, size_t sent_bytes);
/* After each collective: plans another, or settles and returns CR_FINISHED. */
cr_step sharing_next(sharing *self, cr_op *op);
/* Where the member's region is written. */
char *sharing_region(const sharing *self, int member);
void sharing_write(const sharing *self, const cr_op *op, char *to, const char *from, size_t bytes);
/* Plans the barrier. */
cr_step sharing_close(sharing *self, cr_op *op);
/* `succeeded` is about the call, which must have ended. */
void sharing_free(sharing *self, bool succeeded);

/* Gives the op another collective, of one array. */
static inline cr_step plan_step(cr_op *op, cr_kind kind, int root, cr_span *send, cr_span *recv) {
    op->call.kind = (uint16_t)kind;
    op->root = root;
    op->width = 1;
    op->send = send;
    op->recv = recv;
    return CR_ADVANCED;
}

#endif
