#include "core/memory/locked.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"

#define INITIAL_USER_NAMESPACE 0xeffffffdU /* its inode, which Linux fixes */

/* As capable(CAP_IPC_LOCK) in Linux: what a user namespace grants does not count. */
static bool may_lock_freely(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    struct stat status;

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) &&
           (syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/user", &status, 0) != 0 ||
            status.st_ino == INITIAL_USER_NAMESPACE);
}

/* As ib_umem_get() in Linux, which also has another error for a limit of 0. */
static int check_rlimit(uint64_t bytes, uint64_t total)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) || total <= limit.rlim_cur || may_lock_freely())
        return 0;
    return ar_refuse(limit.rlim_cur ? ENOMEM : EPERM,
                     "cannot register %" PRIu64 " KiB: %" PRIu64 " KiB are locked already, and "
                     "'ulimit -l' is %" PRIu64 ", which applies under --imitate as on an adapter",
                     bytes / 1024, (total - bytes) / 1024, (uint64_t)limit.rlim_cur / 1024);
}

int ar_locked_charge(struct ar_device *device, uint64_t bytes)
{
    const struct ar_limits *limits = &device->limits;
    uint64_t total = 0;
    int error = 0;

    if (!bytes)
        return 0;
    device->locked_bytes += bytes;
    ar_for_each_device(each)
        total += each->locked_bytes;
    if (total > limits->locked_bytes)
        error = ar_refuse(ENOMEM,
                          "cannot register %" PRIu64 " bytes: %" PRIu64 " are locked already, "
                          "and the profile's max_locked_memory is %" PRIu64,
                          bytes, total - bytes, limits->locked_bytes);
    else if (limits->obeys_rlimit)
        error = check_rlimit(bytes, total);
    if (error)
        ar_locked_refund(device, bytes);
    return error;
}
