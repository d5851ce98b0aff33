#include "coll/topology.h"

#include <stdio.h>
#include <string.h>

#define MAX_LABELS 256

/* The number that one of a CPU's files starts with, or -1. */
static int read_number(const char *cpus_folder, int cpu, const char *name) {
    char path[512];
    int number = -1;
    snprintf(path, sizeof path, "%s/cpu%d/%s", cpus_folder, cpu, name);
    FILE *file = fopen(path, "re");
    if (file && fscanf(file, "%d", &number) != 1)
        number = -1;
    if (file)
        fclose(file);
    return number;
}

/* Numbers the distinct values of that file from 0. False if it is missing, or if a rank's CPUs differ in it.
 */
static bool read_labels(uint8_t *labels, int ranks, const int *first_cpu, const int *last_cpu,
                        const char *cpus_folder, const char *name) {
    int values[MAX_LABELS], count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int value = read_number(cpus_folder, first_cpu[rank], name), label = 0;
        while (label < count && values[label] != value)
            label++;
        if (value < 0 || label == MAX_LABELS || value != read_number(cpus_folder, last_cpu[rank], name))
            return false;
        count += label == count;
        values[label] = value;
        labels[rank] = (uint8_t)label;
    }
    return true;
}

void cr_topology_read(cr_topology *topology, int ranks, const int *first_cpu, const int *last_cpu,
                      const char *cpus_folder) {
    if (!read_labels(topology->sockets, ranks, first_cpu, last_cpu, cpus_folder,
                     "topology/physical_package_id"))
        memset(topology->sockets, 0, sizeof topology->sockets);
    if (!read_labels(topology->domains, ranks, first_cpu, last_cpu, cpus_folder,
                     "cache/index3/shared_cpu_list"))
        memcpy(topology->domains, topology->sockets, sizeof topology->domains);
}

bool cr_topology_parse(cr_topology *topology, int ranks, const char *text) {
    int sockets, domains, length = 0;
    if (strspn(text, "0123456789x") != strlen(text) ||
        sscanf(text, "%3dx%3d%n", &sockets, &domains, &length) != 2 || text[length] || sockets < 1 ||
        domains < 1 || sockets * domains > MAX_LABELS)
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        int domain = rank * sockets * domains / ranks;
        topology->domains[rank] = (uint8_t)domain;
        topology->sockets[rank] = (uint8_t)(domain / domains);
    }
    return topology->described = true;
}

/* Where the run of equal labels that starts at `first` ends. */
static int run_end(const uint8_t *labels, const int *world_ranks, int size, int first) {
    int end = first + 1;
    while (end < size && (!labels || labels[world_ranks[end]] == labels[world_ranks[first]]))
        end++;
    return end;
}

cr_partition cr_partition_by(const uint8_t *labels, const int *world_ranks, int size, int rank, int shortest,
                             int longest) {
    int runs = 0;
    for (int first = 0; first < size; first = run_end(labels, world_ranks, size, first))
        runs++;
    if (runs * shortest > size)
        labels = NULL;
    cr_partition partition = {0};
    for (int start = 0, end; start < size; start = end) {
        end = run_end(labels, world_ranks, size, start);
        int length = end - start, parts = (length + longest - 1) / longest;
        for (int part = 0; part < parts; part++, partition.count++) {
            int first = start + part * length / parts, next = start + (part + 1) * length / parts;
            if (first <= rank && rank < next)
                partition = (cr_partition){partition.count, partition.count, first,
                                           next - first,    partition.last,  first};
            partition.last = first;
        }
    }
    return partition;
}
