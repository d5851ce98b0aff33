/* Usage: count RANKS TOPOLOGY ALGORITHM CALL BYTES, as in "count 256 2x8 auto all_reduce 64". Prints JSON.
 * BYTES is the size of the array, or of one piece where a call has a piece for each rank. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "count/model.h"
#include "kernels/tables.h"

#define SMALL_BYTES (256 << 10) /* on all ranks together */

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

void *allocate(size_t bytes) {
    void *memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        fail("cannot map %zu bytes", bytes);
    return memory;
}

static model_rank *open_ranks(const cr_machine *machine) {
    int size = machine->ranks, *world_ranks = allocate((size_t)size * sizeof(int));
    size_t group_offset = cr_round_up(cr_job_bytes(size), CR_HUGE_PAGE);
    cr_job_header *header = (cr_job_header *)open_arena(machine, group_offset + cr_group_stride(machine));
    model_rank *ranks = allocate((size_t)size * sizeof *ranks);
    /* The compiler does not instrument non-temporal stores, and their use would depend on timing. */
    static cr_kernels kernels;
    kernels = cr_kernels_portable;
    kernels.copy_streaming = kernels.copy;
    cr_reserve(-1, 0, cr_job_bytes(size));
    for (int rank = 0; rank < size; rank++)
        world_ranks[rank] = rank;
    for (int rank = 0; rank < size; rank++) {
        model_rank *self = &ranks[rank];
        self->job = (cr_job){
            .rank = rank, .size = size, .header = header, .self = &header->ranks[rank], .heap = &self->heap};
        if (!cr_group_open(&self->group, &self->job, machine, &kernels, 0, group_offset, world_ranks, size) ||
            !cr_channel_reserve_slots(&self->group.channel))
            fail("cannot open the group");
    }
    return ranks;
}

int main(int count, char **arguments) {
    int size = count == 6 ? atoi(arguments[1]) : 0;
    long bytes = count == 6 ? atol(arguments[5]) : 0;
    if (size < 2 || size > CR_MAX_RANKS || bytes < 0 || bytes % (long)sizeof(float))
        fail("usage: count RANKS TOPOLOGY ALGORITHM CALL BYTES, with 2 to %d ranks and a multiple of 4 bytes",
             CR_MAX_RANKS);
    /* A single copy (CMA) happens in the kernel, where the model cannot see it. */
    static cr_machine machine = {.ring_bytes = 1 << 20, .cache_bytes = 32 << 20, .single_copy = false};
    machine.ranks = machine.cpus = size;
    while (machine.forced < CR_FORCED_COUNT && strcmp(arguments[3], cr_forced_names[machine.forced]))
        machine.forced++;
    if (machine.forced == CR_FORCED_COUNT || !cr_topology_parse(&machine.topology, size, arguments[2]))
        fail("TOPOLOGY and ALGORITHM take the values of COLLRT_TOPOLOGY and COLLRT_ALGORITHM");
    model_rank *ranks = open_ranks(&machine);
    for (int rank = 0; rank < size; rank++) {
        plan_call(&ranks[rank].op, arguments[4], (size_t)bytes, rank, size);
        ranks[rank].op.group = &ranks[rank].group;
    }

    uint64_t wake_ups = run_call(ranks, size, true), rounds = ranks->group.channel.round - CR_FIRST_ROUND;
    size_t reserved = reserved_bytes();
    check_and_clear_results(ranks, size);
    /* Traffic is that of a call in a steady run. A small call comes back to its lines after CR_SLOTS rounds.
     */
    for (int call = 0; (size_t)size * ranks->op.bytes <= SMALL_BYTES && call < CR_SLOTS; call++)
        run_call(ranks, size, false);
    take_traffic();
    run_call(ranks, size, false);
    traffic counted = take_traffic();
    check_and_clear_results(ranks, size);
    printf("{\"transfers\": %" PRIu64 ", \"between_domains\": %" PRIu64 ", \"between_sockets\": %" PRIu64
           ", \"invalidations\": %" PRIu64 ", \"chain\": %" PRIu64 ", \"rounds\": %" PRIu64
           ", \"wake_ups\": %" PRIu64 ", \"reserved_bytes\": %zu}\n",
           counted.transfers, counted.between_domains, counted.between_sockets, counted.invalidations,
           counted.chain, rounds, wake_ups, reserved);
    return 0;
}
