/* The shared memory of point-to-point messages: an inbox for each rank, and a ring for each ordered pair of
 * ranks that needs one. Both carry packets. The rules at the top of layout.h hold here too. */
#ifndef COLLRT_PACKET_H
#define COLLRT_PACKET_H

#include "shm/layout.h"

#define CR_PACKET_INLINE_BYTES 216
#define CR_PAIR_SLOTS 64

typedef enum {
    CR_PACKET_EAGER, /* an envelope and the message's first bytes */
    CR_PACKET_RTS,   /* request to send: an envelope alone, which begins a rendezvous */
    CR_PACKET_CTS,   /* clear to send: the receiver wants the bytes in packets */
    CR_PACKET_FIN,   /* the receiver has read the bytes from the sender's memory */
    CR_PACKET_DATA,  /* more bytes of a rendezvous, or with the id 0 of the last eager message */
} cr_packet_type;

/* Where a packet's bytes lie. */
typedef enum {
    CR_PLACE_INLINE,
    CR_PLACE_AREA,           /* at `chunk.offset` in the payload area of its inbox or ring */
    CR_PLACE_RING_BUFFER,    /* in the traded buffer that lies in its ring */
    CR_PLACE_REVERSE_BUFFER, /* in the one that lies in the opposite ring */
} cr_packet_place;

enum {
    CR_RTS_SYNCHRONOUS = 1, /* must not be buffered; of an EAGER packet, wants a FIN once it is received */
    CR_RTS_BLOCKING = 2,    /* the sender does nothing else until it is answered */
    CR_CTS_DENIED = 4,      /* the system denied the single copy */
};

/* Up to 24 bytes of data share the header's cache line. */
typedef struct {
    CR_APART _Atomic uint64_t stamp;
    uint64_t group;
    union {
        int64_t tag; /* of an envelope */
        uint64_t id; /* in CTS, FIN and DATA */
    };
    uint64_t bytes : 52, type : 4, place : 4, flags : 4; /* the message's size; in DATA, the packet's */
    uint32_t dtype;
    uint16_t member;      /* the sender's rank in the group */
    uint16_t after_inbox; /* in a ring: how many packets the pair has sent through the inbox before it */
    union {
        char data[CR_PACKET_INLINE_BYTES];
        struct {
            uint32_t offset, bytes;
            _Atomic uint32_t filled; /* of a traded buffer, which is published before it is full */
        } chunk;
        struct {
            uint64_t id, address;
            uint32_t access; /* how to reach the address; 0 for not at all */
        } rts;
    };
} cr_packet;

/* Followed, from the next page on, by its slots and then a payload for each. */
typedef struct {
    /* A bit for each rank whose ring has new packets, and a bit for each word of those. */
    CR_APART _Atomic uint64_t flagged_words;
    _Atomic uint64_t flagged[CR_MAX_RANKS / 64];
    CR_APART _Atomic uint64_t tail; /* at or just before the next free slot */

    CR_APART _Atomic bool has_slots, has_payloads; /* their pages have been reserved */
    _Atomic bool congested;                        /* the owner holds many unexpected messages */
    _Atomic bool sender_blocked;                   /* some sender has found its ring full */
    _Atomic uint32_t polled_rings;
} cr_inbox_header;

/* The receiver of a rendezvous asks its idle sender to copy a part. Each state has one owner, but for ASKED.
 */
enum { CR_HELP_NONE, CR_HELP_ASKED, CR_HELP_BEGUN, CR_HELP_DONE, CR_HELP_FAILED };

typedef struct {
    uint64_t id;
    uint32_t access;
    uint64_t address, start, bytes; /* of the receiver's array, and the part of it */
} cr_help;

/* Followed by a traded buffer and the payload area. */
typedef struct {
    CR_APART _Atomic uint64_t released; /* packets that the reader is done with */
    CR_APART _Atomic bool polled;       /* the writer no longer flags its packets in the inbox */
    CR_APART _Atomic uint32_t help_state;
    cr_help help;
    cr_packet slots[CR_PAIR_SLOTS];
} cr_pair_header;

_Static_assert(sizeof(cr_packet) == 256, "a packet is four cache lines");

#endif
