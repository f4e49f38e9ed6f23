/* Reads the command line of any subcommand, as its table of options describes it. */
#pragma once

#include "base/value.h"

struct ar_syntax {
    const char *usage; /* what --help prints above the options */
    const struct ar_option *options;
    size_t max_operands; /* at most 2; they may stand between the options */
    bool takes_program;  /* instead, the first operand ends the options */
    /* If set, it gets each valid value, and help names the options' variables. */
    void (*set_variable)(const struct ar_option *option, const char *value);
    size_t own_options; /* ... except for so many at the start of the table */
};

/* Stores the options in `target`, and returns the operands. Exits after --help or a mistake. */
char **ar_arguments_read(const struct ar_syntax *syntax, int argc, char **argv, void *target);

/* Stores a value, or exits. `source` is the option or the variable that gave it. */
void ar_arguments_store(const struct ar_option *option, const char *source, const char *value,
                        void *target);

/* To end a complaint about an operand: how to write it, if it may be meant as an option's value. */
const char *ar_arguments_hint(void);
