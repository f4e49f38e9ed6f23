/* Commands as a user would paste them into a shell. The strings are harmless, and to be freed. */
#pragma once

#include "sweep/settings.h"

/* The command that is swept. */
char *ar_repeat_command(const struct ar_sweep_settings *settings);

/* The `anyrdma run` that does what one run of the sweep did. */
char *ar_repeat_run(const struct ar_sweep_settings *settings, const char *fault);
