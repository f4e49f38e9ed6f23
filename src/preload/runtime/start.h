/* Assembles the devices from their host, links, rdma_cm and probe, as the options say. */
#pragma once

#include "core/device/device.h"

/*
 * The device at this place in the program's list, or NULL past the last. All are created at the
 * first call. Each starts only when the program opens it, or opens rdma_cm.
 */
struct ar_device *ar_preload_device(uint32_t index);

/* While libibverbs looks for real devices, sysfs and netlink show this thread none of ours. */
extern AR_THREAD_LOCAL bool ar_preload_is_hidden;

/* Whether a program can find it: one that has failed for good is gone, as if unplugged. */
static inline bool ar_preload_is_present(const struct ar_device *device)
{
    return !device->has_failed;
}

/* Whether --strict wants to hear of the heap blocks that are freed. */
extern _Atomic bool ar_preload_watches_heap;
