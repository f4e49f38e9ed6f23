/* A port's nominal rate, from the codes for its width and speed. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

struct ar_rate {
    uint32_t tenths_of_gbps;
    uint32_t lanes;
    const char *generation;
};

static inline struct ar_rate ar_rate_of(const struct ibv_port_attr *port)
{
    /* Each code has one bit set, and both tables are indexed by that bit's number. */
    static const uint32_t lanes[] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const struct ar_rate speeds[] = {
        {25, 1, "SDR"},  {50, 1, "DDR"},  {100, 1, "QDR"}, {100, 1, "FDR10"},
        {140, 1, "FDR"}, {250, 1, "EDR"}, {500, 1, "HDR"}, {1000, 1, "NDR"},
    };
    struct ar_rate rate = speeds[__builtin_ctz(port->active_speed ?: 1)];

    rate.lanes = lanes[__builtin_ctz(port->active_width ?: 1)];
    rate.tenths_of_gbps *= rate.lanes;
    return rate;
}
