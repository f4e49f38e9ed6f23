/* Protection domains, thread domains, and the parent domains that join the two. */
#pragma once

#include "core/device/object.h"

struct ar_td {
    struct ibv_td ibv;
    struct ar_object object;
};

struct ar_pd {
    struct ibv_pd ibv;
    struct ar_object object;
    uint32_t id; /* a parent domain has that of its protection domain, so keys work across both */
    _Atomic uint32_t datagram_qps;
    struct ibv_parent_domain_init_attr parent; /* zero in a plain protection domain */
};

static inline struct ar_pd *ar_to_pd(struct ibv_pd *pd)
{
    return ar_container_of(pd, struct ar_pd, ibv);
}

/* The protection domain itself, or the one under a parent domain. */
static inline struct ar_pd *ar_pd_base(struct ar_pd *pd)
{
    return pd->parent.pd ? ar_to_pd(pd->parent.pd) : pd;
}
