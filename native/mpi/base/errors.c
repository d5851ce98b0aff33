/* Error codes and their texts (MPI 4.1, sections 9.4 and 9.5).
 *
 * A code is its class plus a serial number, under which the text of the last few hundred errors is kept. */
#include <stdarg.h>
#include <stdio.h>

#include "mpi/base/objects.h"

#define CLASS_LIMIT 128
#define KEPT_TEXTS 256

/* clang-format off */
static const char *const class_texts[CLASS_LIMIT] = {
    "no error", "invalid buffer", "invalid count", "invalid datatype", "invalid tag", "invalid communicator",
    "invalid rank", "invalid root", "invalid group", "invalid reduction", "invalid topology",
    "invalid dimensions", "invalid argument", "unknown error", "message truncated", "other error",
    "internal error", "the error is in a status", "the request is pending", "invalid request",
    "access denied", "invalid access mode", "invalid file name", "a conversion function failed",
    "the data representation exists already", "the file exists already", "the file is in use", "invalid file",
    "invalid info object", "invalid info key", "invalid info value", "no such info key", "input or output error",
    "no such service", "out of memory", "the ranks' calls differ", "no space left", "no such file", "invalid port",
    "quota exceeded", "the file is read-only", "invalid service", "cannot spawn processes",
    "unsupported data representation", "unsupported operation", "invalid window", "invalid base address",
    "invalid lock type", "invalid attribute key", "conflicting accesses to a window",
    "wrong synchronization of a window", "invalid size", "invalid displacement", "invalid assertion",
    [MPI_ERR_RMA_RANGE] = "the access is outside the window", "the memory cannot be attached",
    "the memory cannot be shared", "wrong kind of window",
    [MPI_ERR_SESSION] = "invalid session", "a peer is gone", "the value is too large",
    [MPI_ERR_ERRHANDLER] = "invalid error handler",
};
/* clang-format on */

typedef struct {
    int code;
    char text[MPI_MAX_ERROR_STRING];
} description;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static description recent[KEPT_TEXTS];
static unsigned serial;
/* Programs compare with MPI_ERR_IN_STATUS itself, so it gets no serial number. */
static _Thread_local description in_status;
/* The program's own codes, from MPI_ERR_LASTCODE + 1. `code` is the class, or 0 after a removal. */
static description *added;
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
    bool bare = recorded.code == MPI_ERR_IN_STATUS;
    description *kept = bare ? &in_status : &recent[serial % KEPT_TEXTS];
    int code = kept->code = (bare ? 0 : (int)serial * CLASS_LIMIT) + recorded.code;
    int length = (int)strlen(function);
    length -= strcmp(function + length - 2, "_c") ? 0 : 2; /* mpi4py calls the large-count form unasked */
    if (snprintf(kept->text, sizeof kept->text, "%.*s: %s", length, function, recorded.text) >=
        MPI_MAX_ERROR_STRING)
        strcpy(kept->text + MPI_MAX_ERROR_STRING - 4, "...");
    pthread_mutex_unlock(&lock);
    return code;
}

/* NULL unless the program added this code. Needs the lock. */
static description *own_code(int code) {
    description *own =
        code > MPI_ERR_LASTCODE && code <= last_used_code ? &added[code - MPI_ERR_LASTCODE - 1] : NULL;
    return own && own->code ? own : NULL;
}

/* Gives a code's class and, unless `text` is NULL, its text. */
static bool describe(int code, int *class, char *text) {
    pthread_mutex_lock(&lock);
    const description *own = own_code(code);
    bool known = own || (code >= 0 && code <= MPI_ERR_LASTCODE);
    if (known) {
        const description *kept =
            code == MPI_ERR_IN_STATUS ? &in_status : &recent[code / CLASS_LIMIT % KEPT_TEXTS];
        *class = own ? own->code : code == MPI_ERR_LASTCODE ? code : code % CLASS_LIMIT;
        if (text && (own || (code && kept->code == code)))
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
    return RESULT(NO_HANDLE, describe(class, &class, NULL) &&
                                 (class || fail(MPI_ERR_ARG, "MPI_SUCCESS is not an error class")) &&
                                 add_code(class, code));
}

static bool set_text(int code, const char *text) {
    pthread_mutex_lock(&lock);
    description *own = own_code(code);
    if (own)
        snprintf(own->text, sizeof own->text, "%s", text);
    pthread_mutex_unlock(&lock);
    return own || fail(MPI_ERR_ARG, "%d is not a code that the program added", code);
}

API int MPI_Add_error_string(int code, const char *text) {
    return RESULT(NO_HANDLE, set_text(code, text));
}

API int MPI_Remove_error_string(int code) {
    return RESULT(NO_HANDLE, set_text(code, ""));
}

static bool remove_code(int code, bool is_class) {
    pthread_mutex_lock(&lock);
    description *own = own_code(code);
    bool valid = own && (own->code == code) == is_class, used = valid && own->text[0];
    for (int index = 0; valid && index < last_used_code - MPI_ERR_LASTCODE; index++)
        used |= &added[index] != own && added[index].code == code;
    if (valid && !used)
        own->code = 0;
    while (last_used_code > MPI_ERR_LASTCODE && !own_code(last_used_code))
        last_used_code--;
    pthread_mutex_unlock(&lock);
    if (!valid)
        return fail(MPI_ERR_ARG, "%d is not a %s that the program added", code, is_class ? "class" : "code");
    return !used || fail(MPI_ERR_ARG, "remove the string of %d first, and a class's codes", code);
}

API int MPI_Remove_error_class(int class) {
    return RESULT(NO_HANDLE, remove_code(class, true));
}

API int MPI_Remove_error_code(int code) {
    return RESULT(NO_HANDLE, remove_code(code, false));
}
