/* One-line messages that explain a failure. They never change errno. */
#pragma once

#include "base/log_line.h"

enum ar_log_level {
    AR_LOG_OFF,
    AR_LOG_ERROR,
    AR_LOG_WARNING,
    AR_LOG_INFO,
    AR_LOG_DEBUG,
};
#define AR_LOG_WORDS "off|error|warning|info|debug"

bool ar_log_shows(enum ar_log_level level);

/*
 * Writes "anyrdma[PID]: TEXT" if `--log` asks for this level. A text that comes again is only
 * counted, and there are at most 20 lines a second.
 */
AR_PRINTF(2, 3) AR_COLD void ar_log(enum ar_log_level level, const char *format, ...);

/* For the few lines that must not be lost in a burst. Only `--log off` hides them. */
AR_PRINTF(1, 2) AR_COLD void ar_log_insist(const char *format, ...);
void ar_log_insist_on(const struct ar_log_lines *lines);

#define ar_explain(...) ar_log(AR_LOG_ERROR, __VA_ARGS__)

/* Explains why a call is refused, and has the value `error`. */
#define ar_refuse(error, ...) (ar_explain(__VA_ARGS__), (error))

/* The same at level info, for a refusal that programs provoke to test for a feature. */
#define ar_decline(error, ...) (ar_log(AR_LOG_INFO, __VA_ARGS__), (error))
