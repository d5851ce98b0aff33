#include "api/roster.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "api/session.h"

#define BUILD (sizeof(cr_session) << 16 | CR_LAYOUT_VERSION)

typedef struct cr_roster {
    uint64_t build; /* a copy from another installation is left alone */
    pthread_mutex_t lock;
    cr_session **sessions;
    int session_count, waiter_count;
    cr_waiter waiters[CR_MOST_WAITERS];
} roster;

static roster own = {.build = BUILD, .lock = PTHREAD_MUTEX_INITIALIZER};

/* The one symbol by which the copies find each other. */
__attribute__((visibility("default"), used)) roster *const _collrt_roster = &own;

/* A child has none of the sessions or threads. */
static void clear_in_child(void) {
    pthread_mutex_init(&own.lock, NULL);
    own.sessions = NULL;
    own.session_count = own.waiter_count = 0;
}

static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, clear_in_child);
}

void cr_roster_add(cr_session *session) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    if (session->placement.is_thread)
        return;
    pthread_mutex_lock(&own.lock);
    cr_session **grown = realloc(own.sessions, (size_t)(own.session_count + 1) * sizeof *grown);
    if (grown)
        (own.sessions = grown)[own.session_count++] = session;
    pthread_mutex_unlock(&own.lock);
}

void cr_roster_remove(cr_session *session) {
    pthread_mutex_lock(&own.lock);
    for (int index = own.session_count; index--;)
        if (own.sessions[index] == session)
            own.sessions[index] = own.sessions[--own.session_count];
    for (int index = own.waiter_count; index--;)
        if (own.waiters[index].session == session)
            own.waiters[index] = own.waiters[--own.waiter_count];
    pthread_mutex_unlock(&own.lock);
}

static void drop_waiter(int thread) {
    for (int index = own.waiter_count; index--;)
        if (own.waiters[index].thread == thread)
            own.waiters[index] = own.waiters[--own.waiter_count];
}

void cr_roster_add_waiter(cr_session *session, uint64_t timeout) {
    int thread = (int)syscall(SYS_gettid);
    pthread_mutex_lock(&own.lock);
    drop_waiter(thread);
    if (own.waiter_count < CR_MOST_WAITERS)
        own.waiters[own.waiter_count++] = (cr_waiter){thread, session, timeout, cr_now()};
    pthread_mutex_unlock(&own.lock);
}

void cr_roster_remove_waiter(void) {
    pthread_mutex_lock(&own.lock);
    drop_waiter((int)syscall(SYS_gettid));
    pthread_mutex_unlock(&own.lock);
}

typedef struct {
    char paths[2 * CR_MOST_COPIES][PATH_MAX];
    int count;
} candidates;

static int note_candidate(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    candidates *found = context;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if ((uintptr_t)&own - (object->dlpi_addr + part->p_vaddr) < part->p_memsz)
            return 0;
    if (strstr(object->dlpi_name, "/libmpi.") || strstr(object->dlpi_name, "collrt/_native."))
        snprintf(found->paths[found->count++], PATH_MAX, "%s", object->dlpi_name);
    return found->count == 2 * CR_MOST_COPIES;
}

/* Keeps them in the order of their addresses, in which every thread locks them. */
static void insert_roster(cr_census *census, roster *each) {
    int place = 0;
    while (place < census->roster_count && (uintptr_t)census->rosters[place] < (uintptr_t)each)
        place++;
    if (census->roster_count == CR_MOST_COPIES || census->rosters[place] == each)
        return;
    memmove(census->rosters + place + 1, census->rosters + place,
            (size_t)(census->roster_count++ - place) * sizeof each);
    census->rosters[place] = each;
}

/* Neither library is ever unloaded, so a roster outlives the handle. */
static void find_rosters(cr_census *census) {
    candidates *found = calloc(1, sizeof *found);
    insert_roster(census, &own);
    if (found)
        dl_iterate_phdr(note_candidate, found);
    for (int index = 0; found && index < found->count; index++) {
        void *library = dlopen(found->paths[index], RTLD_LAZY | RTLD_NOLOAD);
        roster *const *other = library ? dlsym(library, "_collrt_roster") : NULL;
        if (other && (*other)->build == BUILD)
            insert_roster(census, *other);
        if (library)
            dlclose(library);
    }
    free(found);
}

static void add_roster(cr_census *census, const roster *each) {
    for (int index = 0; index < each->session_count; index++) {
        cr_session *session = each->sessions[index];
        struct stat arena;
        if (!fstat(session->engine.job.fd, &arena))
            census->sessions[census->session_count++] =
                (cr_membership){.session = session, .id = cr_mix(arena.st_ino, arena.st_dev)};
    }
    for (int index = 0; index < each->waiter_count; index++)
        census->waiters[census->waiter_count++] = each->waiters[index];
}

cr_census *cr_census_take(void) {
    cr_census *census = calloc(1, sizeof *census);
    if (!census)
        return NULL;
    find_rosters(census);
    size_t sessions = 1;
    for (int index = 0; index < census->roster_count; index++) {
        pthread_mutex_lock(&census->rosters[index]->lock);
        sessions += (size_t)census->rosters[index]->session_count;
    }
    if (!(census->sessions = calloc(sessions, sizeof *census->sessions))) {
        cr_census_end(census);
        return NULL;
    }
    for (int index = 0; index < census->roster_count; index++)
        add_roster(census, census->rosters[index]);
    return census;
}

void cr_census_end(cr_census *census) {
    for (int index = 0; index < census->roster_count; index++)
        pthread_mutex_unlock(&census->rosters[index]->lock);
    free(census->sessions);
    free(census);
}
