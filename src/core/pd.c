#include "core/pd.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/log.h"
#include "core/verbs.h"

static _Atomic uint32_t last_pd_id;

/* A PD holds nothing that a forked child lacks, so the child can go on using it. */
static int revive(struct ar_pd *pd)
{
    if (ar_likely(!ar_object_inherited(&pd->object)))
        return 0;
    if (pd->parent.pd)
        return ar_refuse_inherited();
    pd->datagram_qps = 0;
    return ar_object_add(&pd->object, pd->ibv.context, AR_KIND_PD);
}

int ar_pd_add_object(struct ar_pd *pd, struct ar_object *object, enum ar_kind kind)
{
    int error = revive(pd);

    if (!error)
        error = ar_object_add(object, pd->ibv.context, kind);
    if (!error)
        pd->object.users++;
    return error;
}

int ar_pd_remove_object(struct ar_pd *pd, struct ar_object *object)
{
    const int error = ar_object_remove(object);

    if (!error)
        pd->object.users--;
    return error;
}

struct ibv_pd *ar_alloc_pd(struct ibv_context *context)
{
    struct ar_pd *pd = calloc(1, sizeof(*pd));
    const int error = pd ? ar_object_add(&pd->object, context, AR_KIND_PD) : ENOMEM;

    if (error) {
        free(pd);
        return ar_fail(error);
    }
    pd->id = ++last_pd_id;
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
    const uint32_t known =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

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
    int error = check_parent_domain(context, attr);
    if (error)
        return ar_fail(error);

    struct ar_pd *base = ar_to_pd(attr->pd);
    struct ar_pd *pd = calloc(1, sizeof(*pd));
    error = pd ? ar_pd_add_object(base, &pd->object, AR_KIND_PD) : ENOMEM;
    if (error) {
        free(pd);
        return ar_fail(error);
    }
    pd->ibv = base->ibv;
    pd->id = base->id;
    pd->parent.pd = attr->pd;
    pd->parent.td = attr->td;
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
        pd->parent.alloc = attr->alloc;
        pd->parent.free = attr->free;
    }
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
        pd->parent.pd_context = attr->pd_context;
    if (attr->td)
        to_td(attr->td)->object.users++;
    return &pd->ibv;
}

int ar_dealloc_pd(struct ibv_pd *ibv)
{
    struct ar_pd *pd = ar_to_pd(ibv);

    if (ar_object_inherited(&pd->object))
        return 0;
    const int error = pd->parent.pd ? ar_pd_remove_object(ar_pd_base(pd), &pd->object)
                                    : ar_object_remove(&pd->object);
    if (error)
        return ar_result(error);
    if (pd->parent.td)
        to_td(pd->parent.td)->object.users--;
    free(pd);
    return 0;
}

struct ibv_td *ar_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    if (attr->comp_mask)
        return ar_fail(ar_decline(EINVAL, "ibv_alloc_td: unknown comp_mask %#x", attr->comp_mask));

    struct ar_td *td = calloc(1, sizeof(*td));
    const int error = td ? ar_object_add(&td->object, context, AR_KIND_TD) : ENOMEM;
    if (error) {
        free(td);
        return ar_fail(error);
    }
    td->ibv.context = context;
    return &td->ibv;
}

int ar_dealloc_td(struct ibv_td *ibv)
{
    struct ar_td *td = to_td(ibv);

    if (ar_object_inherited(&td->object))
        return 0;
    const int error = ar_object_remove(&td->object);
    if (!error)
        free(td);
    return ar_result(error);
}

/* The upper half would name a kernel driver, and 0 stands for an unknown one. */
static uint64_t resource_type(enum ar_kind kind)
{
    return (uint64_t)kind + 1;
}

int ar_queue_memory_alloc(struct ar_queue_memory *memory, struct ar_pd *pd, enum ar_kind kind,
                          size_t size)
{
    size = ar_align_up(ar_max(size, 1), AR_CACHE_LINE);
    *memory = (struct ar_queue_memory){IBV_ALLOCATOR_USE_DEFAULT, pd, kind};
    if (pd && pd->parent.alloc)
        memory->data = pd->parent.alloc(&pd->ibv, pd->parent.pd_context, size, AR_CACHE_LINE,
                                        resource_type(kind));
    if (memory->data == IBV_ALLOCATOR_USE_DEFAULT)
        *memory = (struct ar_queue_memory){ar_allocate_aligned(size), NULL, kind};
    return memory->data ? 0 : ENOMEM;
}

void ar_queue_memory_free(const struct ar_queue_memory *memory)
{
    struct ar_pd *pd = memory->allocator;

    if (pd && memory->data)
        pd->parent.free(&pd->ibv, pd->parent.pd_context, memory->data, resource_type(memory->kind));
    else
        free(memory->data);
}
