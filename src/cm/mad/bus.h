/*
 * Datagrams between this host's processes. Each takes a tag by binding an abstract Unix
 * socket named for it. One connection to that socket carries every message for the process, in
 * order and without loss, and its hang-up means that the process is dead.
 */
#pragma once

#include "cm/mad/loop.h"
#include "cm/protocol/bind_key.h"

struct ar_cm_process;

struct ar_cm_frame {
    uint32_t version;
    uint32_t forwarded;        /* it came from the wire, to a process that it is not for */
    struct ar_address address; /* as the receiver sees it: sgid is its own */
    uint8_t mad[AR_CM_MAD_BYTES];
};

/* Zero-initialise it, and set the first four. A process is freed after `process_gone`. */
struct ar_cm_bus {
    struct ar_cm_loop *loop;
    void (*receive)(struct ar_cm_bus *bus, struct ar_cm_process *from,
                    const struct ar_cm_frame *frame);
    void (*process_gone)(void *context, struct ar_cm_process *process);
    void *context; /* of process_gone */

    uint32_t tag; /* ours; AR_CM_NOBODY before the start */
    struct ar_cm_fd *listen_socket;
    struct ar_cm_timer resume_accepting;
    struct ar_cm_process *by_tag[1 << AR_CM_TAG_BITS]; /* those that we connected to */
};

/* Takes a tag, unless the bus has one. Returns 0 or an explained errno value. */
int ar_cm_bus_start(struct ar_cm_bus *bus);

/* Connects if need be. NULL and errno: ECONNREFUSED if it is dead, EACCES if another user's. */
struct ar_cm_process *ar_cm_bus_reach(struct ar_cm_bus *bus, uint32_t tag);

/* Never blocks. Sets the version. */
void ar_cm_bus_send(struct ar_cm_process *process, struct ar_cm_frame *frame);
