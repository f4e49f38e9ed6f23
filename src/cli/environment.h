/* The variables that give a program the device. */
#pragma once

#include <stdbool.h>

/* Sets a variable of this process, and frees `value`. */
void ar_environment_take(const char *name, char *value);
bool ar_environment_was_set(const char *name); /* through this file */

/* Makes programs started from here load the library. What was set before stays in force. */
void ar_environment_preload(void);

/* Prints, as shell commands, every variable that was set through this file. */
void ar_environment_print(void);
