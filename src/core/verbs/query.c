#include "core/verbs/query.h"

#include <unistd.h>

#include "base/clock.h"
#include "core/device/object.h"
#include "core/device/port.h"

enum {
    ACTIVE_SPEED_EX_OFFSET = 52, /* in struct ibv_port_attr, where the headers have that field */
    SPEED_100_GBPS = 128,        /* the most that active_speed holds */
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
        .device_cap_flags = (uint32_t)limits->cap_flags,
        .max_sge = (int)limits->sge,
        .max_sge_rd = (int)limits->read_sge,
        .max_cq = (int)objects[AR_KIND_CQ],
        .max_cqe = (int)limits->cqe,
        .max_mr = (int)objects[AR_KIND_MR],
        .max_pd = (int)objects[AR_KIND_PD],
        .max_qp_rd_atom = (int)limits->rd_atomic,
        .max_res_rd_atom =
            (int)ar_min(limits->total_rd_atomic, limits->rd_atomic * objects[AR_KIND_QP]),
        .max_qp_init_rd_atom = (int)limits->init_rd_atomic,
        .atomic_cap = limits->atomic_cap,
        .max_mw = (int)objects[AR_KIND_MW],
        .max_mcast_grp = (int)limits->multicast_groups,
        .max_mcast_qp_attach = (int)limits->multicast_group_qps,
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
    const struct ar_limits *limits = &device->limits;

    *attr = (struct ibv_device_attr_ex){
        .orig_attr = ar_device_attributes(device),
        .odp_caps = {limits->odp_general, {limits->odp_rc, limits->odp_uc, limits->odp_ud}},
        .xrc_odp_caps = limits->odp_xrc,
        .device_cap_flags_ex = limits->cap_flags,
        .completion_timestamp_mask = limits->has_timestamps ? UINT64_MAX : 0,
        .hca_core_clock = limits->has_clock ? 1000000 : 0, /* kHz: a timestamp counts nanoseconds */
        .cq_mod_caps = {(uint16_t)limits->moderation_count, (uint16_t)limits->moderation_us},
        .max_dm_size = limits->dm_bytes,
        .phys_port_cnt_ex = 1,
    };
    if (limits->tags)
        attr->tm_caps = (struct ibv_tm_caps){limits->rendezvous_bytes, limits->tags, IBV_TM_CAP_RC,
                                             limits->tag_ops, limits->tag_sge};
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
    if (!ar_device_of(context)->limits.has_clock)
        return ar_result(ar_decline(EOPNOTSUPP, "the profile has no core clock"));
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
    const uint32_t speed = ar_device_of(context)->config.identity.active_speed;
    struct ibv_port_attr whole;

    if (port != AR_PORT)
        return ar_result(EINVAL);
    ar_port_describe(ar_device_of(context), &whole);
    whole.active_speed = (uint8_t)ar_min(speed, SPEED_100_GBPS);
    memset(attr, 0, size);
    memcpy(attr, &whole, ar_min(size, sizeof(whole)));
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
