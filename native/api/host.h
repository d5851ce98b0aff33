/* What Linux says about this machine and its processes. */
#ifndef COLLRT_HOST_H
#define COLLRT_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CR_CGROUP_ROOT "/sys/fs/cgroup"
#define CR_OWN_CGROUPS "/proc/self/cgroup"

/* The tightest CPU quota of the control groups listed in the file, in CPUs; infinite without one. */
double cr_cpu_quota(const char *root, const char *cgroups_file);
/* COLLRT_CPUS, which replaces the count of usable CPUs: 0 if it is not set, -1 if it is no such count. */
int cr_assumed_cpus(void);
size_t cr_last_level_cache_bytes(void);

typedef struct {
    char name[16];
    char state; /* 'R', 'S', 'T', ... */
    int parent, terminal;
    unsigned long long started_at;
} cr_process;

bool cr_read_process(int pid, cr_process *process);
/* By a signal, or by a debugger. */
bool cr_process_stopped(int pid);
/* Whether the process was started with this variable set to the value that it has here. */
bool cr_process_shares_variable(int pid, const char *name);
/* Whether the process has an anonymous file with this label open. */
bool cr_process_holds_file(int pid, const char *label);
/* Under Yama's usual policy, only a process's ancestors may use process_vm_readv on it. This admits the
 * descendants of `pid` too. */
void cr_allow_reads_by_descendants_of(int pid);

#endif
