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

static int try_lock_free(struct ar_domain *domain, uint32_t entries)
{
    struct ibv_context *context = domain->pd->context;

    domain->td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
    if (domain->td)
        domain->parent = ibv_alloc_parent_domain(
            context, &(struct ibv_parent_domain_init_attr){.pd = domain->pd, .td = domain->td});
    if (domain->parent && create_extended_cq(domain, entries)) {
        domain->pd = domain->parent;
        domain->lock_free = true;
        return 0;
    }

    const int error = errno;

    drop_thread_domain(domain);
    /* Providers differ in how they refuse a feature. */
    if (error == EOPNOTSUPP || error == ENOSYS || error == EINVAL)
        return 0;
    return ar_fail_system(error, "cannot set up a thread domain");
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

    int status = request->events ? open_events(domain) : 0;

    if (!status && request->lock_free)
        status = try_lock_free(domain, request->cq_entries);
    if (status || domain->cq)
        return status;
    if (request->extended_cq)
        create_extended_cq(domain, request->cq_entries);
    else
        domain->cq = ibv_create_cq(pd->context, (int)request->cq_entries, NULL, domain->events, 0);
    if (!domain->cq)
        return ar_fail_system(errno, "cannot create %s CQ of %u entries",
                              request->extended_cq ? "an extended" : "a", request->cq_entries);
    return 0;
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

int ar_domain_create_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                        struct ibv_qp **qp)
{
    attributes->comp_mask |= IBV_QP_INIT_ATTR_PD;
    attributes->pd = domain->pd;
    attributes->send_cq = domain->cq;
    attributes->recv_cq = domain->cq;
    for (;; attributes->cap.max_inline_data = less_inline(attributes->cap.max_inline_data)) {
        struct ibv_qp_init_attr_ex attempt = *attributes;

        errno = EINVAL; /* bnxt_re refuses without setting it */
        *qp = ibv_create_qp_ex(domain->pd->context, &attempt);
        if (*qp) {
            attributes->cap = attempt.cap;
            return 0;
        }
        if (!attributes->cap.max_inline_data)
            return ar_fail_system(errno, "cannot create a QP for %u sends and %u receives",
                                  attributes->cap.max_send_wr, attributes->cap.max_recv_wr);
    }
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
