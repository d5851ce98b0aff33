/* The single copy of a rendezvous, of which the sender does a part (shm/pair_ring.h, p2p/rendezvous.c).
 *
 * Any copy may be denied, and either side may give up between two of its steps. A receive that succeeds must
 * hold its own message. The sender may write only into a receive that is still open, except to finish the
 * part that it had begun when the receiver gave up. The packets that follow a denial are left out. */
#define ROUNDS 3 /* one message in each, of a group of its own, numbered from 1 */
#define PARTS 4  /* two stretches of two halves */
#define CHANGED 255
#define TARGET(message, part) targets[(message - 1) * PARTS + part]

mtype = { NONE, ASKED, BEGUN, DONE, FAILED };

/* The rings, and the groups' states. */
mtype = { FIN, CTS };
byte posted;
mtype reply[ROUNDS + 1];
bool sender_faulted[ROUNDS + 1], receiver_faulted[ROUNDS + 1];
mtype help_state = NONE;
byte help_target, help_part;

byte sources[ROUNDS + 1], targets[ROUNDS * PARTS];

/* No part of the protocol: what the assertions go by. */
byte open;      /* the receive that has not ended */
byte overtaken; /* the one that was given up while the sender was copying */
bool needs_chunks[ROUNDS + 1];

inline begin_help() {
#ifdef MUTANT_BEGIN_IN_TWO_STEPS
    begun = (help_state == ASKED);
    help_state = (begun -> BEGUN : help_state);
#else
#ifdef MUTANT_READ_REQUEST_BEFORE_BEGINNING
    d_step { target = help_target; part = help_part }
#endif
    d_step { begun = (help_state == ASKED); help_state = (begun -> BEGUN : help_state) }
#endif
}

inline help() {
#ifndef MUTANT_READ_REQUEST_BEFORE_BEGINNING
    d_step { target = help_target; part = help_part }
#endif
#ifdef MUTANT_END_BEFORE_COPY
    help_state = DONE;
#endif
    if
#ifndef MUTANT_HELP_WITH_ANOTHER_MESSAGE
    :: target != round -> help_state = FAILED
#endif
    :: d_step {
#ifndef MUTANT_HELP_WITH_ANOTHER_MESSAGE
            target == round;
#endif
            assert(target == round); /* another message's part may lie outside this one's array */
            assert(target == open || target == overtaken);
            TARGET(target, part) = sources[round]
        }
#ifndef MUTANT_END_BEFORE_COPY
        help_state = DONE
#endif
    :: true -> /* denied */
#if defined(MUTANT_DENIED_WRITE_IS_DONE)
        help_state = DONE
#elif defined(MUTANT_NO_END_AFTER_DENIED_WRITE)
        skip
#else
        help_state = FAILED
#endif
    fi
}

active proctype sender() {
    byte round, target, part;
    bool may_give_up, begun;
    for (round : 1 .. ROUNDS) {
        /* Drawn beforehand, since a way out that is always open would hide a hang. */
        atomic { if :: may_give_up = true :: may_give_up = false fi; sources[round] = round; posted = round }
        do
        :: reply[round] != 0 -> assert((reply[round] == CTS) == needs_chunks[round]); break
        :: help_state == ASKED ->
            begin_help();
            if :: begun -> help() :: else fi;
            d_step { target = 0; part = 0; begun = false }
        :: may_give_up || receiver_faulted[round] ->
#ifndef MUTANT_GIVE_UP_IN_SILENCE
            sender_faulted[round] = true;
#endif
            break
        od;
        sources[round] = CHANGED
    }
}

inline settle() {
    d_step { state = help_state; help_state = (state == ASKED -> NONE : state) }
}

inline give_up() {
    receiver_faulted[round] = true;
#ifdef MUTANT_NO_TAKING_BACK_ON_GIVING_UP
    state = help_state;
#else
    if :: asked -> settle() :: else fi;
#endif
    d_step { overtaken = (state == BEGUN -> round : overtaken); open = 0; state = 0; asked = false }
}

inline between_steps() {
    if
    :: may_give_up && open -> give_up()
    :: true
    fi
}

inline ask() {
#ifdef MUTANT_ASK_BEFORE_FILL
    help_state = ASKED; d_step { help_target = round; help_part = position + 1 }
#else
    d_step { help_target = round; help_part = position + 1 } help_state = ASKED;
#endif
    asked = true
}

inline read(part) {
    if
    :: atomic { open && !denied -> if :: TARGET(round, part) = sources[round] :: denied = true fi }
    :: else
    fi
}

inline await_help() {
    do
#if defined(MUTANT_NO_TAKING_BACK)
    :: state = help_state;
#elif defined(MUTANT_WAIT_FOR_BUSY_SENDER)
    :: atomic { help_state != ASKED -> state = help_state }
#else
    :: settle();
#endif
        if
#if defined(MUTANT_NO_WAIT_AFTER_DENIED_READ)
        :: state == BEGUN && !denied ->
#elif defined(MUTANT_NO_WAIT_FOR_BEGUN_PART)
        :: false ->
#else
        :: state == BEGUN ->
#endif
            if
            :: help_state != BEGUN
            :: may_give_up && open -> give_up(); break
            fi
        :: else -> break
        fi
    od
}

active proctype receiver() {
    byte round, position;
    mtype state;
    bool may_give_up, asked, denied, stood;
    for (round : 1 .. ROUNDS) {
        atomic { posted >= round -> if :: may_give_up = true :: may_give_up = false fi; open = round }
        do
        :: position == PARTS || denied || !open -> break
        :: else ->
            between_steps();
#ifdef MUTANT_ASK_WHILE_SENDER_IS_BUSY
            if :: open -> ask() :: true fi;
#else
            if :: open && help_state != BEGUN -> ask() :: true fi;
#endif
            between_steps();
            read(position);
            between_steps();
            if :: asked -> await_help() :: else fi;
            if :: state != DONE -> read(position + 1) :: else fi;
            d_step { position = position + 2; asked = false; state = 0 }
        od;
        stood = !sender_faulted[round];
        d_step {
            for (position : 0 .. PARTS - 1) {
                assert(!open || denied || !stood || TARGET(round, position) == round);
                TARGET(round, position) = 0
            }
            needs_chunks[round] = denied;
            reply[round] = (!open || !stood -> 0 : (denied -> CTS : FIN));
            open = 0; position = 0; stood = false; denied = false
        }
    }
}
