#include "probe/profile_limits.h"

#include <errno.h>

#include "base/log.h"
#include "probe/profile.h"

static void lower(uint32_t *limit, uint64_t value)
{
    *limit = (uint32_t)ar_min(*limit, value);
}

static void lower_limits(struct ar_limits *limits, const struct ar_profile *profile)
{
    const bool has_windows = limits->cap_flags & IBV_DEVICE_MEM_WINDOW;
    uint32_t *objects = limits->objects;

    lower(&objects[AR_KIND_QP], profile->max_qp);
    lower(&objects[AR_KIND_SRQ], profile->max_srq);
    lower(&objects[AR_KIND_MR], profile->max_mr);
    lower(&objects[AR_KIND_CQ], profile->max_cq);
    lower(&objects[AR_KIND_PD], profile->max_pd);
    /* Some drivers leave these two at 0 although they have windows and AHs. */
    if (profile->max_mw || !has_windows)
        lower(&objects[AR_KIND_MW], has_windows ? profile->max_mw : 0);
    if (profile->max_ah)
        lower(&objects[AR_KIND_AH], profile->max_ah);
    lower(&limits->qp_wr, profile->max_qp_wr);
    lower(&limits->sge, profile->max_sge);
    lower(&limits->srq_wr, profile->max_srq_wr);
    lower(&limits->srq_sge,
          profile->max_srq_sge == AR_PROFILE_UNSET ? profile->max_sge : profile->max_srq_sge);
    lower(&limits->inline_bytes, profile->max_inline_data);
    lower(&limits->cqe, profile->max_cqe);
    lower(&limits->rd_atomic, ar_min(profile->max_qp_rd_atom, profile->max_qp_init_rd_atom));
    lower(&limits->message_bytes, profile->max_msg_sz);
    lower(&limits->comp_vectors, profile->num_comp_vectors);
    lower(&limits->max_mtu_bytes, profile->max_mtu);
    lower(&limits->active_mtu_bytes, ar_min(profile->active_mtu, profile->max_mtu));
    limits->mr_bytes = ar_min(limits->mr_bytes, profile->max_mr_size);
}

int ar_profile_apply(const char *source, struct ar_limits *limits)
{
    const uint32_t optional =
        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC;
    struct ar_profile_problem problem;
    struct ar_profile profile;

    if (!ar_profile_load(source, &profile, &problem))
        return ar_refuse(EINVAL, "profile '%s': %s", source, problem.text);
    limits->cap_flags &= ~optional | (uint32_t)profile.device_cap_flags;
    limits->atomic_cap = (enum ibv_atomic_cap)ar_min(limits->atomic_cap, profile.atomic_cap);
    limits->on_demand_paging = profile.general_odp_caps;
    limits->locked_bytes = profile.max_locked_memory;
    lower_limits(limits, &profile);
    return 0;
}
