/* Attributes cached on communicators, datatypes and windows (MPI 4.1, sections 7.7 and 19.3.7). */
#include "mpi/communicators/communicator.h"
#include "mpi/datatypes/datatype.h"

typedef struct {
    object head;
    int kind; /* of the objects that it is for */
    MPI_Comm_copy_attr_function *copy;
    MPI_Comm_delete_attr_function *delete;
    void *state;
    copy_proxy *call_copy; /* NULL for C */
    delete_proxy *call_delete;
    bool copies_integers;
} keyval;

struct attribute {
    attribute *next;
    keyval *key;
    void *value;
    bool is_integer; /* set by Fortran */
};

static void *seen_from_c(attribute *item) {
    return item->is_integer ? &item->value : item->value;
}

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

static attribute *look_up(object *self, const keyval *key) {
    pthread_mutex_lock(&object_lock);
    attribute *item = *link_to(self, key);
    pthread_mutex_unlock(&object_lock);
    return item;
}

static bool add(object *self, keyval *key, void *value, bool is_integer) {
    attribute *item = allocate(1, sizeof *item);
    if (!item)
        return false;
    pthread_mutex_lock(&object_lock);
    *item = (attribute){self->attributes, retain(key), value, is_integer};
    self->attributes = item;
    pthread_mutex_unlock(&object_lock);
    return true;
}

static int call_delete(const object *self, attribute *item) {
    const keyval *key = item->key;
    if (key->call_delete)
        return key->call_delete(key->delete, self->handle, key->head.handle, 0, item->value, key->state);
    return key->delete(self->handle, key->head.handle, seen_from_c(item), key->state);
}

/* The attribute stays if its callback fails. */
static bool delete_attribute(object *self, keyval *key) {
    attribute *found = look_up(self, key);
    if (!found)
        return true;
    if (key->delete && !callback_succeeded(call_delete(self, found)))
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

static bool copy_attribute(const object *from, attribute *item, object *to) {
    keyval *key = item->key;
    void *value = NULL;
    int keep = false, handle = key->head.handle;
    int code = key->call_copy ? key->call_copy(key->copy, from->handle, handle, key->state, 0, item->value,
                                               &value, &keep)
                              : key->copy(from->handle, handle, key->state, seen_from_c(item), &value, &keep);
    if (!callback_succeeded(code) || !keep)
        return code == MPI_SUCCESS;
    bool same_integer = value == &item->value;
    return add(to, key, same_integer ? item->value : value, same_integer || key->copies_integers);
}

/* The callbacks may change the list, so they run on a snapshot of it. */
bool copy_attributes(object *from, object *to) {
    size_t count = 0;
    pthread_mutex_lock(&object_lock);
    for (const attribute *item = from->attributes; item; item = item->next)
        count++;
    attribute *snapshot = allocate(count, sizeof *snapshot), *end = snapshot;
    for (const attribute *item = from->attributes; snapshot && item; item = item->next)
        *end++ = (attribute){.key = retain(item->key), .value = item->value, .is_integer = item->is_integer};
    pthread_mutex_unlock(&object_lock);
    bool copied = snapshot;
    while (end != snapshot) {
        keyval *key = (--end)->key;
        copied = copied && (!key->copy || copy_attribute(from, end, to));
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

static bool get_predefined(object *self, int kind, int handle, void **value) {
    void *predefined = kind == MPI_COMM_NULL ? comm_attribute(handle) : NULL;
    if (predefined)
        *value = predefined;
    return predefined || (kind == MPI_WIN_NULL && window_attribute((window *)self, handle, value));
}

static bool get_attribute(object *self, int kind, int handle, bool in_c, void **value, int *found) {
    if ((*found = get_predefined(self, kind, handle, value)))
        return true;
    const keyval *key = find_keyval(handle, kind);
    attribute *item = key ? look_up(self, key) : NULL;
    if ((*found = item != NULL))
        *value = in_c ? seen_from_c(item) : item->value;
    return key;
}

static bool set_attribute(object *self, int kind, int handle, void *value, bool is_integer) {
    keyval *key = self ? find_keyval(handle, kind) : NULL;
    return key && delete_attribute(self, key) && add(self, key, value, is_integer);
}

#define ATTRIBUTE_FUNCTIONS(Kind, null, find)                                                                \
    API int MPI_##Kind##_create_keyval(MPI_Comm_copy_attr_function *copy,                                    \
                                       MPI_Comm_delete_attr_function *delete, int *key, void *state) {       \
        return RESULT(                                                                                       \
            NO_HANDLE,                                                                                       \
            create_keyval((keyval){.kind = null, .copy = copy, .delete = delete, .state = state}, key));     \
    }                                                                                                        \
    API int MPI_##Kind##_free_keyval(int *key) {                                                             \
        return RESULT(NO_HANDLE, free_handle(find_keyval(*key, null), key, MPI_KEYVAL_INVALID));             \
    }                                                                                                        \
    API int MPI_##Kind##_set_attr(int handle, int key, void *value) {                                        \
        return RESULT(handle, set_attribute((object *)find(handle), null, key, value, false));               \
    }                                                                                                        \
    API int MPI_##Kind##_get_attr(int handle, int key, void *value, int *found) {                            \
        object *self = (object *)find(handle);                                                               \
        return RESULT(handle, self && get_attribute(self, null, key, true, value, found));                   \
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

API void MPII_Keyval_set_proxy(int handle, copy_proxy *copy, delete_proxy *delete) {
    keyval *key = object_with(handle, MPI_KEYVAL_INVALID);
    if (key) {
        key->call_copy = copy;
        key->call_delete = delete;
    }
}

API void MPII_Keyval_set_integer(int handle) {
    keyval *key = object_with(handle, MPI_KEYVAL_INVALID);
    if (key)
        key->copies_integers = true;
}

static object *find_holder(int handle) {
    int kind = handle & KIND_MASK;
    return kind == MPI_DATATYPE_NULL ? (object *)find_type(handle)
           : kind == MPI_WIN_NULL    ? (object *)find_window(handle)
                                     : (object *)find_comm(handle);
}

API int MPII_Attr_set_integer(int handle, int key, MPI_Aint value) {
    bool set = set_attribute(find_holder(handle), handle & KIND_MASK, key, (void *)value, true);
    return set ? MPI_SUCCESS : handle_error(handle, error_code("MPI_*_set_attr"));
}

/* A predefined key is one greater in Fortran, and gives the value that C gets a pointer to. */
API int MPII_Attr_get_integer(int handle, int key, MPI_Aint *value, int *found) {
    object *self = find_holder(handle);
    void *pointer;
    int kind = handle & KIND_MASK, c_key = key % 2 ? key : key - 1;
    if (self && (*found = get_predefined(self, kind, c_key, &pointer)))
        *value = c_key == MPI_WIN_BASE   ? (MPI_Aint)pointer
                 : c_key == MPI_WIN_SIZE ? *(MPI_Aint *)pointer
                                         : *(int *)pointer;
    else if (!self || !get_attribute(self, kind, key, false, &pointer, found))
        return handle_error(handle, error_code("MPI_*_get_attr"));
    else if (*found)
        *value = (MPI_Aint)pointer;
    return MPI_SUCCESS;
}

/* MPI_COMM_DUP_FN and its kin expand to this name. */
API int MPIR_Dup_fn(UNUSED int handle, UNUSED int key, UNUSED void *state, void *in, void *out, int *keep) {
    *(void **)out = in;
    *keep = true;
    return MPI_SUCCESS;
}
