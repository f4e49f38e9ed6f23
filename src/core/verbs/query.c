#include "core/verbs/query.h"

#include <unistd.h>

#include "base/clock.h"
#include "core/device/port.h"
#include "core/queue/tag_list.h"

enum {
    ACTIVE_SPEED_EX_OFFSET = 52, /* in struct ibv_port_attr, where the headers have that field */
};

struct ibv_device_attr ar_device_attributes(struct ar_device *device)
{
    const struct ar_limits *limits = &device->limits;
    const uint32_t *objects = limits->objects;
    const struct ar_identity *identity = &device->config.identity;
    struct ibv_device_attr attr = {
        .node_guid = ar_device_guid(device),
        .sys_image_guid = ar_device_guid(device),
        .max_mr_size = limits->mr_bytes,
        .page_size_cap = ~(uint64_t)(getpagesize() - 1),
        .vendor_id = identity->vendor_id,
        .vendor_part_id = identity->vendor_part_id,
        .hw_ver = identity->hw_ver,
        .max_qp = (int)objects[AR_KIND_QP],
        .max_qp_wr = (int)limits->qp_wr,
        .device_cap_flags = limits->cap_flags,
        .max_sge = (int)limits->sge,
        .max_sge_rd = (int)limits->sge,
        .max_cq = (int)objects[AR_KIND_CQ],
        .max_cqe = (int)limits->cqe,
        .max_mr = (int)objects[AR_KIND_MR],
        .max_pd = (int)objects[AR_KIND_PD],
        .max_qp_rd_atom = (int)limits->rd_atomic,
        .max_res_rd_atom = (int)(limits->rd_atomic * objects[AR_KIND_QP]),
        .max_qp_init_rd_atom = (int)limits->rd_atomic,
        .atomic_cap = limits->atomic_cap,
        .max_mw = (int)objects[AR_KIND_MW],
        .max_mcast_grp = (int)limits->multicast_attachments,
        .max_mcast_qp_attach = (int)limits->multicast_attachments,
        .max_total_mcast_qp_attach = (int)limits->multicast_attachments,
        .max_ah = (int)objects[AR_KIND_AH],
        .max_srq = (int)objects[AR_KIND_SRQ],
        .max_srq_wr = (int)limits->srq_wr,
        .max_srq_sge = (int)limits->srq_sge,
        .max_pkeys = 1,
        .local_ca_ack_delay = 15,
        .phys_port_cnt = 1,
    };

    memcpy(attr.fw_ver, identity->fw_ver, sizeof(attr.fw_ver));
    return attr;
}

static void describe_device(struct ar_device *device, struct ibv_device_attr_ex *attr)
{
    const uint32_t messages =
        IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    const uint32_t everything = messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                                IBV_ODP_SUPPORT_ATOMIC | AR_ODP_SUPPORT_FLUSH |
                                AR_ODP_SUPPORT_ATOMIC_WRITE;

    *attr = (struct ibv_device_attr_ex){
        .orig_attr = ar_device_attributes(device),
        .device_cap_flags_ex = device->limits.cap_flags | AR_DEVICE_FLUSH_GLOBAL |
                               AR_DEVICE_FLUSH_PERSISTENT | AR_DEVICE_ATOMIC_WRITE,
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = 1000000, /* kHz: a timestamp counts nanoseconds */
        .tm_caps = {AR_TAG_RENDEZVOUS_BYTES, AR_TAG_LIMIT, IBV_TM_CAP_RC, AR_TAG_OPS_LIMIT,
                    AR_TAG_SGES},
        .cq_mod_caps = {UINT16_MAX, UINT16_MAX},
        .max_dm_size = device->limits.dm_bytes,
        .phys_port_cnt_ex = 1,
    };
    if (device->limits.on_demand_paging) {
        attr->odp_caps =
            (struct ibv_odp_caps){IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                                  {everything, messages | IBV_ODP_SUPPORT_WRITE, messages}};
        attr->xrc_odp_caps = everything;
    }
}

int ar_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                       struct ibv_device_attr_ex *attr, size_t size)
{
    struct ibv_device_attr_ex whole;

    if ((input && input->comp_mask) || size < sizeof(attr->orig_attr))
        return ar_result(EINVAL);
    describe_device(ar_device_of(context), &whole);
    memset(attr, 0, size);
    memcpy(attr, &whole, ar_min(size, sizeof(whole)));
    return 0;
}

int ar_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    (void)context;
    if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
        return ar_result(EINVAL);
    /* As adapters do, this gives the raw count in tv_nsec, to compare with timestamps. */
    if (values->comp_mask)
        values->raw_clock = (struct timespec){.tv_nsec = (long)ar_now_ns()};
    return 0;
}

int ar_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                  size_t size)
{
    struct ibv_port_attr whole;

    if (port != AR_PORT)
        return ar_result(EINVAL);
    ar_port_describe(ar_device_of(context), &whole);
    memset(attr, 0, size);
    memcpy(attr, &whole, ar_min(size, sizeof(whole)));

    const uint32_t speed = whole.active_speed;
    if (size >= ACTIVE_SPEED_EX_OFFSET + sizeof(speed))
        memcpy((char *)attr + ACTIVE_SPEED_EX_OFFSET, &speed, sizeof(speed));
    return 0;
}

int ar_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                    struct ibv_gid_entry *entry, uint32_t flags)
{
    struct ar_device *device = ar_device_of(context);
    struct ar_gid found;

    if (port != AR_PORT || index >= device->config.identity.gid_table_length || flags)
        return ar_result(EINVAL);
    if (!ar_port_gid(device, index, &found))
        return ar_result(ENODATA);
    *entry = (struct ibv_gid_entry){found.gid, index, port, ar_port_gid_type(device, index),
                                    ar_device_is_infiniband(device) ? 0 : found.ifindex};
    return 0;
}

int ar_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    (void)context;
    if (ar_result(port != AR_PORT || index != 0 ? EINVAL : 0))
        return -1;
    *pkey = AR_DEFAULT_PKEY;
    return 0;
}
