/* Finding or making the ring pair to the engine that has a QP or an XRC SRQ. */
#pragma once

#include "link/local/local_qp.h"

enum ar_routed {
    AR_ROUTED_READY, /* the QP now has a ring pair to the target */
    AR_ROUTED_WAIT,
    AR_ROUTED_SPOOL, /* an unreliable request comes before first contact */
    AR_ROUTED_DROP,  /* an unreliable request's target does not exist */
};

enum ar_routed ar_local_qp_route(struct ar_local_qp *local_qp, uint32_t target);

/* For a QP that goes to RTR: starts to meet its peer. Returns 0 or an explained errno value. */
int ar_route_prepare(const struct ar_qp *qp);
