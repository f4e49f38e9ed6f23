/* Writes lines of the log. It needs no options, so that their reader can use it too. */
#pragma once

#include <stdarg.h>

#include "base/compiler.h"

enum {
    AR_LOG_TEXT_BYTES = 512, /* of one line */
};

/* Lines that must stay together. Start with a length of 0. */
struct ar_log_lines {
    size_t length;
    char text[8192];
};

/* Appends "anyrdma[PID]: TEXT" to `path`, or to standard error if that is NULL or unwritable. */
AR_PRINTF(2, 3) void ar_log_line(const char *path, const char *format, ...);

/* Adds such a line, if there is room for it. */
AR_PRINTF(2, 3) void ar_log_lines_add(struct ar_log_lines *lines, const char *format, ...);
/* Writes them at once. Unlike single lines, they may use the room that was reserved. */
void ar_log_lines_write(const char *path, const struct ar_log_lines *lines);

/*
 * Makes sure that findings will reach the log: keeps it open, for after a change of user, and
 * reserves room on its disk. False and errno if it cannot.
 */
bool ar_log_file_secure(const char *path, bool for_descendants);
