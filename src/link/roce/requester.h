/* Cuts requests into packets, as far as the window, the budget, the read depth and the pace allow.
 */
#pragma once

#include "link/roce/transport.h"

enum ar_send_result ar_requester_send(struct ar_transport *transport, struct ar_wqe *wqe,
                                      const struct ar_buffer *buffer, uint64_t now_ns);
void ar_requester_end_burst(struct ar_transport *transport);
void ar_requester_slow_down(struct ar_transport *transport, uint64_t now_ns);

static inline void ar_requester_restart_timeout(struct ar_requester *requester, uint64_t now_ns)
{
    requester->waiting_ns = now_ns;
    requester->look_ns = 0;
    requester->looks = 0;
    requester->was_extended = false;
}

static inline uint64_t ar_request_first_psn(const struct ar_wqe *wqe)
{
    return wqe->link_scratch[0];
}

/* Whether the request has a response of its own, which an ACK cannot replace. */
static inline bool ar_request_is_rd_atomic(const struct ar_wqe *wqe)
{
    return ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC || wqe->opcode == AR_WR_FLUSH ||
           wqe->opcode == AR_WR_ATOMIC_WRITE;
}

static inline uint64_t ar_request_end_psn(const struct ar_transport *transport,
                                          const struct ar_wqe *wqe)
{
    const uint32_t length = wqe->opcode == AR_WR_FLUSH ? 0 : wqe->length;

    return ar_request_first_psn(wqe) + ar_packet_count(length, transport->mtu);
}

/*
 * Read responses have no flow control, so a long read is requested in parts of this many packets.
 * The boundaries are fixed, since a responder replays only within a request that it has seen.
 */
static inline uint32_t ar_read_part_packets(const struct ar_transport *transport)
{
    return AR_WINDOW_INITIAL_BYTES / ar_max(transport->mtu, 2 * AR_WINDOW_LEAST_PACKET_BYTES);
}
