#include "api/fault_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/board.h"
#include "api/deadlock.h"
#include "api/host.h"
#include "api/segment.h"
#include "api/session.h"

#define SHOWN_STATES 8
#define PROBED_RANKS 64 /* every rank writes the message, so each may look at only a few processes */
#define STATE_BYTES (CR_DESCRIPTION_BYTES + 64)

static int label_of(const int *labels, int rank) {
    return labels && rank >= 0 ? labels[rank] : rank;
}

/* A message names its peer by the engine's number, and a collective its root by the label already. */
static void append_call(cr_text *text, cr_call call, const int *labels) {
    char description[CR_DESCRIPTION_BYTES];
    if (call.kind == CR_SEND || call.kind == CR_RECV)
        call.root = label_of(labels, call.root);
    cr_describe(&call, description);
    cr_append(text, "%s", description);
}

void cr_append_last_call(cr_text *text, const cr_rank_record *record, uint64_t group_id, const int *labels) {
    uint64_t id = record->group_id, number = record->number;
    cr_call call;
    cr_record_read_call(record, &call);
    if (id && number)
        cr_append(text, "call %" PRIu64 "%s, ", number - cr_min(call.inner_steps, number - 1),
                  id == group_id      ? ""
                  : id == CR_WORLD_ID ? " of the world"
                                      : " of a subgroup");
    if (id)
        append_call(text, call, labels);
    else
        cr_append(text, "no call yet");
}

/* For instance "call 7, barrier," as the subject of a sentence. */
static void append_subject(cr_text *text, const cr_fault *fault, const int *labels) {
    if (fault->number)
        cr_append(text, "call %" PRIu64 ", ", fault->number - fault->call.inner_steps);
    append_call(text, fault->call, labels);
    cr_append(text, "%s", fault->number ? "," : "");
}

static void describe_piece(char text[CR_SIZE_TEXT_BYTES], cr_piece piece, bool in_rows) {
    if (in_rows)
        snprintf(text, CR_SIZE_TEXT_BYTES, "%" PRIu64 " row%s", piece.form, piece.form == 1 ? "" : "s");
    else
        cr_describe_size(piece.bytes, (uint32_t)(piece.form >> 32), text);
}

static void word_mismatch(const cr_fault *fault, const char *call, const char *peer_call, cr_error *error) {
    cr_text text = CR_TEXT_IN(error->text);
    error->kind = CR_ERROR_MISMATCH;
    cr_append(&text, "ranks disagree");
    if (fault->number)
        cr_append(&text, " in call %" PRIu64, fault->number);
    if (fault->kind == CR_FAULT_CALL) {
        const char *calls[] = {call, peer_call};
        int ranks[] = {fault->rank, fault->peer}, low = ranks[1] < ranks[0];
        cr_append(&text, ": rank %d called %s, but rank %d called %s%s", ranks[low], calls[low], ranks[!low],
                  calls[!low],
                  strcmp(call, peer_call) ? "" : "; they differ in a shape or dtype that is not shown");
        return;
    }
    char sent[CR_SIZE_TEXT_BYTES], expected[CR_SIZE_TEXT_BYTES];
    bool in_rows = strstr(call, "(rows") || strstr(call, cr_kind_names[CR_ALL_TO_ALL_SINGLE]);
    describe_piece(sent, fault->sent, in_rows);
    describe_piece(expected, fault->expected, in_rows);
    cr_append(&text, fault->number ? ", " : " in ");
    cr_append(&text, "%s: rank %d sends %s to rank %d, which expects %s%s", call, fault->peer, sent,
              fault->rank, expected, strcmp(sent, expected) ? "" : " in another shape");
}

static void explain_mismatch(cr_fault fault, const int *labels, cr_error *error) {
    char calls[2][CR_DESCRIPTION_BYTES];
    cr_text own = CR_TEXT_IN(calls[0]), other = CR_TEXT_IN(calls[1]);
    append_call(&own, fault.call, labels);
    append_call(&other, fault.peer_call, labels);
    fault.number -= fault.number ? fault.call.inner_steps : 0;
    fault.rank = label_of(labels, fault.rank);
    fault.peer = label_of(labels, fault.peer);
    word_mismatch(&fault, calls[0], calls[1], error);
}

/* A time-out's message lists the members by what they are doing. */
typedef struct {
    char text[STATE_BYTES];
    int first, count; /* members */
} state;

typedef struct {
    const cr_fault_context *context;
    bool absent[CR_MAX_RANKS], probed[CR_MAX_RANKS], stopped[CR_MAX_RANKS]; /* by world rank */
    int probes;
    int first_alike[CR_MAX_RANKS]; /* for each member, the first with the same state */
    int list[CR_MAX_RANKS];
    int state_count;
    state states[];
} survey;

