/* The public form of a domain, which checks what the kit's own parts can be trusted with. */
#include <anyrdma/domain.h>
#include <stdlib.h>

#include "kit/domain.h"
#include "kit/fork.h"

struct anyrdma_domain {
    struct ar_domain inner;
    uint32_t generation;
};

static int read_options(struct ar_domain_request *request, const struct anyrdma_port *port,
                        const struct anyrdma_domain_options *given)
{
    struct anyrdma_domain_options options;
    const int status = ar_struct_import(&options, sizeof(options), given);

    if (status)
        return status;
    if (!port)
        return ar_fail(EINVAL, "a domain needs a port");
    *request = (struct ar_domain_request){
        .lock_free = options.flags & ANYRDMA_DOMAIN_NO_LOCK,
        .extended_cq = options.flags & ANYRDMA_DOMAIN_EXTENDED_CQ,
        .events = options.flags & ANYRDMA_DOMAIN_EVENTS,
        .cq_entries = options.cq_entries ?: 256,
    };
    if (ar_check_range("cq_entries", request->cq_entries, 1, anyrdma_port_limits(port)->max_cqe))
        return -EINVAL;
    return ar_check_flags(options.flags, ANYRDMA_DOMAIN_NO_LOCK | ANYRDMA_DOMAIN_EXTENDED_CQ |
                                             ANYRDMA_DOMAIN_EVENTS);
}

int anyrdma_domain_create(struct anyrdma_port *port, const struct anyrdma_domain_options *options,
                          struct anyrdma_domain **domain)
{
    struct ar_domain_request request;
    int status = read_options(&request, port, options);

    *domain = NULL;
    if (status)
        return status;

    struct anyrdma_domain *made = calloc(1, sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a domain");
    status = ar_fork_watch(&made->generation);
    if (!status)
        status = ar_domain_open(&made->inner, anyrdma_port_pd(port), &request);
    if (status)
        anyrdma_domain_destroy(made);
    else
        *domain = made;
    return status;
}

void anyrdma_domain_destroy(struct anyrdma_domain *domain)
{
    if (!domain || ar_fork_is_inherited(domain->generation))
        return;
    ar_domain_close(&domain->inner);
    free(domain);
}

void anyrdma_domain_get_info(const struct anyrdma_domain *domain, struct anyrdma_domain_info *info,
                             size_t info_size)
{
    const struct ar_domain *inner = &domain->inner;
    const struct anyrdma_domain_info ours = {
        .pd = inner->pd,
        .cq = inner->cq,
        .extended_cq = inner->extended_cq,
        .fd = inner->events ? inner->events->fd : -1,
        .lock_free = inner->lock_free,
    };

    ar_struct_export(info, info_size, &ours, sizeof(ours));
}

static bool is_another(const void *given, const void *ours)
{
    return given && given != ours;
}

static bool exceeds(const struct ibv_qp_cap *a, const struct ibv_qp_cap *b)
{
    return a->max_send_wr > b->max_send_wr || a->max_recv_wr > b->max_recv_wr ||
           a->max_send_sge > b->max_send_sge || a->max_recv_sge > b->max_recv_sge ||
           a->max_inline_data > b->max_inline_data;
}

int anyrdma_domain_create_qp(struct anyrdma_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                             const struct ibv_qp_cap *least, struct ibv_qp **qp)
{
    const struct ar_domain *inner = &domain->inner;

    *qp = NULL;
    if (ar_fork_check(domain->generation))
        return -EPERM;
    if (is_another(attributes->pd, inner->pd) || is_another(attributes->send_cq, inner->cq) ||
        is_another(attributes->recv_cq, inner->cq))
        return ar_fail(EINVAL, "a domain's QP cannot have another PD or CQ");
    if (!least)
        return ar_domain_create_qp(inner, attributes, qp);
    if (exceeds(least, &attributes->cap))
        return ar_fail(EINVAL, "the least that a QP needs is more than it asks for");
    return ar_domain_bargain_for_qp(inner, attributes, *least, qp);
}

int anyrdma_domain_arm(struct anyrdma_domain *domain)
{
    if (ar_fork_check(domain->generation))
        return -EPERM;
    if (!domain->inner.events)
        return ar_fail(EINVAL, "the domain was made without ANYRDMA_DOMAIN_EVENTS");
    return ar_domain_arm(&domain->inner);
}
