/*
 * Faults that strike send requests. The local link has no packets, so there a request counts as
 * one, and its loss has the effect that it would have on a wire. All inside the QP's engine.
 */
#pragma once

#include "probe/capture.h"
#include "probe/strict_requests.h"

struct ar_request_faults {
    struct ar_timer timer;
    uint64_t release_ns;  /* nothing leaves before this */
    uint32_t delayed_end; /* the requests before this one have waited already */
    uint32_t losses;      /* of the newest request */
    bool untried;         /* the newest request has not reached the link yet */
    bool failing;
    uint32_t failing_index;
    enum ibv_wc_status failing_status; /* IBV_WC_SUCCESS: the QP itself is to fail */
    struct ar_wqe *held; /* a reordered or duplicated datagram, followed by its payload */
    bool held_is_duplicate;
};

/* The layer's state for a QP, from its first request until it is detached from its link. */
struct ar_probed_qp {
    struct ar_qp *qp;
    uint32_t unseen; /* the first request that this layer has not seen */
    struct ar_request_faults faults;
    struct ar_strict_qp strict;
    struct ar_capture_qp capture;
};

/* NULL before its first request. */
static inline struct ar_probed_qp *ar_probed_qp_of(const struct ar_qp *qp)
{
    return qp->object.layer_state;
}

void ar_request_faults_init(struct ar_request_faults *faults, const struct ar_qp *qp);

/* Once for each request, which is the one at sq.next. */
void ar_request_faults_apply(struct ar_probed_qp *probed, struct ar_wqe *wqe);
/* Has that request complete with `status`; IBV_WC_SUCCESS fails the QP instead. */
void ar_request_faults_fail(struct ar_probed_qp *probed, enum ibv_wc_status status);

/* In place of the link's `send`. */
enum ar_send_result ar_request_faults_send(struct ar_probed_qp *probed, enum ar_link_id link,
                                           struct ar_wqe *wqe, const struct ar_buffer *buffer);