static void probe(survey *found, int rank) {
    if (rank < 0 || rank >= CR_MAX_RANKS || found->probed[rank] || found->probes++ >= PROBED_RANKS)
        return;
    found->probed[rank] = true;
    found->stopped[rank] = cr_process_stopped(found->context->records[rank].pid);
}

/* A rank that stopped in mid-call would look just like those that wait for it. The likeliest come first. */
static void find_stopped_ranks(survey *found) {
    const cr_fault_context *context = found->context;
    for (int pass = 0; pass < 3; pass++) {
        for (int member = 0; member < context->size; member++) {
            int rank = context->world_ranks[member];
            if (pass || found->absent[rank])
                probe(found, pass == 1 ? context->records[rank].waiting_for : rank);
        }
    }
}

static int rarest_first(const void *left, const void *right) {
    const state *a = left, *b = right;
    return a->count != b->count ? a->count - b->count : a->first - b->first;
}

static void sort_into_states(survey *found) {
    const cr_fault_context *context = found->context;
    for (int member = 0; member < context->size; member++) {
        int rank = context->world_ranks[member];
        state *own = &found->states[found->state_count], *same = found->states;
        cr_text text = CR_TEXT_IN(own->text);
        own->first = member;
        if (found->stopped[rank] || found->absent[rank])
            cr_append(&text, "%s; last: ", found->stopped[rank] ? "stopped" : "absent");
        cr_append_last_call(&text, &context->records[rank], context->group_id, context->labels);
        while (strcmp(same->text, own->text))
            same++;
        found->state_count += same == own;
        found->first_alike[member] = same->first;
        same->count++;
    }
    qsort(found->states, (size_t)found->state_count, sizeof(state), rarest_first);
}

static void append_states(cr_text *text, survey *found) {
    const cr_fault_context *context = found->context;
    int count = found->state_count;
    for (int index = 0; index < count; index++) {
        if (count > SHOWN_STATES && index == SHOWN_STATES - 1) {
            cr_append(text, "\n  ... and %d other states", count - SHOWN_STATES);
            index = count - 1;
        }
        const state *shown = &found->states[index];
        size_t ranks = 0;
        for (int member = 0; member < context->size; member++)
            if (found->first_alike[member] == shown->first)
                found->list[ranks++] = label_of(context->labels, context->world_ranks[member]);
        cr_append(text, "\n  ");
        cr_append_ranks(text, found->list, ranks);
        cr_append(text, ": %s%s", shown->text,
                  index == 0 && count > 1 && shown[0].count < shown[1].count ? "  <- the odd one" : "");
    }
}

static void explain_stall(cr_text *text, const cr_fault *fault, const cr_fault_context *context) {
    const int *labels = context->labels;
    if (fault->kind == CR_FAULT_DEADLOCK)
        cr_append(text, "deadlock: every rank is waiting, and ");
    append_subject(text, fault, labels);
    if (fault->kind == CR_FAULT_DEADLOCK)
        cr_append(text, " on rank %d waits for ", label_of(labels, fault->rank));
    else if (fault->rank == context->rank || fault->timeout)
        cr_append(text, " timed out after %g s waiting for ",
                  (double)(fault->timeout ? fault->timeout : context->timeout) / 1e9);
    else
        cr_append(text, " timed out on rank %d waiting for ", label_of(labels, fault->rank));

    int size = context->members ? context->size : 0;
    survey *found = size ? calloc(1, sizeof *found + (size_t)size * sizeof(state)) : NULL;
    size_t absent = 0;
    for (int member = 0; found && member < size; member++) {
        int rank = context->world_ranks[member];
        if ((found->absent[rank] = context->members[member].started < fault->number))
            found->list[absent++] = label_of(labels, rank);
    }
    if (absent)
        cr_append_ranks(text, found->list, absent);
    else
        cr_append(text, fault->peer >= 0 ? "rank %d" : "any rank", label_of(labels, fault->peer));
    if (fault->between_hosts)
        cr_append(text, " on another host, or the link is down");
    if (!found)
        return;
    found->context = context;
    find_stopped_ranks(found);
    sort_into_states(found);
    append_states(text, found);
    free(found);
}

static void explain_departure(cr_text *text, const cr_fault *fault, const cr_fault_context *context) {
    append_subject(text, fault, context->labels);
    cr_append(text, " needs rank %d, which ", label_of(context->labels, fault->peer));
    if (context->returncode)
        cr_append_exit(text, *context->returncode);
    else
        cr_append(text, fault->kind == CR_FAULT_DIED
                            ? context->spans_hosts ? "died or cannot be reached" : "died"
                        : fault->kind == CR_FAULT_LEFT ? "has left the job"
                                                       : "has closed the group or is exiting");
}

