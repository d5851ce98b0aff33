#include "api/directory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The sizes of the warm groups add up to at most this for each rank. From half of it, new ones replace old.
 */
#define WARM_MEMBERS 16

/* An entry's id while no group has it. A group's own is small, or has the top bit set. */
#define FREE 0
#define WARM ((uint64_t)1 << 62)
#define CHANGING (WARM + 1)

typedef struct {
    _Atomic uint64_t id;
    _Atomic uint64_t holders; /* the members that have not released it, under the id's lower half */
    _Atomic uint64_t members; /* a hash of their world ranks */
    _Atomic uint32_t size, generation;
} entry;

struct cr_directory_table {
    CR_APART _Atomic int holder; /* of the lock: a rank, counted from 1 */
    int last_replaced;
    _Atomic int warm_members;
    CR_APART _Atomic int length; /* of the part that has ever been used */
    _Atomic uint32_t swept_deaths;
    CR_APART entry entries[CR_MAX_GROUPS];
};

_Static_assert(sizeof(struct cr_directory_table) <= CR_MESSAGES_OFFSET - CR_DIRECTORY_OFFSET,
               "the table must fit");

bool cr_directory_open(cr_directory *directory, cr_engine *engine) {
    int fd = engine->job.fd;
    bool reserved = cr_reserve(fd, CR_DIRECTORY_OFFSET, offsetof(struct cr_directory_table, entries));
    *directory = (cr_directory){
        .table = reserved ? cr_map(fd, CR_DIRECTORY_OFFSET, sizeof *directory->table) : NULL,
        .job = &engine->job,
        .world_offset = cr_endpoint_arena_end(&engine->endpoint),
        .stride = cr_group_stride(&engine->machine),
    };
    return directory->table;
}

void cr_directory_close(cr_directory *directory) {
    munmap(directory->table, sizeof *directory->table);
}

uint32_t cr_directory_generation(const cr_directory *directory, int index) {
    return atomic_load_explicit(&directory->table->entries[index].generation, memory_order_relaxed);
}

/* Needs no lock: the entry that a member looks for stays until that member has released it. */
static bool find(const cr_directory *directory, uint64_t id, int *index) {
    int length = atomic_load(&directory->table->length);
    for (*index = 0; *index < length; ++*index)
        if (atomic_load_explicit(&directory->table->entries[*index].id, memory_order_acquire) == id)
            return true;
    return false;
}

static void discard(cr_directory *directory, int index) {
    entry *own = &directory->table->entries[index];
    atomic_store(&own->id, CHANGING);
    atomic_fetch_add(&own->generation, 1);
    cr_discard(directory->job->fd, cr_directory_offset(directory, index), directory->stride);
    atomic_store(&own->id, FREE);
}

/* The regions of other groups are read with pread, since they may lose their pages at any moment. */

static int32_t *read_ranks(const cr_directory *directory, int index, int size) {
    size_t bytes = (size_t)size * sizeof(int32_t);
    off_t offset = (off_t)(cr_directory_offset(directory, index) + cr_channel_ranks_offset(size));
    int32_t *ranks = malloc(bytes);
    if (ranks && pread(directory->job->fd, ranks, bytes, offset) == (ssize_t)bytes)
        return ranks;
    free(ranks);
    return NULL;
}

static bool has_closed(const cr_directory *directory, int index, int member) {
    uint32_t state = 0;
    size_t place =
        offsetof(cr_group_header, members) + (size_t)member * sizeof(cr_member) + offsetof(cr_member, state);
    return pread(directory->job->fd, &state, sizeof state,
                 (off_t)(cr_directory_offset(directory, index) + place)) > 0 &&
           (state & CR_MEMBER_CLOSED);
}

bool cr_directory_was_closed(const cr_directory *directory, uint64_t id) {
    int index, own_rank = directory->job->rank;
    if (id == CR_WORLD_ID)
        return has_closed(directory, CR_WORLD_ENTRY, own_rank);
    if (!find(directory, id, &index))
        return true;
    const entry *found = &directory->table->entries[index];
    int size = (int)found->size, member = 0;
    int32_t *ranks = read_ranks(directory, index, size);
    while (ranks && member < size && ranks[member] != own_rank)
        member++;
    bool closed = ranks && member < size && has_closed(directory, index, member);
    free(ranks);
    return closed || found->id != id;
}

/* Frees an entry that only ranks which are gone still hold. */
static void reclaim(cr_directory *directory, int index) {
    entry *own = &directory->table->entries[index];
    uint64_t id = own->id, holders = own->holders;
    uint32_t count = (uint32_t)holders, gone = 0;
    if (holders >> 32 != (uint32_t)id || !count || count > directory->job->header->departures)
        return;
    int size = (int)own->size;
    int32_t *ranks = read_ranks(directory, index, size);
    for (int member = 0; ranks && member < size; member++)
        gone += (unsigned)ranks[member] < (unsigned)directory->job->size &&
                cr_job_departure(directory->job, ranks[member]) && !has_closed(directory, index, member);
    free(ranks);
    if (gone == count && atomic_compare_exchange_strong(&own->holders, &holders, 0))
        discard(directory, index);
}

/* Returns whether any rank has died. After each death, one rank looks at all entries. */
static CR_COLD bool reclaim_after_deaths(cr_directory *directory) {
    const cr_job *job = directory->job;
    uint32_t departures = job->header->departures, deaths = 0;
    if (atomic_exchange(&directory->departures, departures) == departures)
        return directory->deaths;
    for (int rank = 0; rank < job->size; rank++)
        deaths += cr_job_departure(job, rank) == CR_FAULT_DIED;
    directory->deaths = deaths;
    if (deaths && atomic_exchange(&directory->table->swept_deaths, deaths) != deaths)
        for (int index = 0; index < directory->table->length; index++)
            reclaim(directory, index);
    return deaths;
}

