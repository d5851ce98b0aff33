#include "shm/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int above_standard_descriptors(int fd) {
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), error = errno;
    close(fd);
    errno = error;
    return moved;
}

int cr_create_file(const char *label) {
    int fd = above_standard_descriptors(memfd_create(label, MFD_CLOEXEC));
    if (fd >= 0)
        fchmod(fd, 0600);
    return fd;
}

int cr_open_file(const char *path, int flags) {
    return above_standard_descriptors(open(path, flags | O_CLOEXEC, 0600));
}

void cr_file_address(int fd, char address[CR_ADDRESS_BYTES]) {
    struct stat status = {0};
    fstat(fd, &status);
    snprintf(address, CR_ADDRESS_BYTES, "%d:%d:%ju:%ju", getpid(), fd, (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
}

int cr_open_address(const char *address, int flags) {
    int pid, fd;
    uintmax_t device, inode;
    char path[64];
    struct stat status;
    if (sscanf(address, "%d:%d:%ju:%ju", &pid, &fd, &device, &inode) == 4) {
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
        /* In another pid namespace that path names an unrelated file. */
        if (!stat(path, &status) && status.st_dev == device && status.st_ino == inode)
            return cr_open_file(path, flags);
    }
    errno = ENOENT;
    return -1;
}

size_t cr_read_text(char *text, size_t bytes, const char *path_format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    size_t length = 0;
    int fd = cr_open_file(path, O_RDONLY);
    if (fd >= 0) {
        for (ssize_t got; (got = read(fd, text + length, bytes - 1 - length)) > 0;)
            length += (size_t)got;
        close(fd);
    }
    text[length] = '\0';
    return length;
}

static struct flock lock_on(short type, size_t start, size_t bytes) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)start, .l_len = (off_t)bytes};
}

bool cr_set_lock(int fd, short type, size_t start, size_t bytes) {
    struct flock lock = lock_on(type, start, bytes);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool cr_unlocked(int fd, size_t start, size_t bytes) {
    struct flock lock = lock_on(F_WRLCK, start, bytes);
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}
