/* The ways out of a process that libc offers. Each asks the probe for its verdict. */
#include <stdlib.h>

#include "base/inherited_fd.h"
#include "preload/runtime/hook.h"
#include "probe/layers/verdict.h"

/* Now, since a program may clear its environment and then close its descriptors. */
__attribute__((constructor)) static void find_inherited(void)
{
    ar_inherited_fds_read();
}

static void conclude(int status, void *unused)
{
    const int verdict = ar_verdict_give(status, true);

    (void)unused;
    /* In glibc a nested exit() finishes the first one, and only replaces its status. */
    if ((verdict ^ status) & 0xff)
        exit(verdict);
}

/* A handler registered now runs after all destructors, which may still destroy objects. */
__attribute__((destructor)) static void conclude_last(void)
{
    if (ar_verdict_is_due())
        on_exit(conclude, NULL);
}

AR_HOOK(void, _exit, int status)
{
    AR_NEXT(_exit)(ar_verdict_give(status, false));
}
AR_HOOK_ALIAS(_Exit, _exit);

AR_HOOK(void, quick_exit, int status)
{
    AR_NEXT(quick_exit)(ar_verdict_give(status, false));
}
