#include "core/verbs/mr.h"

#include <inttypes.h>

#include "base/guard.h"
#include "base/maps.h"
#include "base/options.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/valgrind.h"
#include "core/memory/adopt.h"
#include "core/memory/locked.h"
#include "core/memory/region.h"
#include "core/verbs/object.h"

enum {
    KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | AR_ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
                   IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                   AR_ACCESS_FLUSH_GLOBAL | AR_ACCESS_FLUSH_PERSISTENT,
    /* Up to here the check touches every page. Larger regions may be sparse, and stay so. */
    POPULATE_BYTES = 1 << 20,
};

static struct ar_mr *to_mr(struct ibv_mr *mr)
{
    return ar_container_of(mr, struct ar_mr, ibv);
}

/* As ib_check_mr_access() in Linux. */
static int check_access(uint32_t access)
{
    if (access & ~(uint32_t)KNOWN_ACCESS)
        return ar_decline(EINVAL, "cannot register memory: unknown access flags %#x",
                          access & ~(uint32_t)KNOWN_ACCESS);
    if ((access & AR_ACCESS_NEEDING_LOCAL_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return ar_refuse(EINVAL, "cannot register memory: remote writes and atomics need "
                                 "IBV_ACCESS_LOCAL_WRITE too");
    return 0;
}

/* An adapter pins the pages now, and so refuses a bad address now. */
static int check_pages(uintptr_t va, uint64_t length, bool writable)
{
    int error = EFAULT;

    if (length <= POPULATE_BYTES)
        error = ar_maps_populate(va, length, writable);
    else if (ar_maps_allow(va, length, writable ? PROT_WRITE : PROT_READ))
        error = ar_maps_populate(va + length - 1, 1, false); /* past the end of a file? */
    if (error)
        ar_explain("cannot register %" PRIu64 " bytes at %#" PRIxPTR ": not all of them are "
                   "mapped and %s",
                   length, va, writable ? "writable" : "readable");
    return error;
}

static int check_region(const struct ar_limits *limits, const struct ar_mkey *mkey)
{
    const uint64_t page = ar_page_size();
    const bool on_demand = mkey->flags & IBV_ACCESS_ON_DEMAND;
    const int error = check_access(mkey->flags);

    if (error)
        return error;
    if (((mkey->flags & AR_ACCESS_FLUSH_GLOBAL) && !(limits->cap_flags & AR_DEVICE_FLUSH_GLOBAL)) ||
        ((mkey->flags & AR_ACCESS_FLUSH_PERSISTENT) &&
         !(limits->cap_flags & AR_DEVICE_FLUSH_PERSISTENT)))
        return ar_decline(EOPNOTSUPP, "cannot register memory: the profile has no such flush");
    if (on_demand && !limits->odp_general)
        return ar_refuse(EOPNOTSUPP, "the profile has no on-demand paging");
    if (on_demand && !mkey->va && !mkey->iova && mkey->length == SIZE_MAX) {
        if (!(limits->odp_general & IBV_ODP_SUPPORT_IMPLICIT))
            return ar_decline(EOPNOTSUPP, "the profile has no implicit on-demand paging");
        if (mkey->flags & IBV_ACCESS_HUGETLB)
            return ar_refuse(EINVAL, "an implicit region cannot have IBV_ACCESS_HUGETLB");
        return 0; /* implicit: the whole address space */
    }
    if (mkey->length > limits->mr_bytes ||
        !ar_range_within(mkey->va, mkey->length, 0, UINT64_MAX - page) ||
        mkey->length > UINT64_MAX - mkey->iova || (!mkey->length && mkey->va % page == 0))
        return ar_refuse(
            EINVAL, "cannot register %" PRIu64 " bytes at %#" PRIx64 ": the length is out of range",
            mkey->length, mkey->va);
    if (!(mkey->flags & IBV_ACCESS_ZERO_BASED) && mkey->iova % page != mkey->va % page)
        return ar_refuse(EINVAL,
                         "cannot register memory: IOVA %#" PRIx64 " and address %#" PRIx64
                         " differ within the page",
                         mkey->iova, mkey->va);
    if (on_demand)
        return 0;
    return check_pages(mkey->va, mkey->length, mkey->flags & IBV_ACCESS_LOCAL_WRITE);
}

static bool worth_mapping(const struct ar_mkey *mkey)
{
    const uint64_t page = ar_page_size();

    return !(mkey->flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)) &&
           ar_align_up(mkey->va, page) + page <= mkey->va + mkey->length &&
           ar_options()->zerocopy != AR_OFF;
}

static void open_key(const struct ar_mr *mr)
{
    struct ar_device *device = ar_device_of(mr->ibv.context);
    struct ar_mkey mkey = mr->mkey;

    /* Valgrind cannot see a peer's writes. An implicit region is too large to mark. */
    if ((mkey.flags & AR_ACCESS_NEEDING_LOCAL_WRITE) && mkey.length != SIZE_MAX)
        (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(mkey.va, mkey.length);
    if (worth_mapping(&mkey)) {
        mkey.flags |= AR_KEY_MAPPABLE;
        if (!mr->dm && ar_adopt(device, mkey.key, mkey.va, mkey.length))
            mkey.flags |= AR_KEY_ADOPTED;
    }
    ar_keys_lock();
    if (mr->backing.remapped)
        mkey.flags |= AR_KEY_REMAPPED;
    ar_key_write(device, &mkey);
    ar_keys_unlock();
}

/* Once this returns 0, neither a thread of ours nor a peer moves a byte through the key. */
static int close_key(struct ar_mr *mr)
{
    struct ar_device *device = ar_device_of(mr->ibv.context);
    const uint32_t key = mr->mkey.key;

    ar_keys_lock();
    const uint32_t windows = mr->object.users;
    const bool granted = mr->granted;
    if (!windows) {
        ar_key_close(device, key);
        mr->granted = false;
    }
    ar_keys_unlock();
    if (windows)
        return ar_refuse(EBUSY, "region %#x still has %u memory windows bound to it", key, windows);

    ar_guard_synchronize();
    if (!ar_adopt_end(device, key) && (mr->mkey.flags & AR_ACCESS_REMOTE))
        device->peer_access->revoke_key(device, key);
    if (granted)
        device->peer_access->withdraw_pages(device);
    return 0;
}

/* An on-demand region follows the address space, as on an adapter. */
static bool needs_backing(const struct ar_mkey *mkey, const struct ar_dm *dm)
{
    return !dm && !(mkey->flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL));
}

/* As in Linux's ib_umem_get(), a page counts once for each region that covers it. */
static uint64_t locked_bytes(const struct ar_mkey *mkey, const struct ar_dm *dm)
{
    const uint64_t page = ar_page_size();

    return needs_backing(mkey, dm) ? ar_align_up(mkey->va % page + mkey->length, page) : 0;
}

static struct ibv_mr *create(struct ibv_pd *ibv_pd, struct ar_mkey mkey, struct ar_dm *dm)
{
    struct ar_device *device = ar_device_of(ibv_pd->context);
    struct ar_mr *mr = ar_object_create(struct ar_mr, ibv_pd->context, ibv_pd, AR_KIND_MR);
    struct ar_backing backing = {0};

    if (!mr)
        return NULL;
    int error = needs_backing(&mkey, dm) ? ar_backing_prepare(&backing, mkey.va, mkey.length) : 0;
    if (error || (error = ar_locked_charge(device, locked_bytes(&mkey, dm))))
        goto destroy_mr;
    if (!(mkey.key = ar_key_reserve(device, &mr->holder))) {
        error = ar_refuse_for(ENOMEM, "cannot make a key for a region");
        goto refund;
    }
    mkey.pd_id = ar_to_pd(ibv_pd)->id;
    mr->mkey = mkey;
    mr->dm = dm;
    mr->ibv = (struct ibv_mr){
        .context = ibv_pd->context,
        .pd = ibv_pd,
        .addr = dm ? NULL : (void *)(uintptr_t)mkey.va,
        .length = mkey.length,
        .handle = ar_key_slot(&device->key_view, mkey.key),
        .lkey = mkey.key,
        .rkey = mkey.flags & AR_KEY_NULL ? 0 : mkey.key,
    };
    if (dm)
        ar_object_use(&mr->object, &dm->object);
    if (needs_backing(&mkey, dm))
        ar_backing_watch(&mr->backing, &backing, device, mkey.key);
    open_key(mr);
    return &mr->ibv;

refund:
    ar_locked_refund(device, locked_bytes(&mkey, dm));
destroy_mr:
    ar_backing_release(&backing);
    ar_object_destroy(&mr->object, NULL);
    return ar_fail(error);
}

/* A device may ignore the optional flags, and relaxed ordering gains us nothing. */
static uint32_t required_access(unsigned int access)
{
    return access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE;
}

struct ibv_mr *ar_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               unsigned int access)
{
    const struct ar_mkey mkey = {
        .flags = required_access(access),
        .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
        .length = length,
        .va = (uintptr_t)addr,
    };
    const int error = check_region(&ar_device_of(pd->context)->limits, &mkey);

