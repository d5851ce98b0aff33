/* A group's rounds belong to one thread at a time (engine/queue.c).
 *
 * The issuing thread runs a call without the queue's lock while the queue is empty, and otherwise puts it in
 * the queue. Another driver steps whatever is there. The calls must run in order, and never two at once. */
#define CALLS 3

byte pending, first = 1, issued, finished;
byte inside; /* threads that are using the channel */
bool locked;

inline use_channel(call) {
    d_step { inside++; assert(inside == 1 && finished == call - 1) }
    if
    :: d_step { finished = call; inside-- }
    :: inside-- /* a peer is late */
    fi
}

active proctype caller() {
    do
    :: issued == CALLS -> break
    :: else ->
        issued++;
        if
#ifdef MUTANT_SHORT_PATH_PASSES_THE_QUEUE
        :: true -> use_channel(issued)
#else
        :: pending == 0 -> use_channel(issued)
#endif
        :: true /* it is heavy, or the queue is not empty */
        fi;
        if
        :: finished < issued ->
            atomic { !locked -> locked = true }
            first = (pending -> first : issued);
            pending++;
            locked = false
        :: else
        fi
    od
}

active proctype driver() {
end:
    do
    :: atomic { pending > 0 && !locked -> locked = true }
        use_channel(first);
        if
        :: finished == first ->
#ifdef MUTANT_EMPTY_BEFORE_THE_LAST_USE
            pending--;
#endif
            d_step { inside++; assert(inside == 1) } /* it wakes the sleepers */
            inside--;
            first++;
#ifndef MUTANT_EMPTY_BEFORE_THE_LAST_USE
            pending--
#endif
        :: else
        fi;
        locked = false
    od
}
