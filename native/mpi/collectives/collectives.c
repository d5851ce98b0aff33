/* The collectives that only move data (MPI 4.1, sections 6.3 to 6.8 and 8.6).
 *
 * Across an intercommunicator, each is an all-to-all in which most pieces are empty. */
#include "mpi/collectives/collective.h"

static inline bool place_piece(transfer *self, cr_span *span, const layout *from, int index, int access) {
    buffer piece;
    return open_piece(&piece, from, index) && place(self, span, &piece, access);
}

/* A piece for every rank of the remote side, but for `skipped`. */
static bool place_pieces(transfer *self, cr_span *spans, const layout *from, int access, int skipped) {
    side peers = self->comm->remote;
    spans += peers.first;
    for (int peer = 0; peer < peers.size; peer++) {
        if (peer && from->shape == SAME_FOR_ALL)
            spans[peer] = spans[0];
        else if (peer != skipped && !place_piece(self, &spans[peer], from, peer, access))
            return false;
    }
    return true;
}

#define NOBODY (-1)

/* The standard forbids one buffer for both sides, but programs pass it and mean MPI_IN_PLACE. */
static int copy_if_aliased(const layout *first, const layout *second) {
    return first->address == second->address ? COPY : 0;
}

static bool check_own_piece(const cr_span *sent, const cr_span *expected) {
    return sent->bytes == expected->bytes ||
           fail(sent->bytes > expected->bytes ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT,
                "this rank sends itself %zu bytes but expects %zu", sent->bytes, expected->bytes);
}

static void begin_exchange(transfer *self, cr_kind kind) {
    begin_op(self, kind, member_count(self->comm), member_count(self->comm));
}

static bool seal_exchange(transfer *self) {
    int own = self->comm->local.first + self->comm->rank;
    return check_own_piece(&self->op.send[own], &self->op.recv[own]) &&
           seal(self, 2 * member_count(self->comm));
}

/* Gather and scatter. `own` is every rank's buffer and `pieces` the root's. */
static bool plan_rooted(transfer *self, cr_kind kind, const layout *own, const layout *pieces, int root) {
    const communicator *comm = self->comm;
    if (!check_root(comm, root))
        return false;
    bool inter = is_inter(comm), gathers = kind == CR_GATHER,
         is_root = root == (inter ? MPI_ROOT : comm->rank);
    bool in_place = is_root && !inter && own->address == MPI_IN_PLACE;
    int own_access = (gathers ? READ : WRITE) | (is_root ? copy_if_aliased(own, pieces) : 0);
    begin_exchange(self, inter ? CR_ALL_TO_ALL : kind);
    if (!inter)
        set_root(self, root);
    cr_span *own_spans = gathers ? self->op.send : self->op.recv,
            *root_spans = gathers ? self->op.recv : self->op.send;
    return (root < 0 || in_place ||
            place_piece(self, &own_spans[comm->remote.first + root], own, 0, own_access)) &&
           (!is_root ||
            place_pieces(self, root_spans, pieces, gathers ? WRITE : READ, in_place ? root : NOBODY)) &&
           seal_exchange(self);
}

static bool plan_broadcast(transfer *self, const layout *data, int root) {
    if (is_inter(self->comm))
        return plan_rooted(self, CR_SCATTER, data, data, root);
    if (!check_root(self->comm, root))
        return false;
    begin_op(self, CR_BROADCAST, 1, 0);
    set_root(self, root);
    if (!place_piece(self, self->op.send, data, 0, root == self->comm->rank ? READ : WRITE))
        return false;
    sign_bytes(self, self->op.send->bytes);
    return seal(self, 1);
}

static CR_HOT_SHARED bool plan_all_to_all(transfer *self, const layout *from, const layout *to) {
    bool in_place = from->address == MPI_IN_PLACE && !is_inter(self->comm);
    int skipped = in_place ? self->comm->rank : NOBODY;
    int access = READ | (in_place ? COPY : copy_if_aliased(from, to));
    begin_exchange(self, CR_ALL_TO_ALL);
    return place_pieces(self, self->op.send, in_place ? to : from, access, skipped) &&
           place_pieces(self, self->op.recv, to, WRITE, skipped) && seal_exchange(self);
}

static CR_HOT_SHARED bool plan_all_gather(transfer *self, const layout *from, const layout *to) {
    if (is_inter(self->comm))
        return plan_all_to_all(self, from, to);
    int size = self->comm->local.size, rank = self->comm->rank;
    bool in_place = from->address == MPI_IN_PLACE;
    cr_op *op = &self->op;
    begin_op(self, CR_ALL_GATHER, 1, size);
    if (!place_pieces(self, op->recv, to, WRITE, in_place ? rank : NOBODY))
        return false;
    if (in_place ? !place_piece(self, &op->recv[rank], to, rank, READ)
                 : !place_piece(self, op->send, from, 0, READ | copy_if_aliased(from, to)))
        return false;
    if (in_place)
        *op->send = op->recv[rank];
    for (int member = 0; member < (to->shape == IN_A_ROW ? 1 : size); member++) {
        sign_bytes(self, op->recv[member].bytes);
        op->call.uneven |= op->recv[member].bytes != op->recv->bytes;
    }
    return check_own_piece(op->send, &op->recv[rank]) && seal(self, 1 + size);
}

bool plan_barrier(transfer *self) {
    begin_op(self, CR_BARRIER, 1, 0);
    return seal(self, 1);
}

