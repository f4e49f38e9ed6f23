#include "core/queue/bind.h"

void ar_mw_unbind(struct ar_mw *mw)
{
    if (!mw->region)
        return;
    ar_key_close(ar_device_of(mw->ibv.context), mw->key);
    mw->region->object.users--;
    mw->region = NULL;
}

static struct ar_mw *find_window(const struct ar_qp *qp, uint32_t pd_id, uint32_t key)
{
    struct ar_key_holder *holder = ar_key_owner(qp->device, key);

    if (!holder || !holder->is_window)
        return NULL;
    struct ar_mw *mw = ar_container_of(holder, struct ar_mw, holder);
    return ar_to_pd(mw->ibv.pd)->id == pd_id ? mw : NULL;
}

static const char *check_region(const struct ar_qp *qp, const struct ar_bind *bind,
                                struct ar_mkey *region)
{
    if (!ar_key_read(&qp->device->key_view, bind->region_key, region) ||
        (region->flags & AR_KEY_WINDOW) || region->pd_id != qp->pd_id)
        return "the region is gone, or of another PD";
    if (!(region->flags & IBV_ACCESS_MW_BIND))
        return "the region lacks IBV_ACCESS_MW_BIND";
    if ((bind->access & AR_ACCESS_NEEDING_LOCAL_WRITE) && !(region->flags & IBV_ACCESS_LOCAL_WRITE))
        return "remote writes and atomics need a region with IBV_ACCESS_LOCAL_WRITE";
    if (!ar_range_within(bind->address, bind->length, region->iova, region->length))
        return "the range is outside the region";
    return NULL;
}

/* Why it cannot be bound, or NULL. Compare rxe_check_bind_mw() in Linux. */
static const char *try_bind(const struct ar_qp *qp, const struct ar_bind *bind, uint32_t new_key)
{
    struct ar_mw *mw = find_window(qp, qp->pd_id, bind->window_key);
    struct ar_mkey region = {0};

    if (!mw)
        return "the window is gone, or of another PD";
    if (bind->type_1 != (mw->ibv.type == IBV_MW_TYPE_1))
        return "ibv_bind_mw binds type 1, and a work request type 2";
    if (bind->type_1 && (bind->access & IBV_ACCESS_ZERO_BASED))
        return "a type 1 window cannot be zero-based";
    if (!bind->type_1 && (mw->region || !bind->length))
        return "a type 2 window must be invalid, and the length above 0";
    const char *problem = bind->length ? check_region(qp, bind, &region) : NULL;
    if (problem)
        return problem;

    ar_mw_unbind(mw);
    mw->key = (mw->key & ~0xffU) | (new_key & 0xff);
    if (!bind->length)
        return NULL;
    mw->region = ar_container_of(ar_key_owner(qp->device, bind->region_key), struct ar_mr, holder);
    mw->region->object.users++;

    const struct ar_mkey window = {
        .key = mw->key,
        .pd_id = qp->pd_id,
        .flags = (bind->access & AR_ACCESS_REMOTE) | (region.flags & IBV_ACCESS_ON_DEMAND) |
                 AR_KEY_WINDOW,
        .iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address,
        .length = bind->length,
        .va = region.va + (bind->address - region.iova),
        .qpn = bind->type_1 ? 0 : qp->number,
    };

    ar_key_write_window(qp->device, &window, bind->region_key);
    return NULL;
}

bool ar_mw_bind(const struct ar_qp *qp, const struct ar_bind *bind, uint32_t new_key)
{
    ar_keys_lock();
    const char *problem = try_bind(qp, bind, new_key);
    ar_keys_unlock();
    if (problem)
        ar_explain("QP %#x: cannot bind window %#x: %s", qp->number, bind->window_key, problem);
    return !problem;
}

bool ar_mw_invalidate(const struct ar_qp *qp, uint32_t key, bool remotely)
{
    ar_keys_lock();
    struct ar_mw *mw = find_window(qp, remotely ? qp->target->pd_id : qp->pd_id, key);
    bool allowed = mw && mw->ibv.type == IBV_MW_TYPE_2 && (!mw->region || mw->key == key);
    if (allowed && mw->region)
        allowed = ar_key_record(&qp->device->key_view, key)->qpn == qp->number;
    if (allowed)
        ar_mw_unbind(mw);
    ar_keys_unlock();
    if (!allowed)
        ar_explain("QP %#x: cannot invalidate key %#x: it is no type 2 window of this QP",
                   qp->number, key);
    return allowed;
}
