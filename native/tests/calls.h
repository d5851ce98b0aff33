/* Calls on seeded float32 data, whose right result every rank can work out alone. */
#ifndef COLLRT_TESTS_CALLS_H
#define COLLRT_TESTS_CALLS_H

#include "tests/harness.h"

typedef enum { PRIVATE, SHARED, STRIDED, MIXED /* each rank picks one of the others */ } placement;

typedef struct {
    cr_kind kind;
    size_t items; /* in a piece; the most, if they are uneven */
    int extra_arrays;
    int root; /* in the group; for a message, the other side or CR_ANY_RANK */
    int64_t tag;
    bool uneven, out_of_place, private_inputs;
    placement placement;
    uint64_t seed; /* of the values */
} call_plan;

typedef struct test_call test_call;

/* Any collective, with pieces of all magnitudes up to `most_bytes`. */
call_plan random_collective(uint64_t *dice, int size, size_t most_bytes);
size_t random_items(uint64_t *dice, size_t most_bytes);

test_call *prepare(test_group *group, call_plan plan);
cr_op *op_of(test_call *call);
/* Issues the call. Nobody drives it afterwards. */
test_call *submit(test_call *call);
/* Issues it and leaves it to the progress thread. */
test_call *start(test_group *group, call_plan plan);
/* Waits, and returns whether the call succeeded. If so, its result must be right. */
bool succeeds(test_call *call);
/* Overwrites the call's arrays, as a program may once it has them back. */
void scribble(test_call *call);
/* Whether they still hold nothing else. */
bool still_scribbled(const test_call *call);
void discard(test_call *call);
/* Requires success and discards the call. Returns the world rank of a received message's sender. */
int finish(test_call *call);
/* The same, but takes no step: the progress thread must do it all. */
void finish_idly(test_call *call);
/* A blocking call that must succeed. */
int perform(test_group *group, call_plan plan);

#endif
