#include "coll/tuning.h"

#include "shm/channel.h"

#define KIB ((size_t)1 << 10)

const char *const cr_forced_names[] = {"auto", "oneshot", "twoshot", "tree", "chain", NULL};

static void choose_algorithms(cr_tuning *tuning, const cr_machine *machine, size_t size) {
    bool shared_cores = cr_oversubscribed(machine), automatic = machine->forced == CR_AUTO;
    bool forced_large = machine->forced == CR_FORCE_TREE || machine->forced == CR_FORCE_CHAIN;
    size_t post = tuning->post_bytes, running = cr_max(cr_min(size, (size_t)machine->cpus), 1);
    tuning->large = forced_large || (automatic && size > 8);
    /* The tree's counters are dependent transfers, which cost more than reading a few slots side by side. */
    tuning->tree = forced_large || (tuning->large && (shared_cores || size > 16));
    tuning->part_members = forced_large ? 1 : 2;
    tuning->packed_bytes = size == 2 ? CR_INLINE_BYTES : cr_min(tuning->large ? size * KIB : KIB, post);
    /* In a tree one member reduces, while all the other cores wait. */
    tuning->oneshot_bytes =
        cr_min(tuning->tree ? cr_min(128 * KIB / running, 32 * KIB) : 64 * KIB / size, post);
    tuning->scan_bytes = size <= 3 ? SIZE_MAX : cr_min(cr_max(128 * KIB / size, 2 * KIB), 2 * post);
    if (!automatic) {
        bool one_round = machine->forced == CR_FORCE_ONESHOT || machine->forced == CR_FORCE_TREE;
        tuning->oneshot_bytes = one_round ? post : 0;
        tuning->scan_bytes = one_round ? SIZE_MAX : 0;
    }
    /* Where ranks share cores, each round costs a context switch for each. */
    tuning->scan_chunk_bytes = shared_cores ? post : cr_min(64 * KIB, post);
    tuning->tile_bytes = shared_cores ? post : cr_min(128 * KIB, post);
    tuning->socket_bytes = forced_large ? 1 : cr_min(16 * KIB, post);
}

cr_tuning cr_tune(const cr_machine *machine, int group_size) {
    size_t size = (size_t)group_size, ranks = (size_t)machine->ranks, ring = machine->ring_bytes;
    size_t never = SIZE_MAX;
    cr_tuning tuning;
    /* One payload must hold an exchange's table, 24 bytes for each peer. */
    tuning.post_bytes = cr_max(ring / 4, cr_round_up(32 * size, 128));
    tuning.ring_bytes = 4 * tuning.post_bytes;
    tuning.pair_bytes = cr_round_up(2 * ring / (size == 2 ? 8 : cr_max(16, cr_min(size, 256))), 128);
    tuning.slice_bytes = cr_round_up(ring / cr_min(size, 128) / (cr_oversubscribed(machine) ? 2 : 1), 128);
    tuning.slice_bytes = cr_min(tuning.slice_bytes, tuning.pair_bytes);
    choose_algorithms(&tuning, machine, size);
    tuning.heap_bytes = cr_min(16 * KIB, ring);
    tuning.piece_bytes = machine->single_copy ? ring / 2 : never;
    bool pair = machine->single_copy && !cr_oversubscribed(machine) && size == 2;
    tuning.broadcast_bytes = !pair ? never : machine->quick_copy ? ring / 4 : 6 * ring;
    bool few_cores = cr_min(ranks, (size_t)machine->cpus) <= 4; /* too few to saturate memory */
    tuning.streaming_bytes = machine->slow_streaming && few_cores
                                 ? never
                                 : cr_min(machine->cache_bytes / cr_min(ranks, 8), 12 * ring);
    tuning.step_bytes = 2 * ring;
    return tuning;
}

size_t cr_group_stride(const cr_machine *machine) {
    size_t bytes = 0;
    for (int size = 1; size <= machine->ranks; size++) {
        cr_tuning tuning = cr_tune(machine, size);
        bytes = cr_max(bytes, cr_channel_bytes(size, tuning.ring_bytes, tuning.pair_bytes));
    }
    return cr_round_up(bytes, CR_HUGE_PAGE);
}
