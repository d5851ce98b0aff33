/* What every part of the MPI binding uses: errors, handles, attributes, groups and info objects.
 *
 * An internal function that fails records why with `fail` and returns false or NULL. The exported function
 * then passes that to the error handler with RAISE or RESULT, which add its name. */
#ifndef COLLRT_MPI_OBJECTS_H
#define COLLRT_MPI_OBJECTS_H

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "api/collrt.h"
#include "mpi/base/exports.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* errors.c */

/* Records this thread's error and returns false. */
__attribute__((cold, format(printf, 2, 3))) bool fail(int class, const char *format, ...);
bool fail_from_core(const cr_error *error);
/* Whether a user's callback succeeded. Otherwise its code becomes the error. */
bool callback_succeeded(int code);
/* An error code for the recorded error, whose text starts with `function`. */
__attribute__((cold)) int error_code(const char *function);
void error_text(int code, char text[MPI_MAX_ERROR_STRING]);
/* Calls the error handler of a communicator, window, session or file, or else the default one. Returns the
 * code. */
__attribute__((cold)) int handle_error(int handle, int code);
#define RAISE(handle) handle_error(handle, error_code(__func__))
#define RESULT(handle, succeeded) ((succeeded) ? MPI_SUCCESS : RAISE(handle))
#define NO_HANDLE 0
/* The body of a function that the library does not have. */
__attribute__((cold)) int refuse(int handle, const char *function);
extern int last_used_code;
/* The same for a call that is given its handler, and failed to make an object of this kind. */
__attribute__((cold)) int call_errhandler(MPI_Errhandler handler, int kind, int code);

/* Zeroed memory, also for a count of 0. */
void *allocate(size_t count, size_t item_bytes);

/* handles.c */

/* The bits of a handle that are those of its kind's null handle. */
#define KIND_MASK 0x3c000000

typedef struct attribute attribute;

/* The start of everything that has a handle. Predefined objects have no `destroy` and are not counted. */
typedef struct object {
    int handle;
    _Atomic int references;
    void (*destroy)(void *self); /* releases what the object holds, but not its memory */
    attribute *attributes;       /* newest first */
    char *name;
    _Atomic(struct object *) errhandler; /* NULL is MPI_ERRORS_ARE_FATAL */
} object;

/* Guards the handle table, and every object's attributes, name and error handler. Never held in a callback.
 */
extern pthread_mutex_t object_lock;

/* A zeroed object with one reference. Its kind is given by that kind's null handle. */
void *object_new(int kind, size_t bytes, void (*destroy)(void *self));
/* The object with this handle, if it is of that kind and not predefined. Records no error. */
void *object_with(int handle, int kind);
/* The same, with an error of this class that says `what` was expected. */
void *object_find(int handle, int kind, int class, const char *what);
/* Goes through the objects of a kind, from an index of 0. No other thread may be inside the library. */
void *next_object(int kind, unsigned *index);
void *retain(void *self);
/* Takes NULL too. */
void release(void *self);
void holds_nothing(void *self);
/* Stores a new object's handle. False for NULL, so that it can wrap a constructor. */
bool give_handle(const void *self, int *handle);
/* Releases the object and sets the program's handle to `null`. False for NULL. */
bool free_handle(void *self, int *handle, int null);
bool set_name(object *self, const char *name);
bool get_name(const object *self, const char *otherwise, char *name, int *length);

/* A file is an object like the others, but the ABI makes its handle a pointer, which holds the number. */
#define FILE_KIND 0x10000000

static inline int file_number(MPI_File handle) {
    return handle ? (int)(intptr_t)handle : FILE_KIND;
}

static inline MPI_File file_handle(int number) {
    return number == FILE_KIND ? MPI_FILE_NULL : (MPI_File)(uintptr_t)(unsigned)number;
}

/* errhandlers.c */

/* MPI_FILE_NULL, whose error handler a new file inherits. */
extern object null_file;
bool set_errhandler(object *self, int kind, MPI_Errhandler handle);
void inherit_errhandler(object *self, const object *parent);

/* tools.c */

/* The code, if the tool interface is initialized. */
int tool_error(int code);

/* attributes.c */

bool copy_attributes(object *from, object *to);
bool delete_attributes(object *self);

/* info.c */

/* Accepts MPI_INFO_NULL. */
bool check_hints(MPI_Info handle);
bool give_empty_info(MPI_Info *handle);
/* Whether there is such a key, which MPI_INFO_NULL never has. */
bool get_hint(MPI_Info handle, const char *key, char value[MPI_MAX_INFO_VAL + 1]);
bool set_hint(MPI_Info handle, const char *key, const char *value);
/* Sets every key of `from`, which may be MPI_INFO_NULL. */
bool merge_info(MPI_Info from, MPI_Info into);
/* A new object, which is empty for MPI_INFO_NULL. */
bool copy_info(MPI_Info from, MPI_Info *copy);
/* Takes MPI_INFO_NULL and 0 too. */
void release_info(MPI_Info handle);

/* environment.c */

/* `session` is NULL before MPI_Init and after MPI_Finalize. */
extern struct process {
    cr_session *session;
    int rank, size, thread_level;
    int universe_size, appnum;
    pthread_t main_thread;
    const cr_kernels *kernels;
} process;

bool check_initialized(void);

#endif
