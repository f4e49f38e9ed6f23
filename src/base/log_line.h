/* Writes one line of the log. It needs no options, so that their reader can use it too. */
#pragma once

#include <stdarg.h>

#include "base/compiler.h"

/* Appends "anyrdma[PID]: TEXT" to `path`, or to standard error if that is NULL or unwritable. */
AR_PRINTF(2, 3) void ar_log_line(const char *path, const char *format, ...);
AR_PRINTF(2, 0) void ar_log_vline(const char *path, const char *format, va_list arguments);
