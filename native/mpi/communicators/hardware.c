/* Splitting a communicator by the hardware to which its ranks are bound (MPI 4.1, sections 7.4.2 and 9.1.2).
 */
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <strings.h>

#include "mpi/requests/request.h"

#define TYPE_KEY "mpi_hw_resource_type"
#define SCHEME "hwloc://" /* programs know the resources by hwloc's names */
#define MOST_CPUS 8192

/* From the largest to the smallest, each with the file that lists the CPUs that share it with a CPU. */
static const struct {
    const char *name, *sharers;
} resources[] = {
    {SCHEME "Machine", "../online"},
    {SCHEME "Package", "topology/core_siblings_list"},
    {SCHEME "NUMANode", "node[0-9]*/cpulist"},
    {SCHEME "L3Cache", "cache/index3/shared_cpu_list"},
    {SCHEME "L2Cache", "cache/index2/shared_cpu_list"},
    {SCHEME "L1Cache", "cache/index0/shared_cpu_list"},
    {SCHEME "Core", "topology/thread_siblings_list"},
    {SCHEME "PU", NULL},
};

static int first_sharer(int cpu, const char *sharers) {
    char pattern[128];
    glob_t found;
    int first = MPI_UNDEFINED;
    snprintf(pattern, sizeof pattern, "/sys/devices/system/cpu/cpu%d/%s", cpu, sharers);
    FILE *file = glob(pattern, 0, NULL, &found) ? NULL : fopen(found.gl_pathv[0], "re");
    if (file && fscanf(file, "%d", &first) != 1)
        first = MPI_UNDEFINED;
    if (file)
        fclose(file);
    globfree(&found);
    return first;
}

/* The first CPU of the one resource of this kind to which the process is bound, or MPI_UNDEFINED. */
static int color_in(int resource) {
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE] = {0};
    const char *sharers = resources[resource].sharers;
    int color = MPI_UNDEFINED;
    sched_getaffinity(0, sizeof mask, mask);
    for (int cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (!CPU_ISSET_S((size_t)cpu, sizeof mask, mask))
            continue;
        int first = sharers ? first_sharer(cpu, sharers) : cpu;
        if (first == MPI_UNDEFINED || (color != MPI_UNDEFINED && first != color))
            return MPI_UNDEFINED;
        color = first;
    }
    return color;
}

static int color_of_resource(const char *name) {
    if (!strcmp(name, "mpi_shared_memory"))
        return 0;
    for (int resource = 0; resource < LENGTH(resources); resource++)
        if (!strcasecmp(name, resources[resource].name) ||
            !strcasecmp(name, resources[resource].name + strlen(SCHEME)))
            return color_in(resource);
    return MPI_UNDEFINED;
}

static int color_of_process_set(const communicator *comm, const char *name) {
    if (!strcmp(name, SELF_SET))
        return comm->local.first + comm->rank;
    if (strcmp(name, WORLD_SET))
        return MPI_UNDEFINED;
    int first = 0;
    while (comm->connection && !is_of_job(comm->connection->processes->members[first]))
        first++;
    return first;
}

/* Finds the largest kind of resource that divides the ranks, and names it in the hints. */
static bool find_division(communicator *comm, const char *name, MPI_Info hints, int *color) {
    int own[LENGTH(resources)], members = member_count(comm);
    int (*all)[LENGTH(resources)] = allocate((size_t)members, sizeof *all);
    for (int resource = 0; resource < LENGTH(resources); resource++)
        own[resource] = color_in(resource);
    bool valid = all && all_gather_bytes(comm, name, own, all, sizeof own), divides = false;
    int resource = -1;
    while (valid && !divides && ++resource < LENGTH(resources))
        for (int member = 0; member < members; member++)
            divides |= all[member][resource] != own[resource];
    free(all);
    *color = divides ? own[resource] : MPI_UNDEFINED;
    return valid && (*color == MPI_UNDEFINED || hints == MPI_INFO_NULL ||
                     set_hint(hints, TYPE_KEY, resources[resource].name));
}

static bool split_by_type(communicator *comm, const char *name, int type, int key, MPI_Info hints,
                          communicator **part) {
    char value[MPI_MAX_INFO_VAL + 1];
    bool by_resource = type == MPI_COMM_TYPE_RESOURCE_GUIDED,
         guided = by_resource || type == MPI_COMM_TYPE_HW_GUIDED;
    bool unguided = type == MPI_COMM_TYPE_HW_UNGUIDED;
    int color = type == MPI_COMM_TYPE_SHARED || unguided ? 0 : MPI_UNDEFINED;
    if (guided && get_hint(hints, TYPE_KEY, value))
        color = color_of_resource(value);
    else if (by_resource && get_hint(hints, "mpi_pset_name", value))
        color = color_of_process_set(comm, value);
    else if (color && !guided && type != MPI_UNDEFINED)
        return fail(MPI_ERR_ARG, "%d is not a type of split", type);
    if (!split(comm, name, color, key, part))
        return false;
    if (!unguided || !*part)
        return true;
    communicator *willing = *part; /* without the ranks that passed MPI_UNDEFINED */
    bool made = find_division(willing, name, hints, &color) && split(willing, name, color, key, part);
    release(willing);
    return made;
}

API int MPI_Comm_split_type(MPI_Comm handle, int type, int key, MPI_Info hints, MPI_Comm *result) {
    communicator *comm = find_comm(handle), *part = NULL;
    return RESULT(handle, comm && check_hints(hints) &&
                              split_by_type(comm, __func__, type, key, hints, &part) &&
                              (!part || take_hints(part, hints)) && give_comm(part, result));
}

API int MPI_Get_hw_resource_info(MPI_Info *hints) {
    bool given = give_empty_info(hints);
    for (int resource = 0; given && resource < LENGTH(resources); resource++)
        given = set_hint(*hints, resources[resource].name,
                         color_in(resource) == MPI_UNDEFINED ? "false" : "true");
    return RESULT(NO_HANDLE, given);
}
