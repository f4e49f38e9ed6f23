/* Usage, as a cluster's command: on-two-hosts COMMAND... Has the harness put targets on node2. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness/check.h"

int main(int argc, char **argv)
{
    char path[64];
    int ends[2];
    pid_t holder = getpid();

    /* On node2, whose network it keeps in sight. */
    if (argc == 1) {
        CHECK_EQ(write(STDOUT_FILENO, &holder, sizeof(holder)), sizeof(holder));
        pause();
    }
    CHECK_OK(pipe(ends));
    if (fork() == 0) {
        dup2(ends[1], STDOUT_FILENO);
        CHECK(freopen("/dev/null", "w", stderr));
        execlp("anyrdma", "anyrdma", "cluster", "exec", "node2", "--", argv[0], NULL);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    CHECK_EQ(read(ends[0], &holder, sizeof(holder)), sizeof(holder));
    close(ends[0]);
    snprintf(path, sizeof(path), "/proc/%d/ns/net", holder);
    setenv("VERBS_TEST_TARGET_NETWORK", path, 1);
    execvp(argv[1], argv + 1);
    FAIL("cannot run %s", argv[1]);
}
