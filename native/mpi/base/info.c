/* Info objects (MPI 3.1, chapter 9): lists of keys and values in the order of their insertion. */
#include <stdio.h>

#include "mpi/base/objects.h"

typedef struct pair {
    struct pair *next;
    char key[MPI_MAX_INFO_KEY + 1], value[MPI_MAX_INFO_VAL + 1];
} pair;

typedef struct {
    object head;
    pair *first;
} info;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static info environment = {.head.handle = MPI_INFO_ENV};

static void destroy_info(void *self) {
    for (pair *item = ((info *)self)->first, *next; item; item = next) {
        next = item->next;
        free(item);
    }
}

static info *find_own_info(MPI_Info handle) {
    return object_find(handle, MPI_INFO_NULL, MPI_ERR_INFO, "info object");
}

static info *find_info(MPI_Info handle) {
    return handle == MPI_INFO_ENV ? &environment : find_own_info(handle);
}

bool check_hints(MPI_Info handle) {
    return handle == MPI_INFO_NULL || find_info(handle);
}

bool give_empty_info(MPI_Info *handle) {
    return give_handle(object_new(MPI_INFO_NULL, sizeof(info), destroy_info), handle);
}

/* The link that leads to the key, or else the list's end. */
static pair **link_to(info *self, const char *key) {
    pair **link = &self->first;
    while (*link && strcmp((*link)->key, key))
        link = &(*link)->next;
    return link;
}

static bool put(pair **link, const char *key, const char *value) {
    if (!*link && !(*link = allocate(1, sizeof(pair))))
        return false;
    strcpy((*link)->key, key);
    strcpy((*link)->value, value);
    return true;
}

/* Takes the lock and returns the key's link. NULL is an error. */
static pair **lock_key(MPI_Info handle, const char *key) {
    info *self = find_info(handle);
    if (!self)
        return NULL;
    if (!key || !key[0] || strlen(key) > MPI_MAX_INFO_KEY) {
        fail(MPI_ERR_INFO_KEY, "a key must have 1 to %d characters", MPI_MAX_INFO_KEY);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    return link_to(self, key);
}

static bool unlock(bool succeeded) {
    pthread_mutex_unlock(&lock);
    return succeeded;
}

API int MPI_Info_create(MPI_Info *handle) {
    return RESULT(NO_HANDLE, give_empty_info(handle));
}

API int MPI_Info_free(MPI_Info *handle) {
    return RESULT(NO_HANDLE, free_handle(find_own_info(*handle), handle, MPI_INFO_NULL));
}

bool set_hint(MPI_Info handle, const char *key, const char *value) {
    bool fits = (value && strlen(value) <= MPI_MAX_INFO_VAL) ||
                fail(MPI_ERR_INFO_VALUE, "a value may have at most %d characters", MPI_MAX_INFO_VAL);
    pair **link = fits ? lock_key(handle, key) : NULL;
    return link && unlock(put(link, key, value));
}

API int MPI_Info_set(MPI_Info handle, const char *key, const char *value) {
    return RESULT(NO_HANDLE, set_hint(handle, key, value));
}

bool get_hint(MPI_Info handle, const char *key, char value[MPI_MAX_INFO_VAL + 1]) {
    pair **link = handle == MPI_INFO_NULL ? NULL : lock_key(handle, key);
    if (link && *link)
        strcpy(value, (*link)->value);
    return link && unlock(*link);
}

/* `size` counts the final null. A buffer of size 0 is left alone. */
API int MPI_Info_get_string(MPI_Info handle, const char *key, int *size, char *value, int *found) {
    pair **link = *size >= 0 || fail(MPI_ERR_ARG, "the length is negative") ? lock_key(handle, key) : NULL;
    if (link && (*found = *link != NULL))
        *size = snprintf(value, (size_t)*size, "%s", (*link)->value) + 1;
    return RESULT(NO_HANDLE, link && unlock(true));
}

API int MPI_Info_delete(MPI_Info handle, const char *key) {
    pair **link = lock_key(handle, key), *item = link ? *link : NULL;
    bool found = item;
    if (found)
        *link = item->next;
    free(item);
    return RESULT(NO_HANDLE,
                  link && unlock(found || fail(MPI_ERR_INFO_NOKEY, "there is no key \"%s\"", key)));
}

API int MPI_Info_get(MPI_Info handle, const char *key, int limit, char *value, int *found) {
    pair **link = limit >= 0 || fail(MPI_ERR_ARG, "the length is negative") ? lock_key(handle, key) : NULL;
    if (link && (*found = *link != NULL))
        snprintf(value, (size_t)limit + 1, "%s", (*link)->value);
    return RESULT(NO_HANDLE, link && unlock(true));
}

API int MPI_Info_get_valuelen(MPI_Info handle, const char *key, int *length, int *found) {
    pair **link = lock_key(handle, key);
    if (link && (*found = *link != NULL))
        *length = (int)strlen((*link)->value);
    return RESULT(NO_HANDLE, link && unlock(true));
}

/* Counts the keys, and copies the one at `wanted` if there is one. */
static bool list_keys(MPI_Info handle, int *count, int wanted, char *key) {
    const info *self = find_info(handle);
    if (!self)
        return false;
    pthread_mutex_lock(&lock);
    *count = 0;
    for (const pair *item = self->first; item; item = item->next)
        if ((*count)++ == wanted && key)
            strcpy(key, item->key);
    return unlock(true);
}

API int MPI_Info_get_nkeys(MPI_Info handle, int *count) {
    return RESULT(NO_HANDLE, list_keys(handle, count, 0, NULL));
}

API int MPI_Info_get_nthkey(MPI_Info handle, int index, char *key) {
    int count;
    return RESULT(NO_HANDLE, list_keys(handle, &count, index, key) &&
                                 ((index >= 0 && index < count) ||
                                  fail(MPI_ERR_ARG, "there is no key %d among %d", index, count)));
}

bool merge_info(MPI_Info from, MPI_Info into) {
    if (from == MPI_INFO_NULL || from == into)
        return true;
    info *source = find_info(from), *target = source ? find_info(into) : NULL;
    if (!target)
        return false;
    pthread_mutex_lock(&lock);
    const pair *item = source->first;
    while (item && put(link_to(target, item->key), item->key, item->value))
        item = item->next;
    return unlock(!item);
}

void release_info(MPI_Info handle) {
    release(object_with(handle, MPI_INFO_NULL));
}

bool copy_info(MPI_Info from, MPI_Info *copy) {
    MPI_Info made;
    if (!give_empty_info(&made))
        return false;
    if (!merge_info(from, made)) {
        release_info(made);
        return false;
    }
    *copy = made;
    return true;
}

API int MPI_Info_dup(MPI_Info handle, MPI_Info *copy) {
    return RESULT(NO_HANDLE, find_info(handle) && copy_info(handle, copy));
}

API int MPI_Info_create_env(UNUSED int count, UNUSED char *arguments[], MPI_Info *handle) {
    return RESULT(NO_HANDLE, copy_info(MPI_INFO_ENV, handle));
}
