/* The part of a job's cr_machine that selects algorithms: its topology, and the settings that override it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coll/tuning.h"

const char *const cr_forced_names[CR_FORCED_COUNT] = {"auto", "oneshot", "twoshot", "tree", "chain"};

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool cr_machine_complete(cr_machine *machine, const int *first_cpu, const int *last_cpu,
                         char problem[CR_PROBLEM_BYTES]) {
    const char *algorithm = setting("COLLRT_ALGORITHM"), *topology = setting("COLLRT_TOPOLOGY");
    machine->forced = CR_AUTO;
    while (algorithm && machine->forced < CR_FORCED_COUNT &&
           strcmp(algorithm, cr_forced_names[machine->forced]))
        machine->forced++;
    if (machine->forced == CR_FORCED_COUNT) {
        snprintf(problem, CR_PROBLEM_BYTES,
                 "COLLRT_ALGORITHM is '%.64s', but it must be one of auto, oneshot, twoshot, tree, chain",
                 algorithm);
        return false;
    }
    memset(&machine->topology, 0, sizeof machine->topology);
    if (topology && !cr_topology_parse(&machine->topology, machine->ranks, topology)) {
        snprintf(problem, CR_PROBLEM_BYTES,
                 "COLLRT_TOPOLOGY is '%.64s', but it must be SOCKETSxDOMAINS, such as 2x8, with at most 256 "
                 "domains in all",
                 topology);
        return false;
    }
    /* A pipeline along the topology needs its stages to run at the same time. */
    if (!topology && first_cpu && !cr_oversubscribed(machine))
        cr_topology_read(&machine->topology, machine->ranks, first_cpu, last_cpu, "/sys/devices/system/cpu");
    return true;
}
