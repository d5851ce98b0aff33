/* Makes a collective call on a file succeed or fail on all ranks alike, so that none is left waiting. */
#include "mpi/files/file.h"
#include "mpi/requests/transfer.h"

/* All learn the error of that rank. One that has failed too keeps its own. */
static bool share_error(communicator *comm, const char *name, int culprit, bool succeeded) {
    struct {
        int class;
        char text[MPI_MAX_ERROR_STRING];
    } error = {0};
    if (comm->rank == culprit) {
        int code = error_code(name);
        MPI_Error_class(code, &error.class);
        error_text(code, error.text);
    }
    if (!broadcast_bytes(comm, name, &error, sizeof error, culprit) || !succeeded)
        return false;
    const char *reason = strstr(error.text, ": ");
    return fail(error.class, "on rank %d: %s", culprit, reason ? reason + 2 : error.text);
}

bool gather_reports(communicator *comm, const char *name, bool succeeded, report own, report *all) {
    own.failed = !succeeded;
    if (!all_gather_bytes(comm, name, &own, all, sizeof own))
        return false;
    for (int rank = 0; rank < comm->local.size; rank++)
        if (all[rank].failed)
            return share_error(comm, name, rank, succeeded);
    return true;
}

bool share_report(file *self, const char *name, bool succeeded, report own) {
    return gather_reports(self->comm, name, succeeded, own, self->reports);
}

bool agree(file *self, const char *name, bool succeeded) {
    return share_report(self, name, succeeded, (report){0});
}

bool check_same(const report *all, int size, const char *what) {
    for (int rank = 1; rank < size; rank++)
        for (int index = 0; index < 2; index++)
            if (all[rank].values[index] != all->values[index])
                return fail(MPI_ERR_NOT_SAME, "ranks 0 and %d differ in %s: %lld and %lld", rank, what,
                            all->values[index], all[rank].values[index]);
    return true;
}
