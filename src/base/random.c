#include "base/random.h"

#include <sys/random.h>

#include "base/sys.h"

uint64_t ar_random(void)
{
    uint64_t value = 0;

    if (syscall(SYS_getrandom, &value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
        return value;
    /* Early in boot, or under a strict seccomp filter: distinct at least, if not secret. */
    value = (ar_now_ns() ^ (uintptr_t)&value ^ (uint64_t)getpid() << 40) * 0x9e3779b97f4a7c15;
    return value ^ value >> 32;
}
