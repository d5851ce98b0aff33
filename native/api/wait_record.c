#include "api/wait_record.h"

#include <stdlib.h>
#include <unistd.h>

_Static_assert(sizeof(cr_wait_record) <= CR_WAIT_RECORD_BYTES, "a record fits its place");

static off_t offset_of(int rank) {
    return (off_t)(CR_WAIT_RECORDS_OFFSET + (uint64_t)rank * CR_WAIT_RECORD_BYTES);
}

cr_wait_record cr_wait_record_read(const cr_job *job, int rank) {
    cr_wait_record record = {0};
    if (pread(job->fd, &record, sizeof record, offset_of(rank)) <
            (ssize_t)offsetof(cr_wait_record, verdict) ||
        record.awaited >= job->size || record.awaited < CR_AWAITS_OUTSIDER)
        record.episode = 0;
    record.call[CR_DESCRIPTION_BYTES - 1] = record.place[CR_PLACE_BYTES - 1] = '\0';
    return record;
}

void cr_wait_record_publish(const cr_job *job, const cr_wait_record *record) {
    (void)!pwrite(job->fd, record, offsetof(cr_wait_record, verdict), offset_of(job->rank));
}

void cr_wait_record_set(const cr_job *job, int rank, size_t field_offset, uint64_t value) {
    (void)!pwrite(job->fd, &value, sizeof value, offset_of(rank) + (off_t)field_offset);
}

void cr_append_wait(cr_text *text, const cr_job *job, int rank) {
    cr_wait_record record = cr_wait_record_read(job, rank);
    cr_append(text, "\n  rank %d waits for ", rank);
    cr_append(text,
              record.peer >= 0               ? "rank %d"
              : record.peer == CR_AWAITS_ANY ? "any rank"
                                             : "a rank of another job",
              record.peer);
    cr_append(text, " in %s%s%s", record.call, record.place[0] ? " at " : "", record.place);
}

int cr_count_deadlocked(const cr_job *job, uint64_t id) {
    int count = 0;
    for (int rank = 0; rank < job->size; rank++)
        count += cr_wait_record_read(job, rank).verdict.id == id;
    return count;
}

/* A wait for any rank outlasts those that leave, though one of them may have been meant to end it. */
static void append_departed(cr_text *text, const cr_job *job, uint64_t id) {
    int *departed = malloc((size_t)job->size * sizeof *departed);
    size_t count = 0;
    for (int rank = 0; departed && rank < job->size; rank++)
        if (cr_job_departure(job, rank) && cr_wait_record_read(job, rank).verdict.id != id)
            departed[count++] = rank;
    if (count) {
        cr_append(text, "\n  already gone: ");
        cr_append_ranks(text, departed, count);
    }
    free(departed);
}

void cr_append_deadlocked(cr_text *text, const cr_job *job, uint64_t id) {
    int count = 0;
    bool waits_for_any = false;
    for (int rank = 0; rank < job->size; rank++) {
        cr_wait_record record = cr_wait_record_read(job, rank);
        if (record.verdict.id != id)
            continue;
        waits_for_any |= record.peer == CR_AWAITS_ANY;
        if (count++ < CR_SHOWN_WAITS)
            cr_append_wait(text, job, rank);
    }
    if (count > CR_SHOWN_WAITS)
        cr_append(text, "\n  ... and %d more ranks", count - CR_SHOWN_WAITS);
    if (waits_for_any)
        append_departed(text, job, id);
}
