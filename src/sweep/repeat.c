#include "sweep/repeat.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "sweep/run.h"
#include "sweep/text.h"

static void print_word(FILE *out, const char *word)
{
    char *tamed = ar_text_tame_string(word);

    if (strcmp(tamed, word) == 0) {
        ar_cli_print_word(out, word);
    } else {
        /* The only quotes in which a shell reads escapes. */
        fputs("$'", out);
        for (; *word; word++)
            if (*word < ' ' || *word > '~' || strchr("'\\!", *word))
                fprintf(out, "\\%03o", (uint8_t)*word);
            else
                fputc(*word, out);
        fputc('\'', out);
    }
    free(tamed);
}

static void print_words(FILE *out, char *const *words)
{
    for (char *const *word = words; *word; word++) {
        fputs(word == words ? "" : " ", out);
        print_word(out, *word);
    }
}

char *ar_repeat_command(const struct ar_sweep_settings *settings)
{
    struct ar_text text;

    print_words(ar_text_begin(&text), settings->command);
    return ar_text_end(&text);
}

static void print_own_name(FILE *out, const char *path)
{
    char *found = ar_cli_search_path("anyrdma", X_OK);
    char *real = found ? realpath(found, NULL) : NULL;

    print_word(out, real && strcmp(real, path) == 0 ? "anyrdma" : path);
    free(real);
    free(found);
}

/* From the variables, which also have what was inherited, and the seed that was drawn. */
static void print_options(FILE *out)
{
    for (const struct ar_option *option = ar_option_table; option->name; option++) {
        const char *value = getenv(ar_option_variable(option).text);

        if (!value || !*value || option->field == offsetof(struct ar_options, fault))
            continue;
        if (option->placeholder) {
            fprintf(out, " --%s%c", option->name, option->implied ? '=' : ' ');
            print_word(out, value);
        } else if (*(const bool *)((const char *)ar_options() + option->field)) {
            fprintf(out, " --%s", option->name);
        }
    }
}

char *ar_repeat_run(const struct ar_sweep_settings *settings, const char *fault)
{
    char *faults = ar_run_faults(fault);
    struct ar_text text;
    FILE *out = ar_text_begin(&text);

    print_own_name(out, settings->anyrdma);
    fputs(" run", out);
    print_options(out);
    fputs(" --fault ", out);
    print_word(out, faults);
    fputs(" -- ", out);
    print_words(out, settings->command);
    free(faults);
    return ar_text_end(&text);
}
