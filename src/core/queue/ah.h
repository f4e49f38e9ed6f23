/* Address handles. */
#pragma once

#include "core/device/object.h"
#include "core/host/address.h"

struct ar_ah {
    struct ibv_ah ibv;
    struct ar_address address;
    struct ar_object object;
};

static inline struct ar_ah *ar_to_ah(struct ibv_ah *ah)
{
    return ar_container_of(ah, struct ar_ah, ibv);
}
