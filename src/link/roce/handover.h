/* Passes packets on, over the bus, to another process of this user and host. Any may be lost. */
#pragma once

#include "core/device/device.h"
#include "core/host/bus.h"
#include "link/roce/carrier.h"

enum {
    AR_HANDOVER_PACKETS = 64,
    AR_HANDOVER_BYTES = 64 * 1024,
    AR_HANDOVER_NOTE_BYTES = 96,
};

/* Packets with one address. */
struct ar_handover {
    struct ar_handover_label {
        struct ar_bus_header header;
        struct ar_address address;
        uint32_t block; /* of the process that passed them on */
        uint32_t count;
        uint16_t lengths[AR_HANDOVER_PACKETS];
        uint8_t note[AR_HANDOVER_NOTE_BYTES];
    } label;
    uint8_t bytes[AR_HANDOVER_BYTES];
    struct ar_inbound packets[AR_HANDOVER_PACKETS];
    struct ar_list node; /* for whoever takes it */
};

struct ar_handover_endpoint {
    struct ar_bus_service service;
    struct ar_device *device;
    /* On the progress thread. Gives the handover to ar_scratch_return(), now or later. */
    void (*take)(struct ar_handover_endpoint *endpoint, struct ar_handover *handover);
    /* On the progress thread, or NULL: what was sent is lost, as the block has no such endpoint. */
    void (*refused)(struct ar_handover_endpoint *endpoint, uint32_t block);
};

/* Set `device`, `take` and `refused` first, and zero the rest. */
void ar_handover_open(struct ar_handover_endpoint *endpoint, enum ar_bus_service_id id);

/*
 * Passes on the first of the packets, and those after it that fit and have the same address and
 * owner, and sets `count` to their number. `note` goes with them. Returns 0, or an errno value if
 * they are lost: ECONNREFUSED if nobody has the block, or EAGAIN if its owner is far behind.
 */
int ar_handover_send(struct ar_handover_endpoint *endpoint, uint32_t block, const void *note,
                     size_t note_bytes, const struct ar_inbound *packets, size_t *count);
