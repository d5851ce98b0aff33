#include "api/directory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/files.h"

#define FREE 0

typedef struct {
    _Atomic uint64_t id;
    _Atomic uint64_t members; /* that have not closed the group yet */
} entry;

struct cr_directory_table {
    _Atomic int length; /* of the part that has ever been used */
    entry entries[CR_MAX_GROUPS];
};

_Static_assert(sizeof(struct cr_directory_table) <= CR_DIRECTORY_BYTES, "the table must fit");

bool cr_directory_open(cr_directory *directory, const cr_engine *engine) {
    int fd = engine->job.fd;
    *directory = (cr_directory){
        .table = cr_reserve(fd, 0, sizeof(int)) ? cr_map(fd, 0, CR_DIRECTORY_BYTES) : NULL,
        .fd = fd,
        .world_offset = cr_endpoint_arena_end(&engine->endpoint),
        .stride = cr_group_stride(&engine->machine),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return directory->table;
}

void cr_directory_close(cr_directory *directory) {
    munmap(directory->table, CR_DIRECTORY_BYTES);
}

/* Needs no lock: the entry that a member looks for stays until that member has closed the group. */
static bool find(const cr_directory *directory, uint64_t id, int *index) {
    int length = atomic_load(&directory->table->length);
    for (*index = 0; *index < length; ++*index)
        if (atomic_load_explicit(&directory->table->entries[*index].id, memory_order_acquire) == id)
            return true;
    return false;
}

static bool take_entry(cr_directory *directory, uint64_t id, int members, int *index, cr_error *error) {
    struct cr_directory_table *table = directory->table;
    if (!find(directory, FREE, index)) {
        if (*index == CR_MAX_GROUPS)
            return cr_fail(error, CR_ERROR_STATE,
                           "the job has %d open groups, which is the limit; close some", CR_MAX_GROUPS);
        if (!cr_reserve(directory->fd, (uint64_t)((char *)&table->entries[*index] - (char *)table),
                        sizeof(entry)))
            return cr_fail_for_memory(error, "a group", cr_page_bytes());
        atomic_store(&table->length, *index + 1);
    }
    atomic_store(&table->entries[*index].members, (uint64_t)members);
    atomic_store(&table->entries[*index].id, id);
    return true;
}

/* Polls, since a blocking lock could not time out on a holder that is stopped. While a member waits, another
 * has usually made the entry. */
bool cr_directory_acquire(cr_directory *directory, uint64_t id, int members, uint64_t timeout, int *index,
                          cr_error *error) {
    uint64_t deadline = cr_deadline_after(timeout);
    for (useconds_t pause = 20; !find(directory, id, index); pause = (useconds_t)cr_min(2 * pause, 5000)) {
        pthread_mutex_lock(&directory->lock);
        bool locked = cr_set_lock(directory->fd, F_WRLCK, CR_GUARD_BYTE, 1);
        bool taken =
            locked && (find(directory, id, index) || take_entry(directory, id, members, index, error));
        if (locked)
            cr_set_lock(directory->fd, F_UNLCK, CR_GUARD_BYTE, 1);
        pthread_mutex_unlock(&directory->lock);
        if (locked)
            return taken;
        if (cr_now() >= deadline)
            return cr_fail(error, CR_ERROR_TIMEOUT, "timed out: a rank stopped while it was making a group");
        usleep(pause);
    }
    return true;
}

void cr_directory_release(cr_directory *directory, int index) {
    if (index == CR_WORLD_ENTRY || atomic_fetch_sub(&directory->table->entries[index].members, 1) > 1)
        return;
    cr_discard(directory->fd, cr_directory_offset(directory, index), directory->stride);
    atomic_store(&directory->table->entries[index].id, FREE);
}
