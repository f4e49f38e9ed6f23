#include "proxy/daemon/background.h"

#include <errno.h>
#include <stdlib.h>

#include "base/sys.h"
#include "cli/cli.h"

void ar_proxy_hold_standard_descriptors(void)
{
    int fd;

    do
        fd = ar_sys_open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    ar_sys_close(fd);
}

int ar_proxy_detach(void)
{
    const int nothing = ar_sys_open("/dev/null", O_RDWR);
    int ends[2];
    char token;
    const pid_t child = nothing < 0 || pipe2(ends, O_CLOEXEC) ? -1 : fork();

    if (child < 0)
        ar_cli_fail(EXIT_FAILURE, "cannot go to the background: %m");
    if (child) {
        ar_sys_close(ends[1]);
        _exit(TEMP_FAILURE_RETRY(read(ends[0], &token, 1)) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    setsid();
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    ar_sys_close(nothing);
    ar_sys_close(ends[0]);
    return ends[1];
}

void ar_proxy_release_caller(int caller)
{
    ar_sys_write(caller, "", 1);
    ar_sys_close(caller);
}
