/* How the ranks of one host find each other and agree on the job's settings.
 *
 * They open one small named segment. The first to arrive creates the arena, an anonymous file that /dev/shm
 * does not limit, and publishes its address and the settings. The others add their own limits with atomic
 * operations and sleep on a futex, so joining takes no lock and costs the same at any size. The last to
 * arrive removes the name: a running job has none, and a later job of that name starts afresh. */
#ifndef COLLRT_RENDEZVOUS_H
#define COLLRT_RENDEZVOUS_H

#include "api/collrt.h"

#define CR_ARENA_LABEL "collrt-job"

/* Waits for all ranks. Takes this rank's view of the machine and gives back the agreed one. Afterwards
 * `session->arena` holds the rank's lock. */
bool cr_rendezvous(cr_session *session, cr_machine *machine, cr_error *error);

/* For collrt-status: which ranks have arrived at the segment, and when the last did. Returns the job's size,
 * or 0 if the file is no segment of this layout. */
int cr_rendezvous_inspect(int fd, bool arrived[CR_MAX_RANKS], uint64_t *last_arrival);

#endif
