/* `anyrdma run` and `anyrdma env`: two ways to hand a program the same settings. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "cli/vet.h"

/* execvp also gives EACCES for a missing program, if a folder in PATH may not be searched. */
static int start_error(const char *program)
{
    if (errno != EACCES)
        return errno;
    char *path = ar_cli_search_path(program, F_OK);
    const int error = path ? EACCES : ENOENT;
    free(path);
    return error;
}

int ar_cli_run(int argc, char **argv)
{
    const int first = ar_arguments_to_environment(
        argc, argv,
        "Usage: anyrdma run [OPTION...] -- PROGRAM [ARGUMENT...]\n"
        "\n"
        "Run PROGRAM, and whatever it starts, with the RDMA device anyrdma0. The command\n"
        "becomes the program, so its exit status, signals and terminal are as usual.\n");

    if (first == argc)
        ar_cli_fail(AR_EXIT_USAGE, "no program given; try 'anyrdma run -- ibv_devinfo'");
    ar_vet_options();
    ar_environment_preload();
    execvp(argv[first], argv + first);
    errno = start_error(argv[first]);
    ar_cli_fail(errno == ENOENT || errno == ENOTDIR ? AR_EXIT_NOT_FOUND : AR_EXIT_CANNOT_RUN,
                "cannot run '%s': %m", argv[first]);
}

int ar_cli_env(int argc, char **argv)
{
    const int first = ar_arguments_to_environment(
        argc, argv,
        "Usage: anyrdma env [OPTION...]\n"
        "\n"
        "Print the settings of 'anyrdma run' as shell commands. After\n"
        "eval \"$(anyrdma env)\", every program that the shell starts has the device.\n");

    if (first < argc)
        ar_cli_fail(AR_EXIT_USAGE, "'env' takes no program; use 'anyrdma run -- %s'", argv[first]);
    ar_vet_options();
    ar_environment_preload();
    ar_environment_print();
    return ar_cli_finish_output();
}
