/* The command line of `anyrdma run` and `anyrdma env`, as the table of options describes it. */
#pragma once

/*
 * Puts each option into its variable, and checks the variables that were already set. Returns the
 * index of the first operand. After --help, which prints `usage` first, or a mistake, it exits.
 */
int ar_arguments_to_environment(int argc, char **argv, const char *usage);
