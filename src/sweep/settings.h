/* The command line of `anyrdma sweep`. */
#pragma once

#include "base/options.h"

struct ar_names {
    char *words; /* an argz vector */
    size_t size;
};

struct ar_sweep_settings {
    struct ar_options run; /* first, for the offsets of its table */
    struct ar_names only;
    uint64_t timeout_ms; /* 0 unless given */
    bool wants_json;
    const char *junit;
    char **command;
    const char *anyrdma; /* the path of that command */
};

/* Puts the options of `anyrdma run` into the environment. Exits after --help or a mistake. */
void ar_sweep_settings_read(struct ar_sweep_settings *settings, int argc, char **argv);
