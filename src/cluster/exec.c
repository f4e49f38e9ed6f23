/* `anyrdma cluster exec`. */
#include <signal.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cluster/call.h"
#include "cluster/commands.h"
#include "cluster/selection.h"

static const char usage[] =
    "Usage: anyrdma cluster exec HOST -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Run COMMAND on HOST, with this environment, working folder, input and output, and\n"
    "return its status: 255 if the host crashes. Signals are passed on. It works like\n"
    "a console, whatever the state of the network.\n";

int ar_cluster_exec(int argc, char **argv)
{
    const struct ar_syntax syntax = {usage, (const struct ar_option[]){{0}}, .takes_program = true};
    char **words = ar_arguments_read(&syntax, argc, argv, NULL);
    const char *name = *words ? *words++ : NULL;

    words += *words && strcmp(*words, "--") == 0;
    if (!*words)
        ar_cli_fail(AR_EXIT_USAGE, "expected a host and a command, as in 'exec node2 -- hostname'");

    const struct ar_fabric fabric = ar_cluster_open("exec");
    const struct ar_cluster_request request = {AR_CLUSTER_EXEC, ar_select_host(fabric.state, name),
                                               .hang_up_signal = SIGKILL};
    return ar_cluster_call_command(name, request, words);
}
