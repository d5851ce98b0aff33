/* Epochs in which the target takes part (MPI 4.1, sections 12.5.1 and 12.5.2). A fence is a barrier, and post
 * and complete are empty messages. */
#include "mpi/windows/window.h"

enum { POSTED_TAG, COMPLETED_TAG };

API int MPI_Win_fence(int assertions, MPI_Win handle) {
    window *self = find_own_window(handle);
    if (self)
        atomic_store_explicit(&self->fenced, !(assertions & MPI_MODE_NOSUCCEED), memory_order_relaxed);
    return RESULT(handle, self && order_memory() && barrier(self->comm, __func__) && order_memory());
}

static bool open_epoch(const window *self, epoch *opened, MPI_Group handle) {
    const group *members = find_group(handle);
    if (!members || (opened->ranks && !fail(MPI_ERR_RMA_SYNC, "the last epoch has not been ended")))
        return false;
    *opened = (epoch){ranks_in(self->comm, members), members->size};
    return opened->ranks;
}

static bool check_open(const epoch *current) {
    return current->ranks || fail(MPI_ERR_RMA_SYNC, "no such epoch has been started");
}

static bool signal_all(const window *self, const char *name, const epoch *current, bool sends, int tag) {
    bool signalled = check_open(current) && order_memory();
    for (int index = 0; signalled && index < current->count; index++)
        signalled = sends ? send_bytes(self->comm, name, NULL, 0, current->ranks[index], tag)
                          : receive_bytes(self->comm, name, NULL, 0, current->ranks[index], tag);
    return signalled && order_memory();
}

static bool close_epoch(const window *self, const char *name, epoch *current, bool sends) {
    bool signalled = signal_all(self, name, current, sends, COMPLETED_TAG);
    free(current->ranks);
    *current = (epoch){0};
    return signalled;
}

API int MPI_Win_post(MPI_Group members, UNUSED int assertions, MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle, self && open_epoch(self, &self->exposure, members) &&
                              signal_all(self, __func__, &self->exposure, true, POSTED_TAG));
}

static bool mark_started(window *self, bool started) {
    for (int index = 0; index < self->access.count; index++)
        self->targets[self->access.ranks[index]].started = started;
    atomic_store_explicit(&self->fenced, false, memory_order_relaxed);
    return true;
}

API int MPI_Win_start(MPI_Group members, UNUSED int assertions, MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle, self && open_epoch(self, &self->access, members) && mark_started(self, true) &&
                              signal_all(self, __func__, &self->access, false, POSTED_TAG));
}

API int MPI_Win_complete(MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle, self && check_open(&self->access) && mark_started(self, false) &&
                              close_epoch(self, __func__, &self->access, true));
}

API int MPI_Win_wait(MPI_Win handle) {
    window *self = find_own_window(handle);
    return RESULT(handle, self && close_epoch(self, __func__, &self->exposure, false));
}

API int MPI_Win_test(MPI_Win handle, int *flag) {
    window *self = find_own_window(handle);
    bool valid = self && check_open(&self->exposure), all = true;
    for (int index = 0; valid && all && index < self->exposure.count; index++)
        valid = has_arrived(self->comm, __func__, self->exposure.ranks[index], COMPLETED_TAG, &all);
    *flag = valid && all;
    return RESULT(handle, valid && (!all || close_epoch(self, __func__, &self->exposure, false)));
}
