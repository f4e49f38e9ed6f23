#include "preload/sysfs/vfs_cwd.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

#include "base/sys.h"

/* Calls that have no hook act here. In the first, not even root can change a mode or an owner. */
static const char *const stand_ins[] = {"/proc/sys", "/sys/dev"};

/* Whether we are inside. PERHAPS stays: a child of vfork shares this, but not our folder. */
static _Atomic enum state {
    UNKNOWN,
    NEVER,
    PERHAPS
} state;

/* gVisor lets only the second be set. Slurm gives that one a hard limit. */
static const int unused_limits[] = {RLIMIT_LOCKS, RLIMIT_RSS};

/* 0 if neither limit holds one. */
static uint64_t read_id(void)
{
    struct rlimit limit;

    for (size_t i = 0; i < ar_countof(unused_limits); i++)
        if (getrlimit(unused_limits[i], &limit) == 0 && ar_vfs_is_id(limit.rlim_cur))
            return limit.rlim_cur;
    return 0;
}

/* 0 lifts the limit again. */
static bool write_id(uint64_t id)
{
    struct rlimit limit;

    for (size_t i = 0; i < ar_countof(unused_limits); i++)
        if (getrlimit(unused_limits[i], &limit) == 0 && (id || ar_vfs_is_id(limit.rlim_cur)) &&
            !setrlimit(unused_limits[i], &(struct rlimit){id ?: limit.rlim_max, limit.rlim_max}))
            return true;
    return false;
}

bool ar_vfs_may_be_cwd(void)
{
    if (ar_unlikely(ar_load_relaxed(&state) == UNKNOWN))
        atomic_compare_exchange_strong(&state, &(enum state){UNKNOWN}, read_id() ? PERHAPS : NEVER);
    return ar_load_relaxed(&state) == PERHAPS;
}

bool ar_vfs_find_cwd(struct ar_vfs_entry *entry)
{
    const uint64_t id = ar_vfs_may_be_cwd() ? read_id() : 0;
    const int saved_errno = errno;
    char real[16];
    bool found = false;

    /* A program without our hooks may have moved on. */
    if (id && syscall(SYS_getcwd, real, sizeof(real)) > 0)
        for (size_t i = 0; i < ar_countof(stand_ins); i++)
            found |= strcmp(real, stand_ins[i]) == 0 && ar_vfs_find_id(id, entry);
    errno = saved_errno;
    return found;
}

int ar_vfs_enter(const struct ar_vfs_entry *entry)
{
    if (!entry->node->children) {
        errno = ENOTDIR;
        return -1;
    }
    state = PERHAPS;
    if (write_id(ar_vfs_id(entry))) {
        for (size_t i = 0; i < ar_countof(stand_ins); i++)
            if (syscall(SYS_chdir, stand_ins[i]) == 0)
                return 0;
        write_id(0);
    }
    errno = EACCES;
    return -1;
}

void ar_vfs_leave(void)
{
    if (ar_vfs_may_be_cwd())
        write_id(0);
}
