/* The tool interface (MPI 4.1, section 15.3). The library has no variables, categories or events, which the
 * standard allows, so every call that names one returns `tool_error`. No call uses an error handler. */
#include "mpi/base/objects.h"

static _Atomic int users;
/* Only addresses are needed, for all sessions are empty. */
static char all_handles, any_session;
API struct MPIR_T_pvar_handle_s *const MPI_T_PVAR_ALL_HANDLES = (void *)&all_handles;

int tool_error(int code) {
    return users ? code : MPI_T_ERR_NOT_INITIALIZED;
}

API int MPI_T_init_thread(int required, int *provided) {
    users++;
    *provided = required;
    return MPI_SUCCESS;
}

API int MPI_T_finalize(void) {
    int before = users;
    while (before && !atomic_compare_exchange_weak(&users, &before, before - 1))
        ;
    return before ? MPI_SUCCESS : MPI_T_ERR_NOT_INITIALIZED;
}

API int MPI_T_cvar_get_num(int *count) {
    *count = 0;
    return tool_error(MPI_SUCCESS);
}

ALIAS(MPI_T_pvar_get_num, MPI_T_cvar_get_num);
ALIAS(MPI_T_category_get_num, MPI_T_cvar_get_num);
ALIAS(MPI_T_category_changed, MPI_T_cvar_get_num);
ALIAS(MPI_T_event_get_num, MPI_T_cvar_get_num);
ALIAS(MPI_T_source_get_num, MPI_T_cvar_get_num);

API int MPI_T_pvar_session_create(MPI_T_pvar_session *session) {
    *session = (void *)&any_session;
    return tool_error(MPI_SUCCESS);
}

API int MPI_T_pvar_start(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
    return tool_error(session != (void *)&any_session    ? MPI_T_ERR_INVALID_SESSION
                      : handle != MPI_T_PVAR_ALL_HANDLES ? MPI_T_ERR_INVALID_HANDLE
                                                         : MPI_SUCCESS);
}

ALIAS(MPI_T_pvar_stop, MPI_T_pvar_start);
ALIAS(MPI_T_pvar_reset, MPI_T_pvar_start);

API int MPI_T_pvar_session_free(MPI_T_pvar_session *session) {
    int code = MPI_T_pvar_stop(*session, MPI_T_PVAR_ALL_HANDLES);
    if (code == MPI_SUCCESS)
        *session = MPI_T_PVAR_SESSION_NULL;
    return code;
}
