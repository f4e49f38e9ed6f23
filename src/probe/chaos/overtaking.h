/*
 * Lets unfenced requests overtake a read, the way it happens on a network: its response is lost,
 * later requests take effect, and the read is then carried out again. If they do not finish in
 * time, the first answer counts after all, as it always does for an atomic. Inside the QP's engine.
 */
#pragma once

#include "probe/probed_qp.h"

void ar_overtaking_init(struct ar_probed_qp *probed);
void ar_overtaking_end(struct ar_probed_qp *probed);

/* Whether the request at sq.next goes to the link now. If not, `result` is that of the send. */
bool ar_overtaking_admits(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                          enum ar_send_result *result);

/* As the link's `release_held`. */
void ar_overtaking_release_held(struct ar_qp *qp, bool even_early);
