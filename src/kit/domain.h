/* One thread's CQ and QPs, under a thread domain if that is wanted and the device has them. */
#pragma once

#include "kit/common.h"

struct ar_domain_request {
    bool lock_free;   /* best effort: ar_domain.lock_free says whether it was granted */
    bool extended_cq; /* fails if the device has none */
    bool events;
    uint32_t cq_entries;
};

struct ar_domain {
    struct ibv_pd *pd; /* for QPs and SRQs: the parent domain if there is one */
    struct ibv_td *td;
    struct ibv_pd *parent;
    struct ibv_comp_channel *events; /* non-blocking */
    struct ibv_cq *cq;
    struct ibv_cq_ex *extended_cq; /* the same CQ, or NULL */
    bool lock_free;
};

/* `domain` starts zeroed, and needs ar_domain_close() also after a failure. */
int ar_domain_open(struct ar_domain *domain, struct ibv_pd *pd,
                   const struct ar_domain_request *request);
void ar_domain_close(struct ar_domain *domain);

/*
 * Fills in the PD and CQ, and lowers the inline size until the device accepts it. `attributes->cap`
 * is then what was granted, which for every other field is at least what was asked.
 */
int ar_domain_create_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                        struct ibv_qp **qp);

/* The same, but it lowers every field of `attributes->cap`, and none below `least`. */
int ar_domain_bargain_for_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                             struct ibv_qp_cap least, struct ibv_qp **qp);

/* Takes the CQ's pending events, and asks for another. */
int ar_domain_arm(const struct ar_domain *domain);
