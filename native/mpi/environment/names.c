/* Publishing a port under the name of a service (MPI 4.1, section 11.9.4).
 *
 * A name is a private file beside the segments in which ranks meet, and counts while its publisher holds a
 * lock on it. It is published for the publisher's family of jobs and, unless another has it, for all of the
 * user's jobs. So jobs that run side by side may use the same name. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/launcher.h"
#include "mpi/environment/environment.h"

#define PUBLISHED_BYTE (CR_GUARD_BYTE + 1) /* locked once the port has been written */
#define SUFFIX ".name"                     /* tells collrt-status that it is no job */
#define ATTEMPTS 20                        /* a launcher that sweeps stale files holds one for a moment */

enum { FOR_FAMILY, FOR_USER, SCOPES };

static bool find_paths(const char *service, MPI_Info hints, char paths[SCOPES][CR_SEGMENT_PATH_BYTES]) {
    if (!check_initialized() || !check_hints(hints) ||
        !((service && *service) || fail(MPI_ERR_ARG, "the name of the service is empty")))
        return false;
    for (int scope = 0; scope < SCOPES; scope++) {
        cr_placement place = cr_named_placement(service, strlen(service), 0, 1);
        place.job[0] = cr_mix(place.job[0], scope == FOR_FAMILY ? family : 0);
        cr_segment_path(&place, CR_BINDING_MPI, paths[scope]);
        strcpy(strchr(paths[scope], '\0') - strlen(SUFFIX), SUFFIX);
    }
    return true;
}

static bool publish(const char *path, const char *service, const char *port) {
    cr_error error;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++, usleep(1000)) {
        int fd = cr_segment_open(path, &error);
        if (fd < 0)
            return fail_from_core(&error);
        bool own = cr_set_lock(fd, F_WRLCK, CR_GUARD_BYTE, 1) && cr_segment_linked(fd);
        if (own && pwrite(fd, port, strlen(port) + 1, 0) > 0 && cr_set_lock(fd, F_WRLCK, PUBLISHED_BYTE, 1))
            return keep_descriptor(path, fd);
        if (own)
            fail(MPI_ERR_OTHER, "cannot write to %s: %m", path);
        close(fd);
        if (own)
            return false;
    }
    return fail(MPI_ERR_SERVICE, "the service '%.200s' has been published already", service);
}

static bool look_up(const char *path, char port[MPI_MAX_PORT_NAME]) {
    struct stat status;
    char text[MPI_MAX_PORT_NAME] = {0};
    int fd = cr_open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool found = !fstat(fd, &status) && status.st_uid == geteuid() && !cr_unlocked(fd, PUBLISHED_BYTE, 1) &&
                 pread(fd, text, sizeof text - 1, 0) > 0;
    close(fd);
    return found && strcpy(port, text);
}

static bool unpublish(const char *path) {
    int fd = find_descriptor(path, true);
    if (fd >= 0) {
        unlink(path);
        close(fd);
    }
    return fd >= 0;
}

API int MPI_Publish_name(const char *service, MPI_Info hints, const char *port) {
    char paths[SCOPES][CR_SEGMENT_PATH_BYTES];
    bool published = find_paths(service, hints, paths) &&
                     ((port && strlen(port) < MPI_MAX_PORT_NAME) ||
                      fail(MPI_ERR_PORT, "a port's name has at most %d characters", MPI_MAX_PORT_NAME - 1)) &&
                     publish(paths[FOR_FAMILY], service, port);
    if (published)
        publish(paths[FOR_USER], service, port);
    return RESULT(NO_HANDLE, published);
}

API int MPI_Lookup_name(const char *service, MPI_Info hints, char *port) {
    char paths[SCOPES][CR_SEGMENT_PATH_BYTES];
    return RESULT(NO_HANDLE, find_paths(service, hints, paths) &&
                                 (look_up(paths[FOR_FAMILY], port) || look_up(paths[FOR_USER], port) ||
                                  fail(MPI_ERR_NAME, "no running process of this user has published '%.200s'",
                                       service)));
}

API int MPI_Unpublish_name(const char *service, MPI_Info hints, UNUSED const char *port) {
    char paths[SCOPES][CR_SEGMENT_PATH_BYTES];
    if (!find_paths(service, hints, paths))
        return RAISE(NO_HANDLE);
    unpublish(paths[FOR_USER]);
    return RESULT(NO_HANDLE, unpublish(paths[FOR_FAMILY]) ||
                                 fail(MPI_ERR_SERVICE, "this process has not published '%.200s'", service));
}
