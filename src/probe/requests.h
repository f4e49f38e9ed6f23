/*
 * Faults that strike send requests. The local link has no packets, so there a request counts as
 * one, and its loss has the effect that it would have on a wire. All inside the QP's engine.
 */
#pragma once

#include "probe/probed_qp.h"

void ar_request_faults_init(struct ar_request_faults *faults, const struct ar_qp *qp);

/* Once for each request, which is the one at sq.next. */
void ar_request_faults_apply(struct ar_probed_qp *probed, struct ar_wqe *wqe);
/* Has that request complete with `status`; IBV_WC_SUCCESS fails the QP instead. */
void ar_request_faults_fail(struct ar_probed_qp *probed, enum ibv_wc_status status);

/* In place of the link's `send`. */
enum ar_send_result ar_request_faults_send(struct ar_probed_qp *probed, enum ar_link_id link,
                                           struct ar_wqe *wqe, const struct ar_buffer *buffer);
