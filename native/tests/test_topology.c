/* Reading a topology from a mock of /sys, parsing a described one, and dividing groups by it. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/harness.h"

static char folder[] = "/tmp/collrt-topology-XXXXXX";
static cr_topology topology;

static void write_file(int cpu, const char *name, const char *format, int value) {
    char path[256];
    snprintf(path, sizeof path, "%s/cpu%d/%s", folder, cpu, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    REQUIRE(file);
    fprintf(file, format, value);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static bool labels_are(const char *sockets, const char *domains) {
    for (size_t rank = 0; sockets[rank]; rank++)
        if (topology.sockets[rank] != sockets[rank] - '0' || topology.domains[rank] != domains[rank] - '0')
            return false;
    return true;
}

/* Two sockets of two domains of two cores. CPU n + 8 is the second thread of CPU n. */
static void reading(void) {
    REQUIRE(mkdtemp(folder));
    for (int cpu = 0; cpu < 16; cpu++)
        write_file(cpu, "topology/physical_package_id", "%d\n", 300 + cpu % 8 / 4);
    int first[] = {0, 1, 2, 4, 7}, last[] = {8, 9, 10, 12, 15};
    cr_topology_read(&topology, 5, first, last, folder);
    REQUIRE(labels_are("00011", "00011")); /* no L3 */

    for (int cpu = 0; cpu < 16; cpu++)
        write_file(cpu, "cache/index3/shared_cpu_list", "%d-99\n", cpu % 8 / 2 * 2);
    cr_topology_read(&topology, 5, first, last, folder);
    REQUIRE(labels_are("00011", "00123"));
    last[0] = 11; /* bound to a socket */
    cr_topology_read(&topology, 5, first, last, folder);
    REQUIRE(labels_are("00011", "00011"));
    last[4] = 0; /* not bound */
    cr_topology_read(&topology, 5, first, last, folder);
    REQUIRE(labels_are("00000", "00000"));
    REQUIRE(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static void parsing(void) {
    static const char *const bad[] = {"",    "2",     "x",     "2x",   "x2",    "0x2",
                                      "2x0", "2x2x2", "-1x-1", " 2x2", "17x16", "1000x1"};
    for (size_t index = 0; index < COUNT(bad); index++)
        REQUIRE(!cr_topology_parse(&topology, 7, bad[index]));
    REQUIRE(cr_topology_parse(&topology, 7, "2x2") && labels_are("0000111", "0011223"));
}

static bool partition_is(cr_partition found, cr_partition expected) {
    return !memcmp(&found, &expected, sizeof found);
}

static void dividing(void) {
    static const uint8_t labels[] = {0, 0, 0, 0, 0, 1, 1, 2};
    static const int in_order[] = {0, 1, 2, 3, 4, 5, 6, 7}, interleaved[] = {0, 5, 1, 6};
    REQUIRE(partition_is(cr_partition_by(labels, in_order, 8, 6, 2, 8), (cr_partition){3, 1, 5, 2, 0, 7}));
    REQUIRE(partition_is(cr_partition_by(labels, in_order, 8, 6, 2, 3), (cr_partition){4, 2, 5, 2, 2, 7}));
    REQUIRE(partition_is(cr_partition_by(labels, interleaved, 4, 3, 2, 8), (cr_partition){1, 0, 0, 4, 0, 0}));
}

int main(void) {
    reading();
    parsing();
    dividing();
    return 0;
}
