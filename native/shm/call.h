/* What one rank called, in the form that peers, error messages and collrt-status read. */
#ifndef COLLRT_CALL_H
#define COLLRT_CALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    CR_NO_CALL,
    CR_BARRIER,
    CR_ALL_REDUCE,
    CR_REDUCE,
    CR_REDUCE_SCATTER,
    CR_SCAN,
    CR_EXSCAN,
    CR_ALL_GATHER,
    CR_BROADCAST,
    CR_GATHER,
    CR_SCATTER,
    CR_ALL_TO_ALL,
    CR_ALL_TO_ALL_SINGLE,
    CR_SEND,
    CR_RECV,
    CR_KIND_COUNT
} cr_kind;

#define CR_SHOWN_AXES 6
#define CR_DTYPE_NAME_BYTES 24
#define CR_NAME_BYTES 128
#define CR_DESCRIPTION_BYTES 400
#define CR_ANY_RANK (-1)
#define CR_SHOWN_ANY_TAG INT64_MIN

typedef struct {
    uint64_t signature; /* a hash of all that the ranks must agree on; the other fields are for people */
    int64_t tag;
    int64_t shape[CR_SHOWN_AXES];
    char dtype[CR_DTYPE_NAME_BYTES];
    int32_t root;    /* a world rank; for a message, the other side */
    uint32_t arrays; /* 0 unless the call is coalesced */
    uint16_t kind, reduction, axes;
    bool uneven;
    bool is_template;         /* `name` is the whole description, with the placeholders below */
    uint64_t inner_steps;     /* so far in its group; they have numbers, but people do not count them */
    char name[CR_NAME_BYTES]; /* of the public call, unless that is the kind's */
} cr_call;

/* `form` is the dtype's id above, and a hash of the shape (for all_to_all_single, the rows) below. */
typedef struct {
    uint64_t bytes, form;
} cr_piece;

/* Placeholders, so that a call's text is only formatted when somebody reads it. */
#define CR_SHOW_ROOT "\1"
#define CR_SHOW_REDUCTION "\2"
#define CR_SHOW_TAG "\3"
#define CR_SHOW_ARRAY "\4" /* the dtype and shape, with "*" for a negative length */

extern const char *const cr_kind_names[CR_KIND_COUNT];
extern const char *const cr_reduction_names[];

static inline uint64_t cr_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
    return hash ^ (hash >> 32);
}

/* For instance "reduce float32 (4, 5) sum dst=0". Any bytes are safe to pass, a torn record included. */
void cr_describe(const cr_call *call, char text[CR_DESCRIPTION_BYTES]);

#endif
