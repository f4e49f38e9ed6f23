#include "core/verbs/pd.h"

#include "core/device/device.h"
#include "core/verbs/object.h"

struct ibv_pd *ar_alloc_pd(struct ibv_context *context)
{
    struct ar_pd *pd = ar_object_create(struct ar_pd, context, NULL, AR_KIND_PD);

    if (!pd)
        return NULL;
    pd->id = ++ar_device_of(context)->last_pd_id;
    pd->ibv = (struct ibv_pd){context, pd->id};
    return &pd->ibv;
}

static struct ar_td *to_td(struct ibv_td *td)
{
    return ar_container_of(td, struct ar_td, ibv);
}

static int check_parent_domain(const struct ibv_context *context,
                               const struct ibv_parent_domain_init_attr *attr)
{
    const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                           IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
                           AR_PARENT_DOMAIN_ALLOW_CC_UNPROTECTED_ALLOC;

    if (attr->comp_mask & ~known)
        return ar_decline(EINVAL, "ibv_alloc_parent_domain: unknown comp_mask %#x",
                          attr->comp_mask);
    if (!attr->pd || attr->pd->context != context || ar_to_pd(attr->pd)->parent.pd)
        return ar_refuse(EINVAL, "ibv_alloc_parent_domain: pd must be a plain PD of this context");
    if (attr->td && attr->td->context != context)
        return ar_refuse(EINVAL, "ibv_alloc_parent_domain: td belongs to another context");
    if (attr->td && ar_object_inherited(&to_td(attr->td)->object))
        return ar_refuse_inherited();
    if ((attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) && !(attr->alloc && attr->free))
        return ar_refuse(EINVAL, "ibv_alloc_parent_domain: alloc and free must both be given");
    return 0;
}

struct ibv_pd *ar_alloc_parent_domain(struct ibv_context *context,
                                      struct ibv_parent_domain_init_attr *attr)
{
    const int error = check_parent_domain(context, attr);
    if (error)
        return ar_fail(error);

    struct ar_pd *pd = ar_object_create(struct ar_pd, context, attr->pd, AR_KIND_PD);
    if (!pd)
        return NULL;
    pd->ibv = *attr->pd;
    pd->id = ar_to_pd(attr->pd)->id;
    pd->parent.pd = attr->pd;
    pd->parent.td = attr->td;
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
        pd->parent.alloc = attr->alloc;
        pd->parent.free = attr->free;
    }
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
        pd->parent.pd_context = attr->pd_context;
    if (attr->td)
        ar_object_use(&pd->object, &to_td(attr->td)->object);
    return &pd->ibv;
}

int ar_dealloc_pd(struct ibv_pd *ibv)
{
    return ar_object_destroy(&ar_to_pd(ibv)->object, NULL);
}

struct ibv_td *ar_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    if (attr->comp_mask)
        return ar_fail(ar_decline(EINVAL, "ibv_alloc_td: unknown comp_mask %#x", attr->comp_mask));

    struct ar_td *td = ar_object_create(struct ar_td, context, NULL, AR_KIND_TD);
    if (!td)
        return NULL;
    td->ibv.context = context;
    return &td->ibv;
}

int ar_dealloc_td(struct ibv_td *ibv)
{
    return ar_object_destroy(&to_td(ibv)->object, NULL);
}
