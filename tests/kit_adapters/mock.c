#include "mock.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define MAX_DEVICES 64

struct mock mock;

static struct verbs_context real;
static struct ibv_device iwarp = {.transport_type = IBV_TRANSPORT_IWARP, .name = "irdma0"};
static struct ibv_device efa = {.transport_type = IBV_TRANSPORT_UNSPECIFIED, .name = "efa_0"};

static void *refuse(int error)
{
    if (error != MOCK_NO_ERRNO)
        errno = error;
    return NULL;
}

/* The real list is kept in the last slot. */
struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_device **devices = NEXT(ibv_get_device_list)(NULL);
    struct ibv_device **list = calloc(MAX_DEVICES + 4, sizeof(void *));
    int length = 0;

    if (!devices || !list)
        abort();
    if (mock.lists_iwarp_and_efa)
        list[length++] = &iwarp;
    for (size_t i = 0; i < MAX_DEVICES && devices[i] && !mock.lists_no_other; i++)
        list[length++] = devices[i];
    if (mock.lists_iwarp_and_efa)
        list[length++] = &efa;
    list[MAX_DEVICES + 3] = (void *)devices;
    if (count)
        *count = length;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    NEXT(ibv_free_device_list)((void *)list[MAX_DEVICES + 3]);
    free(list);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size)
{
    const int status = real.query_port(context, port, attributes, size);

    if (mock.port_is_down)
        attributes->state = IBV_PORT_DOWN;
    if (mock.infiniband) {
        attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
        attributes->lid = 7;
        attributes->flags = context == mock.requires_grh ? IBV_QPF_GRH_REQUIRED : 0;
    }
    return status;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
    if (mock.td_error)
        return refuse(mock.td_error);
    mock.thread_domains++;
    return real.alloc_td(context, attributes);
}

static int dealloc_td(struct ibv_td *td)
{
    const int status = real.dealloc_td(td);

    mock.thread_domains -= !status;
    return status;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attributes)
{
    return mock.parent_domain_error ? refuse(mock.parent_domain_error)
                                    : real.alloc_parent_domain(context, attributes);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
                                      struct ibv_cq_init_attr_ex *attributes)
{
    return mock.extended_cq_error ? refuse(mock.extended_cq_error)
                                  : real.create_cq_ex(context, attributes);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    if (device == &iwarp || device == &efa)
        abort();

    struct ibv_context *context = NEXT(ibv_open_device)(device);
    struct verbs_context *operations = context ? verbs_get_ctx(context) : NULL;

    if (!operations)
        abort();
    real = *operations;
    operations->query_port = query_port;
    operations->alloc_td = alloc_td;
    operations->dealloc_td = dealloc_td;
    operations->alloc_parent_domain = alloc_parent_domain;
    operations->create_cq_ex = create_cq_ex;
    return context;
}

static bool exceeds(uint32_t value, uint32_t limit)
{
    return limit && value > limit;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    struct ibv_qp_cap *cap = &attributes->cap;

    if ((exceeds(cap->max_inline_data, mock.max_inline) && !mock.clamps_inline) ||
        exceeds(cap->max_send_wr, mock.max_send_wr) ||
        (cap->max_inline_data && exceeds(cap->max_send_wr, mock.max_send_wr_with_inline)) ||
        (mock.lacks_uc && attributes->qp_type == IBV_QPT_UC)) {
        cap->max_recv_wr = UINT32_MAX; /* a refusal may leave anything here */
        return refuse(mock.qp_error);
    }

    const uint32_t wanted = cap->max_inline_data;
    struct ibv_qp *qp = NEXT(ibv_create_qp)(pd, attributes);

    cap->max_inline_data = exceeds(wanted, mock.max_inline) ? mock.max_inline : wanted;
    return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    struct ibv_qp_attr copy = *attributes;

    if (mask & IBV_QP_AV) {
        if (mock.rtr_error)
            return mock.rtr_error;
        if (qp->context == mock.requires_grh && !copy.ah_attr.is_global)
            return EINVAL;
        copy.ah_attr.is_global = 1; /* the device underneath is RoCE */
    }
    return NEXT(ibv_modify_qp)(qp, &copy, mask);
}
