/* Memory regions: registering, changing and prefetching them. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/maps.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/adopt.h"
#include "core/memory.h"
#include "core/verbs.h"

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
static int check_pages(uintptr_t host, uint64_t length, bool writable)
{
    int error = EFAULT;

    if (length <= POPULATE_BYTES)
        error = ar_maps_populate(host, length, writable);
    else if (ar_maps_allow(host, length, writable ? PROT_WRITE : PROT_READ))
        error = ar_maps_populate(host + length - 1, 1, false); /* past the end of a file? */
    if (error)
        ar_explain("cannot register %" PRIu64 " bytes at %#" PRIxPTR ": not all of them are "
                   "mapped and %s",
                   length, host, writable ? "writable" : "readable");
    return error;
}

static int check_region(const struct ar_grant *grant)
{
    const uint64_t page = ar_page_size();
    const bool on_demand = grant->flags & IBV_ACCESS_ON_DEMAND;
    const int error = check_access(grant->flags);

    if (error)
        return error;
    if (on_demand && !grant->host && !grant->iova && grant->length == SIZE_MAX) {
        if (grant->flags & IBV_ACCESS_HUGETLB)
            return ar_refuse(EINVAL, "an implicit region cannot have IBV_ACCESS_HUGETLB");
        return 0; /* implicit: the whole address space */
    }
    if (grant->length > ar_limits.mr_bytes ||
        !ar_range_within(grant->host, grant->length, 0, UINT64_MAX - page) ||
        grant->length > UINT64_MAX - grant->iova || (!grant->length && grant->host % page == 0))
        return ar_refuse(
            EINVAL, "cannot register %" PRIu64 " bytes at %#" PRIx64 ": the length is out of range",
            grant->length, grant->host);
    if (!(grant->flags & IBV_ACCESS_ZERO_BASED) && grant->iova % page != grant->host % page)
        return ar_refuse(EINVAL,
                         "cannot register memory: IOVA %#" PRIx64 " and address %#" PRIx64
                         " differ within the page",
                         grant->iova, grant->host);
    if (on_demand)
        return 0;
    return check_pages(grant->host, grant->length, grant->flags & IBV_ACCESS_LOCAL_WRITE);
}

static bool worth_mapping(const struct ar_grant *grant)
{
    const uint64_t page = ar_page_size();

    return !(grant->flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)) &&
           ar_align_up(grant->host, page) + page <= grant->host + grant->length &&
           ar_options()->zerocopy != AR_OFF;
}

static void open_key(const struct ar_mr *mr)
{
    struct ar_grant grant = mr->grant;

    if (worth_mapping(&grant)) {
        grant.flags |= AR_KEY_MAPPABLE;
        if (!mr->dm && ar_adopt(grant.key, grant.host, grant.length))
            grant.flags |= AR_KEY_ADOPTED;
    }
    ar_keys_lock();
    if (mr->backing.remapped)
        grant.flags |= AR_KEY_REMAPPED;
    ar_key_write(&grant);
    ar_keys_unlock();
}

/* Once this returns 0, neither a thread of ours nor a peer moves a byte through the key. */
static int close_key(struct ar_mr *mr)
{
    const uint32_t key = mr->grant.key;

    ar_keys_lock();
    const uint32_t windows = mr->object.users;
    const bool granted = mr->granted;
    if (!windows) {
        ar_key_close(key);
        mr->granted = false;
    }
    ar_keys_unlock();
    if (windows)
        return ar_refuse(EBUSY, "region %#x still has %u memory windows bound to it", key, windows);

    ar_guard_synchronize();
    if (!ar_adopt_end(key) && (mr->grant.flags & AR_ACCESS_REMOTE))
        ar_links[AR_LINK_LOCAL]->revoke_key(key);
    if (granted)
        ar_links[AR_LINK_LOCAL]->withdraw_pages();
    return 0;
}

/* An on-demand region follows the address space, as on an adapter. */
static bool needs_backing(const struct ar_grant *grant, const struct ar_dm *dm)
{
    return !dm && !(grant->flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL));
}

