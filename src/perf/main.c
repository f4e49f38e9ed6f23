/* `anyrdma perf`: starts a client, a server, or both. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "perf/client.h"
#include "perf/server.h"

/* The server is a child process, so that the traffic crosses between processes as in real use. */
static int run_both_ends(struct ar_session *session, struct ar_perf_options *options)
{
    const pid_t client_pid = getpid();
    uint16_t tcp_port;
    int ends[2];

    options->bind = "127.0.0.1";
    signal(SIGCHLD, SIG_DFL);
    if (pipe2(ends, O_CLOEXEC) || (session->server_pid = fork()) < 0)
        ar_cli_fail(EXIT_FAILURE, "cannot start the server: %m");
    if (session->server_pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != client_pid)
            return EXIT_FAILURE;
        session->quiet = true;
        return ar_server_run(session, ends[1]);
    }
    close(ends[1]);
    if (read(ends[0], &tcp_port, sizeof(tcp_port)) != sizeof(tcp_port)) {
        int status = 0;

        waitpid(session->server_pid, &status, 0);
        if (WIFSIGNALED(status))
            ar_cli_fail(EXIT_FAILURE, "the server was ended by signal %d", WTERMSIG(status));
        return EXIT_FAILURE; /* it has said why */
    }
    return ar_client_run(session, options->bind, tcp_port);
}

int main(int argc, char **argv)
{
    static struct ar_perf_options options;
    static struct ar_session session = {.options = &options};

    ar_perf_parse(argc, argv, &options);
    ar_cli_raise_file_limit(); /* each QP keeps a socket */
    if (options.listen)
        return ar_server_run(&session, -1);
    if (options.host)
        return ar_client_run(&session, options.host, (uint16_t)options.tcp_port);
    return run_both_ends(&session, &options);
}
