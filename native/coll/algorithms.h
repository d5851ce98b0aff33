/* The algorithms for large groups. select.c chooses among these and the flat ones in op.h. */
#ifndef COLLRT_ALGORITHMS_H
#define COLLRT_ALGORITHMS_H

#include "coll/group.h"

cr_algorithm cr_allreduce_tree, cr_allreduce_sliced, cr_allreduce_chain_sockets, cr_allreduce_chain_domains,
    cr_broadcast_relay;

#endif
