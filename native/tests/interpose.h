/* What the tests put between the core and the system, with the linker's --wrap.
 *
 * ThreadSanitizer knows memory by its address, so two mappings of one page would hide every race. Under it,
 * all mappings of a file are parts of one, and the kernel's copies are ones that it can watch.
 *
 * A sleeper looks again after a tick, which would hide a lost wake-up. Unless the job is `ticking`, such a
 * sleep lasts until it is woken, and the test fails if that does not happen. */
#ifndef COLLRT_TESTS_INTERPOSE_H
#define COLLRT_TESTS_INTERPOSE_H

#include <stdatomic.h>
#include <stdbool.h>

#ifdef COLLRT_WATCH_RACES
#define WATCHING_RACES true
#else
#define WATCHING_RACES false
#endif

/* Counts for the current or the last job. */
extern _Atomic int process_reads, long_sleeps;
/* That many of the next reservations of memory fail. */
extern _Atomic int failing_reservations;
/* For the rest of the job, process_vm_writev is denied. */
extern _Atomic bool writes_denied;

void interpose_begin(bool ticking, int read_limit);
void interpose_end(void);

#endif
