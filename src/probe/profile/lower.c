#include "probe/profile/lower.h"

#include <inttypes.h>

#include "core/device/verbs.h"
#include "probe/profile/drivers.h"
#include "probe/profile/keys.h"
#include "probe/profile/profile.h"

enum {
    MLX5_REQUEST_BYTES = 1024,
    LEAST_SGES_OF_BNXT_RE = 6,
};

#define NEW_OPCODES (AR_DEVICE_FLUSH_GLOBAL | AR_DEVICE_FLUSH_PERSISTENT | AR_DEVICE_ATOMIC_WRITE)

/* The figures that bound one limit each. */
static const struct bound {
    const char *key;
    size_t limit;
} bounds[] = {
#define BOUND(name, field)                                       \
    {                                                            \
        .key = #name, .limit = offsetof(struct ar_limits, field) \
    }
    BOUND(max_qp, objects[AR_KIND_QP]),
    BOUND(max_srq, objects[AR_KIND_SRQ]),
    BOUND(max_mw, objects[AR_KIND_MW]),
    BOUND(max_mr, objects[AR_KIND_MR]),
    BOUND(max_ah, objects[AR_KIND_AH]),
    BOUND(max_cq, objects[AR_KIND_CQ]),
    BOUND(max_pd, objects[AR_KIND_PD]),
    BOUND(max_qp_wr, qp_wr),
    BOUND(max_srq_wr, srq_wr),
    BOUND(max_sge, sge),
    BOUND(max_sge_rd, read_sge),
    BOUND(max_srq_sge, srq_sge),
    BOUND(max_mtu, max_mtu_bytes),
    BOUND(active_mtu, active_mtu_bytes),
    BOUND(max_inline_data, inline_bytes),
    BOUND(max_cqe, cqe),
    BOUND(max_qp_rd_atom, rd_atomic),
    BOUND(max_res_rd_atom, total_rd_atomic),
    BOUND(max_qp_init_rd_atom, init_rd_atomic),
    BOUND(max_msg_sz, message_bytes),
    BOUND(num_comp_vectors, comp_vectors),
    BOUND(max_mcast_grp, multicast_groups),
    BOUND(max_mcast_qp_attach, multicast_group_qps),
    BOUND(max_total_mcast_qp_attach, multicast_attachments),
    BOUND(max_num_tags, tags),
    BOUND(max_ops, tag_ops),
    BOUND(max_tag_sge, tag_sge),
    BOUND(max_rndv_hdr_size, rendezvous_bytes),
    BOUND(max_cq_count, moderation_count),
    BOUND(max_cq_period, moderation_us),
    BOUND(max_dm_size, dm_bytes),
};

static void lower(uint32_t *limit, uint64_t value)
{
    *limit = (uint32_t)ar_min(*limit, value);
}

static uint64_t figure_of(const struct ar_profile *profile, const struct bound *bound,
                          bool *is_filled)
{
    const struct ar_key *key = ar_key_find(bound->key, strlen(bound->key));
    const uint64_t figure = *(const uint64_t *)((const char *)profile + key->field);

    *is_filled = figure || key->form != AR_FORM_FILLED;
    return figure;
}

static void follow_driver(struct ar_limits *limits, const struct ar_profile *profile)
{
    const struct ar_driver *driver = ar_driver_of(profile);

    if (!driver)
        return;
    /* Of rdma-core's providers only Soft-RoCE has these. Mellanox's OFED reuses the bits. */
    limits->cap_flags &= ~NEW_OPCODES;
    if (driver->has_mlx5_queues) {
        limits->send_blocks = limits->send_blocks ?: ar_default_limits.qp_wr;
        lower(&limits->send_blocks, profile->max_qp_wr);
    }
    if (profile->max_inline_data != AR_PROFILE_UNSET)
        return;
    if (driver->has_mlx5_queues)
        limits->request_bytes = MLX5_REQUEST_BYTES;
    else
        lower(&limits->inline_bytes,
              driver->inline_bytes
                  ?: driver->inline_bytes_per_sge *
                         ar_min(ar_figure_or(profile->max_sge, LEAST_SGES_OF_BNXT_RE), AR_MAX_SGE));
}

