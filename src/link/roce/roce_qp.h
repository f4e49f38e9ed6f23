/* A QP on the RoCE link: its transport, with a real clock and timer. Inside the QP's engine. */
#pragma once

#include "link/roce/relay.h"

struct ar_roce_qp {
    struct ar_transport transport;
    struct ar_relay relay;
    struct ar_timer timer;
    bool held; /* a call into the transport is under way, so a detach must not free it */
};

static inline struct ar_roce_qp *ar_roce_qp_of(const struct ar_qp *qp)
{
    return qp->link_state[AR_LINK_ROCE];
}

int ar_roce_qp_create(struct ar_qp *qp);
void ar_roce_qp_destroy(struct ar_qp *qp);

/* The link's `end_burst`. */
void ar_roce_qp_end_burst(struct ar_qp *qp);

/* Takes a run of packets, or none, and settles: see ar_transport_settle(). */
bool ar_roce_qp_receive(struct ar_roce_qp *roce_qp, const struct ar_inbound *packets, size_t count,
                        bool may_hold);
