/* A command's table of subcommands. It ends with an entry that has no name. */
#pragma once

#include <stdio.h>

struct ar_subcommand {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary;
};

/* Completion and the man pages read this list. */
void ar_subcommands_print(FILE *out, const struct ar_subcommand *table);

/* Exits if there is none, and calls the name an unknown `kind`. `others` ends the list of choices.
 */
const struct ar_subcommand *ar_subcommand_find(const struct ar_subcommand *table, const char *name,
                                               const char *kind, const char *others);
