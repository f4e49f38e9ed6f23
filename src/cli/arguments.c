#include "cli/arguments.h"

#include <getopt.h>
#include <stdlib.h>

#include "cli/cli.h"

enum {
    HELP_INDENT = 6,
    HELP_WIDTH = 80,
    OPERAND = 1,     /* getopt_long's code for one */
    FIRST_ROW = 256, /* the code of a long option is this plus its row */
};

static char hint[128];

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

static bool has_variable(const struct ar_syntax *syntax, const struct ar_option *option)
{
    return syntax->set_variable && option >= syntax->options + syntax->own_options;
}

static _Noreturn void show_help(const struct ar_syntax *syntax)
{
    printf("%s\nOptions:\n", syntax->usage);
    for (const struct ar_option *option = syntax->options; option->name; option++) {
        char notes[256] = "";

        if (option->letter)
            printf("  -%c, --%s", option->letter, option->name);
        else
            printf("  --%s", option->name);
        if (option->placeholder)
            printf(option->implied ? "[=%s]" : " %s", option->placeholder);
        putchar('\n');
        print_wrapped(option->help);
        if (option->type == &ar_list_type)
            ar_append(notes, " May be repeated.");
        if (option->initial)
            ar_append(notes, " Default: %s.", option->initial);
        if (has_variable(syntax, option))
            ar_append(notes, " Variable: %.64s.", ar_option_variable(option).text);
        print_wrapped(notes + 1);
    }
    puts("  -h, --help\n      Show this text.");
    exit(ar_cli_finish_output());
}

static _Noreturn void refuse_unknown(const struct ar_syntax *syntax, const char *word)
{
    fprintf(stderr, "anyrdma: unknown option '%.*s'; expected", (int)strcspn(word, "="), word);
    for (const struct ar_option *option = syntax->options; option->name; option++)
        fprintf(stderr, " --%s,", option->name);
    fputs(" or --help\n", stderr);
    exit(AR_EXIT_USAGE);
}

/*
 * Gives a long option its name as the table spells it. getopt_long would also take abbreviations,
 * but a new option could change what those mean, so they are refused.
 */
static void respell(const struct ar_syntax *syntax, char *word)
{
    if (strcmp(word, "-") == 0)
        refuse_unknown(syntax, word);
    if (strncmp(word, "--", 2) != 0 || !word[2])
        return;
    if (ar_word_index("help", word + 2) == 0)
        show_help(syntax);

    const size_t length = strcspn(word + 2, "=");
    const struct ar_option *option = ar_option_find(syntax->options, word + 2, length);
    if (!option)
        refuse_unknown(syntax, word);
    memcpy(word + 2, option->name, length);
}

void ar_arguments_store(const struct ar_option *option, const char *source, const char *value,
                        void *target)
{
    if (!ar_option_parse(option, value, target))
        ar_cli_fail(AR_EXIT_USAGE, "invalid value '%s' for %s; expected %s", value, source,
                    ar_option_expected(option).text);
}

/* `code` is what getopt_long returned for `word`; `next` is the word after the option. */
static void take_option(const struct ar_syntax *syntax, int code, const char *word,
                        const char *next, void *target)
{
    const int id = code == '?' || code == ':' ? optopt : code;
    const struct ar_option *option = syntax->options + (id >= FIRST_ROW ? id - FIRST_ROW : 0);
    char source[64];

    while (id < FIRST_ROW && option->name && option->letter != id)
        option++;
    if (!option->name)
        refuse_unknown(syntax, word);
    snprintf(source, sizeof(source), "--%s", option->name);
    if (code == '?')
        ar_cli_fail(AR_EXIT_USAGE, "%s takes no value", source);
    if (code == ':' ||
        (syntax->takes_program && optarg && strcmp(optarg, "--") == 0 && !strchr(word, '=')))
        ar_cli_fail(AR_EXIT_USAGE, "%s needs a value; expected %s", source,
                    ar_option_expected(option).text);
    if (!optarg && option->implied && next && *next != '-' && !strchr(next, '/') &&
        (option->type != &ar_choice_type || ar_word_index(option->placeholder, next) >= 0))
        snprintf(hint, sizeof(hint), "; if it is the value of %.24s, write %.24s=%.32s", source,
                 source, next);

    const char *value = optarg ? optarg : option->implied ? option->implied : "yes";
    ar_arguments_store(option, source, value, target);
    if (has_variable(syntax, option))
        syntax->set_variable(option, value);
}

static void add_operand(const struct ar_syntax *syntax, char **operands, char *word)
{
    size_t count = 0;

    while (operands[count])
        count++;
    if (count == syntax->max_operands)
        ar_cli_fail(AR_EXIT_USAGE, "unexpected argument '%s'%s", word, hint);
    operands[count] = word;
}

char **ar_arguments_read(const struct ar_syntax *syntax, int argc, char **argv, void *target)
{
    static char *operands[3];
    int count = 0;

    while (syntax->options[count].name)
        count++;
    struct option names[count + 1];
    char letters[2 * count + 4];
    /* With either sign getopt_long takes the words in order, whatever POSIXLY_CORRECT says. */
    char *end = stpcpy(letters, syntax->takes_program ? "+:h" : "-:h");

    for (int row = 0; row < count; row++) {
        const struct ar_option *option = &syntax->options[row];
        const int needs = option->placeholder ? required_argument : no_argument;

        names[row] = (struct option){option->name, option->implied ? optional_argument : needs,
                                     NULL, FIRST_ROW + row};
        if (option->letter)
            end += sprintf(end, "%c%s", option->letter, option->placeholder ? ":" : "");
    }
    names[count] = (struct option){0};
    optind = 0; /* starts afresh */
    for (char *word; (word = argv[optind ? optind : 1]);) {
        respell(syntax, word);

        const int code = getopt_long(argc, argv, letters, names, NULL);
        if (code == -1)
            break;
        if (code == 'h')
            show_help(syntax);
        if (code == OPERAND)
            add_operand(syntax, operands, optarg);
        else
            take_option(syntax, code, word, argv[optind], target);
    }
    char **rest = argv + (optind ? optind : 1);
    for (; *rest && !syntax->takes_program; rest++)
        add_operand(syntax, operands, *rest);
    return syntax->takes_program ? rest : operands;
}

const char *ar_arguments_hint(void)
{
    return hint;
}
