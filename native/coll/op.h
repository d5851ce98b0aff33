/* One call in flight, and the resumable steps that carry it out.
 *
 * A step does a bounded amount of work and never waits. The caller's thread or the progress thread runs it,
 * under the queue's lock. In the algorithms' costs, P is the number of members and N an array's bytes. */
#ifndef COLLRT_OP_H
#define COLLRT_OP_H

#include "coll/message.h"
#include "kernels/kernels.h"
#include "kernels/strided.h"
#include "shm/call.h"
#include "shm/system.h"

typedef enum {
    CR_BLOCKED,  /* nothing changed; the channel's `awaited` says who holds it up */
    CR_ADVANCED, /* call again */
    CR_FINISHED,
    CR_FAILED, /* the group has broken */
} cr_step;

/* A contiguous array, or a piece of one. A stream is `width` spans in a row, one for each array of a
 * coalesced call, and is what travels to or from one peer. */
typedef struct {
    char *data;
    size_t bytes;
    size_t offset; /* in its stream; a multiple of 16, so that cuts never split an element */
    uint64_t form; /* see cr_piece */
    cr_reduce_fn *reduce;
    const cr_strided *strided; /* in place of `data`: an input of all_to_all that is packed as it is sent */
} cr_span;

/* An array that is not contiguous, or overlaps another, goes through a packed copy. */
typedef struct {
    cr_strided array;
    char *packed;
    size_t count;
    bool read, written;
} cr_stage;

typedef void cr_copy_fn(char *target, const char *source, size_t bytes);

typedef struct cr_op cr_op;
typedef cr_step cr_algorithm(cr_op *op);

/* Where an algorithm stands. All zeros is the start. */
typedef struct {
    int phase;
    int peer;                      /* how many peers this phase is done with */
    size_t chunk;                  /* of the streams */
    size_t copied, pulled;         /* of the member's own piece, and of the current peer's array */
    uint32_t posted;               /* the flags of this member's last post */
    uint32_t any_flags, all_flags; /* of this round's posts */
    uint32_t rendezvous, denied;   /* the kinds that members used, and that this one was denied */
    uint64_t extra_sum, extra_max;
} cr_cursor;

struct cr_op {
    /* Set by the caller. The side that has a stream for each member is `recv` in an all_gather and `send` in
     * a reduce_scatter. In an all_to_all, gather or scatter both do, with empty spans where nothing moves. In
     * the other calls both are one stream: the same, or for a reduction that only reads `send`, two alike. */
    cr_call call;
    cr_span *send, *recv;
    int width;
    int root; /* a rank in the group, or CR_ANY_RANK; for a message, the other side */
    cr_stage *stages;
    int stage_count;
    size_t bytes; /* of all its arrays */
    /* Peers never get the addresses of `send`, and each step reads `data` anew, so it may be moved. */
    bool private_inputs;
    bool length_prefixed; /* see length_prefixed.c */
    struct cr_group *group;
    /* For a call of several collectives, or NULL. Called when one has finished, on any thread. It returns
     * CR_FINISHED, or plans the next (kind, root, width, spans, bytes) and returns CR_ADVANCED, or sets
     * `run.lacking` and returns CR_FAILED. The signature stays, and no other call comes between. */
    cr_algorithm *next_step;
    /* With CR_OP_NOTIFY in its state, called by whichever thread ends it. It must outlive that call. */
    void (*on_end)(cr_op *op);

    /* Zero at the start. */
    struct cr_run {
        cr_algorithm *algorithm;
        cr_cursor at;
        uint64_t number;
        size_t longest; /* stream, where all members know it */
        bool repeats;   /* the previous call had this signature */
        bool streaming;
        bool attended; /* its caller waits for it at once */
        bool exposed;  /* peers may hold addresses of its arrays */

        size_t lacking; /* bytes that `next_step` could not allocate */

        /* The engine's. */
        struct cr_queue *queue;
        cr_op *next, *previous;
        int phase, stage;
        size_t staged;
        uint64_t trace_key, checked_at, waiting_since, idle, moves_seen;
        _Atomic int state;
    } run;
    cr_message message; /* last, so that a collective need not clear it */
};

typedef enum {
    CR_BACKGROUND, /* the caller goes on, and hands the call over */
    CR_LINGERING,  /* the same, after spinning for a moment */
    CR_BLOCKING,   /* the caller waits for it next */
} cr_manner;

/* Bits of an op's state. Once it has ended, the engine does not touch it again. */
enum {
    CR_OP_ENDED = 1,
    CR_OP_FAILED = 2,
    CR_OP_NOTIFY = 4,
    CR_OP_AWAITED = 8,
    CR_OP_WATCHED = 16 /* by a future */
};

static inline int cr_op_state(const cr_op *op) {
    return atomic_load_explicit(&op->run.state, memory_order_acquire);
}

static inline bool cr_op_ended(const cr_op *op) {
    return cr_op_state(op) & CR_OP_ENDED;
}

/* For whoever has run the op. */
static inline void cr_op_end(cr_op *op, bool failed) {
    if (atomic_fetch_or(&op->run.state, CR_OP_ENDED | (failed ? CR_OP_FAILED : 0)) & CR_OP_NOTIFY)
        op->on_end(op);
}

/* Moves items between the op's staged arrays and their packed copies; true when all are done. */
bool cr_stage_step(cr_op *op, bool unpack, size_t limit);
/* Carries out a call at once and without peers, for a group of one or a fake one. */
void cr_run_locally(cr_op *op, int rank, int size);

#endif
