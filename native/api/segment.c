#include "api/segment.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/files.h"

#define OPEN_FLAGS (O_RDWR | O_NOFOLLOW | O_NONBLOCK)

int cr_segment_prefix(char path[CR_SEGMENT_PATH_BYTES]) {
    return snprintf(path, CR_SEGMENT_PATH_BYTES, CR_SHM_FOLDER "/collrt-%u-", geteuid());
}

void cr_segment_path(const cr_placement *placement, cr_binding binding, char path[CR_SEGMENT_PATH_BYTES]) {
    int length = cr_segment_prefix(path);
    snprintf(path + length, (size_t)(CR_SEGMENT_PATH_BYTES - length), "%016" PRIx64 "%016" PRIx64,
             placement->job[0], placement->job[1] + binding);
}

/* A second name would make it some other file of this user's, which joining would overwrite. */
static bool is_private(const struct stat *status) {
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 077) &&
           status->st_nlink <= 1;
}

static void refuse(const char *path, cr_error *error) {
    errno = EACCES;
    cr_fail(error, CR_ERROR_SYSTEM, "%s is not this user's alone; remove it or join under another name",
            path);
}

int cr_segment_open(const char *path, cr_error *error) {
    struct stat status;
    if (lstat(path, &status) == 0 && !is_private(&status)) {
        refuse(path, error);
        return -1;
    }
    int fd = cr_open_file(path, OPEN_FLAGS | O_CREAT);
    if (fd < 0 && errno == ENOENT) {
        cr_fail(error, CR_ERROR_SYSTEM, "ranks meet in " CR_SHM_FOLDER ", which does not exist");
    } else if (fd < 0) {
        cr_fail(error, CR_ERROR_SYSTEM, "ranks meet in " CR_SHM_FOLDER ", which takes no new file: %m");
    } else if (fstat(fd, &status) || !is_private(&status)) {
        close(fd);
        refuse(path, error);
        return -1;
    }
    return fd;
}

bool cr_segment_linked(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink;
}

void cr_segment_remove_if_unused(const char *path) {
    struct stat status;
    int fd = cr_open_file(path, OPEN_FLAGS);
    if (fd < 0)
        return;
    /* The lock runs to the end of the file, over the ranks' bytes too. */
    if (cr_set_lock(fd, F_WRLCK, CR_GUARD_BYTE, 0) && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
        status.st_nlink)
        unlink(path);
    close(fd);
}

void cr_segment_sweep(void) {
    char prefix[CR_SEGMENT_PATH_BYTES], path[PATH_MAX];
    size_t length = (size_t)cr_segment_prefix(prefix);
    DIR *folder = opendir(CR_SHM_FOLDER);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        snprintf(path, sizeof path, CR_SHM_FOLDER "/%s", entry->d_name);
        if (!strncmp(path, prefix, length))
            cr_segment_remove_if_unused(path);
    }
    closedir(folder);
}