static void drop_features(struct ar_limits *limits, const struct ar_profile *profile)
{
    /* Our windows of type 2B serve a program that is written for 2A. */
    const uint64_t type_2 = profile->device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2A
                                ? IBV_DEVICE_MEM_WINDOW_TYPE_2B
                                : 0;

    limits->cap_flags &= (profile->device_cap_flags | type_2 | ~(uint64_t)UINT32_MAX) &
                         (profile->device_cap_flags_ex | UINT32_MAX);
    limits->atomic_cap = (enum ibv_atomic_cap)ar_min(limits->atomic_cap, profile->atomic_cap);
    limits->has_timestamps &= profile->completion_timestamp_mask != 0;
    limits->has_clock &= profile->hca_core_clock != 0;
    /* A bare ODP_SUPPORT, as people write it, says nothing of the details. */
    if (!profile->general_odp_caps || profile->rc_odp_caps != AR_PROFILE_UNSET)
        limits->odp_general &= (uint32_t)profile->general_odp_caps;
    limits->odp_rc &= (uint32_t)profile->rc_odp_caps;
    limits->odp_uc &= (uint32_t)profile->uc_odp_caps;
    limits->odp_ud &= (uint32_t)profile->ud_odp_caps;
    limits->odp_xrc &= (uint32_t)profile->xrc_odp_caps;
}

/* What follows from the other limits. */
static void make_consistent(struct ar_limits *limits)
{
    lower(&limits->read_sge, limits->sge);
    lower(&limits->active_mtu_bytes, limits->max_mtu_bytes);
    if (!(limits->cap_flags & IBV_DEVICE_MEM_WINDOW))
        limits->objects[AR_KIND_MW] = 0;
    if (!limits->objects[AR_KIND_SRQ])
        limits->srq_wr = limits->srq_sge = limits->tags = 0;
    if (!limits->multicast_groups)
        limits->multicast_group_qps = limits->multicast_attachments = 0;
    if (!limits->moderation_count || !limits->moderation_us)
        limits->moderation_count = limits->moderation_us = 0;
    if (!(limits->cap_flags & NEW_OPCODES)) {
        limits->odp_rc &= ~(uint32_t)(AR_ODP_SUPPORT_FLUSH | AR_ODP_SUPPORT_ATOMIC_WRITE);
        limits->odp_xrc &= ~(uint32_t)(AR_ODP_SUPPORT_FLUSH | AR_ODP_SUPPORT_ATOMIC_WRITE);
    }
    if (!limits->odp_general)
        limits->odp_rc = limits->odp_uc = limits->odp_ud = limits->odp_xrc = 0;
}

static void apply(struct ar_limits *limits, const struct ar_profile *profile)
{
    for (const struct bound *bound = bounds; bound < bounds + ar_countof(bounds); bound++) {
        bool is_filled;
        const uint64_t figure = figure_of(profile, bound, &is_filled);

        if (is_filled)
            lower((uint32_t *)((char *)limits + bound->limit), figure);
    }
    lower(&limits->srq_sge, ar_figure_or(profile->max_srq_sge, profile->max_sge));
    limits->mr_bytes = ar_min(limits->mr_bytes, profile->max_mr_size);
    limits->locked_bytes = ar_min(limits->locked_bytes, profile->max_locked_memory);
    follow_driver(limits, profile);
    drop_features(limits, profile);
    make_consistent(limits);
}

/* The figures that have no effect, by the reason. */
struct ignored {
    struct ar_phrase above, unfilled, others;
};

