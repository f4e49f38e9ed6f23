/* Passes packets on to another process of this user and host, which its block of numbers names. */
#pragma once

#include "link/roce/carrier.h"

enum {
    AR_HANDOVER_PACKETS = 64,
    AR_HANDOVER_BYTES = 64 * 1024,
    AR_HANDOVER_NOTE_BYTES = 96,
};

/* Packets with one address. */
struct ar_handover {
    struct ar_handover_label {
        uint32_t version;
        struct ar_address address;
        uint32_t block; /* of the process that passed them on */
        uint32_t count;
        uint16_t lengths[AR_HANDOVER_PACKETS];
        uint8_t note[AR_HANDOVER_NOTE_BYTES];
    } label;
    bool is_sound;
    uint8_t bytes[AR_HANDOVER_BYTES];
    struct ar_inbound packets[AR_HANDOVER_PACKETS];
};

/* Binds a socket to a name that is unique on the host. -1 and errno if it is taken. */
int ar_handover_claim(const char *name);

/* The socket on which this process is handed packets for one purpose, or -1 and errno. */
int ar_handover_open(const char *purpose);

struct ar_addressee {
    const char *purpose;
    uint32_t block;
    const void *note; /* goes with the packets; may be NULL */
    size_t note_bytes;
};

/*
 * Passes on the first of the packets, and those after it that fit and have the same address and
 * owner, and sets `count` to their number. Returns 0, or an errno value if they are lost:
 * ECONNREFUSED if no process has the block, or EAGAIN if that one is far behind.
 */
int ar_handover_send(int fd, const struct ar_addressee *to, const struct ar_inbound *packets,
                     size_t *count);

/* False if nothing is waiting. What is not sound arrives with a count of zero. */
bool ar_handover_receive(int fd, struct ar_handover *handover);
