/*
 * A device's table of verbs. Every call of a program's arrives through it, whether libibverbs
 * exports the verb or calls it inline. Each entry behaves as ibv_NAME does. Verbs that only adapt
 * the arguments of another are in derived_verbs.h.
 */
#pragma once

#include <infiniband/verbs.h>

/* Older headers lack these; the values are part of the kernel's interface. */
enum {
    AR_WR_FLUSH = 14,
    AR_WR_ATOMIC_WRITE = 15,
    AR_WR_OPCODE_COUNT,
    AR_WC_FLUSH = 8,
    AR_WC_ATOMIC_WRITE = 9,
    AR_ACCESS_FLUSH_GLOBAL = 1 << 8,
    AR_ACCESS_FLUSH_PERSISTENT = 1 << 9,
    AR_ODP_SUPPORT_FLUSH = 1 << 6,
    AR_ODP_SUPPORT_ATOMIC_WRITE = 1 << 7,
    /* Only a permission, which a device without bounce buffers has no use for. */
    AR_PARENT_DOMAIN_ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2,
};
#define AR_DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define AR_DEVICE_FLUSH_PERSISTENT (UINT64_C(1) << 39)
#define AR_DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)

/* clang-format off */
/* Inline verbs, by the struct in which libibverbs looks for them. */
#define AR_CONTEXT_VERBS(X) \
    X(alloc_mw) X(bind_mw) X(dealloc_mw) X(poll_cq) X(post_recv) X(post_send) X(post_srq_recv) \
    X(req_notify_cq)
#define AR_EXTENDED_VERBS(X) \
    X(advise_mr) X(alloc_dm) X(alloc_null_mr) X(alloc_parent_domain) X(alloc_td) X(close_xrcd) \
    X(create_cq_ex) X(create_qp_ex) X(create_srq_ex) X(dealloc_td) X(free_dm) X(get_srq_num) \
    X(modify_cq) X(open_qp) X(open_xrcd) X(post_srq_ops) X(query_device_ex) X(query_port) \
    X(query_rt_values) X(reg_dm_mr)
#define AR_CQ_VERBS(X) X(next_poll) X(start_poll)
#define AR_QP_VERBS(X) X(wr_complete)

#define AR_EXPORTED_VERBS(X) \
    X(alloc_pd) X(attach_mcast) X(close_device) X(create_ah) X(create_comp_channel) X(dealloc_pd) \
    X(dereg_mr) X(destroy_ah) X(destroy_comp_channel) X(destroy_cq) X(destroy_qp) X(destroy_srq) \
    X(detach_mcast) X(get_async_event) X(get_cq_event) X(init_ah_from_wc) X(modify_qp) \
    X(modify_srq) X(open_device) X(qp_to_qp_ex) X(query_gid_ex) X(query_pkey) X(query_qp) \
    X(query_srq) X(reg_mr_iova2) X(rereg_mr) X(resize_cq)

#define AR_ALL_VERBS(X) \
    AR_CONTEXT_VERBS(X) AR_EXTENDED_VERBS(X) AR_CQ_VERBS(X) AR_QP_VERBS(X) AR_EXPORTED_VERBS(X)

/* NOLINTBEGIN(bugprone-macro-parentheses): the names of members take none */
#define AR_CONTEXT_VERB(name) __typeof__(((struct ibv_context_ops *)NULL)->name) name;
#define AR_EXTENDED_VERB(name) __typeof__(((struct verbs_context *)NULL)->name) name;
#define AR_CQ_VERB(name) __typeof__(((struct ibv_cq_ex *)NULL)->name) name;
#define AR_QP_VERB(name) __typeof__(((struct ibv_qp_ex *)NULL)->name) name;
#define AR_EXPORTED_VERB(name) __typeof__(&ibv_##name) name;
/* NOLINTEND(bugprone-macro-parentheses) */

struct ar_verbs {
    AR_CONTEXT_VERBS(AR_CONTEXT_VERB)
    AR_EXTENDED_VERBS(AR_EXTENDED_VERB)
    AR_CQ_VERBS(AR_CQ_VERB)
    AR_QP_VERBS(AR_QP_VERB)
    AR_EXPORTED_VERBS(AR_EXPORTED_VERB)
};
/* clang-format on */
