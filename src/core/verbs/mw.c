#include "core/verbs/mw.h"

#include "base/shortage.h"
#include "core/queue/bind.h"
#include "core/verbs/object.h"

struct ibv_mw *ar_alloc_mw(struct ibv_pd *ibv_pd, enum ibv_mw_type type)
{
    struct ar_device *device = ar_device_of(ibv_pd->context);

    if (!(device->limits.cap_flags & IBV_DEVICE_MEM_WINDOW))
        return ar_fail(ar_decline(EOPNOTSUPP, "ibv_alloc_mw: the profile has no memory windows"));
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
        return ar_fail(ar_refuse(EINVAL, "ibv_alloc_mw: the type is %d, not 1 or 2", type));
    if (type == IBV_MW_TYPE_2 && !(device->limits.cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B))
        return ar_fail(ar_decline(EOPNOTSUPP, "ibv_alloc_mw: the profile has no type 2 windows"));

    struct ar_mw *mw = ar_object_create(struct ar_mw, ibv_pd->context, ibv_pd, AR_KIND_MW);
    if (!mw)
        return NULL;
    mw->holder.is_window = true;
    mw->ibv = (struct ibv_mw){.context = ibv_pd->context, .pd = ibv_pd, .type = type};
    mw->ibv.rkey = mw->key = ar_key_reserve(device, &mw->holder);
    if (!mw->ibv.rkey) {
        ar_object_destroy(&mw->object, NULL);
        return ar_fail(ar_refuse_for(ENOMEM, "cannot make a key for a window"));
    }
    return &mw->ibv;
}

int ar_dealloc_mw(struct ibv_mw *ibv)
{
    struct ar_mw *mw = ar_container_of(ibv, struct ar_mw, ibv);

    if (ar_object_inherited(&mw->object))
        return 0;
    ar_keys_lock();
    ar_mw_unbind(mw);
    ar_key_release(ar_device_of(ibv->context), mw->key);
    ar_keys_unlock();
    ar_guard_synchronize();
    return ar_object_destroy(&mw->object, NULL);
}
