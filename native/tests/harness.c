#include "tests/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/interpose.h"

#define HANG_SECONDS 120

typedef struct {
    test_rank rank;
    pthread_t thread;
    int fd;
    bool left;
    rank_body *body;
} rank_thread;

static char job_name[256];
static pthread_barrier_t all_ranks;

void fail(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", job_name, text);
    _exit(1);
}

static void report_hang(int signal_number) {
    (void)signal_number;
    fail("the job hangs");
}

void meet(void) {
    pthread_barrier_wait(&all_ranks);
}

void nap(uint64_t nanoseconds) {
    usleep((useconds_t)(nanoseconds / CR_MICROSECOND));
}

void await_sleepers(const test_rank *self, uint32_t count) {
    /* The count rises before a sleeper's last look, so see it twice. */
    for (int seen = 0; seen < 2; nap(CR_MILLISECOND))
        seen = atomic_load(&self->engine.job.header->sleepers) >= count ? seen + 1 : 0;
}

test_group *open_group(test_rank *self, uint64_t id, const int *world_ranks, int size) {
    cr_engine *engine = &self->engine;
    test_group *opened = calloc(1, sizeof *opened);
    uint64_t offset = cr_endpoint_arena_end(&engine->endpoint) + id * cr_group_stride(&engine->machine);
    REQUIRE(cr_group_open(&opened->group, &engine->job, &engine->machine, engine->kernels, id, offset,
                          world_ranks, size));
    REQUIRE(id || cr_channel_reserve_slots(&opened->group.channel)); /* as the world does */
    cr_engine_add_group(engine, &opened->queue, &opened->group);
    opened->heap = &self->heap;
    opened->rank = opened->group.channel.rank;
    opened->size = size;
    return opened;
}

void close_group(test_group *group) {
    cr_engine_remove_group(&group->queue);
    cr_group_close(&group->group);
    free(group);
}

void leave(test_rank *self) {
    cr_engine_close(&self->engine);
    ((rank_thread *)self)->left = true;
}

static void set_lock(int fd, int rank, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = rank + 1, .l_len = 1};
    REQUIRE(fcntl(fd, F_OFD_SETLK, &lock) == 0);
}

void drop_lock(test_rank *self) {
    set_lock(self->engine.job.fd, self->rank, F_UNLCK);
}

/* ThreadSanitizer does not see into vector intrinsics, so it gets the portable table, which is the last. */
static const cr_kernels *pick_kernels(uint64_t seed) {
    int count = 1;
    while (cr_kernels_supported(count))
        count++;
    return cr_kernels_supported(WATCHING_RACES ? count - 1 : (int)(seed % (uint64_t)count));
}

static void join(test_rank *self, int fd) {
    const job_setup *setup = self->setup;
    cr_machine machine = {.ranks = self->size,
                          .cpus = setup->pace == SPINNING ? self->size : 1,
                          .ring_bytes = setup->ring_bytes,
                          .cache_bytes = (size_t)8 << 20,
                          .single_copy = !setup->buffers_only,
                          .quick_copy = (setup->seed + (uint64_t)self->size) % 2};
    machine.forced = setup->forced;
    REQUIRE(!setup->topology || cr_topology_parse(&machine.topology, self->size, setup->topology));
    REQUIRE(cr_heap_open(&self->heap));
    REQUIRE(
        cr_engine_open(&self->engine, fd, self->rank, &machine, pick_kernels(setup->seed), &self->heap, -1));
    if (setup->pace == SLEEPY)
        self->engine.yield_time = self->engine.linger_time = 0;
    if (self->rank < 64 && (setup->hidden >> self->rank & 1)) { /* as from another pid namespace */
        self->engine.job.self->heap_inode = 0;
        self->engine.job.self->token++;
    }
    int *everyone = malloc((size_t)self->size * sizeof *everyone);
    for (int rank = 0; rank < self->size; rank++)
        everyone[rank] = rank;
    self->world = open_group(self, 0, everyone, self->size);
    free(everyone);
}

static void *run_rank(void *argument) {
    rank_thread *each = argument;
    test_rank *self = &each->rank;
    join(self, each->fd);
    each->body(self);
    if (self->world)
        close_group(self->world);
    if (!each->left)
        leave(self);
    return NULL;
}

/* A lock belongs to one open of the file, so each rank needs its own. */
static int reopen(int fd) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int own = open(path, O_RDWR);
    REQUIRE(own >= 0);
    return own;
}

void run_job(const char *name, job_setup setup, rank_body *body) {
    setup.ring_bytes = setup.ring_bytes ? setup.ring_bytes : TINY_RING;
    snprintf(job_name, sizeof job_name, "%s (%d ranks, ring %zu, pace %d, seed %d, variant %d, %s, %s)", name,
             setup.ranks, setup.ring_bytes, (int)setup.pace, (int)setup.seed, setup.variant,
             cr_forced_names[setup.forced], setup.topology ? setup.topology : "1x1");
    signal(SIGALRM, report_hang);
    alarm(HANG_SECONDS);
    interpose_begin(setup.ticking, setup.read_limit);
    pthread_barrier_init(&all_ranks, NULL, (unsigned)setup.ranks);
    int arena = memfd_create("collrt-test", 0);
    rank_thread *threads = calloc((size_t)setup.ranks, sizeof *threads), *end = threads + setup.ranks;
    for (rank_thread *each = threads; each < end; each++) {
        int rank = (int)(each - threads);
        each->rank = (test_rank){.setup = &setup, .rank = rank, .size = setup.ranks, .dice = setup.seed};
        each->body = body;
        each->fd = reopen(arena);
        set_lock(each->fd, rank, F_WRLCK);
    }
    for (rank_thread *each = threads; each < end; each++)
        REQUIRE(pthread_create(&each->thread, NULL, run_rank, each) == 0);
    for (rank_thread *each = threads; each < end; each++)
        pthread_join(each->thread, NULL);
    for (rank_thread *each = threads; each < end; each++) {
        cr_heap_close(&each->rank.heap);
        close(each->fd);
    }
    free(threads);
    close(arena);
    pthread_barrier_destroy(&all_ranks);
    interpose_end();
    alarm(0);
}
