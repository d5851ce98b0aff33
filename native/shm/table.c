#include "shm/table.h"

#include <stdlib.h>

#include "shm/call.h"

#define FIRST_BUCKETS 64

bool cr_table_open(cr_table *table) {
    *table = (cr_table){.buckets = calloc(FIRST_BUCKETS, sizeof(cr_entry *)), .mask = FIRST_BUCKETS - 1};
    return table->buckets;
}

void cr_table_close(cr_table *table) {
    free(table->buckets);
}

static bool same_key(cr_key a, cr_key b) {
    return a.tag == b.tag && a.group == b.group && a.rank == b.rank && a.kind == b.kind;
}

/* Where the key's oldest entry is linked, or would be. */
static cr_entry **place_of(const cr_table *table, cr_key key) {
    uint64_t hash =
        cr_mix(cr_mix(key.group, (uint64_t)key.tag), (uint64_t)key.kind << 32 | (uint32_t)key.rank);
    cr_entry **place = &table->buckets[hash & table->mask];
    while (*place && !same_key((*place)->key, key))
        place = &(*place)->chain;
    return place;
}

/* Without memory the chains just get longer. */
static void grow(cr_table *table) {
    cr_table old = *table;
    cr_entry **buckets = calloc(4 * (old.mask + 1), sizeof(cr_entry *));
    if (!buckets)
        return;
    table->buckets = buckets;
    table->mask = 4 * old.mask + 3;
    for (size_t index = 0; index <= old.mask; index++) {
        for (cr_entry *entry = old.buckets[index], *next; entry; entry = next) {
            next = entry->chain;
            entry->chain = NULL;
            *place_of(table, entry->key) = entry;
        }
    }
    free(old.buckets);
}

cr_entry *cr_table_first(const cr_table *table, cr_key key) {
    return table->keys ? *place_of(table, key) : NULL;
}

void cr_table_append(cr_table *table, cr_entry *entry, cr_key key) {
    cr_entry **place = place_of(table, key);
    cr_link *list = *place ? &(*place)->link : NULL;
    entry->key = key;
    entry->chain = NULL;
    cr_list_append(&list, &entry->link);
    if (*place)
        return;
    *place = entry;
    if (++table->keys > table->mask)
        grow(table);
}

void cr_table_remove(cr_table *table, cr_entry *entry) {
    cr_entry **place = place_of(table, entry->key);
    cr_link *list = &(*place)->link;
    cr_list_remove(&list, &entry->link);
    if (!list) {
        *place = entry->chain;
        table->keys--;
    } else if (*place == entry) {
        *place = CR_CONTAINER(list, cr_entry, link);
        (*place)->chain = entry->chain;
    }
}
