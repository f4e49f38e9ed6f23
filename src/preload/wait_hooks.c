/* Tells a sweep of each child that has crashed, since a script may ignore its status. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "preload/runtime/hook.h"
#include "probe/census.h"

static pid_t noted(pid_t child, const int *status)
{
    if (child > 0 && WIFSIGNALED(*status))
        ar_census_note_death(child, WTERMSIG(*status));
    return child;
}

/* The caller need not ask for the status. */
#define WITH_STATUS(call)     \
    int own_status;           \
    if (!status)              \
        status = &own_status; \
    return noted(call, status)

AR_HOOK(pid_t, wait, int *status)
{
    WITH_STATUS(AR_NEXT(wait)(status));
}

AR_HOOK(pid_t, waitpid, pid_t pid, int *status, int options)
{
    WITH_STATUS(AR_NEXT(waitpid)(pid, status, options));
}

AR_HOOK(pid_t, wait3, int *status, int options, struct rusage *usage)
{
    WITH_STATUS(AR_NEXT(wait3)(status, options, usage));
}

AR_HOOK(pid_t, wait4, pid_t pid, int *status, int options, struct rusage *usage)
{
    WITH_STATUS(AR_NEXT(wait4)(pid, status, options, usage));
}

AR_HOOK(int, waitid, idtype_t type, id_t id, siginfo_t *info, int options)
{
    const int result = AR_NEXT(waitid)(type, id, info, options);

    if (!result && info && (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED))
        ar_census_note_death(info->si_pid, info->si_status);
    return result;
}
