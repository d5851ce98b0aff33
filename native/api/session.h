/* The inside of a session, for the files of this folder. */
#ifndef COLLRT_SESSION_H
#define COLLRT_SESSION_H

#include <unistd.h>

#include "api/collrt.h"
#include "api/directory.h"

struct cr_session {
    cr_engine engine;
    cr_directory directory;
    cr_placement placement;
    cr_join_options options;
    /* Or -1. A forked child closes them, since its copies would keep this rank's locks alive. */
    _Atomic int board, segment, arena, trace;
    bool arena_in_shm; /* some rank could not open the anonymous arena, so the segment serves as it */
    bool connected, forked;
    int *labels; /* see cr_label_ranks */
    cr_session *next;
};

static inline void cr_close_descriptor(_Atomic int *descriptor) {
    int fd = atomic_exchange(descriptor, -1);
    if (fd >= 0)
        close(fd);
}

#endif
