/* Reads the adapters out of a profile's plain text. */
#pragma once

#include "probe/profile/figures.h"

/*
 * Adds to `profiles`, which starts as zeros. `ibv_devinfo` prints many keys that we do not know, so
 * one of those is an error only without `is_output`. On failure it sets `problem`.
 */
bool ar_profiles_read(const char *text, bool is_output, enum ar_profile_use use,
                      struct ar_profiles *profiles);
