/* send and recv: all of a rank's messages, for all its groups.
 *
 * Messages to one rank pass through one lane in order, in chunks; the first chunk carries the group, tag,
 * size and dtype. A large message may be an offer instead, as tuning.c decides, which the
 * receiver copies from the sender's array, with the sender's help if that is idle. A lane is read only while
 * some receive could be waiting for it, so a slow receiver holds its sender back. A message that stands in
 * the way of such a receive is set aside as a letter. */
#ifndef COLLRT_MAILBOX_H
#define COLLRT_MAILBOX_H

#include "coll/op.h"
#include "shm/lane.h"

typedef struct cr_letter {
    struct cr_letter *next;
    uint64_t group_id;
    int64_t tag;
    int sender;
    cr_piece piece;
    bool whole;
    char data[];
} cr_letter;

/* Ops in order, linked through `next_in_line`. */
typedef struct {
    cr_op *first, *last;
} cr_line;

typedef struct {
    cr_lane *out, *in;
    cr_line sends;
    cr_store_policy store_policy;
    bool refuses; /* it could not take an offer */
    int wanted;   /* waiting receives that could match it */
    bool listed;  /* in `active` */
    uint64_t moves;
    /* The message that is coming in. It goes to the op, or else the letter, or else nowhere. */
    bool arriving, pulling, denied;
    cr_op *op;
    cr_letter *letter;
    size_t position, bytes;
    size_t help_from, help_to; /* the part that the sender was asked to copy; 0 and 0 for none */
} cr_correspondent;

typedef struct {
    cr_job *job;
    cr_tuning tuning;
    const cr_kernels *kernels;
    cr_correspondent *peers; /* by world rank */
    int *active, active_count;
    unsigned turn;
    cr_line receives; /* not matched yet */
    cr_line ended;    /* for the engine to take; the phase says how */
    cr_letter *letters, **letters_end;
    uint64_t interest; /* the events that the last advance was held up by */
} cr_mailbox;

enum { CR_MESSAGE_WAITING, CR_MESSAGE_MOVING, CR_MESSAGE_OFFERED, CR_MESSAGE_DONE, CR_MESSAGE_FAILED };

bool cr_mailbox_open(cr_mailbox *mailbox, cr_job *job, const cr_machine *machine, const cr_kernels *kernels);
void cr_mailbox_close(cr_mailbox *mailbox);
/* False, and nothing has happened, if a lane could not be opened. */
bool cr_mailbox_add(cr_mailbox *mailbox, cr_op *op);
/* Moves a chunk for each peer, and returns whether anything moved. */
bool cr_mailbox_advance(cr_mailbox *mailbox);
void cr_mailbox_cancel(cr_mailbox *mailbox, cr_op *op);
void cr_mailbox_forget_group(cr_mailbox *mailbox, uint64_t group_id);
/* Whether the other side can no longer do its part. It may have done it already, so advance once more. */
bool cr_message_partner_lost(const cr_op *op, cr_fault *fault);

/* The world rank on the other side, or CR_ANY_RANK while a receive has none. */
static inline int cr_message_partner(const cr_op *op) {
    bool matched = op->call.kind == CR_RECV && op->run.at.phase != CR_MESSAGE_WAITING;
    return matched ? op->run.sender : op->call.root;
}

void cr_line_append(cr_line *line, cr_op *op);
/* Does nothing if the op is not in the line. */
void cr_line_remove(cr_line *line, cr_op *op);

/* Between the mailbox's own files. */
void cr_mailbox_list(cr_mailbox *mailbox, int rank);
void cr_mailbox_end(cr_mailbox *mailbox, cr_op *op, int phase);
bool cr_mailbox_send(cr_mailbox *mailbox, int rank);
bool cr_mailbox_receive(cr_mailbox *mailbox, int rank);
void cr_mailbox_post_receive(cr_mailbox *mailbox, cr_op *op);
void cr_mailbox_drop_receive(cr_mailbox *mailbox, cr_op *op);

#endif
