/* The directory of groups (api/directory.c).
 *
 * Members open and close the same groups one after another, without waiting for each other. They must get the
 * same region, find it clean, and keep it until they close. One member may die at any step; the others then go
 * on, and free what only it holds. */
#define MEMBERS 2
#define GROUPS 3
#define ENTRIES 4
#define FREE 0
#define WARM 100
#define CHANGING 101

byte id[ENTRIES], holders[ENTRIES], tag[ENTRIES];
byte closed[ENTRIES];        /* in the region: a bit for each member */
byte region_of[GROUPS + 1];  /* counted from 1; only for the assertions */
byte holder, dead;           /* members, counted from 1 */
bool died_between_steps;

#define OWN_BIT (1 << _pid)
#define MAY_DIE(clean) if :: true :: atomic { _pid == 0 -> dead = 1; died_between_steps = clean; goto gone } fi

inline find(wanted) {
    index = 0;
    do
    :: atomic { index < ENTRIES && id[index] != wanted -> index++ }
    :: else -> break
    od
}

inline discard(which) {
    id[which] = CHANGING;
    closed[which] = 0;
    id[which] = FREE
}

inline reclaim(which) {
    d_step { seen_id = id[which] }
    d_step { seen = holders[which]; seen_tag = tag[which] }
    if
#ifdef MUTANT_RECLAIM_COUNTS_CLOSED_MEMBERS
    :: seen_id == seen_tag && seen == 1 ->
#else
    :: seen_id == seen_tag && seen == 1 && !(closed[which] & 1) ->
#endif
        atomic {
            if
            :: holders[which] == seen && tag[which] == seen_tag -> holders[which] = 0
            :: else -> seen = 0
            fi
        }
        if :: seen -> discard(which) :: else fi
    :: else
    fi;
    d_step { seen = 0; seen_id = 0; seen_tag = 0 }
}

active [MEMBERS] proctype member() {
    byte group = 1, index, seen, seen_id, seen_tag;
    do
    :: group > GROUPS -> break
    :: else ->
        MAY_DIE(true);
        find(group);
        if
        :: index == ENTRIES ->
#ifdef MUTANT_DEAD_HOLDER_KEEPS_THE_LOCK
            atomic { holder == 0 -> holder = _pid + 1 }
#else
            atomic { holder == 0 || holder == dead -> holder = _pid + 1 }
#endif
#ifndef MUTANT_NO_SECOND_LOOK
            find(group);
#endif
            if
            :: index == ENTRIES ->
                find(WARM);
                if :: index == ENTRIES -> find(FREE); id[index] = CHANGING :: else fi;
#ifdef MUTANT_ID_BEFORE_HOLDERS
                id[index] = group;
#endif
                d_step { holders[index] = MEMBERS; tag[index] = group }
                MAY_DIE(false);
                id[index] = group
            :: else
            fi;
            holder = 0
        :: else
        fi;
        d_step {
            assert(region_of[group] == 0 || region_of[group] == index + 1);
            region_of[group] = index + 1;
            assert(!(closed[index] & OWN_BIT) && holders[index] > 0)
        }
        MAY_DIE(true);
        d_step { assert(id[index] == group); closed[index] = closed[index] | OWN_BIT }
        d_step { holders[index]--; seen = holders[index] }
        MAY_DIE(false);
        if
        :: seen == 0 ->
#ifdef MUTANT_WARM_BEFORE_IT_IS_CLEAN
            id[index] = WARM;
            closed[index] = 0
#else
            id[index] = CHANGING;
            if
            :: closed[index] = 0; id[index] = WARM
            :: discard(index)
            fi
#endif
        :: else -> if :: dead -> reclaim(index) :: else fi
        fi;
        /* The sweep after a death, which another thread of this rank may make while the next group is open. */
        if
        :: dead && group < GROUPS ->
            find(group + 1);
            if
            :: index < ENTRIES -> reclaim(index); assert(id[index] == group + 1)
            :: else
            fi
        :: else
        fi;
        d_step { group++; seen = 0; index = 0 }
    od;
    if
    :: _pid == 1 ->
        timeout;
        do
        :: index < ENTRIES && dead ->
            reclaim(index);
            assert(!died_between_steps || id[index] == FREE || id[index] == WARM);
            index++
        :: index < ENTRIES && !dead -> assert(id[index] == FREE || id[index] == WARM); index++
        :: else -> break
        od
    :: else
    fi;
gone:
    skip
}
