/* Persistent collectives (MPI 4.1, section 6.13).
 *
 * A request keeps a copy of its arguments, and each start plans from those. Ranks may start their requests in
 * different orders, so each request has a communicator of its own. */
#include "mpi/collectives/collective.h"

typedef struct {
    planner *plan;
    collective call;
    int used[2]; /* how many entries the arrays of `from` and `to` have */
    void *op;
} saved_call;

/* Applies `change` to the derived datatypes, which the program may free before the request. */
static void each_type(const layout *side, int used, void (*change)(void *type)) {
    change(object_with(side->type, MPI_DATATYPE_NULL));
    for (int index = 0; side->types && index < used; index++)
        change(object_with(side->types[index], MPI_DATATYPE_NULL));
}

static void hold(void *type) {
    retain(type);
}

static void *copy_array(const void *array, int count, size_t item_bytes, bool *copied) {
    void *copy = array && count ? allocate((size_t)count, item_bytes) : NULL;
    *copied &= copy || !array || !count;
    return copy ? memcpy(copy, array, (size_t)count * item_bytes) : NULL;
}

static bool keep_side(layout *side, int used) {
    bool copied = true;
    side->counts.values = copy_array(side->counts.values, used, side->counts.wide ? 8 : 4, &copied);
    side->displacements.values =
        copy_array(side->displacements.values, used, side->displacements.wide ? 8 : 4, &copied);
    side->types = copy_array(side->types, used, sizeof *side->types, &copied);
    side->used = NULL;
    if (!used)
        side->type = MPI_DATATYPE_NULL; /* it is ignored on this rank, and may be any number */
    each_type(side, used, hold);
    return copied;
}

static void drop_side(const layout *side, int used) {
    each_type(side, used, release);
    free((void *)side->counts.values);
    free((void *)side->displacements.values);
    free((void *)side->types);
}

static void forget_call(void *saved) {
    saved_call *self = saved;
    drop_side(&self->call.from, self->used[0]);
    drop_side(&self->call.to, self->used[1]);
    release(self->op);
    free(self);
}

static bool plan_again(request *self) {
    const saved_call *saved = self->saved;
    return saved->plan(&self->transfer, &saved->call);
}

/* A trial plan checks the arguments, and shows which of the arrays count on this rank. */
static saved_call *save_call(transfer *trial, planner *plan, collective call) {
    int used[2] = {0};
    call.from.used = &used[0];
    call.to.used = &used[1];
    bool valid = plan(trial, &call);
    end_stages(trial, 0);
    saved_call *self = valid ? allocate(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (saved_call){plan, call, {used[0], used[1]}, retain(object_with(call.op, MPI_OP_NULL))};
    bool kept = keep_side(&self->call.from, used[0]);
    if (keep_side(&self->call.to, used[1]) && kept)
        return self;
    forget_call(self);
    return NULL;
}

bool keep_collective(communicator *comm, const char *name, planner *plan, const collective *call,
                     MPI_Info hints, MPI_Request *handle) {
    communicator *own = comm && check_hints(hints) ? duplicate_privately(comm) : NULL;
    request *self = new_collective(own, name);
    release(own);
    saved_call *saved = self ? save_call(&self->transfer, plan, *call) : NULL;
    if (saved)
        return keep_request(self, plan_again, saved, forget_call, handle);
    free_request(self);
    return false;
}
