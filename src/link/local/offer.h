/* What the two sides of a split copy share: see split.h. */
#pragma once

#include "base/compiler.h"

/* The key in a side's `busy` word while it copies as the helper. No region has it. */
#define AR_HELPING_KEY UINT32_MAX

enum ar_tail_state {
    AR_TAIL_HELD,
    AR_TAIL_OPEN, /* the leader's chunks are in place */
    AR_TAIL_TAKEN,
};

/* The chunks in [front, back) are unclaimed. */
union ar_claims {
    uint64_t word;
    struct {
        uint32_t serial; /* never 0 */
        uint32_t front : 15;
        uint32_t back : 15;
        uint32_t tail : 2; /* enum ar_tail_state */
    };
};

union ar_report {
    uint64_t word;
    struct {
        uint32_t serial;
        uint32_t chunks : 31; /* copied, from the back */
        uint32_t tail : 1;
    };
};

/* What the helper checks before it touches its own memory. */
struct ar_split_plan {
    uint64_t qp_access;
    uint32_t key;
    uint32_t version;
    uint32_t qpn;
    uint32_t resets;
};

struct ar_split_work {
    uint64_t leader_va;
    uint64_t helper_va;
    struct ar_split_plan plan;
    uint32_t length;     /* of the chunks together */
    uint16_t lead_pages; /* by which the leader's chunk is longer, if there are just two */
    uint16_t tail_bytes; /* after the chunks: not 0 for a write, 0 for a read */
};

/* The leader writes all but `report`, and the helper changes `back` and takes the tail. */
struct ar_offer {
    _Atomic uint64_t claims;
    _Atomic uint64_t report;
    struct ar_split_work work;
    char tail[16]; /* a write's last word, and any bytes after it */
};

/* Private to the leader: decides whether and how to split the next copy. */
struct ar_split_history {
    uint64_t last_end_ns;
    uint64_t burst_bytes; /* copied since the last pause */
    uint64_t woken_ns;
    uint64_t alone_until_ns;
    uint32_t serial;
    uint16_t lead_pages; /* makes up for the helper's later start; tuned by feedback */
};

AR_INLINE bool ar_offer_is_open(const struct ar_offer *offer)
{
    const union ar_claims claims = {ar_load_relaxed(&offer->claims)};

    return ar_unlikely(claims.word) && (claims.front < claims.back || claims.tail == AR_TAIL_OPEN);
}
