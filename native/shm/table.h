/* Intrusive lists, and a hash table of first-in, first-out lists. All operations take constant time. */
#ifndef COLLRT_TABLE_H
#define COLLRT_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CR_CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* A list is a circle of links and a pointer to its first. A link that is in no list has no `next`. */
typedef struct cr_link {
    struct cr_link *next, *previous;
} cr_link;

static inline void cr_list_append(cr_link **list, cr_link *link) {
    if (!*list) {
        *list = link->next = link->previous = link;
        return;
    }
    link->next = *list;
    link->previous = (*list)->previous;
    link->previous->next = link->next->previous = link;
}

static inline void cr_list_remove(cr_link **list, cr_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    if (*list == link)
        *list = link->next == link ? NULL : link->next;
    link->next = NULL;
}

static inline cr_link *cr_list_next(const cr_link *list, const cr_link *link) {
    return link->next == list ? NULL : link->next;
}

typedef struct {
    uint64_t group;
    int64_t tag;
    int32_t rank;
    uint32_t kind;
} cr_key;

/* The oldest entry with a key stands in the table for all of them, so that adding one never allocates. */
typedef struct cr_entry {
    cr_link link;
    cr_key key;
    struct cr_entry *chain;
} cr_entry;

typedef struct {
    cr_entry **buckets;
    size_t mask, keys;
} cr_table;

bool cr_table_open(cr_table *table);
void cr_table_close(cr_table *table);
/* The oldest entry with that key, or NULL. */
cr_entry *cr_table_first(const cr_table *table, cr_key key);
void cr_table_append(cr_table *table, cr_entry *entry, cr_key key);
void cr_table_remove(cr_table *table, cr_entry *entry);

#endif
