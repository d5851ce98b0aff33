/* Reaching a peer's arrays without the rings: by mapping its heap, or through the kernel. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "shm/files.h"
#include "shm/job.h"

/* Another thread may still use an outgrown window, so it stays mapped; doubling bounds the waste. */
struct cr_window {
    char *base;
    size_t bytes;
    cr_window *outgrown;
};

static char *map_heap(const cr_rank_record *peer, size_t bytes) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", peer->pid, peer->heap_fd);
    /* In another pid namespace that path names an unrelated file. */
    if (stat(path, &status) || status.st_ino != peer->heap_inode || !S_ISREG(status.st_mode) ||
        status.st_nlink)
        return NULL;
    int fd = cr_open_file(path, O_RDWR);
    if (fd < 0)
        return NULL;
    char *base = cr_map(fd, 0, bytes);
    close(fd);
    return base;
}

char *cr_job_map_heap(cr_job *job, int rank, size_t bytes) {
    cr_window *newest = atomic_load_explicit(&job->windows[rank], memory_order_acquire);
    for (cr_window *window = newest; window; window = window->outgrown)
        if (window->bytes >= bytes)
            return window->base;

    cr_window *window = malloc(sizeof *window);
    if (!window)
        return NULL;
    *window = (cr_window){.bytes = 32 * CR_HUGE_PAGE, .outgrown = newest};
    while (window->bytes < bytes)
        window->bytes *= 2;
    window->base = map_heap(&job->header->ranks[rank], window->bytes);
    if (!window->base) {
        free(window);
        return NULL;
    }
    while (!atomic_compare_exchange_weak(&job->windows[rank], &window->outgrown, window)) {
    }
    return window->base;
}

void cr_job_unmap_heaps(cr_job *job) {
    for (int rank = 0; rank < job->size; rank++) {
        for (cr_window *window = job->windows[rank], *next; window; window = next) {
            next = window->outgrown;
            munmap(window->base, window->bytes);
            free(window);
        }
    }
}

bool cr_job_read_process(const cr_job *job, int rank, char *target, uint64_t address, size_t bytes) {
    /* The token comes along in the same call, so a pid that was reused or is foreign cannot pass. */
    const cr_rank_record *peer = &job->header->ranks[rank];
    uint64_t token = 0;
    struct iovec local[] = {{&token, sizeof token}, {target, bytes}};
    struct iovec remote[] = {{(void *)(uintptr_t)peer->token_address, sizeof token},
                             {(void *)(uintptr_t)address, bytes}};
    return process_vm_readv(peer->pid, local, 2, remote, 2, 0) == (ssize_t)(sizeof token + bytes) &&
           token == peer->token;
}

bool cr_job_write_process(const cr_job *job, int rank, char *source, uint64_t address, size_t bytes) {
    struct iovec local = {source, bytes}, remote = {(void *)(uintptr_t)address, bytes};
    return cr_job_read_process(job, rank, NULL, 0, 0) && /* is the pid still that rank's? */
           process_vm_writev(job->header->ranks[rank].pid, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}
