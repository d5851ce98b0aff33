/* Who drives a queue (engine/progress.c and engine/drive.c).
 *
 * The program issues calls, and either hands each over or waits for it, perhaps giving up. At any point it
 * may only watch, so the progress thread must finish what is left; in the end that thread must stop when
 * told. It keeps off a queue that a caller has attended. Only a timed sleep times out.
 * The count of pending calls passes through a store buffer. The doorbell is taken
 * to work as sleep.pml shows. */
#define CALLS 3
#define AWAKE 0
#define WAKEUP 1
#define DOORBELL 2

byte issued, ready, ended; /* `ready` calls have had their peer's post */
byte pending;              /* issued - ended, as far as that has left the store buffer */
bool caller, attended, handed_over, stop, armed;
byte state, asleep_on;
byte ticket; /* the futex that has not changed since the thread read it */
bool briefly; /* a part of `state` */

#define FENCE (pending == issued - ended)
#define CAN_END (ended < issued && ended < ready)

inline end_call() {
    ended++; pending = issued - ended
}

inline ring(which) {
    d_step { ticket = (ticket == which -> 0 : ticket) }
    d_step { asleep_on = (asleep_on == which -> AWAKE : asleep_on) }
}

inline poke(urgent) {
    handed_over = true;
#ifndef MUTANT_NO_FENCE_IN_POKE
    FENCE;
#endif
    d_step { seen = state; seen_briefly = briefly }
    atomic {
        if
        :: seen != AWAKE && (urgent || !seen_briefly) && state == seen && briefly == seen_briefly ->
            state = AWAKE; briefly = false
        :: else -> seen = AWAKE
        fi;
        seen_briefly = false
    }
    if
    :: seen != AWAKE -> ring(seen); seen = AWAKE
    :: else
    fi
}

inline wait() {
    atomic { FENCE -> caller = true; awaited = issued }
    do
    :: atomic { CAN_END && ended < awaited -> end_call() }
    :: break
    od;
    attended = true;
    caller = false;
    atomic { others = pending - (ended < awaited) }
    if
#ifdef MUTANT_NO_POKE_AFTER_PAUSE
    :: others > 0 && ended == awaited -> poke(false)
#else
    :: others > 0 -> poke(false)
#endif
    :: else
    fi;
    if
    :: atomic { ended < awaited -> end_call() } /* interrupted, so the call fails */
#ifdef MUTANT_NO_HAND_OVER_AFTER_TIMEOUT
    :: ended < awaited
#else
    :: ended < awaited -> poke(true)
#endif
    :: else
    fi;
    d_step { awaited = 0; others = 0 }
}

active proctype program() {
    byte seen, awaited, others;
    bool seen_briefly;
    do
    :: issued < CALLS ->
        issued++;
        attended = true;
        if
        :: poke(false)
        :: poke(true)
        :: wait()
        fi;
        if
        :: true
        :: true -> ended == issued /* it only watches */
        fi
    :: ended == CALLS -> break
    od;
    stop = true;
    poke(true)
}

inline visit(blocked, last_look) {
    if
    :: atomic { pending > 0 && !caller && attended -> deferred = true; moved = false; blocked = false }
        if :: last_look -> attended = false :: else fi
    :: pending > 0 && !caller && !attended ->
        atomic {
            pending = issued - ended; /* it has taken the queue's lock */
            moved = CAN_END;
            if :: moved -> end_call() :: else fi;
            blocked = ended < issued
        }
    :: else -> moved = false; blocked = false
    fi
}

inline take_ticket() {
    ticket = (blocked_before -> DOORBELL : WAKEUP)
}

active proctype progress() {
    bool moved, blocked_before, blocked_now, timed, deferred;
    do
    :: stop -> break
    :: else ->
        deferred = false;
        visit(blocked_before, false);
        if
        :: moved
        :: else ->
            d_step { timed = handed_over; handed_over = false }
#ifndef MUTANT_TICKET_AFTER_LAST_LOOK
            take_ticket();
#endif
            armed = armed || blocked_before;
            d_step { state = (blocked_before -> DOORBELL : WAKEUP); briefly = timed }
#ifdef MUTANT_NO_LAST_LOOK
            blocked_now = blocked_before;
#else
            visit(blocked_now, true);
#endif
            if
            :: !moved && blocked_now == blocked_before && !stop ->
#ifdef MUTANT_TICKET_AFTER_LAST_LOOK
                take_ticket();
#endif
#ifndef MUTANT_LONG_SLEEP_AFTER_DEFERRING
                timed = timed || deferred;
#endif
                asleep_on = ticket;
                atomic { asleep_on == AWAKE || timed -> asleep_on = AWAKE }
            :: else
            fi;
            d_step { state = AWAKE; briefly = false; ticket = 0; timed = false; blocked_now = false }
        fi
    od
}

active proctype peer() {
    do
    :: ready == CALLS -> break
    :: else ->
        ready++;
        if :: atomic { armed -> armed = false } ring(DOORBELL) :: else fi
    od
}

active proctype drain() {
end:
    do
    :: atomic { !FENCE -> pending = issued - ended }
    od
}
