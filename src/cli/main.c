/*
 * The `anyrdma` command: picks a subcommand.
 *
 * `anyrdma run` comes before every program that it starts, so this executable links only libc. A
 * subcommand that needs more is a program of its own (anyrdma_add_command in CMake).
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"
#include "cli/inject.h"
#include "cli/run.h"
#include "cli/subcommands.h"
#include "core/host/fabric.h"

static _Noreturn void become(const char *name, char **argv)
{
    const char *path = ar_cli_find_program(ar_cli_format("anyrdma-%s", name));

    execv(path, argv);
    ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot run %s: %m", path);
}

static int run_with_device(int argc, char **argv)
{
    (void)argc;
    ar_environment_preload();
    become(argv[0], argv);
}

/* A cluster's hosts get this command as well, and a sweep prints it: both are told its path. */
static int run_with_own_path(int argc, char **argv)
{
    char *words[argc + 2];

    words[0] = ar_cli_own_path();
    memcpy(words + 1, argv, ((size_t)argc + 1) * sizeof(*argv));
    ar_environment_preload();
    become(argv[0], words);
}

/* One without a function is the program libexec/anyrdma/anyrdma-NAME. */
static const struct ar_subcommand commands[] = {
    {"run", ar_cli_run, "Run a program with the RDMA device anyrdma0"},
    {"env", ar_cli_env, "Print the settings of 'run' for a shell to eval"},
    {"cluster", run_with_own_path, "Run many hosts on this machine, and make them fail"},
    {"proxy", NULL, "Give RDMA to programs that have no network"},
    {"perf", run_with_device, "Measure latency and bandwidth on any verbs device"},
    {"stat", NULL, "Show the processes that use the device, and their QPs"},
    {"top", NULL, "Show the same live, with rates"},
    {"inject", ar_cli_inject, "Give a running process a fault"},
    {"sweep", run_with_own_path, "Fail each call of a verb in turn, and see how a program copes"},
    {"doctor", run_with_device, "Test the device, and say what limits this machine"},
    {0},
};

static void print_usage(FILE *out)
{
    fputs("Usage: anyrdma COMMAND [ARGUMENT...]\n"
          "\n"
          "An RDMA device in userspace, for unmodified libibverbs and librdmacm programs.\n"
          "\n",
          out);
    ar_subcommands_print(out, commands);
    fputs("\n"
          "Options:\n"
          "  --help     Show this text; 'anyrdma COMMAND --help' describes a command\n"
          "  --version  Show the version\n",
          out);
}

static int start(const char *name, int argc, char **argv)
{
    const struct ar_subcommand *command = ar_subcommand_find(
        commands, name, name[0] == '-' ? "option" : "command", "--help or --version");

    if (command->main)
        return command->main(argc, argv);
    become(name, argv);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return AR_EXIT_USAGE;
    }
    /* Also where the environment was cleared, as by sudo. */
    if (access(AR_CLUSTER_FOLDER, F_OK) == 0)
        setenv("ANYRDMA_FABRIC", AR_CLUSTER_FOLDER, 0);

    const char *word = argv[1];
    if (strcmp(word, "help") == 0 && argc > 2)
        return start(argv[2], 2, (char *[]){argv[2], "--help", NULL});
    if (strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        print_usage(stdout);
    else if (strcmp(word, "--version") == 0)
        puts("anyrdma " ANYRDMA_VERSION);
    else
        return start(word, argc - 1, argv + 1);
    return ar_cli_finish_output();
}
