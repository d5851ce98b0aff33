/* A rank's inbox (shm/inbox.c), with each sender's ring as the way round a full one (p2p/send.c and recv.c).
 *
 * The owner must get each sender's packets whole, once and in order. The first sender may die between any two
 * of its steps, and the owner must still get all the packets of the others. */
#define SENDERS 2
#define PACKETS 3 /* of each sender, numbered from 1 */
#define SLOTS 2

#define FREE 0
#define CLAIMED 1
#define PUBLISHED 2
#define STAMP(lap, sender, state) ((lap) * 16 + (sender) * 4 + (state))

/* The inbox. */
byte stamp[SLOTS], content[SLOTS], tail;
/* The rings, which never fill here. */
byte ring[SENDERS * PACKETS], after_inbox[SENDERS * PACKETS], written[SENDERS], released[SENDERS];
bool dead;

/* No part of the protocol: what the assertions go by. */
byte received[SENDERS];

inline may_die() {
    if
    :: atomic { mortal -> dead = true; goto gone }
    :: true
    fi
}

active [SENDERS] proctype sender() {
    byte packet, position, found, inbox_sent;
    bool mortal, claimed;
    /* Drawn beforehand, since a way out that is always open would hide a hang. */
    if :: mortal = (_pid == 0) :: mortal = false fi;
    for (packet : 1 .. PACKETS) {
        claimed = false;
#ifdef MUTANT_INBOX_BEFORE_RING_IS_EMPTY
        if :: false
#else
        if :: released[_pid] != written[_pid]
#endif
        :: else ->
            do
            :: position = tail;
#ifdef MUTANT_CLAIM_IN_TWO_STEPS
                d_step { found = stamp[position % SLOTS]; claimed = (found == STAMP(position / SLOTS, 0, FREE)) }
                stamp[position % SLOTS] = (claimed -> found + _pid * 4 + CLAIMED : stamp[position % SLOTS]);
#else
                d_step {
                    found = stamp[position % SLOTS];
#ifdef MUTANT_CLAIM_ON_ANY_LAP
                    claimed = (found % 4 == FREE);
#else
                    claimed = (found == STAMP(position / SLOTS, 0, FREE));
#endif
                    stamp[position % SLOTS] = (claimed -> found + _pid * 4 + CLAIMED : found)
                }
#endif
                may_die();
                if :: found < STAMP(position / SLOTS, 0, FREE) -> break :: else fi;
#ifdef MUTANT_ONLY_THE_CLAIMER_MOVES_THE_TAIL
                if :: claimed -> tail = position + 1 :: else -> tail != position fi;
#else
                d_step { tail = (tail == position -> position + 1 : tail) }
#endif
                if :: claimed -> break :: else fi
            od
        fi;
        if
        :: claimed ->
            may_die();
#ifdef MUTANT_PUBLISH_BEFORE_FILL
            stamp[position % SLOTS]++; content[position % SLOTS] = packet;
#else
            content[position % SLOTS] = packet; stamp[position % SLOTS]++;
#endif
            inbox_sent++
        :: else ->
            d_step {
                ring[_pid * PACKETS + written[_pid]] = packet;
                after_inbox[_pid * PACKETS + written[_pid]] = inbox_sent;
                written[_pid]++
            }
        fi;
        d_step { position = 0; found = 0 }
        may_die()
    }
gone:
    skip
}

inline take(source, packet) {
    assert(packet == received[source] + 1);
    received[source]++
}

inline release() {
    d_step { content[head % SLOTS] = 0; stamp[head % SLOTS] = STAMP(head / SLOTS + 1, 0, FREE); head++ }
}

#ifdef MUTANT_RING_OVERTAKES_INBOX
#define IN_TURN(source) true
#else
#define IN_TURN(source) (after_inbox[source * PACKETS + released[source]] == inbox_received[source])
#endif

inline read_ring(source) {
    d_step { take(source, ring[source * PACKETS + released[source]]) } released[source]++
}

#define FIRST stamp[head % SLOTS]

active proctype owner() {
    byte head, seen, inbox_received[SENDERS];
    do
    :: atomic { FIRST % 4 == PUBLISHED -> seen = FIRST / 4 % 4 }
        d_step { take(seen, content[head % SLOTS]); inbox_received[seen]++; seen = 0 }
        release()
#ifndef MUTANT_NO_SKIPPING
    :: atomic { FIRST % 16 == STAMP(0, 0, CLAIMED) -> seen = FIRST }
        if
        :: dead ->
#ifdef MUTANT_NO_SECOND_LOOK
            assert(FIRST == seen); release()
#else
            if :: FIRST == seen -> release() :: else fi
#endif
        :: FIRST != seen
        fi;
        seen = 0
#endif
    :: released[0] < written[0] && IN_TURN(0) -> read_ring(0)
    :: released[1] < written[1] && IN_TURN(1) -> read_ring(1)
    :: received[1] == PACKETS && (dead || received[0] == PACKETS) -> break
    od
}
