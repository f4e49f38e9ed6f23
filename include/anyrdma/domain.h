/*
 * A domain: one CQ and the QPs that complete on it, under a thread domain if that is wanted. It
 * hides the ways in which adapters refuse what they lack.
 *
 * Threads: a domain is for one thread at a time. With ANYRDMA_DOMAIN_NO_LOCK, so are its CQ and
 * everything that is made from its PD, taken together.
 */
#ifndef ANYRDMA_DOMAIN_H
#define ANYRDMA_DOMAIN_H

#include <anyrdma/port.h>

struct anyrdma_domain;

enum anyrdma_domain_flags {
    /* Use a thread domain if the device grants one. `lock_free` in the info says whether it did. */
    ANYRDMA_DOMAIN_NO_LOCK = 1 << 0,
    /* A CQ for ibv_start_poll(), with byte_len, imm_data and qp_num; or else -EOPNOTSUPP. */
    ANYRDMA_DOMAIN_EXTENDED_CQ = 1 << 1,
    /* A descriptor to sleep on: see anyrdma_domain_arm(). */
    ANYRDMA_DOMAIN_EVENTS = 1 << 2,
};

struct anyrdma_domain_options {
    size_t struct_size;
    uint32_t flags;      /* enum anyrdma_domain_flags */
    uint32_t cq_entries; /* at most the device's max_cqe; default 256 */
};

/* None of this changes during the domain's life. */
struct anyrdma_domain_info {
    struct ibv_pd *pd; /* for SRQs and address handles; the port's keys work under it */
    struct ibv_cq *cq;
    struct ibv_cq_ex *extended_cq; /* the same CQ, or NULL */
    int32_t fd;                    /* with ANYRDMA_DOMAIN_EVENTS, or -1 */
    uint32_t lock_free;            /* 1 under a thread domain */
};

/* `port` must outlive the domain. */
ANYRDMA_API int anyrdma_domain_create(struct anyrdma_port *port,
                                      const struct anyrdma_domain_options *options,
                                      struct anyrdma_domain **domain);

/* Its QPs, and whatever else was made from its PD, must be destroyed first. */
ANYRDMA_API void anyrdma_domain_destroy(struct anyrdma_domain *domain);

ANYRDMA_API void anyrdma_domain_get_info(const struct anyrdma_domain *domain,
                                         struct anyrdma_domain_info *info, size_t info_size);

/*
 * Makes a QP in RESET, for ibv_destroy_qp(). It fills in the PD and CQs of `attributes`, and
 * refuses others. While the device refuses, it asks for less than `attributes->cap`, down to
 * `least`. NULL stands for no inline data and all the rest. On success, `attributes->cap` is what
 * was granted.
 */
ANYRDMA_API int anyrdma_domain_create_qp(struct anyrdma_domain *domain,
                                         struct ibv_qp_init_attr_ex *attributes,
                                         const struct ibv_qp_cap *least, struct ibv_qp **qp);

/*
 * Makes the descriptor unreadable until the next completion. Poll the CQ once more before sleeping,
 * for those that came earlier. Never blocks.
 */
ANYRDMA_API int anyrdma_domain_arm(struct anyrdma_domain *domain);

#endif
