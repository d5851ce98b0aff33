#include "api/host.h"

#include <dirent.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shm/files.h"
#include "shm/system.h"

#define USUAL_CACHE_BYTES ((size_t)16 << 20)

/* `controllers` is empty in version 2 of control groups. "max" and -1 mean no limit. */
static double quota_of(const char *root, const char *controllers, const char *group) {
    char text[128];
    long long allowed, period;
    size_t length = cr_read_text(text, sizeof text / 2, "%s/%s%s/%s", root, controllers, group,
                                 *controllers ? "cpu.cfs_quota_us" : "cpu.max");
    if (*controllers && length) {
        text[length++] = ' ';
        cr_read_text(text + length, sizeof text / 2, "%s/%s%s/cpu.cfs_period_us", root, controllers, group);
    }
    bool limited = sscanf(text, "%lld %lld", &allowed, &period) == 2 && allowed > 0 && period > 0;
    return limited ? (double)allowed / (double)period : INFINITY;
}

static bool controls_cpu(const char *controllers) {
    char list[256];
    snprintf(list, sizeof list, ",%s,", controllers);
    return !*controllers || strstr(list, ",cpu,");
}

double cr_cpu_quota(const char *root, const char *cgroups_file) {
    char text[8192], *lines = text;
    double tightest = INFINITY;
    cr_read_text(text, sizeof text, "%s", cgroups_file);
    for (char *group; (group = strsep(&lines, "\n"));) {
        strsep(&group, ":"); /* each line is number:controllers:group */
        const char *controllers = strsep(&group, ":");
        if (!group || !controls_cpu(controllers))
            continue;
        for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
            *end = '\0';
            double quota = quota_of(root, controllers, group);
            tightest = quota < tightest ? quota : tightest;
        }
    }
    return tightest;
}

int cr_assumed_cpus(void) {
    const char *text = getenv("COLLRT_CPUS");
    if (!text || !*text)
        return 0;
    char *end;
    long count = strtol(text, &end, 10);
    return *end || count < 1 || count > INT_MAX ? -1 : (int)count;
}

size_t cr_last_level_cache_bytes(void) {
    char text[32];
    size_t kib = 0;
    for (int index = 0;
         cr_read_text(text, sizeof text, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index); index++)
        kib = cr_max(kib, strtoul(text, NULL, 10));
    return kib ? kib << 10 : USUAL_CACHE_BYTES;
}

bool cr_read_process(int pid, cr_process *process) {
    char text[1024];
    cr_read_text(text, sizeof text, "/proc/%d/stat", pid);
    const char *name = strchr(text, '('), *end = strrchr(text, ')');
    if (!name || !end)
        return false;
    snprintf(process->name, sizeof process->name, "%.*s", (int)(end - name - 1), name + 1);
    /* Fields 3, 4, 7 and 22 of proc_pid_stat(5). */
    return sscanf(end, ") %c %d %*s %*s %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu",
                  &process->state, &process->parent, &process->terminal, &process->started_at) == 4;
}

bool cr_process_stopped(int pid) {
    cr_process process;
    return cr_read_process(pid, &process) && (process.state == 'T' || process.state == 't');
}

bool cr_process_shares_variable(int pid, const char *name) {
    char path[64], *entry = NULL;
    const char *value = getenv(name);
    size_t capacity = 0, length = strlen(name);
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = value ? fopen(path, "re") : NULL;
    bool found = false;
    while (file && !found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = !strncmp(entry, name, length) && entry[length] == '=' && !strcmp(entry + length + 1, value);
    free(entry);
    if (file)
        fclose(file);
    return found;
}

bool cr_process_holds_file(int pid, const char *label) {
    char path[64], wanted[64], target[64];
    int length = snprintf(wanted, sizeof wanted, "/memfd:%s ", label);
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    bool found = false;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
        found = readlinkat(dirfd(folder), entry->d_name, target, sizeof target) >= length &&
                !memcmp(target, wanted, (size_t)length);
    if (folder)
        closedir(folder);
    return found;
}

void cr_allow_reads_by_descendants_of(int pid) {
    char policy[8];
    if (cr_read_text(policy, sizeof policy, "/proc/sys/kernel/yama/ptrace_scope") && policy[0] == '1')
        prctl(PR_SET_PTRACER, (unsigned long)pid, 0, 0, 0);
}
