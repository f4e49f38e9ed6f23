/*
 * Has the kernel give each packet to the socket of the process that owns its QP.
 *
 * A SO_REUSEPORT filter (filter.h) picks a socket by its position in the kernel's list. A process
 * cannot query its position, and when a socket closes, the last one moves into its place. So a
 * process searches: it sends a packet to each position that may be its own, and sees which arrives.
 * It publishes that as its seat (seats.h), and writes a filter from all the seats, which replaces
 * the old one for the whole port. No step needs another process to run.
 *
 * When packets seem to go astray, it checks that some which it sends to itself still arrive.
 */
#pragma once

#include "link/roce/filter.h"
#include "link/roce/handover.h"

struct ar_steering {
    struct ar_device *device;
    struct ar_handover_endpoint *strays;
    struct ar_carrier *udp;
    struct ar_task task;
    _Atomic uint32_t moves;   /* counts the times that it found itself elsewhere */
    _Atomic bool is_left_out; /* the filter has no room for our blocks */
    _Atomic bool is_awaited;

    pthread_mutex_t lock;
    struct ar_seat seat; /* as it should be */
    uint32_t far_count;  /* of the QPs and listeners whose peers cannot tell us of a loss */
    bool is_suspect;
    uint8_t nonce;
    uint32_t arrivals;       /* of the packets that have this nonce */
    uint16_t first_position; /* that one of them was sent to */

    /* The progress thread's. */
    enum ar_steering_phase {
        AR_STEERING_RESTING,
        AR_STEERING_CHECKING,
        AR_STEERING_GUESSING, /* a search of the positions that no seat names */
        AR_STEERING_SEARCHING,
    } phase;
    struct ar_seat published;
    int seat_fd;
    bool filter_is_stale;
    bool is_unsupported;
    uint32_t most_rules;
    uint32_t drops; /* the socket's, at the start of the phase */
    uint32_t searches;
    uint64_t began_ns;
    uint64_t until_ns; /* the end of the phase */
    uint64_t rest_ns;
    uint64_t checked_ns;
};

/* `udp` has just joined the sockets that share the port. */
void ar_steering_init(struct ar_steering *steering, struct ar_handover_endpoint *strays,
                      struct ar_carrier *udp);

/* Looks for its seat, and waits for that briefly. Packets must be received meanwhile. */
void ar_steering_start(struct ar_steering *steering);

/* Packets seem to be going to the wrong process. */
void ar_steering_recheck(struct ar_steering *steering);

/* The carrier's `expect_qp` and `expect_requests`. */
void ar_steering_expect_qp(struct ar_steering *steering, bool is_far, bool begins);
void ar_steering_expect_requests(struct ar_steering *steering, uint16_t port, bool begins);

static inline bool ar_is_steering_packet(const struct ar_inbound *packet)
{
    return packet->data[0] == AR_SEARCH_OPCODE || packet->data[0] == AR_CHECK_OPCODE;
}

/* Ours, or another process's. */
void ar_steering_take_packet(struct ar_steering *steering, const struct ar_inbound *packet);
