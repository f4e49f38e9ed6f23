/* The profiles that have names. docs/imitation.md links to their sources. */
#pragma once

struct ar_shipped_profile {
    const char *name;
    const char *text;
};

/* Ends with a row that has no name. */
extern const struct ar_shipped_profile ar_shipped_profiles[];