bool barrier(communicator *comm, const char *name) {
    transfer self;
    return begin(&self, comm, name, NULL) && run(&self, plan_barrier(&self), NULL);
}

bool broadcast_bytes(communicator *comm, const char *name, void *data, size_t bytes, int member) {
    transfer self;
    layout whole = {.address = data, .count = (MPI_Count)bytes, .type = MPI_BYTE};
    return run(&self, plan_broadcast(begin(&self, comm, name, NULL), &whole, member), NULL);
}

bool all_gather_bytes(communicator *comm, const char *name, const void *own, void *all, size_t bytes) {
    transfer self;
    int size = member_count(comm);
    begin_op(begin(&self, comm, name, NULL), CR_ALL_GATHER, 1, size);
    *self.op.send = (cr_span){.data = (char *)own, .bytes = bytes};
    for (int member = 0; member < size; member++)
        self.op.recv[member] = (cr_span){.data = (char *)all + (size_t)member * bytes, .bytes = bytes};
    sign_bytes(&self, bytes);
    return run(&self, seal(&self, 1 + size), NULL);
}

/* The exported functions. C is the type of a count and D that of a displacement. */

PLANNER(barrier_planner, (void)call, plan_barrier(self))
PLANNER(broadcast, plan_broadcast(self, &call->from, call->root))
PLANNER(gather, plan_rooted(self, CR_GATHER, &call->from, &call->to, call->root))
PLANNER(scatter, plan_rooted(self, CR_SCATTER, &call->to, &call->from, call->root))
PLANNER(all_gather, plan_all_gather(self, &call->from, &call->to))
PLANNER(all_to_all, plan_all_to_all(self, &call->from, &call->to))
PLANNER(among_neighbours, plan_neighbours(self, call))

#define PLAIN(side) .address = side, .count = side##_count, .type = side##_type
#define WHOLE(side) .side = {.shape = SAME_FOR_ALL, PLAIN(side)}
#define EVEN(side) .side = {.shape = IN_A_ROW, PLAIN(side)}
#define PLACED(side)                                                                                         \
    .address = side, .counts = NUMBERS(side##_counts), .displacements = NUMBERS(side##_places)
#define UNEVEN(side) .side = {.shape = PLACED_IN_ITEMS, PLACED(side), .type = side##_type}
#define TYPED(side) .side = {.shape = PLACED_IN_BYTES, PLACED(side), .types = side##_types}

#define ONE(side, C) void *side, C side##_count, MPI_Datatype side##_type
#define V(side, C, D) void *side, const C side##_counts[], const D side##_places[], MPI_Datatype side##_type
#define W(side, C, D)                                                                                        \
    void *side, const C side##_counts[], const D side##_places[], const MPI_Datatype side##_types[]

#define BROADCAST(C, D) ONE(from, C), int root
#define ONE_TO_ONE(C, D) const ONE(from, C), ONE(to, C)
#define ONE_TO_V(C, D) const ONE(from, C), V(to, C, D)
#define V_TO_V(C, D) const V(from, C, D), V(to, C, D)
#define W_TO_W(C, D) const W(from, C, D), W(to, C, D)
#define NEIGHBOR_W_TO_W(C, D) W_TO_W(C, MPI_Aint)
#define ROOTED(C, D) ONE_TO_ONE(C, D), int root
#define GATHERV(C, D) ONE_TO_V(C, D), int root
#define SCATTERV(C, D) const V(from, C, D), ONE(to, C), int root

COLLECTIVE_FORMS(Barrier, barrier, , barrier_planner, (.root = 0), )
COLLECTIVE(Bcast, bcast, BROADCAST, broadcast, WHOLE(from), .root = root)
COLLECTIVE(Gather, gather, ROOTED, gather, WHOLE(from), EVEN(to), .root = root)
COLLECTIVE(Gatherv, gatherv, GATHERV, gather, WHOLE(from), UNEVEN(to), .root = root)
COLLECTIVE(Scatter, scatter, ROOTED, scatter, EVEN(from), WHOLE(to), .root = root)
COLLECTIVE(Scatterv, scatterv, SCATTERV, scatter, UNEVEN(from), WHOLE(to), .root = root)
COLLECTIVE(Allgather, allgather, ONE_TO_ONE, all_gather, WHOLE(from), EVEN(to))
COLLECTIVE(Allgatherv, allgatherv, ONE_TO_V, all_gather, WHOLE(from), UNEVEN(to))
COLLECTIVE(Alltoall, alltoall, ONE_TO_ONE, all_to_all, EVEN(from), EVEN(to))
COLLECTIVE(Alltoallv, alltoallv, V_TO_V, all_to_all, UNEVEN(from), UNEVEN(to))
COLLECTIVE(Alltoallw, alltoallw, W_TO_W, all_to_all, TYPED(from), TYPED(to))
COLLECTIVE(Neighbor_allgather, neighbor_allgather, ONE_TO_ONE, among_neighbours, WHOLE(from), EVEN(to))
COLLECTIVE(Neighbor_allgatherv, neighbor_allgatherv, ONE_TO_V, among_neighbours, WHOLE(from), UNEVEN(to))
COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, ONE_TO_ONE, among_neighbours, EVEN(from), EVEN(to))
COLLECTIVE(Neighbor_alltoallv, neighbor_alltoallv, V_TO_V, among_neighbours, UNEVEN(from), UNEVEN(to))
COLLECTIVE(Neighbor_alltoallw, neighbor_alltoallw, NEIGHBOR_W_TO_W, among_neighbours, TYPED(from), TYPED(to))
