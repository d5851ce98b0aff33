#include "shm/tree.h"

static cr_digest digest_of(const cr_slot *slot) {
    return (cr_digest){slot->signature,       slot->extra,           slot->extra,
                       (uint16_t)slot->flags, (uint16_t)slot->flags, false};
}

static void merge(cr_digest *into, cr_digest other) {
    into->mixed |= other.mixed | (other.signature != into->signature);
    into->extra_sum += other.extra_sum;
    into->extra_max = cr_max(into->extra_max, other.extra_max);
    into->any_flags |= other.any_flags;
    into->all_flags &= other.all_flags;
}

static bool arrives_last(cr_tree_node *node, int count) {
    /* Releases this member's writes to the last one, and acquires those of all who came before. */
    if (atomic_fetch_add_explicit(&node->arrivals, 1, memory_order_acq_rel) != (uint32_t)count - 1)
        return false;
    /* The node's next use is CR_SLOTS rounds on, by members that have seen a later summary. */
    atomic_store_explicit(&node->arrivals, 0, memory_order_relaxed);
    return true;
}

CR_NOINLINE cr_summary *cr_tree_arrive(const cr_tree *tree, uint64_t round, const cr_slot *slots) {
    cr_tree_node *root =
        (cr_tree_node *)(tree->summaries + CR_SLOTS) + round % CR_SLOTS * (1 + (size_t)tree->leaves);
    cr_tree_node *leaves = root + 1;
    if (!arrives_last(&leaves[tree->leaf], tree->count))
        return NULL;
    cr_digest digest = digest_of(&slots[tree->first]);
    for (int member = tree->first + 1; member < tree->first + tree->count; member++)
        merge(&digest, digest_of(&slots[member]));
    leaves[tree->leaf].digest = digest;
    if (!arrives_last(root, tree->leaves))
        return NULL;
    for (int leaf = 0; leaf < tree->leaves; leaf++)
        if (leaf != tree->leaf)
            merge(&digest, leaves[leaf].digest);
    cr_summary *summary = &tree->summaries[round % CR_SLOTS];
    summary->digest = digest;
    return summary;
}
