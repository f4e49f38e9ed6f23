#include "base/owned_fd.h"

#include <errno.h>
#include <pthread.h>

#include "base/compiler.h"
#include "base/sys.h"

enum {
    /* Below 64: growing the descriptor table costs a threaded process milliseconds. */
    LOWEST_NUMBER = 32,
    MAX_NUMBERS = 1 << 20,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    _Atomic uint64_t owned;
    _Atomic uint64_t is_public;
} words[MAX_NUMBERS / 64];
static _Atomic uint32_t words_used;
static _Atomic pid_t owner; /* a child of vfork shares our memory, but not our descriptors */

void ar_owned_fds_lock(void)
{
    pthread_mutex_lock(&lock);
}

void ar_owned_fds_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

int ar_owned_fd_add_and_unlock(int fd, bool is_public)
{
    const int saved_errno = errno;
    const int moved =
        fd >= 0 && fd < LOWEST_NUMBER ? fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_NUMBER) : -1;

    if (moved >= 0) {
        ar_sys_close(fd);
        fd = moved;
    }
    if (fd >= 0 && fd < MAX_NUMBERS) {
        owner = getpid();
        words[fd / 64].owned |= UINT64_C(1) << fd % 64;
        words[fd / 64].is_public |= (uint64_t)is_public << fd % 64;
        words_used = (uint32_t)ar_max(words_used, (uint32_t)fd / 64 + 1);
    }
    ar_owned_fds_unlock();
    errno = saved_errno;
    return fd;
}

void ar_owned_fd_remove(int fd)
{
    if ((uint32_t)fd / 64 < words_used) {
        words[fd / 64].owned &= ~(UINT64_C(1) << fd % 64);
        words[fd / 64].is_public &= ~(UINT64_C(1) << fd % 64);
    }
}

int ar_owned_fd_find(unsigned int first, unsigned int last)
{
    for (uint32_t fd = first; fd <= last && fd / 64 < words_used; fd++)
        if (words[fd / 64].owned >> fd % 64 & 1)
            return owner == getpid() ? (int)fd : -1;
    return -1;
}

void ar_owned_fds_close_in_child(void)
{
    for (uint32_t word = 0; word < words_used; word++) {
        for (uint64_t bits = words[word].owned & ~words[word].is_public; bits; bits &= bits - 1)
            ar_sys_close((int)word * 64 + __builtin_ctzll(bits));
        words[word].owned = words[word].is_public = 0;
    }
}
