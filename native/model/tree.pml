/* The combining tree (shm/tree.c, and released_by_summaries in shm/channel.c).
 *
 * Members 0 and 1 form one leaf, and member 2 the other. In each round a member either waits for the summary or,
 * as the root of a repeated broadcast does, goes ahead. Slots, counters and summaries are reused after SLOTS
 * rounds. A summary must always be the sum of its own round's slots, and nobody may be stuck. */
#define MEMBERS 3
#define SLOTS 2
#define ROUNDS 4
#define AT (round % SLOTS)
#define LEAF (me / 2)
#define SLOT(member) slots[AT * MEMBERS + member]
#define VALUE(member) (1 + round * MEMBERS + member)

byte slots[SLOTS * MEMBERS];
byte leaf_arrivals[SLOTS * 2], leaf_digests[SLOTS * 2], root_arrivals[SLOTS];
byte summary_rounds[SLOTS], summaries[SLOTS]; /* a round is stored plus one */

inline arrive(counter, count) {
#ifdef MUTANT_COUNTER_NOT_ATOMIC
    sum = counter; counter = sum + 1; last = (sum == count - 1); sum = 0;
#else
    atomic { last = (counter == count - 1); counter++ }
#endif
#ifndef MUTANT_NO_RESET
    if :: last -> counter = 0 :: else fi
#endif
}

active [MEMBERS] proctype member() {
    byte me = _pid, round, released, sum;
    bool last;
    do
    :: round == ROUNDS -> break
#ifndef MUTANT_NO_FLOW_CONTROL
    :: round < ROUNDS && round - released >= SLOTS ->
        atomic { summary_rounds[(released + 1) % SLOTS] == released + 2 -> released++ }
    :: round < ROUNDS && round - released < SLOTS ->
#else
    :: round < ROUNDS ->
#endif
#ifdef MUTANT_ARRIVE_BEFORE_SLOT
        arrive(leaf_arrivals[AT * 2 + LEAF], (2 - LEAF)); SLOT(me) = VALUE(me);
#else
        SLOT(me) = VALUE(me); arrive(leaf_arrivals[AT * 2 + LEAF], (2 - LEAF));
#endif
        if
        :: last ->
            leaf_digests[AT * 2 + LEAF] = (LEAF -> SLOT(2) : SLOT(0) + SLOT(1));
            arrive(root_arrivals[AT], 2)
        :: else
        fi;
        if
        :: last ->
#ifdef MUTANT_PUBLISH_BEFORE_MERGE
            summary_rounds[AT] = round + 1; summaries[AT] = leaf_digests[AT * 2] + leaf_digests[AT * 2 + 1]
#else
            summaries[AT] = leaf_digests[AT * 2] + leaf_digests[AT * 2 + 1]; summary_rounds[AT] = round + 1
#endif
        :: else
        fi;
        if
        :: true -> /* goes ahead */
            skip
        :: true ->
            summary_rounds[AT] == round + 1;
            assert(summaries[AT] == VALUE(0) + VALUE(1) + VALUE(2) && SLOT(0) == VALUE(0));
            released = round
        fi;
        d_step { last = false; round++ }
    od
}
