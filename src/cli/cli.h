/* What the parts of the `anyrdma` command share. */
#pragma once

#include <stdio.h>

#include "base/compiler.h"

/* As a shell gives them. */
enum ar_exit_status {
    AR_EXIT_USAGE = 2,
    AR_EXIT_CANNOT_RUN = 126,
    AR_EXIT_NOT_FOUND = 127,
};

bool ar_cli_wants_help(int argc, char **argv);

/* Prints "anyrdma: TEXT" and exits. */
AR_PRINTF(2, 3) _Noreturn void ar_cli_fail(int status, const char *format, ...);

/* A new string; exits if there is no memory. */
AR_PRINTF(1, 2) char *ar_cli_format(const char *format, ...);

/* Writes a word so that a shell reads it back as it is. */
void ar_cli_print_word(FILE *out, const char *word);

/* Of this program, to be freed. */
char *ar_cli_own_path(void);

/* The absolute path, to be freed, of an installed file. Exits if the file is not there. */
char *ar_cli_find_library(const char *name);
char *ar_cli_find_program(const char *name);

/* Where execvp() would look: the first path, to be freed, that access() allows. Or NULL. */
char *ar_cli_search_path(const char *name, int mode);

/* Whether the file could be written, or else created. It leaves no trace. Sets errno if not. */
bool ar_cli_is_writable(const char *path);

void ar_cli_raise_file_limit(void);

/* The exit status after printing: a failure if the output could not be written. */
int ar_cli_finish_output(void);
