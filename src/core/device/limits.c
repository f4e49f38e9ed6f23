#include "core/device/limits.h"

#include "core/device/verbs.h"
#include "core/host/address.h"

enum {
    ODP_MESSAGES = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
    ODP_EVERYTHING = ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                     IBV_ODP_SUPPORT_ATOMIC | AR_ODP_SUPPORT_FLUSH | AR_ODP_SUPPORT_ATOMIC_WRITE,
};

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
    .read_sge = AR_MAX_SGE,
    .srq_sge = AR_MAX_SGE,
    .max_mtu_bytes = 4096,
    .active_mtu_bytes = 4096,
    .inline_bytes = AR_MAX_INLINE,
    .request_bytes = UINT32_MAX,
    .cqe = (1 << 22) - 1,
    .rd_atomic = 16,
    .total_rd_atomic = 16 * AR_NUMBER_SLOTS,
    .init_rd_atomic = 16,
    .message_bytes = 1 << 30,
    .comp_vectors = 16,
    .multicast_groups = 256,
    .multicast_group_qps = 256,
    .multicast_attachments = 256,
    .tags = AR_TAG_LIMIT,
    .tag_ops = 4096,
    .tag_sge = AR_TAG_SGES,
    .rendezvous_bytes = 64,
    .moderation_count = UINT16_MAX,
    .moderation_us = UINT16_MAX,
    .dm_bytes = 4 << 20,
    .odp_general = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
    .odp_rc = ODP_EVERYTHING,
    .odp_uc = ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE,
    .odp_ud = ODP_MESSAGES,
    .odp_xrc = ODP_EVERYTHING,
    .mr_bytes = UINT64_MAX,
    .locked_bytes = UINT64_MAX,
    .cap_flags = IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD |
                 IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
                 IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC | IBV_DEVICE_MEM_MGT_EXTENSIONS |
                 AR_DEVICE_FLUSH_GLOBAL | AR_DEVICE_FLUSH_PERSISTENT | AR_DEVICE_ATOMIC_WRITE,
    .atomic_cap = IBV_ATOMIC_GLOB,
    .has_timestamps = true,
    .has_clock = true,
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
