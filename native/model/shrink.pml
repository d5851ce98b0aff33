/* Agreeing on a group's survivors (api/shrink.c).
 *
 * Members shrink one group twice. Any one or two of them may die between any two steps, and its death is noticed some
 * time later. No sleep times out. All that finish a shrink must hold the same survivors, which include every
 * live member and none that was known to be dead when the last member entered. */
#define MEMBERS 3
#define SHRINKS 2
#define BIT(member) (1 << (member))

byte entered[MEMBERS], verdict[MEMBERS];
byte dead, gone, armed; /* sets of members: those that died, those known to have, and the sleepers */
byte agreed[SHRINKS + 1], lost_before[SHRINKS + 1]; /* the first result; those known dead at the last entry */

byte mortal; /* chosen at the start, or a member that sleeps for ever could always die instead */

mtype = { ENTER, ARM, LOOK, SLEEP, WAKE, JUDGE, SETTLE };

#ifdef MUTANT_NO_WAIT_FOR_OTHERS
#define AWAITED false
#else
#define AWAITED (entered[other] < number && !(gone & BIT(other)))
#endif
#ifdef MUTANT_WHOEVER_ENTERED_SURVIVES
#define SURVIVES (entered[other] >= number)
#else
#define SURVIVES (!(gone & BIT(other)))
#endif
#ifdef MUTANT_LAST_OPINION_STANDS
#define UNSETTLED true
#else
#define UNSETTLED (verdict[other] / 2 < number)
#endif

inline finish() {
    agreed[number] = (agreed[number] -> agreed[number] : survivors);
    assert(survivors == agreed[number]);
    assert((survivors | dead) == BIT(MEMBERS) - 1 && !(survivors & lost_before[number]));
    survivors = 0; other = 0; number++; step = ENTER
}

proctype member(byte me) {
    mtype step = ENTER;
    byte number = 1, other, survivors;
    bool entering, waiting, opinion;
    do
    :: d_step { step == ENTER && number <= SHRINKS ->
                entered[me] = number; lost_before[number] = gone; entering = true; step = ARM }
    :: d_step { step == ARM -> armed = armed | BIT(me); step = LOOK }
    :: d_step { step == LOOK ->
                waiting = waiting || AWAITED; other = (other + 1) % MEMBERS;
                step = (other -> LOOK : (waiting -> SLEEP : WAKE)) }
    :: d_step { step == SLEEP && !(armed & BIT(me)) -> entering = false; waiting = false; step = ARM }
    :: d_step { step == WAKE ->
#ifndef MUTANT_LAST_WAKES_NOBODY
                armed = (entering -> 0 : armed);
#endif
                armed = armed & ~BIT(me); entering = false; step = JUDGE }
    :: d_step { step == JUDGE -> opinion = SURVIVES; step = SETTLE }
    :: d_step { step == SETTLE ->
                verdict[other] = (UNSETTLED -> 2 * number + opinion : verdict[other]);
                survivors = survivors | (verdict[other] % 2) << other; opinion = false; other++; step = JUDGE;
                if :: other == MEMBERS -> finish() :: else fi }
    :: number > SHRINKS -> goto done
    :: atomic { number <= SHRINKS && (mortal & BIT(me)) ->
                dead = dead | BIT(me); armed = armed & ~BIT(me);
                step = ENTER; number = 0; other = 0; survivors = 0; entering = false; waiting = false; opinion = false;
                break }
    od;
#ifdef MUTANT_DEATH_WAKES_NOBODY
    gone = gone | BIT(me);
#else
    atomic { gone = gone | BIT(me); armed = 0 };
#endif
done:
    skip
}

init {
    atomic {
        if :: mortal = 0 :: mortal = 1 :: mortal = 2 :: mortal = 4 :: mortal = 3 :: mortal = 5 :: mortal = 6 fi;
        run member(0); run member(1); run member(2)
    }
}
