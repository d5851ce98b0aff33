#include "shm/lane.h"

#include <stdlib.h>
#include <sys/mman.h>

static size_t lane_bytes(size_t area_bytes) {
    return cr_round_up(sizeof(cr_lane_header) + area_bytes, cr_page_bytes());
}

uint64_t cr_lanes_end(int size, size_t area_bytes) {
    return cr_round_up(CR_LANES_OFFSET + (uint64_t)size * (uint64_t)size * lane_bytes(area_bytes),
                       CR_HUGE_PAGE);
}

cr_lane *cr_lane_open(const cr_job *job, int writer, int reader, size_t area_bytes) {
    size_t bytes = lane_bytes(area_bytes);
    uint64_t offset = CR_LANES_OFFSET + ((uint64_t)writer * (uint64_t)job->size + (uint64_t)reader) * bytes;
    if (!cr_reserve(job->fd, offset, writer == job->rank ? bytes : sizeof(cr_lane_header)))
        return NULL;
    cr_lane *lane = malloc(sizeof *lane);
    cr_lane_header *header = lane ? cr_map(job->fd, offset, bytes) : NULL;
    if (!header) {
        free(lane);
        return NULL;
    }
    lane->header = header;
    lane->round = CR_FIRST_ROUND;
    cr_ring_init(&lane->ring, header->slots, 1, (char *)(header + 1), area_bytes);
    return lane;
}

void cr_lane_close(cr_lane *lane) {
    if (lane)
        munmap(lane->header, lane_bytes(lane->ring.area_bytes));
    free(lane);
}
