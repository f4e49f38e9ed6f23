#include "kit/domain.h"

static void drop_thread_domain(struct ar_domain *domain)
{
    if (domain->parent)
        ibv_dealloc_pd(domain->parent);
    if (domain->td)
        ibv_dealloc_td(domain->td);
    domain->parent = NULL;
    domain->td = NULL;
}

static bool create_extended_cq(struct ar_domain *domain, uint32_t entries)
{
    struct ibv_cq_init_attr_ex attributes = {
        .cqe = entries,
        .channel = domain->events,
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
    };

    if (domain->parent) {
        attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
        attributes.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
        attributes.parent_domain = domain->parent;
    }
    domain->extended_cq = ibv_create_cq_ex(domain->pd->context, &attributes);
    if (domain->extended_cq)
        domain->cq = ibv_cq_ex_to_cq(domain->extended_cq);
    return domain->extended_cq != NULL;
}

/*
 * Any refusal means locks. Providers lack one call or another, with various errnos or none, and
 * mlx5 runs out of thread domains long before it runs out of CQs.
 */
static void try_lock_free(struct ar_domain *domain, uint32_t entries)
{
    struct ibv_context *context = domain->pd->context;

    domain->td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
    if (domain->td)
        domain->parent = ibv_alloc_parent_domain(
            context, &(struct ibv_parent_domain_init_attr){.pd = domain->pd, .td = domain->td});
    domain->lock_free = domain->parent && create_extended_cq(domain, entries);
    if (domain->lock_free)
        domain->pd = domain->parent;
    else
        drop_thread_domain(domain);
}

static int create_cq(struct ar_domain *domain, const struct ar_domain_request *request)
{
    struct ibv_context *context = domain->pd->context;

    errno = 0;
    if (request->extended_cq)
        create_extended_cq(domain, request->cq_entries);
    else
        domain->cq = ibv_create_cq(context, (int)request->cq_entries, NULL, domain->events, 0);
    if (domain->cq)
        return 0;
    if (request->extended_cq && (errno == EOPNOTSUPP || errno == ENOSYS))
        return ar_fail(EOPNOTSUPP, "%s has no extended CQs", context->device->name);
    return ar_fail_system(errno, "cannot create %s CQ of %u entries",
                          request->extended_cq ? "an extended" : "a", request->cq_entries);
}

static int open_events(struct ar_domain *domain)
{
    domain->events = ibv_create_comp_channel(domain->pd->context);
    if (!domain->events)
        return ar_fail_system(errno, "cannot create a completion channel");
    return ar_set_nonblocking(domain->events->fd);
}

int ar_domain_open(struct ar_domain *domain, struct ibv_pd *pd,
                   const struct ar_domain_request *request)
{
    domain->pd = pd;

    const int status = request->events ? open_events(domain) : 0;

    if (!status && request->lock_free)
        try_lock_free(domain, request->cq_entries);
    return status || domain->cq ? status : create_cq(domain, request);
}

void ar_domain_close(struct ar_domain *domain)
{
    if (domain->cq)
        ibv_destroy_cq(domain->cq);
    drop_thread_domain(domain);
    if (domain->events)
        ibv_destroy_comp_channel(domain->events);
}

/* Verbs has no query for the inline limit. Adapters stop at 96 or just above, hence that step. */
static uint32_t less_inline(uint32_t size)
{
    static const uint32_t steps[] = {512, 256, 128, 96, 64, 32};

    for (size_t i = 0; i < ar_countof(steps); i++) {
        if (steps[i] < size)
            return steps[i];
    }
    return 0;
}

/* Halves a capability, but not to nothing. Returns whether it fell. */
static bool halve(uint32_t *value, uint32_t least)
{
    const uint32_t before = *value;

    *value = ar_max(before - before / 2, least);
    return *value < before;
}

/* Inline data goes first, and comes back with each smaller queue, where it may fit. */
static bool ask_for_less(struct ibv_qp_cap *cap, const struct ibv_qp_cap *least,
                         uint32_t wanted_inline)
{
    if (cap->max_inline_data > least->max_inline_data) {
        cap->max_inline_data = ar_max(less_inline(cap->max_inline_data), least->max_inline_data);
        return true;
    }

    const int fallen = halve(&cap->max_send_wr, least->max_send_wr) +
                       halve(&cap->max_recv_wr, least->max_recv_wr) +
                       halve(&cap->max_send_sge, least->max_send_sge) +
                       halve(&cap->max_recv_sge, least->max_recv_sge);

    if (fallen)
        cap->max_inline_data = wanted_inline;
    return fallen;
}

static int fail_to_create_qp(int error, enum ibv_qp_type type, const struct ibv_qp_cap *cap)
{
    return ar_fail_system(error,
                          "this end's device makes no %s QP for %u sends, %u receives and %u bytes "
                          "inline",
                          ar_qp_type_name(type), cap->max_send_wr, cap->max_recv_wr,
                          cap->max_inline_data);
}

int ar_domain_bargain_for_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                             struct ibv_qp_cap least, struct ibv_qp **qp)
{
    struct ibv_qp_cap cap = attributes->cap;
    struct ibv_qp_init_attr_ex attempt;

    attributes->comp_mask |= IBV_QP_INIT_ATTR_PD;
    attributes->pd = domain->pd;
    attributes->send_cq = domain->cq;
    attributes->recv_cq = domain->cq;
    do {
        attempt = *attributes; /* a provider may change it even when it refuses */
        attempt.cap = cap;
        errno = EINVAL; /* bnxt_re refuses without setting it */
        *qp = ibv_create_qp_ex(domain->pd->context, &attempt);
    } while (!*qp && ask_for_less(&cap, &least, attributes->cap.max_inline_data));
    if (!*qp)
        return fail_to_create_qp(errno, attributes->qp_type, &cap);
    /* hns grants less than it is asked for, where others refuse. */
    if (attempt.cap.max_inline_data < least.max_inline_data) {
        ibv_destroy_qp(*qp);
        *qp = NULL;
        return fail_to_create_qp(EINVAL, attributes->qp_type, &least);
    }
    attributes->cap = attempt.cap;
    return 0;
}

int ar_domain_create_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                        struct ibv_qp **qp)
{
    struct ibv_qp_cap least = attributes->cap;

    least.max_inline_data = 0;
    return ar_domain_bargain_for_qp(domain, attributes, least, qp);
}

int ar_domain_arm(const struct ar_domain *domain)
{
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(domain->events, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);

    const int status = ibv_req_notify_cq(domain->cq, 0);

    return status ? ar_fail_system(status, "cannot arm a CQ") : 0;
}
