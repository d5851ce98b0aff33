/* Collective reads and writes.
 *
 * Where the ranks' short runs interleave, each would sieve the same bytes. So they go through the file in
 * cycles instead: each of the first ranks takes one window, and trades its runs with the ranks that want
 * them. All other data moves as in an independent call. */
#include "mpi/files/access.h"
#include "mpi/requests/transfer.h"

#define MAX_WINDOWS 32         /* in a cycle, which bounds a rank's memory */
#define MIN_WINDOW_BYTES 65536 /* less is not worth a trade */
#define MAX_SPARSENESS 8       /* bytes of the file for each byte of data */

enum { LOW, HIGH, BYTES }; /* the values of a report: what a rank still has to trade */

/* What goes from one rank to another in a cycle, in bytes. */
typedef struct {
    size_t runs, data;
} parcel;

typedef struct {
    file_access *access;
    size_t done, window_bytes;
    int size, windows;
    parcel *offered, *taken; /* to each rank's window, and from each rank to this one's */
    area runs, data;         /* of this rank's window */
} cycles;

static bool has_short_runs(const file_access *self) {
    const datatype *layout = self->file->view.layout;
    return self->data.bytes && self->ascending && !self->file->atomic &&
           (size_t)(self->high - self->low) > self->data.bytes &&
           layout->size / (layout->gaps + 1) <= CALL_BYTES;
}

static report left_to_trade(const file_access *self, size_t done) {
    if (done == self->data.bytes)
        return (report){0};
    return (report){.values = {offset_at(&self->file->view, self->position + (MPI_Offset)done), self->high,
                               (MPI_Offset)(self->data.bytes - done)}};
}

/* The range that the reports cover, and the sums of their own ranges and of their data. */
typedef struct {
    MPI_Offset low, high;
    double spans, bytes;
} totals;

static totals add_up(const file *self) {
    totals sum = {.low = OFFSET_LIMIT};
    for (const report *item = self->reports; item < self->reports + self->comm->local.size; item++) {
        if (!item->values[BYTES])
            continue;
        sum.low = item->values[LOW] < sum.low ? item->values[LOW] : sum.low;
        sum.high = item->values[HIGH] > sum.high ? item->values[HIGH] : sum.high;
        sum.spans += (double)(item->values[HIGH] - item->values[LOW]);
        sum.bytes += (double)item->values[BYTES];
    }
    return sum;
}

static bool is_worth_trading(totals sum) {
    double span = (double)(sum.high - sum.low);
    return span >= MIN_WINDOW_BYTES && sum.spans > 1.5 * span && sum.bytes * MAX_SPARSENESS >= span;
}

typedef enum { PARCELS, RUNS, DATA } cargo;

static void point_spans(cr_span *spans, int size, char *data, const parcel *parcels, cargo what) {
    for (int rank = 0; rank < size; data = displaced(data, (MPI_Aint)spans[rank++].bytes)) {
        size_t bytes = what == PARCELS ? sizeof(parcel)
                       : what == RUNS  ? parcels[rank].runs
                                       : parcels[rank].data;
        spans[rank] = (cr_span){.data = bytes ? data : NULL, .bytes = bytes};
    }
}

/* An all-to-all between each rank's own `part` and the windows. */
static bool trade(cycles *self, cargo what, void *part, void *window, bool to_windows) {
    transfer call;
    begin_op(begin(&call, self->access->file->comm, self->access->name, NULL), CR_ALL_TO_ALL, self->size,
             self->size);
    point_spans(to_windows ? call.op.send : call.op.recv, self->size, part, self->offered, what);
    point_spans(to_windows ? call.op.recv : call.op.send, self->size, window, self->taken, what);
    return run(&call, seal(&call, 2 * self->size), NULL);
}

/* Lists this rank's runs in each window from `low` on, and gives the size of their data. */
static bool offer(cycles *self, MPI_Offset low, size_t *bytes) {
    file_access *access = self->access;
    access->list.count = *bytes = 0;
    for (int rank = 0; rank < self->windows; rank++) {
        size_t first = self->done + *bytes, listed = access->list.count;
        low += (MPI_Offset)self->window_bytes;
        size_t part = bytes_before(&access->file->view, access->position + (MPI_Offset)first,
                                   access->data.bytes - first, low);
        if (!list_runs(access, first, part))
            return false;
        self->offered[rank] = (parcel){(access->list.count - listed) * sizeof(runs), part};
        *bytes += part;
    }
    return true;
}

/* False if the ranks have failed together. A failure of this rank alone clears `*moved`. */
static bool run_cycle(cycles *self, MPI_Offset low, bool *moved) {
    file_access *access = self->access;
    size_t bytes;
    char *part = offer(self, low, &bytes) ? open_part(access, self->done, bytes) : NULL;
    if (!trade(self, PARCELS, self->offered, self->taken, true))
        return false;
    parcel sum = {0};
    for (int rank = 0; rank < self->size; rank++)
        sum = (parcel){sum.runs + self->taken[rank].runs, sum.data + self->taken[rank].data};
    bool ready = part && reserve(&self->runs, sum.runs) && reserve(&self->data, sum.data);
    if (!agree(access->file, access->name, ready) ||
        !trade(self, RUNS, access->list.items, self->runs.data, true) ||
        (access->writing && !trade(self, DATA, part, self->data.data, true)))
        return false;
    *moved = move_runs(access, (const runs *)self->runs.data, sum.runs / sizeof(runs), self->data.data);
    if (!*moved && !access->writing)
        memset(self->data.data, 0, sum.data);
    if (!access->writing && !trade(self, DATA, part, self->data.data, false))
        return false;
    close_part(access, self->done, bytes);
    self->done += bytes;
    return true;
}

/* A rank without `short_runs` has moved its own data, and only serves its window. */
static bool run_cycles(file_access *access, totals sum, bool short_runs, bool moved) {
    file *owner = access->file;
    cycles self = {.access = access, .size = owner->comm->local.size};
    self.windows = self.size < MAX_WINDOWS ? self.size : MAX_WINDOWS;
    size_t share = (size_t)(sum.high - sum.low) / (size_t)self.windows + 1;
    self.window_bytes = cr_min(cr_round_up(share, MIN_WINDOW_BYTES), WINDOW_BYTES);
    moved = moved && (self.offered = allocate(2 * (size_t)self.size, sizeof(parcel))) &&
            (!short_runs || stop_at_end(access));
    self.taken = self.offered ? self.offered + self.size : NULL;
    self.done = short_runs ? 0 : access->data.bytes;
    bool agreed;
    while ((agreed = share_report(owner, access->name, moved, left_to_trade(access, self.done))) &&
           (sum = add_up(owner)).bytes)
        if (!(agreed = run_cycle(&self, sum.low - sum.low % 4096, &moved)))
            break;
    free(self.offered);
    free(self.runs.data);
    free(self.data.data);
    return agreed;
}

/* The first round also orders the call after every rank's earlier ones, as programs made for MPICH assume. */
bool move_together(file_access *self, bool valid) {
    bool short_runs = valid && has_short_runs(self);
    if (!share_report(self->file, self->name, valid, short_runs ? left_to_trade(self, 0) : (report){0}))
        return false;
    totals sum = add_up(self->file);
    return is_worth_trading(sum) ? run_cycles(self, sum, short_runs, short_runs || move_alone(self))
                                 : agree(self->file, self->name, move_alone(self));
}
