/* The sessions of this process, and its threads that wait in them.
 *
 * The Python extension and the MPI library each have a copy of the core, and so a roster. A census joins
 * them, since a rank that waits in one copy holds up its peers in the other too. */
#ifndef COLLRT_ROSTER_H
#define COLLRT_ROSTER_H

#include <stdbool.h>
#include <stdint.h>

#define CR_MOST_COPIES 4
#define CR_MOST_WAITERS 128 /* for each copy; further ones count as threads that may act */

struct cr_session;

typedef struct {
    int thread; /* its id in the kernel */
    struct cr_session *session;
    uint64_t timeout, seen_at;
} cr_waiter;

typedef struct {
    struct cr_session *session;
    uint64_t id; /* the same on all its ranks */
    bool busy;   /* for the caller to set: this process has a call pending in it */
} cr_membership;

typedef struct {
    cr_membership *sessions;
    cr_waiter waiters[CR_MOST_COPIES * CR_MOST_WAITERS];
    int session_count, waiter_count;
    struct cr_roster *rosters[CR_MOST_COPIES];
    int roster_count;
} cr_census;

/* A session is listed while its engine is open. Without memory it is left out. */
void cr_roster_add(struct cr_session *session);
void cr_roster_remove(struct cr_session *session);
/* Lists the calling thread, or renews its entry. */
void cr_roster_add_waiter(struct cr_session *session, uint64_t timeout);
void cr_roster_remove_waiter(void);

/* NULL without memory. No session closes before cr_census_end. */
cr_census *cr_census_take(void);
void cr_census_end(cr_census *census);

#endif
