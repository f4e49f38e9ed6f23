/* `anyrdma cluster exec`. */
#include <stddef.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cluster/call.h"
#include "cluster/commands.h"
#include "cluster/remote.h"
#include "cluster/selection.h"

static const char usage[] =
    "Usage: anyrdma cluster exec [OPTION...] HOST -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Run COMMAND on HOST, with this environment, working folder, input and output, and\n"
    "return its status: 255 if the host crashes. Signals are passed on. It works like\n"
    "a console, whatever the state of the network.\n";

static const struct ar_option options[] = {
    {"tty", &ar_flag_type, offsetof(struct ar_cluster_request, has_terminal), .letter = 't',
     .help = "Give the command a terminal of its own, as an interactive shell needs."},
    {0},
};

int ar_cluster_exec(int argc, char **argv)
{
    const struct ar_syntax syntax = {usage, options, .takes_program = true};
    struct ar_cluster_request request = {.verb = AR_CLUSTER_EXEC};
    char **words = ar_arguments_read(&syntax, argc, argv, &request);
    const char *name = *words ? *words++ : NULL;

    words += *words && strcmp(*words, "--") == 0;
    if (!*words)
        ar_cli_fail(AR_EXIT_USAGE, "expected a host and a command, as in 'exec node2 -- hostname'");

    request.host = ar_select_host(ar_cluster_open("exec").state, name);
    return ar_cluster_run_remote(name, request, words);
}
