#include "api/relay_packets.h"

#include <stdlib.h>
#include <string.h>

#define MESSAGE_OVERHEAD 1024

static cr_parcel *add_parcel(cr_relay *relay, cr_parcel parcel, size_t room) {
    cr_parcel *added = malloc(sizeof *added + room);
    if (!added) { /* nothing that follows could be trusted */
        cr_job_record_end(&relay->session->engine.job, parcel.peer);
        return NULL;
    }
    *added = parcel;
    cr_list_append(&relay->parcels, &added->link);
    return added;
}

void cr_relay_send(cr_relay *relay, int peer, cr_relay_packet packet, const void *data, size_t bytes) {
    cr_relay_peer *other = &relay->peers[peer];
    if (other->said_goodbye || cr_job_departure(&relay->session->engine.job, peer))
        return;
    size_t total = sizeof packet + bytes;
    cr_parcel *parcel = add_parcel(relay, (cr_parcel){.peer = peer, .bytes = total}, total);
    if (!parcel)
        return;
    other->said_goodbye = packet.type == CR_RELAY_GOODBYE;
    packet.serial = ++other->sent;
    parcel->data = memcpy(parcel + 1, &packet, sizeof packet);
    if (bytes)
        memcpy(parcel->data + sizeof packet, data, bytes);
}

void cr_relay_send_blocks(cr_relay *relay, cr_parcel_kind kind, int peer, uint64_t id, cr_op *op,
                          size_t bytes) {
    for (size_t start = 0; start < bytes; start += relay->options.block_bytes) {
        cr_parcel block = {.kind = kind,
                           .peer = peer,
                           .id = id,
                           .op = op,
                           .data = op ? op->message.transfer.data + start : NULL,
                           .bytes = cr_min(bytes - start, relay->options.block_bytes)};
        if (add_parcel(relay, block, 0) && op)
            relay->options.hold(op);
    }
}

size_t cr_relay_cost(size_t bytes) {
    return bytes + MESSAGE_OVERHEAD;
}

void cr_relay_repay(cr_relay *relay, int peer, size_t bytes) {
    size_t *owed = &relay->peers[peer].owed;
    if ((*owed += cr_relay_cost(bytes)) < relay->options.unexpected_bytes / (size_t)relay->options.size / 4)
        return;
    cr_relay_send(relay, peer, (cr_relay_packet){.type = CR_RELAY_CREDIT, .bytes = *owed}, NULL, 0);
    *owed = 0;
}

bool cr_relay_has_parcels(const cr_relay *relay) {
    return relay->parcels;
}

cr_parcel *cr_relay_take(cr_relay *relay) {
    cr_link *first = relay->parcels;
    if (first)
        cr_list_remove(&relay->parcels, first);
    return first ? CR_CONTAINER(first, cr_parcel, link) : NULL;
}
