/* A port's nominal rate, from the codes for its width and speed. */
#pragma once

#include "base/compiler.h"
#include "core/device/identity.h"

struct ar_rate {
    uint32_t tenths_of_gbps;
    uint32_t lanes;
    const char *generation;
};

/* A code that is not known counts as 1X, or as SDR. */
static inline struct ar_rate ar_rate_of(const struct ar_identity *identity)
{
    /* Each code has one bit set, and both tables are indexed by that bit's number. */
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const struct ar_rate speeds[] = {
        {25, 1, "SDR"},  {50, 1, "DDR"},  {100, 1, "QDR"},  {100, 1, "FDR10"}, {140, 1, "FDR"},
        {250, 1, "EDR"}, {500, 1, "HDR"}, {1000, 1, "NDR"}, {2000, 1, "XDR"},
    };
    const size_t speed = (size_t)__builtin_ctz(identity->active_speed ?: 1);
    const size_t width = (size_t)__builtin_ctz(identity->active_width ?: 1);
    struct ar_rate rate = speeds[speed < ar_countof(speeds) ? speed : 0];

    rate.lanes = lanes[width < ar_countof(lanes) ? width : 0];
    rate.tenths_of_gbps *= rate.lanes;
    return rate;
}
