/*
 * Rate and latency. A request waits for the latency, then for its time on the sending port and on
 * the receiving one, and is then copied at once. Its ACK takes the latency again.
 */
#pragma once

#include "link/fabric/fabric_qp.h"

/* When to ask again about the request at sq.next; 0 if it may go now. `to` is 0 for a group. */
uint64_t ar_fabric_pace(struct ar_fabric_qp *fabric_qp, const struct ar_wqe *wqe, uint16_t to);