    return error ? ar_fail(error) : create(pd, mkey, NULL);
}

struct ibv_mr *ar_alloc_null_mr(struct ibv_pd *pd)
{
    const struct ar_mkey mkey = {.flags = IBV_ACCESS_LOCAL_WRITE | AR_KEY_NULL, .length = SIZE_MAX};
    struct ibv_mr *mr = create(pd, mkey, NULL);

    /* On mlx5 it exists only in the provider, so its PD can be deallocated first. */
    if (mr) {
        to_mr(mr)->object.uses[0] = NULL;
        ar_to_pd(pd)->object.users--;
    }
    return mr;
}

struct ibv_mr *ar_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv_dm, uint64_t offset,
                            size_t length, unsigned int access)
{
    struct ar_dm *dm = ar_container_of(ibv_dm, struct ar_dm, ibv);
    const struct ar_mkey mkey = {
        .flags = required_access(access), .length = length, .va = (uintptr_t)dm->memory + offset};
    int error = ar_object_inherited(&dm->object) ? ar_refuse_inherited() : check_access(mkey.flags);

    if (error)
        return ar_fail(error);
    if (ibv_dm->context != pd->context)
        error = ar_refuse(EINVAL, "ibv_reg_dm_mr: the memory belongs to another context");
    else if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED)
        error = ar_refuse(EINVAL, "ibv_reg_dm_mr: the region must be zero-based, not on-demand");
    else if (!ar_range_within(offset, length, 0, dm->length))
        error = ar_refuse(EINVAL,
                          "ibv_reg_dm_mr: %zu bytes at offset %" PRIu64
                          " are not within the %zu allocated",
                          length, offset, dm->length);
    return error ? ar_fail(error) : create(pd, mkey, dm);
}

