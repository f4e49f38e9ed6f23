/* What the device reports, and enforces, about its size and its features. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    /* The table of keys starts small, and grows in a few steps. */
    AR_FIRST_KEY_SLOTS = 1 << 11,
    AR_KEY_GROWTH_BITS = 3,
    AR_KEY_GROWTHS = 3,
    AR_KEY_SLOTS = AR_FIRST_KEY_SLOTS << AR_KEY_GROWTHS * AR_KEY_GROWTH_BITS,
    AR_CHANNEL_BELLS = 1024, /* completion channels that peers can signal ... */
    AR_CQS_PER_BELL = 16,    /* ... and the CQs of each for which they can */
    AR_ENGINE_SLOTS = 1 << 16,
    AR_MAX_SGE = 32,
    AR_MAX_INLINE = 1024,
    AR_TAG_LIMIT = 4096,
    AR_TAG_SGES = 4,
};

/* The IBV_ODP_SUPPORT_* bits of a transport in their order, as `ibv_devinfo` names them. */
#define AR_ODP_OPERATIONS "SEND|RECV|WRITE|READ|ATOMIC|SRQ|FLUSH|ATOMIC_WRITE"

/* The kinds of object, in an order in which they can be destroyed. */
enum ar_kind {
    AR_KIND_QP,
    AR_KIND_SRQ,
    AR_KIND_MW,
    AR_KIND_MR,
    AR_KIND_AH,
    AR_KIND_DM,
    AR_KIND_CQ,
    AR_KIND_COMP_CHANNEL,
    AR_KIND_XRCD,
    AR_KIND_PD,
    AR_KIND_TD,
    AR_KIND_COUNT,
};

struct ar_limits {
    uint32_t objects[AR_KIND_COUNT]; /* for each process */
    uint32_t qp_wr;
    uint32_t srq_wr;
    uint32_t sge;
    uint32_t read_sge;
    uint32_t srq_sge;
    uint32_t max_mtu_bytes;
    uint32_t active_mtu_bytes;
    uint32_t inline_bytes;
    bool grants_exactly;    /* no size of a queue is rounded up */
    uint32_t send_blocks;   /* 0 unless send queues are sized as on mlx5 ... */
    uint32_t request_bytes; /* ... where this bounds a request with its inline data */
    uint32_t cqe;
    uint32_t rd_atomic;       /* that a QP serves at once */
    uint32_t total_rd_atomic; /* ... and all QPs of a process together */
    uint32_t init_rd_atomic;  /* that a QP has outstanding */
    uint32_t message_bytes;
    uint32_t comp_vectors;
    uint32_t multicast_groups; /* 0 without multicast */
    uint32_t multicast_group_qps;
    uint32_t multicast_attachments;
    uint32_t tags; /* 0 without tag matching */
    uint32_t tag_ops;
    uint32_t tag_sge;
    uint32_t rendezvous_bytes; /* the longest request that is matched */
    uint32_t moderation_count; /* 0 without CQ moderation */
    uint32_t moderation_us;
    uint32_t dm_bytes;
    uint32_t odp_general;                     /* enum ibv_odp_general_caps */
    uint32_t odp_rc, odp_uc, odp_ud, odp_xrc; /* enum ibv_odp_transport_cap_bits */
    uint64_t mr_bytes;
    uint64_t locked_bytes; /* of the regions of all devices together */
    uint64_t cap_flags;    /* as device_cap_flags_ex */
    enum ibv_atomic_cap atomic_cap;
    bool has_timestamps;
    bool has_clock;
    bool obeys_rlimit; /* RLIMIT_MEMLOCK */
};

/* The most that a device can have. Its creator may lower any of them. */
extern const struct ar_limits ar_default_limits;

const char *ar_kind_name(enum ar_kind kind);
