/* The system calls on an open file, and their errors. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "mpi/files/file.h"

static int class_of(int number) {
    switch (number) {
    case ENOENT:
        return MPI_ERR_NO_SUCH_FILE;
    case EEXIST:
        return MPI_ERR_FILE_EXISTS;
    case EACCES:
    case EPERM:
        return MPI_ERR_ACCESS;
    case EROFS:
        return MPI_ERR_READ_ONLY;
    case ENOSPC:
        return MPI_ERR_NO_SPACE;
    case EDQUOT:
        return MPI_ERR_QUOTA;
    case EBUSY:
    case ETXTBSY:
        return MPI_ERR_FILE_IN_USE;
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ESPIPE:
        return MPI_ERR_BAD_FILE;
    default:
        return MPI_ERR_IO;
    }
}

bool fail_on_path(const char *act, const char *path) {
    int number = errno;
    char text[128];
    /* A long path loses its start, so that the reason still fits. */
    size_t length = strlen(path), hidden = length > 300 ? length - 300 : 0;
    return fail(class_of(number), "cannot %s %s%s: %s", act, hidden ? "..." : "", path + hidden,
                strerror_r(number, text, sizeof text));
}

bool write_fully(file *self, const char *data, size_t bytes, MPI_Offset offset) {
    atomic_store_explicit(&self->unsynced, true, memory_order_relaxed);
    for (size_t done = 0; done < bytes;) {
        ssize_t written = pwrite(self->descriptor, data + done, bytes - done, offset + (MPI_Offset)done);
        if (!written)
            errno = ENOSPC;
        if (written > 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return fail_on_path("write to", self->path);
    }
    return true;
}

bool read_fully(const file *self, char *data, size_t *bytes, MPI_Offset offset) {
    for (size_t done = 0; done < *bytes;) {
        ssize_t got = pread(self->descriptor, data + done, *bytes - done, offset + (MPI_Offset)done);
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            *bytes = done;
        else if (errno != EINTR)
            return fail_on_path("read", self->path);
    }
    return true;
}

bool find_size(const file *self, MPI_Offset *size) {
    return (*size = lseek(self->descriptor, 0, SEEK_END)) >= 0 || fail_on_path("seek in", self->path);
}

/* Our locks lie OFFSET_LIMIT above the bytes that they stand for. They are held only during one access, so
 * they are worth waiting for. A lock that starts lower is somebody else's, and may be held for ever. */
static bool take_lock(int descriptor, struct flock wanted) {
    if (!fcntl(descriptor, F_OFD_SETLK, &wanted))
        return true;
    struct flock holder = wanted;
    if (errno != EAGAIN || fcntl(descriptor, F_OFD_GETLK, &holder))
        return false;
    if (holder.l_type != F_UNLCK && holder.l_start < OFFSET_LIMIT) {
        errno = EBUSY;
        return false;
    }
    return !TEMP_FAILURE_RETRY(fcntl(descriptor, F_OFD_SETLKW, &wanted));
}

bool lock_range(file *self, MPI_Offset low, MPI_Offset high, bool writing) {
    /* The system does not keep apart threads that share a descriptor. */
    pthread_mutex_lock(&self->range_lock);
    struct flock wanted = {
        .l_type = writing ? F_WRLCK : F_RDLCK, .l_start = OFFSET_LIMIT + low, .l_len = high - low};
    if (take_lock(self->descriptor, wanted))
        return true;
    pthread_mutex_unlock(&self->range_lock);
    return false;
}

void unlock_range(file *self) {
    fcntl(self->descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    pthread_mutex_unlock(&self->range_lock);
}
