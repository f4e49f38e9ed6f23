/* The file of --suppressions. Reading it needs no device. */
#pragma once

#include "probe/checks.h"

enum {
    AR_MAX_SUPPRESSIONS = 1000,
};

struct ar_suppressions {
    char *text; /* which the patterns point into */
    size_t count;
    struct ar_suppression {
        uint32_t checks; /* a bit for each enum ar_check */
        const char *pattern;
    } at[AR_MAX_SUPPRESSIONS];
    struct ar_phrase problem; /* why the file was refused */
};

bool ar_suppressions_read(const char *path, struct ar_suppressions *suppressions);

/* The checks that are suppressed for a frame. `function` may be NULL. */
uint32_t ar_suppressions_match(const struct ar_suppressions *suppressions, const char *function,
                               const char *file);
