#include "api/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/host.h"
#include "api/text.h"

#define MOST_KERNELS 8
enum { SMALLEST_RING = 10, DEFAULT_RING = 20, LARGEST_RING = 26 }; /* powers of two */

static const cr_kernels *supported_kernels[MOST_KERNELS];

static void find_kernels(void) {
    for (int index = 0; index < MOST_KERNELS && (supported_kernels[index] = cr_kernels_supported(index));)
        index++;
}

const cr_kernels *cr_kernels_at(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* asking the CPU is slow under a hypervisor */
    pthread_once(&once, find_kernels);
    return index >= 0 && index < MOST_KERNELS ? supported_kernels[index] : NULL;
}

/* Sets `chosen` to the index of the variable's value in `allowed`, which ends with NULL. An unset or empty
 * variable leaves it as it is. */
static bool choose(const char *variable, const char *const *allowed, int *chosen, cr_error *error) {
    const char *value = getenv(variable);
    char buffer[512];
    cr_text list = CR_TEXT_IN(buffer);
    if (!value || !*value)
        return true;
    for (*chosen = 0; allowed[*chosen]; ++*chosen) {
        if (!strcmp(value, allowed[*chosen]))
            return true;
        cr_append(&list, *chosen ? ", %s" : "%s", allowed[*chosen]);
    }
    return cr_fail(error, CR_ERROR_VALUE, "%s is '%.200s', but on this machine it must be one of %s",
                   variable, value, buffer);
}

static bool read_ring_bytes(size_t *bytes, cr_error *error) {
    char sizes[LARGEST_RING - SMALLEST_RING + 1][12];
    const char *allowed[LARGEST_RING - SMALLEST_RING + 2] = {0};
    for (int index = 0; index <= LARGEST_RING - SMALLEST_RING; index++) {
        snprintf(sizes[index], sizeof *sizes, "%d", 1 << (SMALLEST_RING + index));
        allowed[index] = sizes[index];
    }
    int chosen = DEFAULT_RING - SMALLEST_RING;
    bool valid = choose("COLLRT_RING_BYTES", allowed, &chosen, error);
    *bytes = (size_t)1 << (SMALLEST_RING + chosen);
    return valid;
}

/* A trace has one job's ranks. Threads, and a job that another launcher starts from one of those ranks, have
 * rank numbers of their own. */
static const char *trace_folder(const cr_placement *placement) {
    const char *folder = getenv("COLLRT_TRACE");
    bool nested = placement->launcher && strcmp(placement->launcher, "collrt-launch") && getenv("COLLRT_JOB");
    return folder && *folder && !placement->is_thread && !nested ? folder : NULL;
}

static bool read_topology(cr_machine *machine, cr_error *error) {
    const char *text = getenv("COLLRT_TOPOLOGY");
    return !text || !*text || cr_topology_parse(&machine->topology, machine->ranks, text) ||
           cr_fail(error, CR_ERROR_VALUE,
                   "COLLRT_TOPOLOGY is '%s', but it must be SOCKETSxDOMAINS, such as 2x8, with at most 256 "
                   "domains in all",
                   text);
}

bool cr_read_settings(cr_settings *settings, const cr_placement *placement, cr_error *error) {
    const char *kernel_names[MOST_KERNELS + 1] = {0};
    for (int index = 0; cr_kernels_at(index); index++)
        kernel_names[index] = cr_kernels_at(index)->name;
    cr_machine *machine = &settings->machine;
    *machine = (cr_machine){.ranks = placement->size,
                            .cpus = 1,
                            .cache_bytes = cr_last_level_cache_bytes(),
                            .quick_copy = cr_kernel_copy_is_quick(),
                            .slow_streaming = cr_streaming_is_slow()};
    int single_copy = 1, kernels = 0, forced = CR_AUTO;
    if (!read_ring_bytes(&machine->ring_bytes, error) ||
        !choose("COLLRT_SINGLE_COPY", (const char *[]){"0", "1", NULL}, &single_copy, error) ||
        !choose("COLLRT_KERNELS", kernel_names, &kernels, error) ||
        !choose("COLLRT_ALGORITHM", cr_forced_names, &forced, error) || !read_topology(machine, error))
        return false;
    if (cr_assumed_cpus() < 0)
        return cr_fail(error, CR_ERROR_VALUE, "COLLRT_CPUS is '%.200s', but it must be a positive integer",
                       getenv("COLLRT_CPUS"));
    machine->single_copy = single_copy;
    machine->forced = (cr_forced)forced;
    settings->kernels = cr_kernels_at(kernels);
    settings->trace_folder = trace_folder(placement);
    return true;
}
