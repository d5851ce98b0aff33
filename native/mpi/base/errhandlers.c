/* Error handlers of communicators, windows, sessions and files (MPI 4.1, section 9.3). */
#include <stdio.h>
#include <unistd.h>

#include "mpi/communicators/communicator.h"

/* MPICH's C++ binding sets this handler, and throws when a call returns an error. */
#define ERRORS_THROW 0x54000002

typedef struct {
    object head;
    int kind; /* of the objects that it is for; 0 for all */
    void (*function)(void);
    bool has_state; /* the function is of MPICH's kind that ends in _x */
    void *state;
    MPIX_Destructor_function *destroy_state;
} errhandler;

static errhandler predefined[] = {{.head.handle = MPI_ERRORS_ARE_FATAL},
                                  {.head.handle = MPI_ERRORS_RETURN},
                                  {.head.handle = ERRORS_THROW},
                                  {.head.handle = MPI_ERRORS_ABORT}};

object null_file = {.handle = FILE_KIND, .errhandler = &predefined[1].head};

static errhandler *find_errhandler(MPI_Errhandler handle) {
    for (int index = 0; index < LENGTH(predefined); index++)
        if (predefined[index].head.handle == handle)
            return &predefined[index];
    return object_find(handle, MPI_ERRHANDLER_NULL, MPI_ERR_ERRHANDLER, "error handler");
}

/* Returns a new reference. */
static errhandler *errhandler_of(const object *self) {
    pthread_mutex_lock(&object_lock);
    errhandler *handler = retain(self->errhandler);
    pthread_mutex_unlock(&object_lock);
    return handler ? handler : &predefined[0];
}

void inherit_errhandler(object *self, const object *parent) {
    self->errhandler = &errhandler_of(parent)->head;
}

static void call(const errhandler *handler, int handle, int code) {
    if (handler->has_state && handler->kind == FILE_KIND) {
        ((MPIX_File_errhandler_function_x *)handler->function)(file_handle(handle), code, handler->state);
    } else if (handler->has_state) {
        ((MPIX_Comm_errhandler_function_x *)handler->function)(handle, code, handler->state);
    } else if (handler->function && handler->kind == FILE_KIND) {
        ((MPI_File_errhandler_function *)handler->function)(&(MPI_File){file_handle(handle)}, &code);
    } else if (handler->function) {
        ((MPI_Comm_errhandler_function *)handler->function)(&handle, &code);
    } else if (handler->head.handle != MPI_ERRORS_RETURN && handler->head.handle != ERRORS_THROW) {
        char text[MPI_MAX_ERROR_STRING];
        error_text(code, text);
        fprintf(stderr, "collrt: fatal MPI error: %s\n", text);
        fflush(NULL);
        _exit(1); /* the launcher ends the other ranks, and knows if a lost peer was the first cause */
    }
}

/* An error without a valid object goes to MPI_COMM_SELF since MPI 4. Older programs set MPI_COMM_WORLD's
 * handler. */
static object *owner_of_error(int handle) {
    int kind = handle & KIND_MASK;
    object *self = handle == MPI_COMM_WORLD  ? &comm_world.head
                   : handle == MPI_COMM_SELF ? &comm_self.head
                                             : object_with(handle, kind);
    if (kind == FILE_KIND)
        return self ? self : &null_file;
    if (self && (kind == MPI_COMM_NULL || kind == MPI_WIN_NULL || kind == MPI_SESSION_NULL))
        return self;
    return comm_self.head.errhandler ? &comm_self.head : &comm_world.head;
}

int handle_error(int handle, int code) {
    object *self = owner_of_error(handle);
    errhandler *handler = errhandler_of(self);
    call(handler, self->handle, code);
    release(handler);
    return code;
}

int call_errhandler(MPI_Errhandler handle, int kind, int code) {
    const errhandler *handler = find_errhandler(handle);
    if (!handler || (handler->kind && handler->kind != kind))
        return handle_error(NO_HANDLE, code);
    call(handler, kind, code);
    return code;
}

int refuse(int handle, const char *function) {
    fail(MPI_ERR_UNSUPPORTED_OPERATION, "collrt's MPI library does not support this function");
    return handle_error(handle, error_code(function));
}

