#include "tests/interpose.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "engine/queue.h"
#include "tests/require.h"

#define FILE_BYTES ((size_t)256 << 20) /* larger windows are slow under sanitizers and qemu */
#define MAX_FILES 128
#define PATIENCE (20000 * CR_MILLISECOND)

void *__real_mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *address, size_t bytes);
ssize_t __real_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count, unsigned long flags);
void __real_cr_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t nanoseconds);
bool __real_cr_reserve(int fd, uint64_t offset, size_t bytes);

_Atomic int process_reads, long_sleeps, failing_reservations;
_Atomic bool writes_denied;

static bool ticks;
static int first_denied_read;
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static int file_count;
static struct {
    ino_t inode;
    char *base;
} files[MAX_FILES];

/* Relaxed, or ThreadSanitizer would take the counting for synchronisation between the ranks. */
static int count(_Atomic int *counter) {
    return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed) + 1;
}

void interpose_begin(bool ticking, int read_limit) {
    ticks = ticking;
    first_denied_read = read_limit;
    process_reads = long_sleeps = failing_reservations = 0;
    writes_denied = false;
}

void interpose_end(void) {
    while (file_count)
        __real_munmap(files[--file_count].base, FILE_BYTES);
}

static char *whole_file(int fd) {
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0);
    pthread_mutex_lock(&files_lock);
    int index = 0;
    while (index < file_count && files[index].inode != status.st_ino)
        index++;
    if (index == file_count) {
        REQUIRE(file_count++ < MAX_FILES);
        files[index].inode = status.st_ino;
        files[index].base = __real_mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        REQUIRE(files[index].base != MAP_FAILED);
    }
    char *base = files[index].base;
    pthread_mutex_unlock(&files_lock);
    return base;
}

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset) {
    if (fd < 0 || (size_t)offset + bytes > FILE_BYTES) { /* an anonymous one only looks for an address */
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return WATCHING_RACES ? whole_file(fd) + offset
                          : __real_mmap(address, bytes, protection, flags, fd, offset);
}

int __wrap_munmap(void *address, size_t bytes) {
    return WATCHING_RACES ? 0 : __real_munmap(address, bytes);
}

static ssize_t watched_copy(const struct iovec *to, unsigned long to_count, const struct iovec *from,
                            unsigned long from_count) {
    size_t bytes = 0;
    for (unsigned long index = 0; index < to_count; bytes += to[index++].iov_len) {
        REQUIRE(to_count == from_count && to[index].iov_len == from[index].iov_len);
        if (to[index].iov_len) /* an empty one may have no address */
            memcpy(to[index].iov_base, from[index].iov_base, to[index].iov_len);
    }
    return (ssize_t)bytes;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count, unsigned long flags) {
    if (count(&process_reads) >= first_denied_read && first_denied_read) {
        errno = EPERM;
        return -1;
    }
    if (!WATCHING_RACES)
        return __real_process_vm_readv(pid, local, local_count, remote, remote_count, flags);
    return watched_copy(local, local_count, remote, remote_count);
}

/* Takes the place of the C library's. */
ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                          const struct iovec *remote, unsigned long remote_count, unsigned long flags) {
    if (atomic_load_explicit(&writes_denied, memory_order_relaxed)) {
        errno = EPERM;
        return -1;
    }
    if (!WATCHING_RACES)
        return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
    return watched_copy(remote, remote_count, local, local_count);
}

void __wrap_cr_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t nanoseconds) {
    if (ticks || nanoseconds < CR_TICK || nanoseconds == CR_NEVER) {
        __real_cr_futex_wait(word, seen, nanoseconds);
        return;
    }
    count(&long_sleeps);
    uint64_t start = cr_now();
    __real_cr_futex_wait(word, seen, PATIENCE);
    if (cr_now() - start >= PATIENCE)
        fail("a sleeper was never woken");
}

bool __wrap_cr_reserve(int fd, uint64_t offset, size_t bytes) {
    if (atomic_load_explicit(&failing_reservations, memory_order_relaxed) <= 0)
        return __real_cr_reserve(fd, offset, bytes);
    failing_reservations--;
    errno = ENOSPC;
    return false;
}