void cr_explain_fault(const cr_fault *fault, const cr_fault_context *context, cr_error *error) {
    cr_text text = CR_TEXT_IN(error->text);
    const int *labels = context->labels;
    switch (fault->kind) {
    case CR_FAULT_CALL:
    case CR_FAULT_PIECE:
        explain_mismatch(*fault, labels, error);
        break;
    case CR_FAULT_TIMEOUT:
    case CR_FAULT_DEADLOCK:
        error->kind = CR_ERROR_TIMEOUT;
        explain_stall(&text, fault, context);
        break;
    case CR_FAULT_MEMORY:
        error->kind = CR_ERROR_COLLECTIVE;
        append_subject(&text, fault, labels);
        cr_append(&text, " needs up to %" PRIu64 " KiB more memory, which rank %d was refused%s",
                  (fault->expected.bytes + 1023) >> 10, label_of(labels, fault->rank),
                  context->arena_in_shm ? "; enlarge " CR_SHM_FOLDER : "");
        break;
    case CR_FAULT_OVERFLOW:
        error->kind = CR_ERROR_COLLECTIVE;
        append_subject(&text, fault, labels);
        cr_append(&text,
                  " on rank %d cannot end: the messages ahead of it exceed the limit of %" PRIu64
                  " MiB for unreceived ones. Receive those first",
                  label_of(labels, fault->rank), fault->expected.bytes >> 20);
        break;
    case CR_FAULT_INTERRUPTED:
        error->kind = fault->rank == context->rank ? CR_ERROR_COLLECTIVE : CR_ERROR_PEER_LOST;
        cr_append(&text, "rank %d was interrupted in ", label_of(labels, fault->rank));
        append_subject(&text, fault, labels);
        cr_append(&text, " and gave it up");
        break;
    default:
        error->kind = CR_ERROR_PEER_LOST;
        explain_departure(&text, fault, context);
    }
}

/* Replaces the text if the ranks found the deadlock themselves, and so have recorded who is in it. */
static void explain_cycle(const cr_fault *fault, const cr_job *job, cr_error *error) {
    char buffer[sizeof error->text];
    cr_text text = CR_TEXT_IN(buffer);
    cr_append(&text, "deadlock: ");
    append_subject(&text, fault, NULL);
    cr_append(&text, " on rank %d can never end, since these ranks wait for each other:", fault->rank);
    if (cr_append_deadlock(&text, job, fault->rank))
        memcpy(error->text, buffer, sizeof buffer);
}

/* The rank whose going broke the group, or -1. */
static int lost_rank(const cr_fault *fault) {
    bool departed =
        fault->kind == CR_FAULT_DIED || fault->kind == CR_FAULT_LEFT || fault->kind == CR_FAULT_CLOSED;
    return departed ? fault->peer : fault->kind == CR_FAULT_INTERRUPTED ? fault->rank : -1;
}

bool cr_session_error(cr_session *session, const cr_comm *comm, cr_error *error) {
    const cr_group *group = &cr_state_of(comm)->group;
    const cr_fault *fault = &group->fault;
    cr_fault_context context = {.rank = session->placement.rank,
                                .group_id = group->channel.id,
                                .timeout = group->timeout,
                                .labels = session->labels,
                                .spans_hosts = session->placement.is_relayed,
                                .arena_in_shm = session->arena_in_shm};
    bool open = comm->session && session->connected;
    if (open && !context.spans_hosts) { /* a relay has no record of what the others are doing */
        context.size = group->channel.size;
        context.world_ranks = group->channel.world_ranks;
        context.members = group->channel.header->members;
        context.records = session->engine.job.header->ranks;
    }
    /* A peer that leaves after this rank has begun to close may well be doing so because of that. */
    int lost = cr_state_of(comm)->retired && fault->kind != CR_FAULT_DIED ? -1 : lost_rank(fault), returncode;
    if (lost >= 0 &&
        cr_board_blame(session->board, context.rank, lost, fault->kind == CR_FAULT_DIED, &returncode))
        context.returncode = &returncode;
    cr_explain_fault(fault, &context, error);
    if (fault->kind == CR_FAULT_DEADLOCK && context.members)
        explain_cycle(fault, &session->engine.job, error);
    bool stalled = error->kind == CR_ERROR_TIMEOUT || fault->kind == CR_FAULT_OVERFLOW;
    if (stalled && open && !fault->number) {
        size_t used = strlen(error->text);
        cr_describe_unexpected((cr_queue *)&cr_state_of(comm)->queue, context.labels, error->text + used,
                               sizeof error->text - used);
    }
    return false;
}

bool cr_comm_error(cr_comm *comm, cr_error *error) {
    return comm->session ? cr_session_error(comm->session, comm, error)
                         : cr_fail(error, CR_ERROR_VALUE, "the group is closed");
}
