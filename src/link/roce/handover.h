/* Passes packets that came to the wrong process on to the one that owns their QP. */
#pragma once

#include "link/roce/carrier.h"

enum {
    AR_HANDOVER_PACKETS = 64,
    AR_HANDOVER_BYTES = 64 * 1024,
};

/* Packets with one address. */
struct ar_handover {
    struct ar_handover_label {
        struct ar_address address;
        uint32_t block; /* of the process that passed them on */
        uint32_t count;
        uint16_t lengths[AR_HANDOVER_PACKETS];
    } label;
    uint8_t bytes[AR_HANDOVER_BYTES];
    struct ar_inbound packets[AR_HANDOVER_PACKETS];
};

/* Binds a socket to a name that is unique on the host. -1 and errno if it is taken. */
int ar_handover_claim(const char *name);

/* The socket on which this process is handed its packets, or -1 and errno. */
int ar_handover_open(void);

/*
 * Passes on the first of the packets, and those after it with the same address and owner. Returns
 * how many that is. They are lost if nobody owns them, or the owner is far behind.
 */
size_t ar_handover_send(int fd, const struct ar_inbound *packets, size_t count);

/* False if nothing is waiting. What is not sound arrives with a count of zero. */
bool ar_handover_receive(int fd, struct ar_handover *handover);
