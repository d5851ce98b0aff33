/* Ports, and connecting to them (MPI 4.1, sections 11.9 and 11.10.5).
 *
 * A port is a Unix socket in the abstract namespace: no network reaches it, and it goes with its process.
 * Both ends check that the other is the same user's. It carries only the leaders' introductions. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/launcher.h"
#include "mpi/environment/environment.h"

#define SECOND (1000 * CR_MILLISECOND)
#define CONNECT_SECONDS 180 /* as in MPICH */
#define PORT_FORMAT PORT_PREFIX "%016" PRIx64 "-%016" PRIx64

enum { ACCEPTING, CONNECTING }; /* the order of the sides */

uint64_t family;

/* Returns the address's length. */
static socklen_t address_of(const char *port, struct sockaddr_un *address) {
    size_t length = strnlen(port, sizeof address->sun_path - 1);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, port, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

bool open_port(char name[MPI_MAX_PORT_NAME]) {
    struct sockaddr_un address;
    uint64_t secret;
    if (!check_initialized())
        return false;
    int fd = getentropy(&secret, sizeof secret)
                 ? -1
                 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fail(MPI_ERR_PORT, "cannot open a port: %m");
    sprintf(name, PORT_FORMAT, family, secret);
    if (!bind(fd, (struct sockaddr *)&address, address_of(name, &address)) && !listen(fd, SOMAXCONN))
        return keep_descriptor(name, fd);
    fail(MPI_ERR_PORT, "cannot open a port: %m");
    close(fd);
    return false;
}

static bool check_port_name(const char *name) {
    return (name && !strncmp(name, PORT_PREFIX, strlen(PORT_PREFIX))) ||
           fail(MPI_ERR_PORT, "'%.200s' is not a name that MPI_Open_port gives", name ? name : "");
}

static int find_own_port(const char *name, bool forget) {
    if (!check_initialized() || !check_port_name(name))
        return -1;
    int fd = find_descriptor(name, forget);
    if (fd < 0)
        fail(MPI_ERR_PORT, "this process has no open port '%.200s'", name);
    return fd;
}

bool close_port(const char *name) {
    int fd = find_own_port(name, true);
    if (fd >= 0) {
        shutdown(fd, SHUT_RDWR); /* wakes a thread that is accepting */
        close(fd);
    }
    return fd >= 0;
}

/* Returns false with errno set. The socket may be a blocking one or not. */
static bool move_bytes(int fd, char *data, size_t bytes, bool sends, uint64_t deadline) {
    while (bytes) {
        ssize_t moved =
            sends ? send(fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) : recv(fd, data, bytes, MSG_DONTWAIT);
        uint64_t now = cr_now();
        if (moved > 0) {
            data += moved;
            bytes -= (size_t)moved;
        } else if (!moved || now >= deadline) {
            errno = moved ? ETIMEDOUT : ECONNRESET;
            return false;
        } else if (errno == EAGAIN || errno == EINTR) {
            int milliseconds = (int)cr_min((deadline - now) / CR_MILLISECOND + 1, INT_MAX);
            poll(&(struct pollfd){fd, sends ? POLLOUT : POLLIN, 0}, 1, milliseconds);
        } else {
            return false;
        }
    }
    return true;
}

static bool swap_over_socket(meeting *head, const void *out, size_t out_bytes, void *in, size_t in_bytes) {
    int fd = ((socket_meeting *)head)->socket;
    return (move_bytes(fd, (char *)out, out_bytes, true, CR_NEVER) &&
            move_bytes(fd, in, in_bytes, false, CR_NEVER)) ||
           fail(head->error_class, "the line to the other side broke: %m");
}

communicator *meet_over_socket(communicator *local, int leader, socket_meeting *how) {
    how->head.swap = swap_over_socket;
    how->socket = -1;
    communicator *comm = meet(local, leader, &how->head);
    if (how->socket >= 0)
        close(how->socket);
    return comm;
}

static bool is_same_user(int fd) {
    struct ucred peer;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) &&
           peer.uid == geteuid();
}

/* A caller answers a greeting of one byte. One that has given up meanwhile does not, and is skipped. */
bool accept_caller(socket_meeting *self, const char *port, int alarm) {
    int listener = find_own_port(port, false);
    bool open = listener >= 0;
    while (open && self->socket < 0) {
        struct pollfd watched[] = {{listener, POLLIN, 0}, {alarm, POLLIN, 0}};
        if (poll(watched, 2, -1) <= 0)
            continue;
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            open = watched[1].revents || watched[0].revents & POLLHUP
                       ? fail(MPI_ERR_PORT, "the port was closed")
                       : errno == EAGAIN || errno == ECONNABORTED || fail(MPI_ERR_PORT, "cannot accept: %m");
        else if (is_same_user(fd) && move_bytes(fd, "?", 1, true, CR_NEVER) &&
                 move_bytes(fd, &(char){0}, 1, false, CR_NEVER))
            self->socket = fd;
        else
            close(fd);
    }
    if (listener >= 0)
        close(listener);
    return open;
}

