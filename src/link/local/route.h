/* Finding or making the ring pair to the engine that has a QP or an XRC SRQ. */
#pragma once

#include "link/local/local_qp.h"

/* IN_FLIGHT if the QP now has a ring pair to `target`, COMPLETE to drop the request, or BLOCKED. */
enum ar_send_result ar_local_qp_route(struct ar_local_qp *local_qp, uint32_t target);
