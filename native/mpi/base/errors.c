/* Error codes, their texts, and error handlers (MPI 3.1, sections 8.3 to 8.5).
 *
 * A code is its class plus a serial number, under which the text of the last few hundred errors is kept. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "mpi/communicators/communicator.h"

#define CLASS_LIMIT 128
#define KEPT_TEXTS 256

/* clang-format off */
static const char *const class_texts[CLASS_LIMIT] = {
    "no error", "invalid buffer", "invalid count", "invalid datatype", "invalid tag", "invalid communicator",
    "invalid rank", "invalid root", "invalid group", "invalid reduction", "invalid topology",
    "invalid dimensions", "invalid argument", "unknown error", "message truncated", "other error",
    "internal error", "the error is in a status", "the request is pending", "invalid request",
    [MPI_ERR_INFO] = "invalid info object", "invalid info key", "invalid info value", "no such info key",
    [MPI_ERR_NO_MEM] = "out of memory", "the ranks' calls differ",
    [MPI_ERR_UNSUPPORTED_DATAREP] = "unsupported data representation", "unsupported operation",
    "invalid window", "invalid base address", "invalid lock type", "invalid attribute key",
    [MPI_ERR_RMA_SYNC] = "wrong synchronization of a window", "invalid size", "invalid displacement",
    [MPI_ERR_RMA_SHARED] = "the memory cannot be shared",
    [MPI_ERR_PROC_ABORTED] = "a peer is gone", "the value is too large",
};
/* clang-format on */

typedef struct {
    int code;
    char text[MPI_MAX_ERROR_STRING];
} description;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static description recent[KEPT_TEXTS];
static unsigned serial;
static description *added; /* the program's own codes, from MPI_ERR_LASTCODE + 1; `code` is the class */
int last_used_code = MPI_ERR_LASTCODE;

/* Without a text, `code` is a callback's and is passed on as it is. */
static _Thread_local description recorded;

bool fail(int class, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(recorded.text, sizeof recorded.text, format, arguments);
    va_end(arguments);
    recorded.code = class;
    return false;
}

bool fail_from_core(const cr_error *error) {
    int class = error->kind == CR_ERROR_MISMATCH    ? MPI_ERR_NOT_SAME
                : error->kind == CR_ERROR_PEER_LOST ? MPI_ERR_PROC_ABORTED
                : error->kind == CR_ERROR_MEMORY    ? MPI_ERR_NO_MEM
                                                    : MPI_ERR_OTHER;
    return fail(class, "%s", error->text);
}

bool callback_succeeded(int code) {
    return code == MPI_SUCCESS || fail(code, "%s", "");
}

void *allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory)
        fail(MPI_ERR_NO_MEM, "cannot allocate %zu items of %zu bytes", count, item_bytes);
    return memory;
}

int error_code(const char *function) {
    if (!recorded.text[0])
        return recorded.code;
    pthread_mutex_lock(&lock);
    serial = serial % (MPI_ERR_LASTCODE / CLASS_LIMIT - 1) + 1;
    description *kept = &recent[serial % KEPT_TEXTS];
    int code = kept->code = (int)serial * CLASS_LIMIT + recorded.code;
    int length = (int)strlen(function);
    length -= strcmp(function + length - 2, "_c") ? 0 : 2; /* mpi4py calls the large-count form unasked */
    if (snprintf(kept->text, sizeof kept->text, "%.*s: %s", length, function, recorded.text) >=
        MPI_MAX_ERROR_STRING)
        strcpy(kept->text + MPI_MAX_ERROR_STRING - 4, "...");
    pthread_mutex_unlock(&lock);
    return code;
}

/* Gives a code's class and, unless `text` is NULL, its text. */
static bool describe(int code, int *class, char *text) {
    pthread_mutex_lock(&lock);
    bool known = code >= 0 && code <= last_used_code;
    if (known) {
        const description *own = code > MPI_ERR_LASTCODE ? &added[code - MPI_ERR_LASTCODE - 1] : NULL;
        const description *kept = &recent[code / CLASS_LIMIT % KEPT_TEXTS];
        *class = own ? own->code : code == MPI_ERR_LASTCODE ? code : code % CLASS_LIMIT;
        if (text && (own || (code >= CLASS_LIMIT && kept->code == code)))
            strcpy(text, own ? own->text : kept->text);
        else if (text && class_texts[code % CLASS_LIMIT])
            strcpy(text, class_texts[code % CLASS_LIMIT]);
        else if (text)
            sprintf(text, "an error of class %d", *class);
    }
    pthread_mutex_unlock(&lock);
    return known || fail(MPI_ERR_ARG, "%d is not an error code", code);
}

void error_text(int code, char text[MPI_MAX_ERROR_STRING]) {
    if (!describe(code, &(int){0}, text))
        sprintf(text, "error %d", code);
}

API int MPI_Error_class(int code, int *class) {
    return RESULT(NO_HANDLE, describe(code, class, NULL));
}