static struct ibv_mr *create(struct ibv_pd *ibv_pd, struct ar_grant grant, struct ar_dm *dm)
{
    struct ar_pd *pd = ar_to_pd(ibv_pd);
    struct ar_mr *mr = malloc(sizeof(*mr));

    if (!mr)
        return NULL;
    *mr = (struct ar_mr){.grant = grant, .dm = dm};
    struct ar_backing backing = {0};
    int error =
        needs_backing(&grant, dm) ? ar_backing_prepare(&backing, grant.host, grant.length) : 0;
    if (!error)
        error = ar_pd_add_object(pd, &mr->object, AR_KIND_MR);
    if (error) {
        ar_backing_release(&backing);
        free(mr);
        return ar_fail(error);
    }
    ar_keys_lock();
    const uint32_t key = ar_key_reserve(&mr->holder);
    ar_keys_unlock();
    if (!key) {
        ar_pd_remove_object(pd, &mr->object);
        ar_backing_release(&backing);
        free(mr);
        return ar_fail(ENOMEM);
    }
    mr->grant.key = key;
    mr->grant.pd_id = pd->id;
    mr->ibv = (struct ibv_mr){
        .context = ibv_pd->context,
        .pd = ibv_pd,
        .addr = dm ? NULL : (void *)(uintptr_t)grant.host,
        .length = grant.length,
        .handle = ar_key_slot(ar_published.directory, key),
        .lkey = key,
        .rkey = grant.flags & AR_KEY_NULL ? 0 : key,
    };
    if (dm)
        dm->object.users++;
    if (needs_backing(&grant, dm))
        ar_backing_watch(&mr->backing, &backing, key);
    open_key(mr);
    return &mr->ibv;
}

/* A device may ignore the optional flags, and relaxed ordering gains us nothing. */
static uint32_t required_access(unsigned int access)
{
    return access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE;
}

struct ibv_mr *ar_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               unsigned int access)
{
    const struct ar_grant grant = {
        .flags = required_access(access),
        .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
        .length = length,
        .host = (uintptr_t)addr,
    };
    const int error = check_region(&grant);

    return error ? ar_fail(error) : create(pd, grant, NULL);
}

struct ibv_mr *ar_alloc_null_mr(struct ibv_pd *pd)
{
    const struct ar_grant grant = {.flags = IBV_ACCESS_LOCAL_WRITE | AR_KEY_NULL,
                                   .length = SIZE_MAX};

    return create(pd, grant, NULL);
}

struct ibv_mr *ar_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv_dm, uint64_t offset,
                            size_t length, unsigned int access)
{
    struct ar_dm *dm = ar_container_of(ibv_dm, struct ar_dm, ibv);
    const struct ar_grant grant = {
        .flags = required_access(access), .length = length, .host = (uintptr_t)dm->memory + offset};
    int error =
        ar_object_inherited(&dm->object) ? ar_refuse_inherited() : check_access(grant.flags);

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
    return error ? ar_fail(error) : create(pd, grant, dm);
}

static int check_rereg(const struct ar_mr *mr, int flags, struct ibv_pd *pd, int access)
{
    if (ar_object_inherited(&mr->object))
        return ar_refuse_inherited();
    if (!flags || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED))
        return ar_refuse(EINVAL, "ibv_rereg_mr: flags %#x name no known change", flags);
    if (mr->dm || (mr->grant.flags & AR_KEY_NULL))
        return ar_refuse(EINVAL, "ibv_rereg_mr: only a region of host memory can be changed");
    if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
        return ar_refuse(EINVAL,
                         "ibv_rereg_mr: access is given without IBV_REREG_MR_CHANGE_ACCESS");
    if (!(flags & IBV_REREG_MR_CHANGE_PD))
        return 0;
    if (!pd || pd->context != mr->ibv.context)
        return ar_refuse(EINVAL, "ibv_rereg_mr: the PD is missing, or of another context");
    return ar_object_inherited(&ar_to_pd(pd)->object) ? ar_refuse_inherited() : 0;
}

