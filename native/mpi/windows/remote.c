/* Reading and writing a target's private memory.
 *
 * The kernel does it in a single copy. Where the system forbids that, and for many short runs, at which the
 * kernel is slow, the origin puts a request in the target's mailbox, and a thread of the target does the
 * copy. */
#include <errno.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include "mpi/datatypes/cursor.h"
#include "mpi/windows/window.h"

#define KERNEL_RUNS 256 /* in one system call */
#define KERNEL_BYTES ((size_t)1 << 30)
#define MAILBOX_RUNS 512
#define MAILBOX_BYTES ((size_t)112 << 10)
#define SHORT_RUN_BYTES 256
#define MANY_RUNS 128
#define REPLY_SPINS 500
#define LIVENESS_INTERVAL (20 * CR_MILLISECOND)
#define DEATH_DELAY (2000 * CR_MILLISECOND)

/* A target's `single_copy`. */
enum { UNTRIED, ALLOWED, DENIED };

typedef struct {
    pthread_mutex_t guard; /* held by the origin that uses it */
    _Atomic uint32_t asked, answered;
    bool writes;
    int count;
    runs list[MAILBOX_RUNS]; /* their offsets are addresses */
    char data[MAILBOX_BYTES];
} mailbox;

#ifdef __SANITIZE_THREAD__
_Atomic int window_order;
#endif

static void serve(mailbox *box) {
    char *packed = box->data;
    for (const runs *item = box->list; item < box->list + box->count; item++) {
        char *address = (char *)item->offset;
        for (size_t left = item->count; left--;
             packed += item->bytes, address = displaced(address, item->stride))
            memcpy(box->writes ? address : packed, box->writes ? packed : address, item->bytes);
    }
}

static void *serve_forever(void *argument) {
    mailbox *box = argument;
    for (uint32_t served = 0;; cr_futex_ring(&box->answered), served++) {
        while (box->asked == served)
            cr_futex_wait(&box->asked, served, CR_NEVER);
        order_memory();
        serve(box);
        order_memory();
    }
    return NULL;
}

static mailbox *start_serving(void) {
    mailbox *box = allocate_shared(sizeof *box);
    if (!box)
        return NULL;
    init_guard(&box->guard);
    pthread_t thread;
    sigset_t all, previous; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&thread, NULL, serve_forever, box);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) {
        free_shared(box);
        fail(MPI_ERR_OTHER, "cannot start a thread: %s", strerror(error));
        return NULL;
    }
    pthread_setname_np(thread, "collrt-rma"); /* by which the deadlock search knows it */
    pthread_detach(thread);
    return box;
}

bool open_mailbox(uint64_t *offset) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static mailbox *own;
    pthread_mutex_lock(&lock);
    mailbox *box = own = own ? own : start_serving();
    pthread_mutex_unlock(&lock);
    if (box)
        *offset = region_at(box, 0).offset;
    return box;
}

static bool check_present(const window *self, int rank) {
    cr_session *session = self->comm->core.session;
    int peer = session_rank_of(self, rank);
    return !cr_rank_gone(session, peer) ||
           fail(MPI_ERR_PROC_ABORTED, "rank %d, the target, %s", peer,
                cr_rank_died(session, peer) ? "has died" : "has finalized without freeing the window");
}

/* A dying process loses its memory some time before its death shows. */
bool fail_to_reach(const window *self, int rank) {
    for (uint64_t end = cr_now() + DEATH_DELAY; cr_now() < end; usleep(1000))
        if (!check_present(self, rank))
            return false;
    return fail(MPI_ERR_RMA_SHARED, "the system does not let this rank reach the memory of rank %d", rank);
}

static bool await_answer(const window *self, int rank, mailbox *box) {
    int spins = cr_oversubscribed(cr_session_machine(self->comm->core.session)) ? 0 : REPLY_SPINS;
    for (uint32_t seen; (seen = box->answered) != box->asked;) {
        if (spins-- > 0) {
            cr_relax();
            continue;
        }
        if (!check_present(self, rank))
            return false;
        cr_futex_wait(&box->answered, seen, LIVENESS_INTERVAL);
        spins = 0;
    }
    return true;
}

