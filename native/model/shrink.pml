/* Agreeing on a group's survivors (api/shrink.c).
 *
 * Members shrink one group twice. Any of them may die between any two steps, and its death is noticed some
 * time later. No sleep times out. All that finish a shrink must hold the same survivors, which include every
 * live member and none that was known to be dead when the last member entered. */
#define MEMBERS 3
#define SHRINKS 2
#define BIT(member) (1 << (member))

byte entered[MEMBERS], verdict[MEMBERS];
byte dead, gone, armed;       /* sets of members: those that died, those known to have, and the sleepers */
byte agreed[SHRINKS + 1];     /* the result of the first to finish */
byte lost_before[SHRINKS + 1]; /* those known dead at the latest entry */

#define DEAD (dead & BIT(me))
#define STEP(statement) atomic { if :: DEAD -> goto done :: else -> statement fi }

active [MEMBERS] proctype member() {
    byte me = _pid, number, other, survivors, opinion;
    bool entering, waiting;
    for (number : 1 .. SHRINKS) {
        STEP(entered[me] = number; lost_before[number] = gone; entering = true);
        do
        :: STEP(armed = armed | BIT(me); waiting = false);
#ifndef MUTANT_NO_WAIT_FOR_OTHERS
           for (other : 0 .. MEMBERS - 1) {
               STEP(waiting = waiting || (entered[other] < number && !(gone & BIT(other))))
           }
#endif
           if
           :: waiting -> entering = false; !(armed & BIT(me)) || DEAD
           :: else -> break
           fi
        od;
#ifndef MUTANT_LAST_WAKES_NOBODY
        STEP(armed = (entering -> 0 : armed & ~BIT(me)));
#endif
        for (other : 0 .. MEMBERS - 1) {
#ifdef MUTANT_WHOEVER_ENTERED_SURVIVES
            STEP(opinion = 2 * number + (entered[other] >= number));
#else
            STEP(opinion = 2 * number + !(gone & BIT(other)));
#endif
#ifdef MUTANT_LAST_OPINION_STANDS
            STEP(verdict[other] = opinion; survivors = survivors | (opinion % 2) << other; opinion = 0)
#else
            STEP(verdict[other] = (verdict[other] / 2 < number -> opinion : verdict[other]);
                 survivors = survivors | (verdict[other] % 2) << other; opinion = 0)
#endif
        }
        STEP(agreed[number] = (agreed[number] -> agreed[number] : survivors);
             assert(survivors == agreed[number]);
             assert((survivors | dead) == BIT(MEMBERS) - 1 && !(survivors & lost_before[number]));
             survivors = 0)
    }
done:
    atomic { number = 0; other = 0; survivors = 0; opinion = 0; entering = false; waiting = false }
}

active [MEMBERS] proctype fate() {
    byte me = _pid - MEMBERS;
    if
    :: dead = dead | BIT(me);
#ifdef MUTANT_DEATH_WAKES_NOBODY
       gone = gone | BIT(me)
#else
       atomic { gone = gone | BIT(me); armed = 0 }
#endif
    :: skip
    fi
}
