#ifndef COLLRT_WATCH_H
#define COLLRT_WATCH_H

#include "api/wait_record.h"
#include "engine/engine.h"

/* The state of one wait that has no deadline. It starts as zeros, but for `assess`. */
typedef struct cr_watch {
    /* May be NULL. Writes where the program waits, and returns what else in it could still act, or NULL. */
    const char *(*assess)(char place[CR_PLACE_BYTES]);
    cr_backoff backoff; /* for cr_drive */

    uint64_t look_at; /* 0 until the first step; cr_watch_end has nothing to do before */
    uint64_t quiet_since, moves, episode, looks, counted_at, tried_at;
    struct cr_suspect *suspects;
    int suspect_count;
    bool listed, warned;
} cr_watch;

#endif
