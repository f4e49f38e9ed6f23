/* `anyrdma run` and `anyrdma env`: two ways to hand a program the same settings. */
#pragma once

#include "cli/arguments.h"
#include "cli/program.h"

int ar_cli_run(int argc, char **argv);
int ar_cli_env(int argc, char **argv);

/* Puts each option into its variable, checks the inherited variables, and returns the operands. */
char **ar_cli_read_run_options(struct ar_syntax syntax, int argc, char **argv, void *target);