/* These two move the next batch of the cursor's data, and advance `*packed`. */
static bool move_by_mailbox(window *self, int rank, bool writes, char *address, cursor *at, char **packed) {
    region where = {NULL, sizeof(mailbox), self->targets[rank].mailbox};
    mailbox *box = (mailbox *)map_region(self, rank, where);
    if (!box)
        return fail_to_reach(self, rank);
    if (!take_guard(&box->guard))
        return false;
    size_t bytes = 0;
    int count = 0;
    for (runs *item = box->list;
         count < MAILBOX_RUNS && bytes < MAILBOX_BYTES && next_runs(at, MAILBOX_BYTES - bytes, item);
         item++, count++) {
        item->offset = (MPI_Aint)displaced(address, item->offset);
        bytes += item->bytes * item->count;
    }
    box->count = count;
    if ((box->writes = writes))
        memcpy(box->data, *packed, bytes);
    cr_futex_ring(&box->asked);
    bool answered = await_answer(self, rank, box);
    if (answered && !writes)
        memcpy(*packed, box->data, bytes);
    pthread_mutex_unlock(&box->guard);
    *packed += bytes;
    return answered;
}

/* If the system refuses, it notes that and moves nothing. */
static bool move_by_kernel(window *self, int rank, bool writes, char *address, cursor *at, char **packed) {
    target *peer = &self->targets[rank];
    struct iovec local = {*packed, 0}, remote[KERNEL_RUNS];
    size_t count = 0, bytes;
    for (MPI_Aint offset; count < KERNEL_RUNS && local.iov_len < KERNEL_BYTES &&
                          next_run(at, KERNEL_BYTES - local.iov_len, &offset, &bytes);
         local.iov_len += bytes)
        remote[count++] = (struct iovec){displaced(address, offset), bytes};
    ssize_t moved = (writes ? process_vm_writev : process_vm_readv)(peer->pid, &local, 1, remote, count, 0);
    if (moved == (ssize_t)local.iov_len)
        *packed += moved;
    else if (moved < 0 && errno != EFAULT)
        peer->single_copy = DENIED;
    else
        return fail(MPI_ERR_BUFFER,
                    "the buffer, or the window's memory on rank %d, cannot be %s; was it freed?", rank,
                    writes ? "written" : "read");
    return true;
}

static bool kernel_may_copy(window *self, int rank) {
    target *peer = &self->targets[rank];
    if (peer->single_copy == UNTRIED) {
        bool works = cr_rank_allows_single_copy(self->comm->core.session, session_rank_of(self, rank));
        peer->single_copy = works ? ALLOWED : DENIED;
    }
    return peer->single_copy == ALLOWED;
}

static bool has_many_short_runs(cursor at) {
    size_t count = 0, bytes = 0;
    for (runs next; count < MANY_RUNS && next_runs(&at, SIZE_MAX, &next); count += next.count)
        bytes += next.count * next.bytes;
    return count >= MANY_RUNS && bytes / count < SHORT_RUN_BYTES;
}

bool move_remote(window *self, int rank, bool writes, const buffer *data, size_t first, size_t bytes,
                 char *packed) {
    cursor at;
    open_cursor(&at, data->type, first, bytes);
    bool by_kernel = (is_contiguous(data) || !has_many_short_runs(at)) && kernel_may_copy(self, rank);
    for (char *next = packed, *end = packed + bytes; next < end;) {
        if (!check_present(self, rank) ||
            !(by_kernel ? move_by_kernel : move_by_mailbox)(self, rank, writes, data->address, &at, &next))
            return false;
        if (by_kernel && self->targets[rank].single_copy == DENIED) {
            by_kernel = false;
            open_cursor(&at, data->type, first + (size_t)(next - packed), (size_t)(end - next));
        }
    }
    return true;
}
