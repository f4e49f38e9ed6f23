/* Address handles, and the route header that precedes a received datagram. */
#pragma once

#include "core/pd.h"
#include "core/port.h"

struct ar_ah {
    struct ibv_ah ibv;
    struct ar_address address;
    struct ar_object object;
};

static inline struct ar_ah *ar_to_ah(struct ibv_ah *ah)
{
    return ar_container_of(ah, struct ar_ah, ibv);
}

/* What the completion of a datagram that came by this address has in `sl`. */
uint8_t ar_completion_sl(const struct ar_address *address);

/* `payload_bytes` counts the transport headers and the CRC too. */
void ar_grh_build(uint8_t grh[AR_GRH_BYTES], const struct ar_address *address,
                  uint32_t payload_bytes);
