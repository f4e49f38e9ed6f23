/* Takes out of a paste what a terminal, a shell or a person has put around the figures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Leaves plain ASCII with the same lines, and no prompts or comments. `is_output` says whether it
 * came from `ibv_devinfo`, rather than from a person. False without memory.
 */
bool ar_paste_clean(char *text, size_t length, bool *is_output);
