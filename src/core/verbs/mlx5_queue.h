/* How mlx5 sizes a send queue, for the profiles of its adapters. */
#pragma once

#include "core/device/limits.h"

/* Changes `granted` to what mlx5 would grant. Returns 0 or an explained errno value. */
int ar_mlx5_fit_send_queue(const struct ar_limits *limits, const struct ibv_qp_init_attr_ex *init,
                           struct ibv_qp_cap *granted);
