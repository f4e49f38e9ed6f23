/* What `ibv_devinfo -v` says of an adapter. */
#pragma once

#include <infiniband/verbs.h>

#include "base/options.h"

#define AR_PROFILE_UNSET UINT64_MAX

/* Each key, the form of its value, and its traits: see keys.h. */
#define AR_PROFILE_NUMBERS(X)                             \
    X(max_mr_size, POSITIVE, 0)                           \
    X(max_qp, POSITIVE, 0)                                \
    X(max_qp_wr, POSITIVE, 0)                             \
    X(device_cap_flags, FLAGS, 0)                         \
    X(max_sge, POSITIVE, 0)                               \
    X(max_sge_rd, FILLED, MINOR)                          \
    X(max_cq, POSITIVE, 0)                                \
    X(max_cqe, POSITIVE, 0)                               \
    X(max_mr, POSITIVE, 0)                                \
    X(max_pd, POSITIVE, 0)                                \
    X(max_qp_rd_atom, COUNT, 0)                           \
    X(max_res_rd_atom, FILLED, MINOR)                     \
    X(max_qp_init_rd_atom, COUNT, 0)                      \
    X(atomic_cap, ATOMICS, 0)                             \
    X(max_mw, FILLED, 0)                                  \
    X(max_mcast_grp, COUNT, MINOR)                        \
    X(max_mcast_qp_attach, FILLED, MINOR)                 \
    X(max_total_mcast_qp_attach, FILLED, MINOR)           \
    X(max_ah, FILLED, 0)                                  \
    X(max_srq, COUNT, 0)                                  \
    X(max_srq_wr, COUNT, 0)                               \
    X(max_srq_sge, COUNT, 0)                              \
    X(general_odp_caps, PAGING, 0)                        \
    X(rc_odp_caps, OPERATIONS, MINOR)                     \
    X(uc_odp_caps, OPERATIONS, MINOR)                     \
    X(ud_odp_caps, OPERATIONS, MINOR)                     \
    X(xrc_odp_caps, OPERATIONS, MINOR)                    \
    X(completion_timestamp_mask, FLAGS, MINOR)            \
    X(hca_core_clock, AMOUNT, MINOR)                      \
    X(device_cap_flags_ex, FLAGS, MINOR)                  \
    X(num_comp_vectors, POSITIVE, 0)                      \
    X(max_rndv_hdr_size, COUNT, MINOR | LAST)             \
    X(max_num_tags, COUNT, MINOR | LAST)                  \
    X(max_ops, COUNT, MINOR | LAST)                       \
    X(max_tag_sge, COUNT, MINOR | LAST)                   \
    X(max_cq_count, COUNT, MINOR | LAST)                  \
    X(max_cq_period, AMOUNT, MINOR | LAST)                \
    X(max_dm_size, AMOUNT, MINOR | LAST)                  \
    X(max_mtu, MTU, OF_PORT)                              \
    X(active_mtu, MTU, OF_PORT)                           \
    X(max_msg_sz, POSITIVE, OF_PORT)                      \
    X(gid_tbl_len, POSITIVE, MINOR | OF_PORT)             \
    X(max_inline_data, COUNT, OF_FILE)                    \
    X(max_locked_memory, COUNT, OF_FILE)                  \
    X(transport, TRANSPORT, MINOR | IDENTITY)             \
    X(vendor_id, ID, MINOR | IDENTITY)                    \
    X(vendor_part_id, ID, MINOR | IDENTITY)               \
    X(hw_ver, ID, MINOR | IDENTITY)                       \
    X(phys_port_cnt, COUNT, MINOR | IDENTITY)             \
    X(state, STATE, MINOR | IDENTITY | OF_PORT)           \
    X(link_layer, LINK_LAYER, MINOR | IDENTITY | OF_PORT) \
    X(active_width, WIDTH, MINOR | IDENTITY | OF_PORT)    \
    X(active_speed, SPEED, MINOR | IDENTITY | OF_PORT)    \
    X(gid_layout, GID_LAYOUT, MINOR | IDENTITY | OF_PORT)

/* A number is AR_PROFILE_UNSET, and a name empty, unless it is given. MTUs are in bytes. */
struct ar_profile {
#define AR_PROFILE_FIELD(name, form, traits) uint64_t name;
    AR_PROFILE_NUMBERS(AR_PROFILE_FIELD)
    char hca_id[IBV_SYSFS_NAME_MAX];
    char fw_ver[IBV_SYSFS_NAME_MAX];
    char board_id[IBV_SYSFS_NAME_MAX];
};

enum ar_profile_use {
    AR_USE_LIMITS,    /* --profile: an adapter for each kind, with the least of its figures */
    AR_USE_IMITATION, /* --imitate: an adapter for each hca_id */
    AR_USE_COUNT,
};

/* What one source holds. */
struct ar_profiles {
    uint32_t count;
    struct ar_profile at[AR_MAX_DEVICES];
    struct ar_phrase ignored; /* the keys that have no field, each before a space */
    char problem[400];        /* why it was refused */
    char warnings[1024];      /* lines about what may not have been read as it was meant */
};

static inline uint64_t ar_figure_or(uint64_t figure, uint64_t otherwise)
{
    return figure == AR_PROFILE_UNSET ? otherwise : figure;
}

/* iWARP, for one, is not. */
static inline bool ar_profile_is_ib_transport(const struct ar_profile *profile)
{
    return ar_figure_or(profile->transport, IBV_TRANSPORT_IB) == IBV_TRANSPORT_IB;
}

/* Whether it may be an InfiniBand adapter, or else a RoCE one. Their GID tables differ in kind. */
static inline bool ar_profile_has_link(const struct ar_profile *profile, bool is_infiniband)
{
    return ar_profile_is_ib_transport(profile) &&
           (ar_figure_or(profile->link_layer, is_infiniband) != 0) == is_infiniband;
}