/* Every failure leaves the region as it was, which IBV_REREG_MR_ERR_INPUT promises. */
int ar_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
                int access)
{
    struct ar_mr *mr = to_mr(ibv);
    struct ar_grant grant = mr->grant;

    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        grant.iova = grant.host = (uintptr_t)addr;
        grant.length = length;
    }
    if (flags & IBV_REREG_MR_CHANGE_ACCESS)
        grant.flags = required_access((unsigned int)access);
    if (grant.flags & IBV_ACCESS_ZERO_BASED)
        grant.iova = 0;
    else if (mr->grant.flags & IBV_ACCESS_ZERO_BASED)
        grant.iova = grant.host;
    if (ar_result(check_rereg(mr, flags, pd, access)) || ar_result(check_region(&grant)))
        return IBV_REREG_MR_ERR_INPUT;

    /* New rights alone do not bring lost pages back. */
    const bool watched = needs_backing(&grant, NULL);
    const bool renews =
        (flags & IBV_REREG_MR_CHANGE_TRANSLATION) || watched != needs_backing(&mr->grant, NULL);
    struct ar_backing backing = {0};
    if ((renews && watched && ar_result(ar_backing_prepare(&backing, grant.host, grant.length))) ||
        ar_result(close_key(mr))) {
        ar_backing_release(&backing);
        return IBV_REREG_MR_ERR_INPUT;
    }
    if (renews)
        ar_backing_release(&mr->backing);
    if (renews && watched)
        ar_backing_watch(&mr->backing, &backing, grant.key);
    if (flags & IBV_REREG_MR_CHANGE_PD) {
        ar_to_pd(pd)->object.users++;
        ar_to_pd(ibv->pd)->object.users--;
        ibv->pd = pd;
        grant.pd_id = ar_to_pd(pd)->id;
    }
    ibv->addr = (void *)(uintptr_t)grant.host;
    ibv->length = grant.length;
    mr->grant = grant;
    open_key(mr);
    return 0;
}

int ar_dereg_mr(struct ibv_mr *ibv)
{
    struct ar_mr *mr = to_mr(ibv);

    if (ar_object_inherited(&mr->object))
        return 0;
    const int error = close_key(mr);
    if (error)
        return ar_result(error);
    ar_backing_release(&mr->backing);
    ar_keys_lock();
    ar_key_release(mr->grant.key);
    ar_keys_unlock();
    if (mr->dm)
        mr->dm->object.users--;
    ar_pd_remove_object(ar_to_pd(ibv->pd), &mr->object);
    free(mr);
    return 0;
}

static int prefetch(uint32_t pd_id, const struct ibv_sge *sge, enum ibv_advise_mr_advice advice,
                    bool must_succeed)
{
    const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    struct ar_grant grant;

    if (!ar_key_read_own(sge->lkey, &grant))
        return ar_refuse(ENOENT, "ibv_advise_mr: lkey %#x is not a valid key", sge->lkey);
    if (!(grant.flags & IBV_ACCESS_ON_DEMAND) || (grant.flags & AR_KEY_WINDOW))
        return ar_refuse(EINVAL, "ibv_advise_mr: lkey %#x is no on-demand region", sge->lkey);
    if (grant.pd_id != pd_id || (writable && !(grant.flags & IBV_ACCESS_LOCAL_WRITE)))
        return ar_refuse(EPERM, "ibv_advise_mr: lkey %#x is of another PD, or read-only",
                         sge->lkey);
    if (!ar_range_within(sge->addr, sge->length, grant.iova, grant.length))
        return ar_refuse(EFAULT, "ibv_advise_mr: the range is outside lkey %#x", sge->lkey);
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return 0; /* pages that are present need no further step here */

    const int error =
        ar_maps_populate(grant.host + (sge->addr - grant.iova), sge->length, writable);
    return must_succeed ? error : 0;
}

int ar_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 struct ibv_sge *list, uint32_t count)
{
    int error = ar_object_inherited(&ar_to_pd(pd)->object) ? ar_refuse_inherited() : 0;

    if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        error = EOPNOTSUPP;
    else if ((flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH) || !count)
        error = ar_refuse(EINVAL, "ibv_advise_mr: unknown flags %#x, or an empty list", flags);
    for (uint32_t i = 0; i < count && !error; i++)
        error = prefetch(ar_to_pd(pd)->id, &list[i], advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
    return ar_result(error);
}