/* What libibverbs refuses by itself, with IBV_REREG_MR_ERR_INPUT. */
static int check_rereg_input(const struct ar_mr *mr, int flags, const void *addr, size_t length,
                             int access)
{
    if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
        return ar_refuse(EINVAL, "ibv_rereg_mr: unknown flags %#x", flags);
    if (mr->mkey.flags & AR_KEY_NULL)
        return ar_refuse(EINVAL, "ibv_rereg_mr: a null region cannot be changed");
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!addr || !length))
        return ar_refuse(EINVAL, "ibv_rereg_mr: the new address or length is 0");
    if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
        return ar_refuse(EINVAL,
                         "ibv_rereg_mr: access is given without IBV_REREG_MR_CHANGE_ACCESS");
    return 0;
}

static int check_rereg(const struct ar_mr *mr, int flags, struct ibv_pd *pd)
{
    if (ar_object_inherited(&mr->object))
        return ar_refuse_inherited();
    if (!flags)
        return ar_refuse(EINVAL, "ibv_rereg_mr: the flags name no change");
    if (mr->dm)
        return ar_refuse(EINVAL, "ibv_rereg_mr: a region of device memory cannot be changed");
    if (!(flags & IBV_REREG_MR_CHANGE_PD))
        return 0;
    if (!pd || pd->context != mr->ibv.context)
        return ar_refuse(EINVAL, "ibv_rereg_mr: the PD is missing, or of another context");
    return ar_object_inherited(&ar_to_pd(pd)->object) ? ar_refuse_inherited() : 0;
}

