/* What the device says about itself. */
#include <endian.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/object.h"
#include "core/port.h"
#include "core/tags.h"
#include "core/verbs.h"

struct ar_limits ar_limits = {
    .objects =
        {
            /* QPs and XRC SRQs share the process's block of numbers. */
            [AR_KIND_QP] = AR_BLOCK_NUMBERS - 2048,
            [AR_KIND_SRQ] = 2048,
            [AR_KIND_MW] = AR_KEY_SLOTS / 4,
            [AR_KIND_MR] = AR_KEY_SLOTS / 4 * 3,
            [AR_KIND_AH] = 1 << 20,
            [AR_KIND_DM] = 256,
            [AR_KIND_CQ] = 1 << 15,
            [AR_KIND_COMP_CHANNEL] = 1 << 15,
            [AR_KIND_XRCD] = 1 << 10,
            [AR_KIND_PD] = 1 << 20,
            [AR_KIND_TD] = 1 << 15,
        },
    .qp_wr = 1 << 15,
    .srq_wr = 1 << 15,
    .sge = AR_MAX_SGE,
    .srq_sge = AR_MAX_SGE,
    .max_mtu_bytes = 4096,
    .active_mtu_bytes = 4096,
    .inline_bytes = AR_MAX_INLINE,
    .cqe = (1 << 22) - 1,
    .rd_atomic = 16,
    .message_bytes = 1 << 30,
    .comp_vectors = 16,
    .multicast_attachments = 256,
    .mr_bytes = UINT64_MAX,
    .dm_bytes = 4 << 20,
};

struct ibv_device *ar_device(void)
{
    /* libibverbs keeps private fields after the public ones, and some callers peek at them. */
    static struct {
        struct ibv_device ibv;
        char private_fields[256];
    } device = {.ibv = {
                    .node_type = IBV_NODE_CA,
                    .transport_type = IBV_TRANSPORT_IB,
                    .name = AR_DEVICE_NAME,
                    .dev_name = AR_UVERBS_NAME,
                    .dev_path = "/sys/class/infiniband_verbs/" AR_UVERBS_NAME,
                    .ibdev_path = "/sys/class/infiniband/" AR_DEVICE_NAME,
                }};

    return &device.ibv;
}

/* The same in every process of a host, and locally administered. It is fixed at the first call. */
__be64 ar_device_guid(void)
{
    static _Atomic uint64_t guid;

    if (!guid) {
        char host[256] = "";
        struct stat namespace = {0};

        gethostname(host, sizeof(host) - 1);
        stat("/proc/thread-self/ns/net", &namespace);
        uint64_t hash = 0xcbf29ce484222325 ^ namespace.st_ino;
        for (const char *letter = host; *letter; letter++)
            hash = (hash ^ (uint8_t)*letter) * 0x100000001b3;
        guid = UINT64_C(0x02) << 56 | hash >> 8;
    }
    return htobe64(guid);
}

static void describe_basics(struct ibv_device_attr *attr)
{
    const uint32_t *objects = ar_limits.objects;

    *attr = (struct ibv_device_attr){
        .fw_ver = ANYRDMA_VERSION,
        .node_guid = ar_device_guid(),
        .sys_image_guid = ar_device_guid(),
        .max_mr_size = ar_limits.mr_bytes,
        .page_size_cap = ~(uint64_t)(getpagesize() - 1),
        .vendor_id = AR_VENDOR_ID,
        .vendor_part_id = AR_VENDOR_PART_ID,
        .max_qp = (int)objects[AR_KIND_QP],
        .max_qp_wr = (int)ar_limits.qp_wr,
        .device_cap_flags = IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD |
                            IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC |
                            IBV_DEVICE_MEM_MGT_EXTENSIONS,
        .max_sge = (int)ar_limits.sge,
        .max_sge_rd = (int)ar_limits.sge,
        .max_cq = (int)objects[AR_KIND_CQ],
        .max_cqe = (int)ar_limits.cqe,
        .max_mr = (int)objects[AR_KIND_MR],
        .max_pd = (int)objects[AR_KIND_PD],
        .max_qp_rd_atom = (int)ar_limits.rd_atomic,
        .max_res_rd_atom = (int)(ar_limits.rd_atomic * objects[AR_KIND_QP]),
        .max_qp_init_rd_atom = (int)ar_limits.rd_atomic,
        .atomic_cap = IBV_ATOMIC_GLOB,
        .max_mw = (int)objects[AR_KIND_MW],
        .max_mcast_grp = (int)ar_limits.multicast_attachments,
        .max_mcast_qp_attach = (int)ar_limits.multicast_attachments,
        .max_total_mcast_qp_attach = (int)ar_limits.multicast_attachments,
        .max_ah = (int)objects[AR_KIND_AH],
        .max_srq = (int)objects[AR_KIND_SRQ],
        .max_srq_wr = (int)ar_limits.srq_wr,
        .max_srq_sge = (int)ar_limits.srq_sge,
        .max_pkeys = 1,
        .local_ca_ack_delay = 15,
        .phys_port_cnt = 1,
    };
}

