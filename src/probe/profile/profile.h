/* Loads the adapters that --profile and --imitate name. Needs no device. */
#pragma once

#include "probe/profile/figures.h"

/* "profile" or "imitate". */
const char *ar_profile_option(enum ar_profile_use use);
/* That option's value, or NULL. */
const char *ar_profile_source(enum ar_profile_use use);
/* What it names, loaded at the first call. Their count is 0 without the option, or on failure. */
const struct ar_profiles *ar_profiles_in_force(enum ar_profile_use use);

bool ar_profile_is_shipped(const char *name);

/* `source` is the name of a shipped profile, a path, or what ar_profiles_inline() gave. */
bool ar_profiles_load(const char *source, enum ar_profile_use use, struct ar_profiles *profiles);

/* A `source` for child processes, since a pipe can be read only once. To be freed; may be NULL. */
char *ar_profiles_inline(const struct ar_profiles *profiles);
