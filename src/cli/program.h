/* Starting the user's program. */
#pragma once

/* Exits as a shell would if the program cannot be run. */
_Noreturn void ar_cli_become_program(char **program);
