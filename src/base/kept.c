#include "base/kept.h"

#include <errno.h>

#include "base/compiler.h"
#include "base/fork.h"
#include "base/sys.h"

enum {
    /* Below 64, since a larger table of descriptors costs a threaded process milliseconds. */
    LOWEST_NUMBER = 32,
    MAX_NUMBERS = 1 << 20,
};

static _Atomic uint64_t bits[MAX_NUMBERS / 64];
static _Atomic uint32_t words_used;
static _Atomic pid_t owner; /* a child of vfork shares our memory, but not our descriptors */

static void forget_all(void)
{
    while (words_used)
        bits[--words_used] = 0;
}

int ar_keep_fd(int fd)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LEAF, .child = forget_all};
    const int saved_errno = errno;
    const int moved =
        fd >= 0 && fd < LOWEST_NUMBER ? fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_NUMBER) : -1;

    if (moved >= 0) {
        ar_sys_close(fd);
        fd = moved;
    }
    if (fd >= 0 && fd < MAX_NUMBERS) {
        const uint32_t word = (uint32_t)fd / 64;

        if (atomic_exchange(&owner, getpid()) == 0)
            ar_fork_register(&hook);
        bits[word] |= UINT64_C(1) << fd % 64;
        for (uint32_t used = words_used; used <= word;)
            atomic_compare_exchange_weak(&words_used, &used, word + 1);
    }
    errno = saved_errno;
    return fd;
}

void ar_kept_forget(int fd)
{
    if ((uint32_t)fd / 64 < words_used)
        bits[fd / 64] &= ~(UINT64_C(1) << fd % 64);
}

int ar_kept_find(unsigned int first, unsigned int last)
{
    for (uint32_t fd = first; fd <= last && fd / 64 < words_used; fd++)
        if (bits[fd / 64] >> fd % 64 & 1)
            return owner == getpid() ? (int)fd : -1;
    return -1;
}