typedef struct {
    socket_meeting head;
    const char *port;
    MPI_Info hints;
} at_port;

static bool open_by_accepting(meeting *how) {
    at_port *self = (at_port *)how;
    return check_hints(self->hints) && accept_caller(&self->head, self->port, -1);
}

static bool read_patience(MPI_Info hints, double *seconds) {
    char value[MPI_MAX_INFO_VAL + 1], *end;
    *seconds = CONNECT_SECONDS;
    if (!get_hint(hints, "timeout", value))
        return true;
    *seconds = strtod(value, &end);
    return (end != value && !*end && *seconds >= 0 && *seconds < 1e9) ||
           fail(MPI_ERR_INFO_VALUE, "the timeout must be a number of seconds, not '%.200s'", value);
}

static bool open_by_connecting(meeting *how) {
    at_port *self = (at_port *)how;
    struct sockaddr_un address;
    double seconds;
    if (!check_hints(self->hints) || !check_port_name(self->port) || !read_patience(self->hints, &seconds))
        return false;
    int fd = self->head.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    uint64_t deadline = cr_now() + (uint64_t)(seconds * SECOND);
    bool reached = fd >= 0 && !connect(fd, (struct sockaddr *)&address, address_of(self->port, &address));
    if (reached && !is_same_user(fd))
        return fail(MPI_ERR_PORT, "the port '%.200s' is another user's", self->port);
    if (reached && move_bytes(fd, &(char){0}, 1, false, deadline) && move_bytes(fd, "!", 1, true, CR_NEVER))
        return true;
    if (errno == ETIMEDOUT)
        return fail(MPI_ERR_PORT, "nobody accepted at the port '%.200s' within %g s", self->port, seconds);
    return errno == ECONNREFUSED || errno == ECONNRESET
               ? fail(MPI_ERR_PORT, "the port '%.200s' is closed, or is on another host", self->port)
               : fail(MPI_ERR_PORT, "cannot connect to the port '%.200s': %m", self->port);
}

static communicator *meet_at_port(const char *name, communicator *local, int root, const char *port,
                                  MPI_Info hints, int order) {
    meeting head = {name, MPI_ERR_PORT, order, order == ACCEPTING ? open_by_accepting : open_by_connecting,
                    NULL};
    at_port how = {{head, -1}, port, hints};
    return meet_over_socket(local, root, &how.head);
}

bool connect_to_parent(const char *port) {
    sscanf(port, PORT_PREFIX "%16" SCNx64, &family);
    return give_handle(meet_at_port("MPI_Init", &comm_world, 0, port, MPI_INFO_NULL, CONNECTING),
                       &parent_comm);
}

API int MPI_Open_port(MPI_Info hints, char *name) {
    return RESULT(NO_HANDLE, check_hints(hints) && open_port(name));
}

API int MPI_Close_port(const char *name) {
    return RESULT(NO_HANDLE, close_port(name));
}

API int MPI_Comm_accept(const char *port, MPI_Info hints, int root, MPI_Comm handle, MPI_Comm *result) {
    communicator *comm = meet_at_port(__func__, find_intracomm(handle), root, port, hints, ACCEPTING);
    return RESULT(handle, give_comm(comm, result) && comm);
}

API int MPI_Comm_connect(const char *port, MPI_Info hints, int root, MPI_Comm handle, MPI_Comm *result) {
    communicator *comm = meet_at_port(__func__, find_intracomm(handle), root, port, hints, CONNECTING);
    return RESULT(handle, give_comm(comm, result) && comm);
}

/* The program's socket may lead anywhere, so the two ends first check that they can share memory. */
API int MPI_Comm_join(int fd, MPI_Comm *result) {
    struct {
        char boot[48];
        uint64_t user, folder;
    } own = {.user = geteuid()}, other;
    struct stat folder;
    cr_read_text(own.boot, sizeof own.boot, "/proc/sys/kernel/random/boot_id");
    own.folder = stat(CR_SHM_FOLDER, &folder) ? 0 : folder.st_dev;
    socket_meeting how = {{__func__, MPI_ERR_OTHER, 0, NULL, swap_over_socket}, fd};
    communicator *local = find_comm(MPI_COMM_SELF);
    *result = MPI_COMM_NULL;
    return RESULT(NO_HANDLE,
                  local && swap_over_socket(&how.head, &own, sizeof own, &other, sizeof other) &&
                      (!memcmp(&own, &other, sizeof own) ||
                       fail(MPI_ERR_OTHER, "the other end is not a process of this user on this host")) &&
                      give_handle(meet(local, 0, &how.head), result));
}
