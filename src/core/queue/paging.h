/* Which operations of a QP may touch an on-demand region. */
#pragma once

#include "core/queue/qp.h"

/* `operation` is an IBV_ODP_SUPPORT_* bit. */
static inline bool ar_qp_pages_for(const struct ar_qp *qp, uint32_t operation)
{
    const struct ar_limits *limits = &qp->device->limits;

    return operation & (qp->type == IBV_QPT_RC   ? limits->odp_rc
                        : qp->type == IBV_QPT_UC ? limits->odp_uc
                        : qp->type == IBV_QPT_UD ? limits->odp_ud
                                                 : limits->odp_xrc);
}

AR_COLD void ar_qp_explain_paging(const struct ar_qp *qp, uint32_t operation);
