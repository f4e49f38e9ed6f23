#include "cli/subcommands.h"

#include "base/value.h"
#include "cli/cli.h"

void ar_subcommands_print(FILE *out, const struct ar_subcommand *table)
{
    size_t width = 0;

    for (const struct ar_subcommand *entry = table; entry->name; entry++)
        width = ar_max(width, strlen(entry->name));
    fputs("Commands:\n", out);
    for (const struct ar_subcommand *entry = table; entry->name; entry++)
        fprintf(out, "  %-*s  %s\n", (int)width, entry->name, entry->summary);
}

const struct ar_subcommand *ar_subcommand_find(const struct ar_subcommand *table, const char *name,
                                               const char *kind, const char *others)
{
    struct ar_phrase names = {""};

    for (const struct ar_subcommand *entry = table; entry->name; entry++) {
        if (strcmp(entry->name, name) == 0)
            return entry;
        ar_append(names.text, " %s,", entry->name);
    }
    ar_cli_fail(AR_EXIT_USAGE, "unknown %s '%s'; expected%s %s", kind, name, names.text, others);
}
