/*
 * Has the kernel give each packet to the socket of the process that owns its QP.
 *
 * A SO_REUSEPORT filter picks a socket by its position in the kernel's list, which a process cannot
 * query and which changes as others leave. So we hold a roll call: the filter sends its packet N to
 * position N, and the process there hands it over to us, which reveals who that is. A position past
 * the end falls to a process that has already replied. From the replies we write a new filter,
 * which replaces the old one for the whole port.
 */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

enum {
    /* A roll call's packets never leave the host. This is the first vendor-specific opcode. */
    AR_ROLL_CALL_OPCODE = 0xc0,
    AR_MAX_POSITIONS = 256, /* further processes get their packets handed over */
};

struct ar_steering {
    struct ar_device *device;
    struct ar_carrier *udp;
    pthread_mutex_t lock;
    struct ar_task task;
    enum ar_roll_call_phase {
        AR_CALL_RESTING,
        AR_CALL_DUE,
        AR_CALL_RUNNING
    } phase;
    int turn_fd; /* held so that an older call cannot overwrite a newer one's filter */
    uint16_t nonce;
    uint32_t called;
    uint16_t blocks[AR_MAX_POSITIONS][AR_DEVICE_BLOCKS]; /* all 0 until it has replied */
    uint64_t until_ns;                                   /* the end of the phase */
    uint64_t rest_ns;
    bool repeated;
    _Atomic bool awaited;
};

/* `udp` has just joined the sockets that share the port. */
void ar_steering_init(struct ar_steering *call, struct ar_device *device, struct ar_carrier *udp);

/* Holds the first roll call, and waits for it briefly. Packets must be received meanwhile. */
void ar_steering_start(struct ar_steering *call);

/* Packets seem to be going to the wrong process. */
void ar_steering_recheck(struct ar_steering *call);

/* A packet of our roll call came to the process that owns `blocks`. */
void ar_steering_take_reply(struct ar_steering *call, const struct ar_inbound *packet,
                            const struct ar_blocks *blocks);
