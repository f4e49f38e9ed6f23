/*
 * The seats of the processes that share the UDP port. A process publishes its socket's position in
 * the kernel's list, its blocks and its rdma_cm listeners' ports as the name of a Unix socket. So
 * all can be read without the help of their owners, who may be stopped, and a seat goes with its
 * process. A seat can be out of date, and anybody can forge one; that only misdirects packets.
 */
#pragma once

#include "core/host/host.h"

enum {
    AR_NO_POSITION = UINT16_MAX,
    AR_SEAT_PORTS = 8, /* as many as fit the name */
    AR_MOST_STEERED_PORTS = 256,
};

/* Every release has these, though it may add more. */
struct ar_seat {
    uint16_t version; /* of the hand-over */
    uint16_t position;
    uint16_t blocks[AR_DEVICE_BLOCKS]; /* 0 for none, like the ports */
    uint16_t ports[AR_SEAT_PORTS];
};

struct ar_seats {
    uint32_t count;                     /* with those that have no position yet */
    uint16_t positions[AR_BLOCK_COUNT]; /* by block */
    bool is_taken[AR_BLOCK_COUNT];      /* by position, by a process other than the reader */
    uint32_t stranger;                  /* a block of a process of another release, or 0 */
    uint32_t port_count;
    struct ar_steered_port {
        uint16_t port;
        uint16_t position; /* AR_NO_POSITION if several processes listen there */
    } ports[AR_MOST_STEERED_PORTS];
};

/* Returns a socket that keeps it published, or -1. */
int ar_seat_publish(const struct ar_host *host, const struct ar_seat *seat);

/* For the process that has `own_block`. False and errno if they cannot be read. */
bool ar_seats_read(const struct ar_host *host, uint32_t own_block, struct ar_seats *seats);
