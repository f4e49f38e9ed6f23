/* `anyrdma inject`: puts faults in force in a running process. */
#pragma once

int ar_cli_inject(int argc, char **argv);
