#include "cli/arguments.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/options.h"
#include "cli/cli.h"
#include "cli/environment.h"

enum {
    HELP_INDENT = 6,
    HELP_WIDTH = 80
};

static void print_wrapped(const char *text)
{
    while (*text) {
        size_t length = strlen(text);

        if (length > HELP_WIDTH - HELP_INDENT) {
            const char *space = memrchr(text, ' ', HELP_WIDTH - HELP_INDENT + 1);

            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        printf("%*s%.*s\n", HELP_INDENT, "", (int)length, text);
        text += length + strspn(text + length, " ");
    }
}

static void print_option(const struct ar_option *option)
{
    printf("  --%s", option->name);
    if (option->kind != AR_OPTION_FLAG)
        printf(option->implied ? "[=%s]" : " %s", ar_option_accepted(option).text);
    putchar('\n');
    print_wrapped(option->help);
    printf("%*s", HELP_INDENT, "");
    if (option->kind == AR_OPTION_LIST)
        printf("May be repeated. ");
    if (option->initial)
        printf("Default: %s. ", option->initial);
    printf("Variable: %s.\n", ar_option_variable(option).text);
}

static _Noreturn void show_help(const char *usage)
{
    printf("%s\nOptions:\n", usage);
    for (size_t i = 0; i < ar_option_count; i++)
        print_option(&ar_option_table[i]);
    puts("  --help");
    print_wrapped("Show this text.");
    exit(ar_cli_finish_output());
}

static const struct ar_option *find_option(const char *argument)
{
    const size_t length = strcspn(argument, "=");

    for (size_t i = 0; i < ar_option_count; i++) {
        const char *name = ar_option_table[i].name;

        if (argument[1] == '-' && strlen(name) + 2 == length &&
            strncmp(name, argument + 2, length - 2) == 0)
            return &ar_option_table[i];
    }
    fprintf(stderr, "anyrdma: unknown option '%.*s'; expected", (int)length, argument);
    for (size_t i = 0; i < ar_option_count; i++)
        fprintf(stderr, " --%s,", ar_option_table[i].name);
    fputs(" or --help\n", stderr);
    exit(AR_EXIT_USAGE);
}

/* The program may change its working directory before it opens the device. */
static char *absolute_path(const char *path)
{
    char *folder = getcwd(NULL, 0);

    if (!folder)
        ar_cli_fail(AR_EXIT_USAGE, "cannot tell where '%s' is: %m", path);
    char *absolute = ar_cli_format("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path);
    free(folder);
    return absolute;
}

/* `source` is the option or the variable, as the user wrote it. */
static void set_option(const struct ar_option *option, const char *source, const char *value,
                       bool repeated)
{
    const struct ar_option_text variable = ar_option_variable(option);
    struct ar_options scratch;

    if (!ar_option_parse(option, value, &scratch))
        ar_cli_fail(AR_EXIT_USAGE, "invalid value '%s' for %.*s; expected %s", value,
                    (int)strcspn(source, "="), source, ar_option_accepted(option).text);
    if (option->kind == AR_OPTION_PATH && value[0] != '/')
        ar_environment_take(variable.text, absolute_path(value));
    else if (option->kind == AR_OPTION_LIST && repeated)
        ar_environment_take(variable.text, ar_cli_format("%s" AR_OPTION_SEPARATOR "%s",
                                                         getenv(variable.text), value));
    else
        ar_environment_take(variable.text, ar_cli_format("%s", value));
}

/* The value of the option at argv[*at], which may be the next argument. */
static const char *take_value(const struct ar_option *option, char **argv, int *at)
{
    const char *equals = strchr(argv[*at], '=');

    if (equals)
        return equals + 1;
    if (option->kind == AR_OPTION_FLAG)
        return "1";
    if (option->implied)
        return option->implied;
    if (!argv[*at + 1] || strcmp(argv[*at + 1], "--") == 0)
        ar_cli_fail(AR_EXIT_USAGE, "--%s needs a value; expected %s", option->name,
                    ar_option_accepted(option).text);
    return argv[++*at];
}

int ar_arguments_to_environment(int argc, char **argv, const char *usage)
{
    bool given[ar_option_count];
    int at = 1;

    memset(given, 0, sizeof(given));
    for (; at < argc && argv[at][0] == '-'; at++) {
        const char *argument = argv[at];

        if (strcmp(argument, "--") == 0) {
            at++;
            break;
        }
        if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
            show_help(usage);

        const struct ar_option *option = find_option(argument);
        set_option(option, argument, take_value(option, argv, &at),
                   given[option - ar_option_table]);
        given[option - ar_option_table] = true;
    }
    for (size_t i = 0; i < ar_option_count; i++) {
        const struct ar_option_text variable = ar_option_variable(&ar_option_table[i]);
        const char *inherited = getenv(variable.text);

        if (!given[i] && inherited && *inherited)
            set_option(&ar_option_table[i], variable.text, inherited, false);
    }
    return at;
}
