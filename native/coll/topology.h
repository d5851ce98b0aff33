/* Where a job's ranks run, and how that divides a group. */
#ifndef COLLRT_TOPOLOGY_H
#define COLLRT_TOPOLOGY_H

#include "shm/system.h"

/* For each world rank, a label that it shares with the ranks in its socket, and one for its cache domain (the
 * cores that share an L3). All zeros is one domain, and also stands for ranks that are not bound. */
typedef struct {
    uint8_t sockets[CR_MAX_RANKS], domains[CR_MAX_RANKS];
    bool described; /* by a setting, and not read from the kernel */
} cr_topology;

#define CR_CPUS_FOLDER "/sys/devices/system/cpu"

/* From the lowest and highest CPU that each rank may use. */
void cr_topology_read(cr_topology *topology, int ranks, const int *first_cpu, const int *last_cpu,
                      const char *cpus_folder);
/* From text such as "2x8": consecutive ranks spread evenly over 2 sockets of 8 domains. False if malformed.
 */
bool cr_topology_parse(cr_topology *topology, int ranks, const char *text);

/* A group cut into parts of consecutive members. */
typedef struct {
    int count, own;     /* parts, and the index of this member's */
    int first, size;    /* the members of that part */
    int previous, last; /* the first members of the part before it, and of the last part */
} cr_partition;

/* Cuts wherever the members' labels change, and so that no part is longer than `longest`. Labels are ignored
 * if they are NULL, or if the parts would on average be shorter than `shortest`. */
cr_partition cr_partition_by(const uint8_t *labels, const int *world_ranks, int size, int rank, int shortest,
                             int longest);

#endif
