/* What relay_messages.c needs of the groups that span hosts. */
#ifndef COLLRT_RELAY_GROUPS_H
#define COLLRT_RELAY_GROUPS_H

#include "api/relay_packets.h"

/* It exists from a member's first state, which may come before this rank opens the group, until all have
 * closed it. */
struct cr_spanning {
    cr_link link;
    cr_relay *relay;
    uint64_t id, timeout;
    cr_comm *comm, *local;     /* NULL unless it is open */
    struct early_state *early; /* newest first */
    int size, closings;        /* the size is 0 until it is opened */
    uint32_t published;        /* this member's state, as the others have it */
    bool stopped;              /* its fault has ended its calls */
    cr_call call;              /* the running or last collective */
};

void cr_relay_take_state(cr_relay *relay, uint64_t id, int member, const cr_relay_state *state);
/* Whether this rank has closed the group, rather than not opened it yet. */
bool cr_relay_has_closed(const cr_relay *relay, uint64_t id);
/* Settles every group. `lost` is a rank that has just gone, or CR_ANY_RANK. */
void cr_relay_settle_all(cr_relay *relay, int lost);
void cr_relay_free_groups(cr_relay *relay);

#endif
