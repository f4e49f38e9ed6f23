#include "probe/imitate.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/sys.h"
#include "core/memory.h"
#include "probe/profile.h"

enum {
    WINDOW_FLAGS = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
    OPTIONAL_FLAGS = WINDOW_FLAGS | IBV_DEVICE_XRC,
};

static uint32_t missing_flags;
static enum ibv_atomic_cap atomic_cap = IBV_ATOMIC_GLOB;
static bool lacks_paging;
static uint64_t lockable_bytes = AR_PROFILE_UNSET;

static void lower(uint32_t *limit, uint64_t value)
{
    *limit = (uint32_t)ar_min(*limit, value);
}

static void lower_limits(const struct ar_profile *profile)
{
    uint32_t *objects = ar_limits.objects;

    lower(&objects[AR_KIND_QP], profile->max_qp);
    lower(&objects[AR_KIND_SRQ], profile->max_srq);
    lower(&objects[AR_KIND_MR], profile->max_mr);
    lower(&objects[AR_KIND_CQ], profile->max_cq);
    lower(&objects[AR_KIND_PD], profile->max_pd);
    /* Some drivers leave these two at 0 although they have the feature. */
    if (profile->max_mw || (missing_flags & IBV_DEVICE_MEM_WINDOW))
        lower(&objects[AR_KIND_MW], missing_flags & IBV_DEVICE_MEM_WINDOW ? 0 : profile->max_mw);
    if (profile->max_ah)
        lower(&objects[AR_KIND_AH], profile->max_ah);
    lower(&ar_limits.qp_wr, profile->max_qp_wr);
    lower(&ar_limits.sge, profile->max_sge);
    lower(&ar_limits.srq_wr, profile->max_srq_wr);
    lower(&ar_limits.srq_sge,
          profile->max_srq_sge == AR_PROFILE_UNSET ? profile->max_sge : profile->max_srq_sge);
    lower(&ar_limits.inline_bytes, profile->max_inline_data);
    lower(&ar_limits.cqe, profile->max_cqe);
    lower(&ar_limits.rd_atomic, ar_min(profile->max_qp_rd_atom, profile->max_qp_init_rd_atom));
    lower(&ar_limits.message_bytes, profile->max_msg_sz);
    lower(&ar_limits.comp_vectors, profile->num_comp_vectors);
    lower(&ar_limits.max_mtu_bytes, profile->max_mtu);
    lower(&ar_limits.active_mtu_bytes, ar_min(profile->active_mtu, profile->max_mtu));
    ar_limits.mr_bytes = ar_min(ar_limits.mr_bytes, profile->max_mr_size);
}

int ar_imitate_start(const char *source)
{
    struct ar_profile_problem problem;
    struct ar_profile profile;

    if (!ar_profile_load(source, &profile, &problem))
        return ar_refuse(EINVAL, "profile '%s': %s", source, problem.text);
    missing_flags = OPTIONAL_FLAGS & ~(uint32_t)profile.device_cap_flags;
    atomic_cap = (enum ibv_atomic_cap)ar_min(atomic_cap, profile.atomic_cap);
    lacks_paging = !profile.general_odp_caps;
    lockable_bytes = profile.max_locked_memory;
    lower_limits(&profile);
    return 0;
}

void ar_imitate_describe(struct ibv_device_attr *attr)
{
    attr->device_cap_flags &= ~missing_flags;
    attr->atomic_cap = atomic_cap;
}

void ar_imitate_describe_ex(struct ibv_device_attr_ex *attr)
{
    ar_imitate_describe(&attr->orig_attr);
    attr->device_cap_flags_ex &= ~(uint64_t)missing_flags;
    if (lacks_paging) {
        attr->odp_caps = (struct ibv_odp_caps){0};
        attr->xrc_odp_caps = 0;
    }
}

/* libibverbs fails a verb that has no entry with EOPNOTSUPP. */
void ar_imitate_restrict_context(struct verbs_context *verbs)
{
    if (missing_flags & IBV_DEVICE_XRC)
        verbs->open_xrcd = NULL;
    if (missing_flags & IBV_DEVICE_MEM_WINDOW)
        verbs->context.ops.alloc_mw = NULL;
}

void ar_imitate_restrict_qp(struct ar_qp *qp)
{
    if (atomic_cap == IBV_ATOMIC_NONE)
        qp->opcodes &= ~(1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD);
}

int ar_imitate_check_qp(const struct ibv_qp_init_attr_ex *init)
{
    const uint64_t atomics =
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

    if (atomic_cap == IBV_ATOMIC_NONE && (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
        (init->send_ops_flags & atomics))
        return ar_refuse(EOPNOTSUPP, "cannot create a QP: the profile has no atomics");
    if ((missing_flags & IBV_DEVICE_XRC) && init->qp_type == IBV_QPT_XRC_SEND)
        return ar_refuse(EOPNOTSUPP, "cannot create a QP: the profile has no XRC");
    return 0;
}

static uint64_t pinned_bytes(uint64_t address, uint64_t length)
{
    return ar_align_up(address % ar_page_size() + ar_min(length, INT64_MAX), ar_page_size());
}

/* As in the kernel, a page counts once for each region that covers it. */
static uint64_t locked_bytes(void)
{
    uint64_t total = 0;

    ar_device_lock();
    ar_list_for_each(struct ar_context, context, &ar_contexts, node)
        ar_list_for_each(struct ar_mr, mr, &context->objects[AR_KIND_MR], object.node)
            if (!mr->dm && !(mr->grant.flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)))
                total += pinned_bytes(mr->grant.host, mr->grant.length);
    ar_device_unlock();
    return total;
}

int ar_imitate_check_region(const void *address, size_t length, unsigned int access)
{
    if (access & IBV_ACCESS_ON_DEMAND)
        return lacks_paging ? ar_refuse(EOPNOTSUPP, "the profile has no on-demand paging") : 0;
    if (lockable_bytes == AR_PROFILE_UNSET)
        return 0;

    const uint64_t locked = locked_bytes();
    if (locked + pinned_bytes((uintptr_t)address, length) <= lockable_bytes)
        return 0;
    return ar_refuse(ENOMEM,
                     "cannot register %zu bytes: %" PRIu64 " are locked already, and the profile's "
                     "max_locked_memory is %" PRIu64,
                     length, locked, lockable_bytes);
}
