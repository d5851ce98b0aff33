/* Processes, and ordered lists of them. */
#ifndef COLLRT_MPI_GROUP_H
#define COLLRT_MPI_GROUP_H

#include "mpi/base/objects.h"

/* Names a process among all jobs of this host: a hash of its job, with its world rank in the low bits. */
typedef uint64_t process_id;

#define RANK_BITS 16

/* The process sets of a session. */
#define WORLD_SET "mpi://WORLD"
#define SELF_SET "mpi://SELF"

/* Rank 0 of this process's job. */
extern process_id first_of_job;

static inline process_id process_of_job(int world_rank) {
    return first_of_job + (process_id)world_rank;
}

static inline bool is_of_job(process_id id) {
    return id >> RANK_BITS == first_of_job >> RANK_BITS;
}

static inline int world_rank_of(process_id id) {
    return (int)(id & ((1u << RANK_BITS) - 1));
}

typedef struct {
    object head;
    MPI_Session session; /* that it comes from, or 0 for the world */
    int size;
    process_id members[];
} group;

group *find_group(MPI_Group handle);
/* The caller fills in the members. A size of 0 gives MPI_GROUP_EMPTY. */
group *new_group(int size, MPI_Session session);
/* For each member of `wanted`, its place in `list` or MPI_UNDEFINED. The caller frees the result. */
int *places_in(const group *list, const group *wanted);
/* This process's place, or MPI_UNDEFINED. */
int own_place(const group *list);
bool compare_groups(const group *first, const group *second, int *result);
uint64_t hash_group(const group *list, uint64_t salt);
/* A new group of both, one after the other. It is an error if they overlap. */
group *join_disjoint(const group *first, const group *second);

#endif
