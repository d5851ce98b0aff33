/* Point-to-point messages, for the bindings.
 *
 * A message is an op of kind CR_SEND or CR_RECV with one span. `root` is the other side's rank in the group
 * and `call.root` its world rank; a receive may have CR_ANY_RANK in both. `call.tag` is any 64-bit number.
 * `message.flags` selects the variants, and `message.envelope` tells what arrived; see coll/message.h. A
 * probe is a receive with an empty span. Such ops are started and waited for like any other.
 *
 * Order is MPI's: a message goes to the oldest receive that matches it, and a receive takes the oldest
 * matching message of a sender. An op fails only if its group breaks; truncation and cancelling are not
 * failures. */
#ifndef COLLRT_MESSAGES_H
#define COLLRT_MESSAGES_H

#include "engine/engine.h"

/* Withdraws a receive or a probe that has matched nothing. It has then ended, with `message.cancelled`. */
bool cr_cancel(cr_op *op);

/* Runs a probe without waiting. It has ended on return: matched, failed, or with `message.cancelled` if there
 * was no such message. False, with errno, if it could not be issued for lack of memory. */
bool cr_probe_now(cr_queue *group_queue, cr_op *op);

/* The short paths, which need no op. They return false, and have done nothing, unless the message is one
 * packet and nothing stands before it. A receive waits for a moment, as its manner allows. */
bool cr_send_at_once(cr_queue *group_queue, const cr_short_message *message);
bool cr_receive_at_once(cr_queue *group_queue, const cr_short_message *message, cr_manner manner,
                        cr_envelope *envelope);

/* Makes a matched receive's stage unpack only what the message brings. */
void cr_trim_stage(cr_op *op);

#define CR_SIZE_TEXT_BYTES 64
/* For instance "12 x float32", or "an object". */
void cr_describe_size(size_t bytes, uint32_t dtype_id, char text[CR_SIZE_TEXT_BYTES]);

/* Lists the group's unexpected messages for an error's text, as lines that each begin with a newline. The
 * text is empty if there are none. `labels`, unless NULL, are the numbers by which to call the engine's
 * ranks.
 */
void cr_describe_unexpected(cr_queue *group_queue, const int *labels, char *text, size_t capacity);

#endif
