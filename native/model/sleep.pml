/* Sleep and wake-up (cr_doorbell_arm, cr_anyone_sleeps and cr_doorbell_notify in shm/job.[ch]).
 *
 * Two threads of one rank share its doorbell, and each waits for the posts of another peer. No sleep times out,
 * so a lost wake-up leaves a thread asleep for ever. A write whose result is not used waits in its thread's
 * store buffer, and loads overtake it unless a fence or a system call comes between. */
#define WAITERS 2
#define POSTS 2
#define EVENT (1 << me)

mtype = { POST, ADD_INTEREST, ADD_SLEEPER };

chan buffer[2 * WAITERS] = [2] of { mtype };
byte posts[WAITERS], interest, sleepers, doorbell;
bool asleep[WAITERS];

#define FENCE empty(buffer[_pid])

active [WAITERS] proctype waiter() {
    byte me = _pid, seen, ticket;
    do
    :: seen == POSTS -> break
    :: seen < POSTS && posts[me] > seen -> seen++
    :: seen < POSTS && posts[me] == seen ->
#ifndef MUTANT_TICKET_AFTER_ARMING
        ticket = doorbell;
#endif
        buffer[_pid] ! ADD_INTEREST;
        buffer[_pid] ! ADD_SLEEPER;
#ifndef MUTANT_NO_FENCE_IN_SLEEPER
        FENCE;
#endif
#ifdef MUTANT_TICKET_AFTER_ARMING
        ticket = doorbell;
#endif
        if
#ifndef MUTANT_NO_LAST_LOOK
        :: posts[me] > seen
#endif
        :: else ->
            atomic { FENCE -> asleep[me] = (doorbell == ticket) }
            !asleep[me]
        fi;
        atomic { FENCE -> sleepers--; ticket = 0 }
    od
}

inline ring() {
#ifndef MUTANT_BELL_UNCHANGED
    doorbell++;
#endif
#ifdef MUTANT_WAKE_ONLY_ONE
    if :: asleep[0] -> asleep[0] = false :: asleep[1] -> asleep[1] = false :: else fi
#else
    d_step { asleep[0] = false; asleep[1] = false }
#endif
}

active [WAITERS] proctype poster() {
    byte me = _pid - WAITERS, posted, cleared;
    for (posted : 1 .. POSTS) {
        buffer[_pid] ! POST;
#ifndef MUTANT_NO_FENCE_IN_POSTER
        FENCE;
#endif
        if
        :: sleepers > 0 ->
            if
            :: interest & EVENT ->
#ifdef MUTANT_RING_BEFORE_CLEARING
                ring(); interest = 0
#else
                atomic { FENCE -> cleared = interest; interest = 0 }
                if :: cleared -> cleared = 0; ring() :: else fi
#endif
            :: else
            fi
        :: else
        fi
    }
}

active [2 * WAITERS] proctype drain() {
    byte thread = _pid - 2 * WAITERS, me = _pid % WAITERS;
end:
    do
    :: atomic { buffer[thread] ? POST -> posts[me]++ }
    :: atomic { buffer[thread] ? ADD_INTEREST -> interest = interest | EVENT }
    :: atomic { buffer[thread] ? ADD_SLEEPER -> sleepers++ }
    od
}
