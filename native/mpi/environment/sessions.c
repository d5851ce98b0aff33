/* Sessions (MPI 4.1, section 11.3). They all share the process's one membership of its job. */
#include <stdio.h>

#include "mpi/environment/environment.h"
#include "mpi/messages/buffered.h"

static const char *const process_sets[] = {WORLD_SET, SELF_SET};

static object *find_session(MPI_Session handle) {
    return object_find(handle, MPI_SESSION_NULL, MPI_ERR_SESSION, "session");
}

API int MPI_Session_init(MPI_Info hints, MPI_Errhandler handler, MPI_Session *handle) {
    object *self = check_hints(hints) ? object_new(MPI_SESSION_NULL, sizeof *self, holds_nothing) : NULL;
    if (self && set_errhandler(self, MPI_SESSION_NULL, handler) && begin_session() &&
        give_handle(self, handle))
        return MPI_SUCCESS;
    release(self);
    return call_errhandler(handler, MPI_SESSION_NULL, error_code(__func__));
}

API int MPI_Session_finalize(MPI_Session *handle) {
    object *self = find_session(*handle);
    int code = RESULT(*handle, self && end_session());
    if (self)
        forget_buffer((unsigned)*handle);
    free_handle(self, handle, MPI_SESSION_NULL);
    return code;
}

API int MPI_Session_get_info(MPI_Session handle, MPI_Info *hints) {
    return RESULT(handle, find_session(handle) && give_empty_info(hints) &&
                              set_hint(*hints, "thread_level", thread_level_name()) &&
                              set_hint(*hints, "mpi_memory_alloc_kinds", "mpi,system"));
}

API int MPI_Session_get_num_psets(MPI_Session handle, MPI_Info hints, int *count) {
    *count = LENGTH(process_sets);
    return RESULT(handle, find_session(handle) && check_hints(hints));
}

/* A length of 0 asks for the length, with the final zero. */
API int MPI_Session_get_nth_pset(MPI_Session handle, MPI_Info hints, int index, int *length, char *name) {
    bool valid = find_session(handle) && check_hints(hints) &&
                 ((index >= 0 && index < LENGTH(process_sets)) ||
                  fail(MPI_ERR_ARG, "there is no process set %d", index)) &&
                 (*length >= 0 || fail(MPI_ERR_ARG, "the length is negative"));
    if (valid)
        *length = snprintf(name, (size_t)*length, "%s", process_sets[index]) + 1;
    return RESULT(handle, valid);
}

/* The set's range of world ranks. */
static bool find_set(MPI_Session handle, const char *name, side *ranks) {
    bool world = name && !strcmp(name, WORLD_SET);
    *ranks = world ? (side){0, process.size} : (side){process.rank, 1};
    return find_session(handle) &&
           (world || (name && !strcmp(name, SELF_SET)) ||
            fail(MPI_ERR_ARG, "the process sets are " WORLD_SET " and " SELF_SET ", not '%.200s'",
                 name ? name : ""));
}

API int MPI_Session_get_pset_info(MPI_Session handle, const char *name, MPI_Info *hints) {
    char size[16];
    side ranks;
    return RESULT(handle, find_set(handle, name, &ranks) && sprintf(size, "%d", ranks.size) &&
                              give_empty_info(hints) && set_hint(*hints, "mpi_size", size));
}

API int MPI_Group_from_session_pset(MPI_Session handle, const char *name, MPI_Group *result) {
    side ranks;
    group *list = find_set(handle, name, &ranks) ? new_group(ranks.size, handle) : NULL;
    for (int place = 0; list && place < ranks.size; place++)
        list->members[place] = process_of_job(ranks.first + place);
    return RESULT(handle, give_handle(list, result));
}