/* What the kernel would refuse gives IBV_REREG_MR_ERR_CMD. The region then stays as it was, too. */
int ar_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
                int access)
{
    struct ar_device *device = ar_device_of(ibv->context);
    struct ar_mr *mr = to_mr(ibv);
    struct ar_mkey mkey = mr->mkey;

    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        mkey.iova = mkey.va = (uintptr_t)addr;
        mkey.length = length;
    }
    if (flags & IBV_REREG_MR_CHANGE_ACCESS)
        mkey.flags = required_access((unsigned int)access);
    if (mkey.flags & IBV_ACCESS_ZERO_BASED)
        mkey.iova = 0;
    else if (mr->mkey.flags & IBV_ACCESS_ZERO_BASED)
        mkey.iova = mkey.va;
    if (ar_result(check_rereg_input(mr, flags, addr, length, access)))
        return IBV_REREG_MR_ERR_INPUT;
    if (ar_result(check_rereg(mr, flags, pd) ?: check_region(&device->limits, &mkey)))
        return IBV_REREG_MR_ERR_CMD;

    /* Changing only the access flags keeps the backing, and so its lost pages. */
    const bool watched = needs_backing(&mkey, NULL);
    const bool renews =
        (flags & IBV_REREG_MR_CHANGE_TRANSLATION) || watched != needs_backing(&mr->mkey, NULL);
    struct ar_backing backing = {0};
    /* A driver pins the new pages before it lets go of the old. */
    const uint64_t pinned = renews ? locked_bytes(&mkey, NULL) : 0;
    if (ar_result(ar_locked_charge(device, pinned)))
        return IBV_REREG_MR_ERR_CMD;
    if ((renews && watched && ar_result(ar_backing_prepare(&backing, mkey.va, mkey.length))) ||
        ar_result(close_key(mr))) {
        ar_locked_refund(device, pinned);
        ar_backing_release(&backing);
        return IBV_REREG_MR_ERR_CMD;
    }
    if (renews) {
        ar_locked_refund(device, locked_bytes(&mr->mkey, NULL));
        ar_backing_release(&mr->backing);
    }
    if (renews && watched)
        ar_backing_watch(&mr->backing, &backing, device, mkey.key);
    if (flags & IBV_REREG_MR_CHANGE_PD) {
        mr->object.uses[0] = &ar_to_pd(pd)->object;
        ar_to_pd(pd)->object.users++;
        ar_to_pd(ibv->pd)->object.users--;
        ibv->pd = pd;
        mkey.pd_id = ar_to_pd(pd)->id;
    }
    ibv->addr = (void *)(uintptr_t)mkey.va;
    ibv->length = mkey.length;
    mr->mkey = mkey;
    open_key(mr);
    return 0;
}

int ar_dereg_mr(struct ibv_mr *ibv)
{
    struct ar_device *device = ar_device_of(ibv->context);
    struct ar_mr *mr = to_mr(ibv);

    if (ar_object_inherited(&mr->object))
        return 0;
    const int error = close_key(mr);
    if (error)
        return ar_result(error);
    ar_backing_release(&mr->backing);
    ar_locked_refund(device, locked_bytes(&mr->mkey, mr->dm));
    ar_keys_lock();
    ar_key_release(device, mr->mkey.key);
    ar_keys_unlock();
    return ar_object_destroy(&mr->object, NULL);
}

static int prefetch(const struct ar_pd *pd, const struct ibv_sge *sge,
                    enum ibv_advise_mr_advice advice, bool must_succeed)
{
    const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    struct ar_mkey mkey;

    if (!ar_key_read_own(ar_device_of(pd->ibv.context), sge->lkey, &mkey))
        return ar_refuse(ENOENT, "ibv_advise_mr: lkey %#x is not a valid key", sge->lkey);
    if (!(mkey.flags & IBV_ACCESS_ON_DEMAND) || (mkey.flags & AR_KEY_WINDOW))
        return ar_refuse(EINVAL, "ibv_advise_mr: lkey %#x is no on-demand region", sge->lkey);
    if (mkey.pd_id != pd->id || (writable && !(mkey.flags & IBV_ACCESS_LOCAL_WRITE)))
        return ar_refuse(EPERM, "ibv_advise_mr: lkey %#x is of another PD, or read-only",
                         sge->lkey);
    if (!ar_range_within(sge->addr, sge->length, mkey.iova, mkey.length))
        return ar_refuse(EFAULT, "ibv_advise_mr: the range is outside lkey %#x", sge->lkey);
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return 0; /* pages that are present need no further step here */

    const int error = ar_maps_populate(mkey.va + (sge->addr - mkey.iova), sge->length, writable);
    return must_succeed ? error : 0;
}

int ar_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 struct ibv_sge *list, uint32_t count)
{
    int error = ar_object_inherited(&ar_to_pd(pd)->object) ? ar_refuse_inherited() : 0;

    if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT ||
        !ar_device_of(pd->context)->limits.odp_general)
        error = EOPNOTSUPP;
    else if ((flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH) || !count)
        error = ar_refuse(EINVAL, "ibv_advise_mr: unknown flags %#x, or an empty list", flags);
    for (uint32_t i = 0; i < count && !error; i++)
        error = prefetch(ar_to_pd(pd), &list[i], advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
    return ar_result(error);
}
