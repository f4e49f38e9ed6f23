/* What the fabric's layer keeps for a QP. */
#pragma once

#include "core/queue/qp.h"

struct ar_fabric_qp {
    /* Its path is open for as long as these two are equal. */
    const _Atomic uint32_t *epoch;
    uint32_t open_epoch;
    const struct ar_path *path; /* of the link below */

    struct ar_qp *qp;
    struct ar_fabric_state *fabric;
    uint16_t own_lid;
    uint8_t attachments; /* a UD QP is on each link */
    struct ar_timer timer;

    /* requests.c */
    uint64_t timeout_ns; /* when the ACK time-out expires; 0 while nothing is lost */
    uint32_t retries;
    bool is_request_lost; /* the one at sq.next */
    bool are_acks_lost;   /* of the requests from `first_unacked` on, which did arrive */
    uint32_t first_unacked;

    /* pace.c */
    uint32_t first_untimed;
    uint32_t first_unpaced;
    uint32_t pacing;       /* the request that `bytes_left` is about, plus one */
    uint64_t bytes_left;   /* that have had no time on the ports yet */
    uint64_t through_ns;   /* when those that had are through */
    uint64_t arrival_ns[]; /* by place in the send queue: of the request, and later of its ACK */
};

static inline uint64_t *ar_fabric_arrival(struct ar_fabric_qp *fabric_qp, uint32_t request)
{
    return &fabric_qp->arrival_ns[request & fabric_qp->qp->sq.mask];
}
