/*
 * The CM's service on the bus, which carries its MADs between this host's processes. A process's
 * tag is its block of QP numbers. One connection carries every message for the process, in order
 * and without loss, and its hang-up means that the process is dead.
 */
#pragma once

#include "cm/mad/loop.h"
#include "cm/protocol/bind_key.h"
#include "core/device/device.h"
#include "core/host/bus.h"

struct ar_cm_process;

struct ar_cm_frame {
    struct ar_bus_header header;
    uint32_t forwarded;        /* it came from the wire, to a process that it is not for */
    struct ar_address address; /* as the receiver sees it: sgid is its own */
    uint8_t mad[AR_CM_MAD_BYTES];
};

/* Zero-initialise it, and set the first five. A process is freed after `process_gone`. */
struct ar_cm_bus {
    struct ar_device *device;
    struct ar_cm_loop *loop;
    void (*receive)(struct ar_cm_bus *bus, struct ar_cm_process *from,
                    const struct ar_cm_frame *frame);
    void (*process_gone)(void *context, struct ar_cm_process *process);
    void *context; /* of process_gone */

    uint32_t tag; /* ours */
    struct ar_bus_service service;
};

void ar_cm_bus_start(struct ar_cm_bus *bus);

/* Connects if need be. NULL and errno: ECONNREFUSED if it is dead, EACCES if another user's. */
struct ar_cm_process *ar_cm_bus_reach(struct ar_cm_bus *bus, uint32_t tag);

/* Never blocks. */
void ar_cm_bus_send(struct ar_cm_process *process, struct ar_cm_frame *frame);

/* Whether a message of either process still waits for the other to read it. */
bool ar_cm_bus_has_unread(const struct ar_cm_process *process);
