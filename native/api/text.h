/* Building messages in a buffer of fixed size. Text that does not fit is cut off. */
#ifndef COLLRT_TEXT_H
#define COLLRT_TEXT_H

#include <stddef.h>

typedef struct {
    char *data;
    size_t capacity, length;
} cr_text;

/* An empty text in a char array. */
#define CR_TEXT_IN(array) ((array)[0] = '\0', (cr_text){(array), sizeof(array), 0})

__attribute__((format(printf, 2, 3))) void cr_append(cr_text *text, const char *format, ...);
/* For instance "rank 3" or "ranks 0-2, 5". Sorts `ranks`. A very long list ends with a count. */
void cr_append_ranks(cr_text *text, int *ranks, size_t count);
/* For instance "was killed by SIGKILL". `returncode` is an exit status, or minus a signal's number. */
void cr_append_exit(cr_text *text, int returncode);

#endif
