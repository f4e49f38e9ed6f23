/* `anyrdma run` and `anyrdma env`: two ways to hand a program the same settings. */
#pragma once

int ar_cli_run(int argc, char **argv);
int ar_cli_env(int argc, char **argv);