static bool find_warm(const struct cr_directory_table *table, uint64_t members, int *index) {
    for (*index = 0; *index < table->length; ++*index)
        if (table->entries[*index].id == WARM && table->entries[*index].members == members)
            return true;
    return false;
}

/* They take turns, so that groups which the program no longer makes do not keep their places. */
static void discard_one_warm(cr_directory *directory) {
    struct cr_directory_table *table = directory->table;
    for (int left = table->length; left; left--) {
        int index = table->last_replaced = (table->last_replaced + 1) % table->length;
        if (table->entries[index].id == WARM) {
            atomic_fetch_sub(&table->warm_members, (int)table->entries[index].size);
            discard(directory, index);
            return;
        }
    }
}

static CR_COLD bool take_cold(cr_directory *directory, const int *world_ranks, int size, int *index,
                              cr_error *error) {
    struct cr_directory_table *table = directory->table;
    int fd = directory->job->fd;
    if (table->warm_members > WARM_MEMBERS / 2 * directory->job->size || table->length == CR_MAX_GROUPS)
        discard_one_warm(directory);
    if (!find(directory, FREE, index)) {
        if (*index == CR_MAX_GROUPS)
            return cr_fail(error, CR_ERROR_STATE,
                           "the job has %d open groups, which is the limit; close some", CR_MAX_GROUPS);
        if (!cr_reserve(fd, CR_DIRECTORY_OFFSET + (uint64_t)((char *)&table->entries[*index] - (char *)table),
                        sizeof(entry)))
            return cr_fail_for_memory(error, "a group", cr_page_bytes());
        atomic_store(&table->length, *index + 1);
    }
    size_t bytes = (size_t)size * sizeof *world_ranks;
    uint64_t offset = cr_directory_offset(directory, *index) + cr_channel_ranks_offset(size);
    atomic_store(&table->entries[*index].id, CHANGING); /* a free region must be all zeros */
    if (cr_reserve(fd, offset, bytes) && pwrite(fd, world_ranks, bytes, (off_t)offset) == (ssize_t)bytes)
        return true;
    cr_fail_for_memory(error, "a group", directory->stride);
    discard(directory, *index);
    return false;
}

static bool take_entry(cr_directory *directory, uint64_t id, const int *world_ranks, int size, int *index,
                       cr_error *error) {
    struct cr_directory_table *table = directory->table;
    uint64_t members = cr_group_id(world_ranks, size, 0);
    if (find_warm(table, members, index))
        atomic_fetch_sub(&table->warm_members, size);
    else if (!take_cold(directory, world_ranks, size, index, error))
        return false;
    entry *taken = &table->entries[*index];
    atomic_store_explicit(&taken->members, members, memory_order_relaxed);
    atomic_store_explicit(&taken->size, (uint32_t)size, memory_order_relaxed);
    atomic_store_explicit(&taken->holders, id << 32 | (uint32_t)size, memory_order_release);
    atomic_store_explicit(&taken->id, id, memory_order_release);
    return true;
}

static bool try_lock(cr_directory *directory) {
    _Atomic int *lock = &directory->table->holder;
    int holder = atomic_load_explicit(lock, memory_order_relaxed);
    return (!holder || cr_job_departure(directory->job, holder - 1)) &&
           atomic_compare_exchange_strong(lock, &holder, directory->job->rank + 1);
}

/* While a member waits for the lock, another has usually made the entry. */
bool cr_directory_acquire(cr_directory *directory, uint64_t id, const int *world_ranks, int size,
                          uint64_t timeout, int *index, cr_error *error) {
    if (!cr_job_whole(directory->job))
        reclaim_after_deaths(directory);
    uint64_t since = 0;
    for (unsigned tries = 0; !find(directory, id, index); tries++) {
        if (try_lock(directory)) {
            bool taken =
                find(directory, id, index) || take_entry(directory, id, world_ranks, size, index, error);
            atomic_store_explicit(&directory->table->holder, 0, memory_order_release);
            return taken;
        }
        cr_pause_between_tries(tries);
        if (tries < 100)
            continue;
        uint64_t now = cr_now();
        since = since ? since : now;
        if (now - since >= timeout)
            return cr_fail(error, CR_ERROR_TIMEOUT, "timed out: a rank stopped while it was making a group");
        cr_job_check_peers(directory->job, now);
    }
    return true;
}

static bool keep_warm(cr_directory *directory, cr_channel *channel) {
    _Atomic int *warm = &directory->table->warm_members;
    if (*warm + channel->size > WARM_MEMBERS * directory->job->size || !cr_channel_renew(channel))
        return false;
    atomic_fetch_add(warm, channel->size);
    return true;
}

void cr_directory_release(cr_directory *directory, int index, cr_channel *channel) {
    if (index == CR_WORLD_ENTRY)
        return;
    entry *own = &directory->table->entries[index];
    if ((uint32_t)atomic_fetch_sub(&own->holders, 1) > 1) {
        if (!cr_job_whole(directory->job) && reclaim_after_deaths(directory))
            reclaim(directory, index);
        return;
    }
    /* Before the members' states are cleared, for cr_directory_was_closed. */
    atomic_store(&own->id, CHANGING);
    if (keep_warm(directory, channel))
        atomic_store_explicit(&own->id, WARM, memory_order_release);
    else
        discard(directory, index);
}
