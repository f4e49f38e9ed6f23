#include "core/device/limits.h"

#include "core/host/address.h"

const struct ar_limits ar_default_limits = {
    .objects =
        {
            /* QPs and XRC SRQs share the process's blocks of numbers. */
            [AR_KIND_QP] = AR_NUMBER_SLOTS - 2048,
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
    .locked_bytes = UINT64_MAX,
    .cap_flags = IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD |
                 IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
                 IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC | IBV_DEVICE_MEM_MGT_EXTENSIONS,
    .atomic_cap = IBV_ATOMIC_GLOB,
    .on_demand_paging = true,
};

const char *ar_kind_name(enum ar_kind kind)
{
    static const char *const names[AR_KIND_COUNT] = {
        [AR_KIND_QP] = "QP",
        [AR_KIND_SRQ] = "SRQ",
        [AR_KIND_MW] = "memory window",
        [AR_KIND_MR] = "memory region",
        [AR_KIND_AH] = "address handle",
        [AR_KIND_DM] = "device memory allocation",
        [AR_KIND_CQ] = "CQ",
        [AR_KIND_COMP_CHANNEL] = "completion channel",
        [AR_KIND_XRCD] = "XRC domain",
        [AR_KIND_PD] = "PD",
        [AR_KIND_TD] = "thread domain",
    };

    return names[kind];
}
