/* The buffers that each pair of members swaps (shm/channel.h, coll/move.h, reduce.h).
 *
 * In a round each member may or may not fill its outboxes. The round may also be dropped unread, as when
 * a call restarts, or be one in which the root goes ahead. There is no acknowledgement, and yet every
 * reader must find the round's own data. Slots never run out here; ring.pml covers that. */
#define MEMBERS 3
#define ROOT 0
#define ROUNDS 4
#define OTHER(step) ((me + step) % MEMBERS)
#define BUFFER(peer, own_row) buffers[(own_row -> me * MEMBERS + peer : peer * MEMBERS + me)]
#define OUTBOX(peer) BUFFER(peer, !swapped)
#define INBOX(peer) BUFFER(peer, swapped)
#define FILLED(member) filled[round * MEMBERS + member]
#define MARK(member) (1 + round * MEMBERS + member)

mtype = { EXCHANGE, RESTART, ROOT_AHEAD };

mtype kind[ROUNDS]; /* the first to come draws it */
byte buffers[MEMBERS * MEMBERS];
byte posts[MEMBERS], finished[ROUNDS];
bool filled[ROUNDS * MEMBERS];

inline fill() {
    if
    :: FILLED(me) -> OUTBOX(OTHER(1)) = MARK(me); OUTBOX(OTHER(2)) = MARK(me)
    :: else
    fi
}

inline collect(peer) {
    if
    :: FILLED(peer) -> d_step { assert(INBOX(peer) == MARK(peer)); INBOX(peer) = 0 } /* a reduction writes there too */
    :: else
    fi
}

/* No part of the protocol: it merges states that differ only in their past. */
inline forget_if_last() {
    finished[round]++;
    if
    :: finished[round] == MEMBERS ->
        kind[round] = 0; FILLED(0) = false; FILLED(1) = false; FILLED(2) = false;
        for (i in buffers) { buffers[i] = (buffers[i] < MARK(MEMBERS) -> 0 : buffers[i]) }
        i = 0
    :: else
    fi
}

active [MEMBERS] proctype member() {
    byte me = _pid, round, i;
    bool swapped;
    do
    :: round == ROUNDS -> break
    :: else ->
        atomic {
            if
            :: kind[round] == 0 -> if :: kind[round] = EXCHANGE :: kind[round] = RESTART :: kind[round] = ROOT_AHEAD fi
            :: else
            fi;
            if
#ifdef MUTANT_PAIRS_WITHOUT_WAITING
            :: kind[round] != ROOT_AHEAD || me == ROOT -> FILLED(me) = true
#else
            :: kind[round] != ROOT_AHEAD -> FILLED(me) = true
#endif
            :: true
            fi
        }
#ifdef MUTANT_PUBLISH_BEFORE_FILL
        posts[me]++; fill();
#else
        fill(); posts[me]++;
#endif
        if
        :: kind[round] == ROOT_AHEAD ->
            posts[ROOT] > round;
            assert(me == ROOT || !FILLED(ROOT) || INBOX(ROOT) == MARK(ROOT))
        :: else -> posts[OTHER(1)] > round && posts[OTHER(2)] > round
        fi;
        if
        :: kind[round] == EXCHANGE ->
            collect(OTHER(1)); collect(OTHER(2));
#if defined(MUTANT_SWAP_ONLY_OWN_USE)
            swapped = swapped ^ FILLED(me)
#elif !defined(MUTANT_NO_SWAP)
            swapped = swapped ^ (FILLED(me) || FILLED(OTHER(1)) || FILLED(OTHER(2)))
#endif
        :: else
        fi;
        d_step { forget_if_last(); round++ }
    od
}
