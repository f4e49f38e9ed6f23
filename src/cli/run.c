#include "cli/run.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/options.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "cli/judge.h"
#include "cli/seed.h"
#include "cli/validate.h"

/* The program may change its working directory before it opens the device. */
static char *absolute_path(const char *path)
{
    char folder[PATH_MAX];

    if (!getcwd(folder, sizeof(folder)))
        ar_cli_fail(AR_EXIT_USAGE, "cannot tell where '%s' is: %m", path);
    return ar_cli_format("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path);
}

static void set_variable(const struct ar_option *option, const char *value)
{
    const struct ar_phrase name = ar_option_variable(option);

    if (option->type == &ar_path_type && value[0] != '/')
        ar_environment_take(name.text, absolute_path(value));
    else if (option->type == &ar_list_type && ar_environment_was_set(name.text))
        ar_environment_take(name.text,
                            ar_cli_format("%s" AR_OPTION_SEPARATOR "%s", getenv(name.text), value));
    else
        ar_environment_take(name.text, ar_cli_format("%s", value));
}

char **ar_cli_read_run_options(struct ar_syntax syntax, int argc, char **argv, void *target)
{
    struct ar_options unused;

    syntax.takes_program = true;
    syntax.set_variable = set_variable;

    char **operands = ar_arguments_read(&syntax, argc, argv, target);
    for (const struct ar_option *option = ar_option_table; option->name; option++) {
        const struct ar_phrase name = ar_option_variable(option);
        const char *inherited = ar_environment_was_set(name.text) ? NULL : getenv(name.text);

        if (inherited && *inherited) {
            ar_arguments_store(option, name.text, inherited, &unused);
            set_variable(option, inherited);
        }
    }
    return operands;
}

static char **read_options(int argc, char **argv, const char *usage)
{
    return ar_cli_read_run_options((struct ar_syntax){usage, .options = ar_option_table}, argc,
                                   argv, &(struct ar_options){0});
}

int ar_cli_run(int argc, char **argv)
{
    char **program = read_options(
        argc, argv,
        "Usage: anyrdma run [OPTION...] -- PROGRAM [ARGUMENT...]\n"
        "\n"
        "Run PROGRAM, and whatever it starts, with the RDMA device anyrdma0. The command\n"
        "becomes the program, so its exit status, signals and terminal are as usual.\n");

    if (!*program)
        ar_cli_fail(AR_EXIT_USAGE, "no program given; try 'anyrdma run -- ibv_devinfo'");
    ar_validate_options();
    ar_seed_settle("run", argv + 1, program);
    ar_environment_preload();

    const bool stays = ar_judge_must_stay();
    ar_judge_prepare(stays);
    if (stays)
        ar_judge_run(program);
    ar_cli_become_program(program);
}

int ar_cli_env(int argc, char **argv)
{
    char **program = read_options(
        argc, argv,
        "Usage: anyrdma env [OPTION...]\n"
        "\n"
        "Print the settings of 'anyrdma run' as shell commands. After\n"
        "eval \"$(anyrdma env)\", every program that the shell starts has the device.\n");

    if (*program)
        ar_cli_fail(AR_EXIT_USAGE, "'env' takes no program, such as '%s'%s", *program,
                    *ar_arguments_hint() ? ar_arguments_hint() : "; use 'anyrdma run'");
    ar_validate_options();
    ar_seed_settle("env", argv + 1, program);
    ar_environment_preload();
    ar_environment_print();
    return ar_cli_finish_output();
}
