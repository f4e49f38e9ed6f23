#include "core/verbs/dm.h"

#include <inttypes.h>

#include "base/memfd.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/memory/region.h"
#include "core/verbs/object.h"

static struct ar_dm *to_dm(struct ibv_dm *dm)
{
    return ar_container_of(dm, struct ar_dm, ibv);
}

static int check_copy(const struct ar_dm *dm, uint64_t offset, size_t length)
{
    if (ar_object_inherited(&dm->object))
        return ar_refuse_inherited();
    if (!ar_range_within(offset, length, 0, dm->length))
        return ar_refuse(EFAULT, "%zu bytes at offset %" PRIu64 " are outside device memory of %zu",
                         length, offset, dm->length);
    /* Adapters copy in words, and a program that works here should work there. */
    if ((offset | length) % 4)
        return ar_refuse(EINVAL, "a copy to or from device memory needs an offset and a length "
                                 "that are multiples of 4");
    return 0;
}

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
    const int error = check_copy(to_dm(dm), offset, length);

    if (!error && length)
        memcpy(to_dm(dm)->memory + offset, from, length);
    return ar_result(error);
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
    const int error = check_copy(to_dm(dm), offset, length);

    if (!error && length)
        memcpy(to, to_dm(dm)->memory + offset, length);
    return ar_result(error);
}

static void release(void *ibv)
{
    const struct ar_dm *dm = to_dm(ibv);

    if (dm->memory)
        munmap(dm->memory, dm->length);
    ar_sys_close(dm->fd);
    ar_device_of(dm->ibv.context)->dm_bytes -= dm->length;
}

/* It lets peers map the memory. Without one they copy, and an adapter's takes none. */
static bool may_keep_descriptor(struct ar_device *device)
{
    enum {
        MOST_KEPT = 8
    };

    pthread_mutex_lock(&device->lock);
    const uint32_t count = device->object_counts[AR_KIND_DM];
    pthread_mutex_unlock(&device->lock);
    return count <= MOST_KEPT;
}

static int acquire(struct ar_device *device, struct ar_dm *dm)
{
    if (atomic_fetch_add(&device->dm_bytes, dm->length) + dm->length > device->limits.dm_bytes)
        return ar_decline(ENOMEM, "ibv_alloc_dm: a process may have %u bytes in all",
                          device->limits.dm_bytes);
    dm->fd = ar_own_fd(ar_memfd_create("anyrdma-device-memory", dm->length));
    dm->memory = dm->fd < 0 ? NULL : ar_memfd_map(dm->fd, dm->length, true);
    if (!dm->memory)
        return ar_refuse_for(errno, "ibv_alloc_dm");
    if (!may_keep_descriptor(device)) {
        ar_sys_close(dm->fd);
        dm->fd = -1;
    }
    return 0;
}

struct ibv_dm *ar_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
    struct ar_device *device = ar_device_of(context);

    if (!device->limits.dm_bytes)
        return ar_fail(ar_decline(EOPNOTSUPP, "ibv_alloc_dm: the profile has no device memory"));
    if (attr->comp_mask || !attr->length || attr->log_align_req > 12)
        return ar_fail(ar_refuse(EINVAL, "ibv_alloc_dm: comp_mask must be 0, length above 0, and "
                                         "log_align_req at most 12"));
    if (attr->length > device->limits.dm_bytes)
        return ar_fail(ar_decline(ENOMEM, "ibv_alloc_dm: %zu is above max_dm_size", attr->length));

    struct ar_dm *dm = ar_object_create(struct ar_dm, context, NULL, AR_KIND_DM);
    if (!dm)
        return NULL;
    dm->fd = -1;
    dm->length = attr->length;
    dm->ibv = (struct ibv_dm){
        .context = context, .memcpy_to_dm = copy_to_dm, .memcpy_from_dm = copy_from_dm};
    const int error = acquire(device, dm);
    if (!error)
        return &dm->ibv;
    ar_free_dm(&dm->ibv);
    return ar_fail(error);
}

int ar_free_dm(struct ibv_dm *ibv)
{
    return ar_object_destroy(&to_dm(ibv)->object, release);
}
