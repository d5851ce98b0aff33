/* Attributes cached on communicators, datatypes and windows (MPI 3.1, section 6.7). */
#include "mpi/communicators/communicator.h"
#include "mpi/datatypes/datatype.h"

typedef struct {
    object head;
    int kind; /* of the objects that it is for */
    MPI_Comm_copy_attr_function *copy;
    MPI_Comm_delete_attr_function *delete;
    void *state;
} keyval;

struct attribute {
    attribute *next;
    keyval *key;
    void *value;
};

static keyval *find_keyval(int handle, int kind) {
    keyval *key = object_find(handle, MPI_KEYVAL_INVALID, MPI_ERR_KEYVAL, "attribute key");
    if (!key || key->kind == kind)
        return key;
    fail(MPI_ERR_KEYVAL, "the attribute key was made for another kind of object");
    return NULL;
}

/* The link that leads to the key's attribute, or else the list's end. Needs object_lock. */
static attribute **link_to(object *self, const keyval *key) {
    attribute **link = &self->attributes;
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

static bool look_up(object *self, const keyval *key, void **value) {
    pthread_mutex_lock(&object_lock);
    const attribute *item = *link_to(self, key);
    if (item)
        *value = item->value;
    pthread_mutex_unlock(&object_lock);
    return item;
}

static bool add(object *self, keyval *key, void *value) {
    attribute *item = allocate(1, sizeof *item);
    if (!item)
        return false;
    pthread_mutex_lock(&object_lock);
    *item = (attribute){self->attributes, retain(key), value};
    self->attributes = item;
    pthread_mutex_unlock(&object_lock);
    return true;
}

/* The attribute stays if its callback fails. */
static bool delete_attribute(object *self, keyval *key) {
    void *value;
    if (!look_up(self, key, &value))
        return true;
    if (key->delete && !callback_succeeded(key->delete(self->handle, key->head.handle, value, key->state)))
        return false;
    pthread_mutex_lock(&object_lock);
    attribute **link = link_to(self, key), *item = *link;
    if (item)
        *link = item->next;
    pthread_mutex_unlock(&object_lock);
    if (item)
        release(key);
    free(item);
    return true;
}

bool delete_attributes(object *self) {
    while (self->attributes)
        if (!delete_attribute(self, self->attributes->key))
            return false;
    return true;
}

/* The callbacks may change the list, so they run on a snapshot of it. */
bool copy_attributes(object *from, object *to) {
    size_t count = 0;
    pthread_mutex_lock(&object_lock);
    for (const attribute *item = from->attributes; item; item = item->next)
        count++;
    attribute *snapshot = allocate(count, sizeof *snapshot), *end = snapshot;
    for (const attribute *item = from->attributes; snapshot && item; item = item->next)
        *end++ = (attribute){.key = retain(item->key), .value = item->value};
    pthread_mutex_unlock(&object_lock);
    bool copied = snapshot;
    while (end != snapshot) {
        keyval *key = (--end)->key;
        void *value = NULL;
        int keep = false;
        if (copied && key->copy)
            copied = callback_succeeded(
                         key->copy(from->handle, key->head.handle, key->state, end->value, &value, &keep)) &&
                     (!keep || add(to, key, value));
        release(key);
    }
    free(snapshot);
    return copied;
}

static bool create_keyval(keyval model, int *handle) {
    keyval *key = object_new(MPI_KEYVAL_INVALID, sizeof *key, holds_nothing);
    if (key) {
        key->kind = model.kind;
        key->copy = model.copy;
        key->delete = model.delete;
        key->state = model.state;
    }
    return give_handle(key, handle);
}

static void *comm_attribute(int key) {
    static int tag_limit = INT_MAX, no_host = MPI_PROC_NULL, any_rank = MPI_ANY_SOURCE, yes = 1;
    return key == MPI_TAG_UB            ? &tag_limit
           : key == MPI_HOST            ? &no_host
           : key == MPI_IO              ? &any_rank
           : key == MPI_WTIME_IS_GLOBAL ? &yes
           : key == MPI_UNIVERSE_SIZE   ? &process.universe_size
           : key == MPI_LASTUSEDCODE    ? &last_used_code
           : key == MPI_APPNUM          ? &process.appnum
                                        : NULL;
}

static bool get_attribute(object *self, int kind, int handle, void **value, int *found) {
    void *predefined = kind == MPI_COMM_NULL ? comm_attribute(handle) : NULL;
    if (predefined)
        *value = predefined;
    if ((*found = predefined || (kind == MPI_WIN_NULL && window_attribute((window *)self, handle, value))))
        return true;
    const keyval *key = find_keyval(handle, kind);
    *found = key && look_up(self, key, value);
    return key;
}

#define ATTRIBUTE_FUNCTIONS(Kind, null, find)                                                                \
    API int MPI_##Kind##_create_keyval(MPI_Comm_copy_attr_function *copy,                                    \
                                       MPI_Comm_delete_attr_function *delete, int *key, void *state) {       \
        return RESULT(NO_HANDLE, create_keyval((keyval){{0}, null, copy, delete, state}, key));              \
    }                                                                                                        \
    API int MPI_##Kind##_free_keyval(int *key) {                                                             \
        return RESULT(NO_HANDLE, free_handle(find_keyval(*key, null), key, MPI_KEYVAL_INVALID));             \
    }                                                                                                        \
    API int MPI_##Kind##_set_attr(int handle, int key_handle, void *value) {                                 \
        object *self = (object *)find(handle);                                                               \
        keyval *key = self ? find_keyval(key_handle, null) : NULL;                                           \
        return RESULT(handle, key && delete_attribute(self, key) && add(self, key, value));                  \
    }                                                                                                        \
    API int MPI_##Kind##_get_attr(int handle, int key, void *value, int *found) {                            \
        object *self = (object *)find(handle);                                                               \
        return RESULT(handle, self && get_attribute(self, null, key, value, found));                         \
    }                                                                                                        \
    API int MPI_##Kind##_delete_attr(int handle, int key_handle) {                                           \
        object *self = (object *)find(handle);                                                               \
        keyval *key = self ? find_keyval(key_handle, null) : NULL;                                           \
        return RESULT(handle, key && delete_attribute(self, key));                                           \
    }

ATTRIBUTE_FUNCTIONS(Comm, MPI_COMM_NULL, find_comm)
ATTRIBUTE_FUNCTIONS(Type, MPI_DATATYPE_NULL, find_type)
ATTRIBUTE_FUNCTIONS(Win, MPI_WIN_NULL, find_window)

/* The deprecated names of MPI 1. */
ALIAS(MPI_Keyval_create, MPI_Comm_create_keyval);
ALIAS(MPI_Keyval_free, MPI_Comm_free_keyval);
ALIAS(MPI_Attr_put, MPI_Comm_set_attr);
ALIAS(MPI_Attr_get, MPI_Comm_get_attr);
ALIAS(MPI_Attr_delete, MPI_Comm_delete_attr);

/* MPI_COMM_DUP_FN and its kin expand to this name. */
API int MPIR_Dup_fn(UNUSED int handle, UNUSED int key, UNUSED void *state, void *in, void *out, int *keep) {
    *(void **)out = in;
    *keep = true;
    return MPI_SUCCESS;
}
