/* Turns the engine's record of a fault into an error message. */
#ifndef COLLRT_FAULT_TEXT_H
#define COLLRT_FAULT_TEXT_H

#include "api/collrt.h"
#include "api/text.h"
#include "shm/layout.h"

/* What else is known when the fault is reported. */
typedef struct {
    int rank; /* that reports it */
    uint64_t group_id, timeout;
    int size;
    const int *world_ranks;
    const cr_member *members;      /* by rank in the group */
    const cr_rank_record *records; /* by world rank */
    const int *labels;             /* see cr_label_ranks; may be NULL */
    const int *returncode;         /* of the lost rank, or NULL */
    bool arena_in_shm, spans_hosts;
} cr_fault_context;

void cr_explain_fault(const cr_fault *fault, const cr_fault_context *context, cr_error *error);
/* The rank's current or last call, for a reader who is looking at the group `group_id`. */
void cr_append_last_call(cr_text *text, const cr_rank_record *record, uint64_t group_id, const int *labels);

#endif