void ar_device_describe(struct ibv_device_attr_ex *attr)
{
    const uint32_t messages =
        IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    const uint32_t everything =
        messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;

    *attr = (struct ibv_device_attr_ex){
        .odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                     {everything, messages | IBV_ODP_SUPPORT_WRITE, messages}},
        .xrc_odp_caps = everything,
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = 1000000, /* kHz: a timestamp counts nanoseconds */
        .tm_caps = {AR_TAG_RENDEZVOUS_BYTES, AR_TAG_LIMIT, IBV_TM_CAP_RC, AR_TAG_OPS_LIMIT,
                    AR_TAG_SGES},
        .cq_mod_caps = {UINT16_MAX, UINT16_MAX},
        .max_dm_size = ar_limits.dm_bytes,
        .phys_port_cnt_ex = 1,
    };
    describe_basics(&attr->orig_attr);
    attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags;
}

int ar_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    (void)context;
    describe_basics(attr);
    return 0;
}

int ar_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                  size_t size)
{
    struct ibv_port_attr whole;

    (void)context;
    if (port != AR_PORT)
        return ar_result(EINVAL);
    ar_port_describe(&whole);
    memset(attr, 0, size);
    memcpy(attr, &whole, ar_min(size, sizeof(whole)));
    return 0;
}

int ar_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                    struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    const bool infiniband = ar_port_is_infiniband();
    struct ar_gid found;

    (void)context;
    if (port != AR_PORT || index >= AR_GID_SLOTS || flags || entry_size < sizeof(*entry))
        return ar_result(EINVAL);
    if (!ar_port_gid(index, &found))
        return ar_result(ENODATA);
    memset(entry, 0, entry_size);
    *entry = (struct ibv_gid_entry){found.gid, index, port,
                                    infiniband ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2,
                                    infiniband ? 0 : found.ifindex};
    return 0;
}

ssize_t ar_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                           size_t max_entries, uint32_t flags, size_t entry_size)
{
    struct ibv_gid_entry entry;
    size_t count = 0;

    if (flags || entry_size < sizeof(entry))
        return -ar_result(EINVAL);
    for (uint32_t index = 0; index < AR_GID_SLOTS; index++) {
        if (ar_query_gid_ex(context, AR_PORT, index, &entry, 0, sizeof(entry)))
            continue;
        if (count == max_entries)
            return -ar_result(EINVAL);
        char *place = (char *)entries + count++ * entry_size;
        memset(place, 0, entry_size);
        memcpy(place, &entry, sizeof(entry));
    }
    return (ssize_t)count;
}

/* The older queries show an empty slot as zeros. */
static int query_slot(struct ibv_context *context, uint8_t port, uint32_t index,
                      struct ibv_gid_entry *entry)
{
    *entry = (struct ibv_gid_entry){0};
    return ar_query_gid_ex(context, port, index, entry, 0, sizeof(*entry)) == EINVAL ? -1 : 0;
}

int ar_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;

    if (query_slot(context, port, (uint32_t)index, &entry))
        return -1;
    *gid = entry.gid;
    return 0;
}

int ar_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
    struct ibv_gid_entry entry;

    if (query_slot(context, port, index, &entry))
        return -1;
    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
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

int ar_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
    (void)context;
    return ar_result(port != AR_PORT || pkey != AR_DEFAULT_PKEY ? ENOENT : 0) ? -1 : 0;
}
