#include "base/shortage.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/compiler.h"

static const struct shortage {
    int error;
    int resource; /* the row applies only if this has a limit; -1 for always */
    unsigned shift;
    const char *before; /* the limit's value */
    const char *after;
} shortages[] = {
    {EMFILE, RLIMIT_NOFILE, 0, "this process has reached its limit of ",
     " descriptors: close some, or raise `ulimit -n`"},
    {ETOOMANYREFS, RLIMIT_NOFILE, 0, "this user's programs have more than ",
     " descriptors in flight on Unix sockets: raise `ulimit -n`"},
    {EFBIG, RLIMIT_FSIZE, 10, "files may hold only ", " KiB: raise `ulimit -f`"},
    {ENOMEM, RLIMIT_AS, 10, "out of memory, or of the ",
     " KiB of address space that this process may have: raise `ulimit -v`"},
    {ENOMEM, -1, 0, "out of memory, or of mappings: free some, or raise `sysctl vm.max_map_count`",
     ""},
    {ENFILE, -1, 0, "the system has too many open files: raise `sysctl fs.file-max`", ""},
    {ENOSPC, -1, 0,
     "this user has too many epoll watches: raise `sysctl fs.epoll.max_user_watches`", ""},
};

bool ar_is_shortage(int error)
{
    for (size_t i = 0; i < ar_countof(shortages); i++)
        if (shortages[i].error == error)
            return true;
    return false;
}

struct ar_shortage ar_shortage(int error)
{
    struct ar_shortage result;

    snprintf(result.text, sizeof(result.text), "%s", strerror(error));
    for (size_t i = ar_countof(shortages); i--;) {
        const struct shortage *row = &shortages[i];
        struct rlimit limit;

        if (row->error != error)
            continue;
        if (row->resource < 0)
            snprintf(result.text, sizeof(result.text), "%s", row->before);
        else if (getrlimit(row->resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
            snprintf(result.text, sizeof(result.text), "%s%llu%s", row->before,
                     (unsigned long long)limit.rlim_cur >> row->shift, row->after);
    }
    return result;
}
