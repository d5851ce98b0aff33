/* A channel's slots and its root's ring (shm/ring.[ch], channel.[ch], cr_await_all).
 *
 * In a round either all wait for all, or the root goes ahead and the others wait only for it. Payloads have
 * any size. Every reader must find each round's own data, and nobody may wait for ever. */
#define MEMBERS 3
#define ROOT 0
#define ROUNDS 5 /* numbered from 1, since 0 is an empty slot */
#define SLOTS 3
#define AREA 4
#define IN_SLOT 255
#define NO_ROOM 254
#define SLOT(member) slots[round % SLOTS * MEMBERS + member]

typedef Slot { byte number, offset, length, payload; bool all_wait };

Slot slots[SLOTS * MEMBERS];
byte area[AREA];
byte released[MEMBERS] = 1, finished[ROUNDS + 1];

/* The root's own. */
byte head, held_count, held_round[SLOTS], held_offset[SLOTS];

#define LESSER(a, b) (a < b -> a : b)
#define OTHER(step) ((me + step) % MEMBERS)
#define LOWEST LESSER(released[OTHER(1)], released[OTHER(2)])
#define OLDEST held_offset[0]

inline drop_released() {
    do
    :: held_count > 0 && held_round[0] < known ->
        for (i : 0 .. SLOTS - 2) { held_round[i] = held_round[i + 1]; held_offset[i] = held_offset[i + 1] }
        held_count--; held_round[SLOTS - 1] = 0; held_offset[SLOTS - 1] = 0
    :: else -> break
    od
}

inline find_room() {
    if
    :: held_count == 0 -> offset = 0
    :: held_count > 0 && head <= OLDEST ->
#ifdef MUTANT_NO_CHECK_AFTER_WRAP
        offset = (head + length <= AREA -> head : NO_ROOM)
#else
        offset = (head + length <= OLDEST -> head : NO_ROOM)
#endif
    :: else ->
        if
#ifdef MUTANT_NO_CHECK_BEFORE_WRAP
        :: head + length > AREA -> offset = 0
#else
        :: length <= OLDEST && (held_count == 1 || head + length > AREA) -> offset = 0
#endif
        :: else -> offset = (head + length <= AREA -> head : NO_ROOM)
        fi
    fi
}

inline try_claim() {
    if
#ifndef MUTANT_NO_CHECK_OF_SLOTS
    :: round - known >= SLOTS -> offset = NO_ROOM
#endif
    :: else ->
        if
        :: length == 0 -> offset = IN_SLOT
        :: else ->
            drop_released();
            find_room();
            if
            :: offset != NO_ROOM ->
                held_round[held_count] = round; held_offset[held_count] = offset; held_count++;
                head = offset + length
            :: else
            fi
        fi
    fi;
    i = 0
}

inline fill() {
    d_step {
        SLOT(me).offset = offset; SLOT(me).length = length; SLOT(me).payload = round; SLOT(me).all_wait = all_wait;
        for (i : 1 .. length) { area[offset + i - 1] = round }
        offset = 0; length = 0; i = 0
    }
}

inline read(member) {
    d_step {
        assert(SLOT(member).payload == round);
        for (i : 1 .. SLOT(member).length) { assert(area[SLOT(member).offset + i - 1] == round) }
        i = 0
    }
}

/* No part of the protocol: it merges states that differ only in their past. */
inline forget_if_last() {
    finished[round]++;
    if
    :: finished[round] == MEMBERS ->
        for (i in area) { area[i] = (area[i] == round -> 0 : area[i]) }
        if
        :: SLOT(ROOT).payload == round -> SLOT(ROOT).offset = 0; SLOT(ROOT).length = 0; SLOT(ROOT).all_wait = false
        :: else
        fi;
        i = 0
    :: else
    fi
}

active [MEMBERS] proctype member() {
    byte me = _pid, round = 1, known = 1, offset, length, i;
    bool all_wait;
    do
    :: round > ROUNDS -> break
    :: else ->
        atomic {
            if
            :: me == ROOT -> select (length : 0 .. 2); if :: all_wait = true :: all_wait = false fi
            :: else
            fi
        }
        do
        :: me != ROOT && round < LOWEST + SLOTS -> break /* an empty post needs only a slot */
        :: atomic { me == ROOT -> try_claim() }
            if
            :: offset != NO_ROOM -> break
            :: else -> atomic { LOWEST > known -> known = LOWEST }
            fi
        od;
#ifdef MUTANT_PUBLISH_BEFORE_FILL
        SLOT(me).number = round; fill();
#else
        fill(); SLOT(me).number = round;
#endif
        /* Members know a round's kind from the call; here they learn it from the root. */
        atomic { SLOT(ROOT).number == round -> all_wait = SLOT(ROOT).all_wait }
        if
        :: all_wait -> atomic { SLOT(OTHER(1)).number == round && SLOT(OTHER(2)).number == round -> known = (me == ROOT -> round : 1) }
#ifdef MUTANT_RELEASE_WITHOUT_WAITING
        :: else -> known = round
#else
        :: else
#endif
        fi;
#ifdef MUTANT_RELEASE_BEFORE_READ
        released[me] = round + 1;
#endif
        if
        :: atomic { all_wait -> read(OTHER(1)); read(OTHER(2)) }
        :: else -> read(ROOT)
        fi;
        d_step {
            forget_if_last();
            round++; all_wait = false;
#ifndef MUTANT_NO_RELEASE
            released[me] = round
#endif
        }
    od
}