API int MPI_Error_string(int code, char *text, int *length) {
    if (!describe(code, &(int){0}, text))
        return RAISE(NO_HANDLE);
    *length = (int)strlen(text);
    return MPI_SUCCESS;
}

/* A class of MPI_UNDEFINED makes the code a class itself. */
static bool add_code(int class, int *code) {
    pthread_mutex_lock(&lock);
    size_t count = (size_t)(last_used_code - MPI_ERR_LASTCODE);
    description *grown = reallocarray(added, count + 1, sizeof *added);
    if (grown) {
        added = grown;
        *code = ++last_used_code;
        added[count] = (description){.code = class == MPI_UNDEFINED ? *code : class};
    }
    pthread_mutex_unlock(&lock);
    return grown || fail(MPI_ERR_NO_MEM, "out of memory");
}

API int MPI_Add_error_class(int *class) {
    return RESULT(NO_HANDLE, add_code(MPI_UNDEFINED, class));
}

API int MPI_Add_error_code(int class, int *code) {
    return RESULT(NO_HANDLE, describe(class, &class, NULL) && add_code(class, code));
}

API int MPI_Add_error_string(int code, const char *text) {
    pthread_mutex_lock(&lock);
    bool own = code > MPI_ERR_LASTCODE && code <= last_used_code;
    if (own)
        snprintf(added[code - MPI_ERR_LASTCODE - 1].text, MPI_MAX_ERROR_STRING, "%s", text);
    pthread_mutex_unlock(&lock);
    return RESULT(NO_HANDLE, own || fail(MPI_ERR_ARG, "%d is not a code that the program added", code));
}

/* Error handlers */

typedef struct {
    object head;
    int kind; /* of the objects that it is for; 0 for all */
    MPI_Comm_errhandler_function *function;
} errhandler;

static errhandler predefined[] = {{.head.handle = MPI_ERRORS_ARE_FATAL},
                                  {.head.handle = MPI_ERRORS_RETURN},
                                  {.head.handle = MPI_ERRORS_ABORT}};

static errhandler *find_errhandler(MPI_Errhandler handle) {
    for (int index = 0; index < LENGTH(predefined); index++)
        if (predefined[index].head.handle == handle)
            return &predefined[index];
    return object_find(handle, MPI_ERRHANDLER_NULL, MPI_ERR_ARG, "error handler");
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

int handle_error(int handle, int code) {
    object *self = handle == MPI_COMM_SELF ? &comm_self.head : object_with(handle, MPI_COMM_NULL);
    if (!self && !(self = object_with(handle, MPI_WIN_NULL)))
        self = &comm_world.head;
    errhandler *handler = errhandler_of(self);
    if (handler->function) {
        handler->function(&(int){self->handle}, &(int){code});
    } else if (handler->head.handle != MPI_ERRORS_RETURN) {
        char text[MPI_MAX_ERROR_STRING];
        error_text(code, text);
        fprintf(stderr, "collrt: fatal MPI error: %s\n", text);
        fflush(NULL);
        _exit(1); /* the launcher ends the other ranks, and knows if a lost peer was the first cause */
    }
    release(handler);
    return code;
}

static bool create_errhandler(int kind, MPI_Comm_errhandler_function *function, MPI_Errhandler *handle) {
    if (!function)
        return fail(MPI_ERR_ARG, "the function is null");
    errhandler *handler = object_new(MPI_ERRHANDLER_NULL, sizeof *handler, holds_nothing);
    if (handler) {
        handler->kind = kind;
        handler->function = function;
    }
    return give_handle(handler, handle);
}

static bool set_errhandler(object *self, int kind, MPI_Errhandler handle) {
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

#define ERRHANDLER_FUNCTIONS(Kind, kind, find)                                                               \
    API int MPI_##Kind##_create_errhandler(MPI_Comm_errhandler_function *function,                           \
                                           MPI_Errhandler *handler) {                                        \
        return RESULT(NO_HANDLE, create_errhandler(kind, function, handler));                                \
    }                                                                                                        \
    API int MPI_##Kind##_set_errhandler(int handle, MPI_Errhandler handler) {                                \
        return RESULT(handle, set_errhandler((object *)find(handle), kind, handler));                        \
    }                                                                                                        \
    API int MPI_##Kind##_get_errhandler(int handle, MPI_Errhandler *handler) {                               \
        object *self = (object *)find(handle);                                                               \
        return RESULT(handle, self && give_handle(errhandler_of(self), handler));                            \
    }                                                                                                        \
    API int MPI_##Kind##_call_errhandler(int handle, int code) {                                             \
        if (!find(handle))                                                                                   \
            return RAISE(handle);                                                                            \
        handle_error(handle, code);                                                                          \
        return MPI_SUCCESS;                                                                                  \
    }

ERRHANDLER_FUNCTIONS(Comm, MPI_COMM_NULL, find_comm)
ERRHANDLER_FUNCTIONS(Win, MPI_WIN_NULL, find_window)

API int MPI_Errhandler_free(MPI_Errhandler *handle) {
    return RESULT(NO_HANDLE, free_handle(find_errhandler(*handle), handle, MPI_ERRHANDLER_NULL));
}