static void destroy_errhandler(void *self) {
    const errhandler *handler = self;
    if (handler->destroy_state)
        handler->destroy_state(handler->state);
}

static errhandler *new_errhandler(int kind, void (*function)(void)) {
    bool valid = function || fail(MPI_ERR_ARG, "the function is null");
    errhandler *handler = valid ? object_new(MPI_ERRHANDLER_NULL, sizeof *handler, destroy_errhandler) : NULL;
    if (handler) {
        handler->kind = kind;
        handler->function = function;
    }
    return handler;
}

static errhandler *with_state(errhandler *handler, void *state, MPIX_Destructor_function *destroy) {
    if (handler) {
        handler->has_state = true;
        handler->state = state;
        handler->destroy_state = destroy;
    }
    return handler;
}

bool set_errhandler(object *self, int kind, MPI_Errhandler handle) {
    errhandler *handler = self ? find_errhandler(handle) : NULL;
    if (!handler)
        return false;
    if (handler->kind && handler->kind != kind)
        return fail(MPI_ERR_ARG, "the error handler was made for another kind of object");
    pthread_mutex_lock(&object_lock);
    object *old = atomic_exchange(&self->errhandler, retain(handler));
    pthread_mutex_unlock(&object_lock);
    release(old);
    return true;
}

static object *find_owner(int handle, int kind) {
    if (kind == MPI_COMM_NULL)
        return (object *)find_comm_to_ask(handle);
    if (kind == FILE_KIND)
        return handle == FILE_KIND ? &null_file : object_find(handle, kind, MPI_ERR_FILE, "file");
    return kind == MPI_WIN_NULL ? object_find(handle, kind, MPI_ERR_WIN, "window")
                                : object_find(handle, kind, MPI_ERR_SESSION, "session");
}

#define ERRHANDLER_FUNCTIONS(Kind, kind, number)                                                             \
    API int MPI_##Kind##_create_errhandler(MPI_##Kind##_errhandler_function *function,                       \
                                           MPI_Errhandler *handler) {                                        \
        return RESULT(NO_HANDLE, give_handle(new_errhandler(kind, (void (*)(void))function), handler));      \
    }                                                                                                        \
    API int MPIX_##Kind##_create_errhandler_x(MPIX_##Kind##_errhandler_function_x *function,                 \
                                              MPIX_Destructor_function *destroy, void *state,                \
                                              MPI_Errhandler *handler) {                                     \
        errhandler *made = new_errhandler(kind, (void (*)(void))function);                                   \
        return RESULT(NO_HANDLE, give_handle(with_state(made, state, destroy), handler));                    \
    }                                                                                                        \
    API int MPI_##Kind##_set_errhandler(MPI_##Kind handle, MPI_Errhandler handler) {                         \
        return RESULT(number, set_errhandler(find_owner(number, kind), kind, handler));                      \
    }                                                                                                        \
    API int MPI_##Kind##_get_errhandler(MPI_##Kind handle, MPI_Errhandler *handler) {                        \
        object *self = find_owner(number, kind);                                                             \
        return RESULT(number, self && give_handle(errhandler_of(self), handler));                            \
    }                                                                                                        \
    API int MPI_##Kind##_call_errhandler(MPI_##Kind handle, int code) {                                      \
        if (!find_owner(number, kind))                                                                       \
            return RAISE(number);                                                                            \
        handle_error(number, code);                                                                          \
        return MPI_SUCCESS;                                                                                  \
    }

ERRHANDLER_FUNCTIONS(Comm, MPI_COMM_NULL, handle)
ERRHANDLER_FUNCTIONS(Win, MPI_WIN_NULL, handle)
ERRHANDLER_FUNCTIONS(Session, MPI_SESSION_NULL, handle)
ERRHANDLER_FUNCTIONS(File, FILE_KIND, file_number(handle))

/* The names of MPI 1. */
ALIAS(MPI_Errhandler_create, MPI_Comm_create_errhandler);
ALIAS(MPI_Errhandler_set, MPI_Comm_set_errhandler);
ALIAS(MPI_Errhandler_get, MPI_Comm_get_errhandler);

API int MPI_Errhandler_free(MPI_Errhandler *handle) {
    return RESULT(NO_HANDLE, free_handle(find_errhandler(*handle), handle, MPI_ERRHANDLER_NULL));
}
