#include "api/text.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/collrt.h"

#define LONGEST_RANK_LIST 256

bool cr_fail(cr_error *error, cr_error_kind kind, const char *format, ...) {
    error->kind = kind;
    error->number = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

void cr_append(cr_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(text->data + text->length, text->capacity - text->length, format, arguments);
    va_end(arguments);
    text->length = cr_min(text->length + (size_t)(added > 0 ? added : 0), text->capacity - 1);
}

static int ascending(const void *left, const void *right) {
    int a = *(const int *)left, b = *(const int *)right;
    return (a > b) - (a < b);
}

void cr_append_ranks(cr_text *text, int *ranks, size_t count) {
    size_t start = text->length;
    qsort(ranks, count, sizeof *ranks, ascending);
    cr_append(text, count == 1 ? "rank " : "ranks ");
    for (size_t first = 0, last; first < count; first = last + 1) {
        if (text->length - start > LONGEST_RANK_LIST) {
            cr_append(text, ", ... (%zu ranks)", count);
            return;
        }
        for (last = first; last + 1 < count && ranks[last + 1] - 1 == ranks[last];)
            last++;
        cr_append(text, first ? ", %d" : "%d", ranks[first]);
        if (last > first)
            cr_append(text, last > first + 1 ? "-%d" : ", %d", ranks[last]);
    }
}

#define NAMED(signal) [signal] = #signal

void cr_append_exit(cr_text *text, int returncode) {
    static const char *const names[NSIG] = {
        NAMED(SIGHUP),  NAMED(SIGINT),    NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP), NAMED(SIGABRT),
        NAMED(SIGBUS),  NAMED(SIGFPE),    NAMED(SIGKILL), NAMED(SIGUSR1), NAMED(SIGSEGV), NAMED(SIGUSR2),
        NAMED(SIGPIPE), NAMED(SIGALRM),   NAMED(SIGTERM), NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF),
        NAMED(SIGIO),   NAMED(SIGVTALRM), NAMED(SIGPWR),  NAMED(SIGSYS),
    };
    if (returncode >= 0)
        cr_append(text, "exited with status %d", returncode);
    else if (returncode > -NSIG && names[-returncode])
        cr_append(text, "was killed by %s", names[-returncode]);
    else
        cr_append(text, "was killed by signal %lld", -(long long)returncode);
}
