/* The ranks that seem to keep each other waiting, and the verdict on them. */
#ifndef COLLRT_SUSPECTS_H
#define COLLRT_SUSPECTS_H

#include "api/roster.h"
#include "api/watch.h"

/* Takes the search one step on, after this process has published its records. `doubt` is its own. */
void cr_search(cr_watch *watch, const cr_census *census, const char *doubt, uint64_t now);
void cr_forget_suspects(cr_watch *watch);

#endif
