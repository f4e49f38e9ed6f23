#include "probe/resources.h"

#include <rdma/rdma_netlink.h>
#include <unistd.h>

#include "core/memory/pd.h"
#include "core/memory/region.h"
#include "core/queue/qp_modify.h"

/* Linux numbers the objects of all processes in one series. A block belongs to one process. */
static uint32_t host_wide(const struct ar_device *device, uint32_t handle)
{
    return device->block * AR_KEY_SLOTS + handle % AR_KEY_SLOTS;
}

static void put_qp(struct ar_qp *qp, void *argument)
{
    struct ar_nl_buffer *out = argument;
    const size_t entry = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_QP_ENTRY);
    struct ibv_qp_attr attr;

    ar_qp_describe(qp, &attr);
    if (attr.port_num)
        ar_nl_put_u32(out, RDMA_NLDEV_ATTR_PORT_INDEX, attr.port_num);
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_LQPN, qp->number);
    if (qp->type != IBV_QPT_XRC_RECV)
        ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_PDN, host_wide(qp->device, qp->pd_id));
    if (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC) {
        ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_RQPN, attr.dest_qp_num);
        ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_RQ_PSN, attr.rq_psn);
    }
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_SQ_PSN, attr.sq_psn);
    if (qp->type != IBV_QPT_UD)
        ar_nl_put_u8(out, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, (uint8_t)attr.path_mig_state);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_RES_TYPE, (uint8_t)qp->type);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_RES_STATE, (uint8_t)attr.qp_state);
    ar_nl_end_nest(out, entry);
}

static void put_pd(struct ar_nl_buffer *out, const struct ar_device *device, const struct ar_pd *pd)
{
    /* A parent domain is the provider's affair, which Linux never hears of. */
    if (pd->object.uses[0])
        return;
    const size_t entry = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_PD_ENTRY);

    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_RES_USECNT, pd->object.users);
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_PDN, host_wide(device, pd->id));
    ar_nl_end_nest(out, entry);
}

static void put_cq(struct ar_nl_buffer *out, const struct ar_object *object)
{
    const struct ibv_cq *cq = object->public;
    const size_t entry = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_CQ_ENTRY);

    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_CQE, (uint32_t)cq->cqe);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_RES_USECNT, object->users);
    ar_nl_end_nest(out, entry);
}

/* Without its keys, which Linux shows only to an administrator. */
static void put_mr(struct ar_nl_buffer *out, const struct ar_device *device, const struct ar_mr *mr)
{
    /* It is listed from before its registration, which can take long. */
    if (!mr->ibv.context)
        return;
    const size_t entry = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_MR_ENTRY);

    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_RES_MRLEN, mr->ibv.length);
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_MRN, host_wide(device, mr->ibv.handle));
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_PDN, host_wide(device, mr->mkey.pd_id));
    ar_nl_end_nest(out, entry);
}

static void put_context(struct ar_nl_buffer *out, const struct ar_device *device,
                        struct ar_context *context)
{
    ar_nl_put(out, RDMA_NLDEV_ATTR_RES_CTX_ENTRY, NULL, 0);
    ar_list_for_each(struct ar_object, pd, &context->objects[AR_KIND_PD], node)
        put_pd(out, device, pd->public);
    ar_list_for_each(struct ar_object, cq, &context->objects[AR_KIND_CQ], node)
        put_cq(out, cq);
    ar_list_for_each(struct ar_object, mr, &context->objects[AR_KIND_MR], node)
        put_mr(out, device, mr->public);
    ar_list_for_each(struct ar_object, srq, &context->objects[AR_KIND_SRQ], node)
        ar_nl_put(out, RDMA_NLDEV_ATTR_RES_SRQ_ENTRY, NULL, 0);
}

void ar_resources_put_counter(struct ar_nl_buffer *out, enum ar_counter counter, uint64_t value)
{
    const size_t entry = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

    ar_nl_put_string(out, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, ar_counter_name(counter));
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, value);
    ar_nl_end_nest(out, entry);
}

void ar_resources_describe(struct ar_device *device, struct ar_nl_buffer *out)
{
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_PID, (uint32_t)getpid());
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        ar_resources_put_counter(out, counter, ar_counter_read(device, counter));
    ar_device_for_each_qp(device, put_qp, out);
    pthread_mutex_lock(&device->lock);
    ar_list_for_each(struct ar_context, context, &device->contexts, node)
        put_context(out, device, context);
    pthread_mutex_unlock(&device->lock);
}
