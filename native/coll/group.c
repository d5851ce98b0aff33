#include "coll/group.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static void free_tables(cr_group *group) {
    free((void *)group->channel.world_ranks);
    free(group->bases);
    free(group->sources);
    free(group->targets);
    free(group->offsets);
}

#define LEAF_MEMBERS 16

static void divide(cr_group *group, const cr_topology *topology) {
    cr_channel *channel = &group->channel;
    const int *ranks = channel->world_ranks;
    int size = channel->size, rank = channel->rank, shortest = group->tuning.part_members;
    bool large = group->tuning.large;
    group->sockets = cr_partition_by(large ? topology->sockets : NULL, ranks, size, rank, shortest, size);
    group->domains = cr_partition_by(large ? topology->domains : NULL, ranks, size, rank, shortest, size);
    cr_partition leaves = cr_partition_by(topology->domains, ranks, size, rank, shortest, LEAF_MEMBERS);
    if (group->tuning.tree)
        channel->tree = (cr_tree){leaves.count, leaves.own, leaves.first, leaves.size, NULL};
}

bool cr_group_open(cr_group *group, cr_job *job, const cr_machine *machine, const cr_kernels *kernels,
                   uint64_t id, uint64_t offset, const int *world_ranks, int size) {
    int *ranks = malloc((size_t)size * sizeof *ranks);
    cr_tuning tuning = cr_tune(machine, size);
    *group = (cr_group){
        .channel = {.job = job,
                    .id = id,
                    .offset = offset,
                    .size = size,
                    .world_ranks = ranks,
                    .ring_bytes = tuning.ring_bytes,
                    .pair_bytes = tuning.pair_bytes},
        .tuning = tuning,
        .kernels = kernels,
        .timeout = CR_NEVER,
        .bases = calloc((size_t)size, sizeof(char *)),
        .sources = calloc((size_t)size, sizeof(char *)),
        .targets = calloc((size_t)size, sizeof(char *)),
        .offsets = calloc((size_t)size, sizeof(size_t)),
    };
    if (ranks && group->bases && group->sources && group->targets && group->offsets) {
        memcpy(ranks, world_ranks, (size_t)size * sizeof *ranks);
        while (ranks[group->channel.rank] != job->rank)
            group->channel.rank++;
        divide(group, &machine->topology);
        if (cr_channel_open(&group->channel)) {
            cr_group_enter(group, id);
            return true;
        }
    }
    free_tables(group);
    return false;
}

void cr_group_enter(cr_group *group, uint64_t id) {
    cr_channel_enter(&group->channel, id);
    atomic_init(&group->health, CR_GROUP_SOUND);
    atomic_init(&group->denied, 0); /* all members must agree on these two */
    group->mapped_bytes = 0;
}

void cr_group_close(cr_group *group) {
    cr_channel_close(&group->channel);
    free_tables(group);
}

void cr_group_break(cr_group *group, const cr_fault *fault) {
    int sound = CR_GROUP_SOUND;
    if (atomic_compare_exchange_strong(&group->health, &sound, CR_GROUP_BREAKING)) {
        group->fault = group->channel.self->fault = *fault;
        cr_channel_set_state(&group->channel, CR_MEMBER_FAULTED);
        atomic_store_explicit(&group->health, CR_GROUP_BROKEN, memory_order_release);
        /* This rank's other threads may wait on its other queue. */
        if (cr_anyone_sleeps(group->channel.job))
            cr_doorbell_notify(group->channel.job, group->channel.job->rank, CR_EVERY_EVENT);
    }
    while (!cr_group_broken(group))
        sched_yield();
}
