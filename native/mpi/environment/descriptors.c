/* The descriptors that tell other processes that this one lives: ports, published names and the lines to
 * spawned jobs. A forked child's copies would keep them open after this process has closed them. */
#include <fcntl.h>
#include <unistd.h>

#include "mpi/environment/environment.h"

typedef struct kept {
    _Atomic(struct kept *) next;
    int fd;
    char name[];
} kept;

static _Atomic(kept *) newest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool keep_descriptor(const char *name, int fd) {
    kept *item = allocate(1, sizeof *item + strlen(name) + 1);
    if (!item) {
        close(fd);
        return false;
    }
    item->fd = fd;
    strcpy(item->name, name);
    pthread_mutex_lock(&lock);
    item->next = newest;
    newest = item;
    pthread_mutex_unlock(&lock);
    return true;
}

static int take_out(_Atomic(kept *) *link) {
    kept *item = *link;
    int fd = item->fd;
    *link = item->next;
    free(item);
    return fd;
}

int find_descriptor(const char *name, bool forget) {
    pthread_mutex_lock(&lock);
    _Atomic(kept *) *link = &newest;
    while (*link && strcmp((*link)->name, name))
        link = &(*link)->next;
    int fd = !*link ? -1 : forget ? take_out(link) : fcntl((*link)->fd, F_DUPFD_CLOEXEC, 3);
    pthread_mutex_unlock(&lock);
    return fd;
}

bool close_descriptors(const char *prefix) {
    bool any = false;
    pthread_mutex_lock(&lock);
    for (_Atomic(kept *) *link = &newest; *link;) {
        if (strncmp((*link)->name, prefix, strlen(prefix)))
            link = &(*link)->next;
        else
            any |= !close(take_out(link));
    }
    pthread_mutex_unlock(&lock);
    return any;
}

/* Another thread may have held the lock, but the list is whole at every moment. */
void close_descriptors_after_fork(void) {
    while (newest)
        close(take_out(&newest));
}
