/*
 * What the network does to a QP's requests. A reliable one that is lost is tried again at each ACK
 * time-out, retry_cnt times. Where only the way back is cut it takes effect, once, and its
 * completion is held until a retry would be answered.
 */
#pragma once

#include "link/fabric/fabric_qp.h"

void ar_fabric_requests_init(struct ar_fabric_qp *fabric_qp);

/* As a link's `send`. Unless it `loses`, the link below has packets to lose. */
enum ar_send_result ar_fabric_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                   const struct ar_buffer *buffer, const struct ar_link *below,
                                   bool loses);

/* A link's operations of these names. */
void ar_fabric_release_held(struct ar_qp *qp, bool even_early);
bool ar_fabric_loses_nak(struct ar_qp *qp);