static void find_ignored_bounds(const struct ar_profile *profile, struct ignored *ignored)
{
    for (const struct bound *bound = bounds; bound < bounds + ar_countof(bounds); bound++) {
        const uint32_t own = *(const uint32_t *)((const char *)&ar_default_limits + bound->limit);
        bool is_filled;
        const uint64_t figure = figure_of(profile, bound, &is_filled);

        if (!is_filled)
            ar_add_word(&ignored->unfilled, bound->key);
        else if (ar_figure_or(figure, 0) > own)
            ar_add_word(&ignored->above, bound->key);
    }
    if (ar_figure_or(profile->gid_tbl_len, 0) > AR_GID_SLOTS)
        ar_add_word(&ignored->above, "gid_tbl_len");
    if (ar_figure_or(profile->device_cap_flags, 0) & ~ar_default_limits.cap_flags)
        ar_add_word(&ignored->above, "device_cap_flags");
    if (ar_figure_or(profile->device_cap_flags_ex, 0) & ~ar_default_limits.cap_flags)
        ar_add_word(&ignored->above, "device_cap_flags_ex");
}

static bool is_ignored(const struct ar_key *key, const struct ar_profile *profile,
                       enum ar_profile_use use)
{
    const bool is_infiniband =
        ar_options()->is_link_layer_given
            ? ar_options()->link_layer == AR_LINK_LAYER_IB
            : use == AR_USE_IMITATION && !ar_profile_has_link(profile, false);

    /* Our timestamps count nanoseconds in 64 bits. */
    if (ar_key_is(key, completion_timestamp_mask))
        return profile->completion_timestamp_mask;
    if (ar_key_is(key, hca_core_clock))
        return profile->hca_core_clock;
    if (ar_key_is(key, transport))
        return !ar_profile_is_ib_transport(profile);
    if (ar_key_is(key, phys_port_cnt))
        return profile->phys_port_cnt != 1;
    if (ar_key_is(key, state))
        return profile->state != IBV_PORT_ACTIVE;
    if (ar_key_is(key, gid_tbl_len) || ar_key_is(key, link_layer))
        return !ar_profile_has_link(profile, is_infiniband);
    return (key->traits & AR_TRAIT_IDENTITY) && use != AR_USE_IMITATION;
}

static void log_words(enum ar_profile_use use, const char *reason, const char *words)
{
    enum {
        LINE_LETTERS = 400
    };

    for (size_t length; *words; words += length + 1) {
        length = (size_t)(strchr(words + ar_min(strlen(words) - 1, LINE_LETTERS), ' ') - words);
        ar_log(AR_LOG_INFO, "--%s: ignored%s: %.*s", ar_profile_option(use), reason, (int)length,
               words);
    }
}

static void log_ignored(enum ar_profile_use use)
{
    const struct ar_profiles *profiles = ar_profiles_in_force(use);
    struct ignored ignored = {0};
    struct ar_phrase unused;

    for (uint32_t i = 0; i < profiles->count; i++) {
        find_ignored_bounds(&profiles->at[i], &ignored);
        for (const struct ar_key *key = ar_profile_keys; key->name; key++)
            if (is_ignored(key, &profiles->at[i], use) &&
                ar_key_show(key, &profiles->at[i], &unused))
                ar_add_word(&ignored.others, key->name);
    }
    log_words(use, " where above anyrdma's own", ignored.above.text);
    log_words(use, " where 0, as not filled in", ignored.unfilled.text);
    log_words(use, "", ignored.others.text);
    log_words(use, "", profiles->ignored.text);
}

void ar_profiles_lower(uint32_t index, struct ar_limits *limits)
{
    const struct ar_profiles *common = ar_profiles_in_force(AR_USE_LIMITS);
    const struct ar_profiles *imitated = ar_profiles_in_force(AR_USE_IMITATION);

    for (uint32_t i = 0; i < common->count; i++)
        apply(limits, &common->at[i]);
    /* Any further device is like the last. */
    if (imitated->count)
        apply(limits, &imitated->at[ar_min(index, imitated->count - 1)]);
    limits->obeys_rlimit = imitated->count;
    if (index == 0 && ar_options()->log_level >= AR_LOG_INFO) {
        log_ignored(AR_USE_IMITATION);
        log_ignored(AR_USE_LIMITS);
    }
}
