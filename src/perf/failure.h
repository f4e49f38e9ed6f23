/* perf's own failures, which travel as the kit's do: a negative errno, and a thread's message. */
#pragma once

#include <errno.h>

#include "base/compiler.h"

#define AR_PERF_MESSAGE_SIZE 256

/* Sets the message, in which %m stands for `error`. Every failure ends the run. */
AR_PRINTF(2, 3) AR_COLD void ar_perf_set_failure(int error, const char *format, ...);

/* The second is for an errno that a call gave, and adds its text. */
#define ar_perf_fail(error, ...) (ar_perf_set_failure(error, __VA_ARGS__), -(error))
#define ar_perf_fail_system(error, format, ...) \
    (ar_perf_set_failure(error, format ": %m", ##__VA_ARGS__), -EIO)

/* Explains the thread's failure, whether perf's or the kit's. */
const char *ar_perf_failure(void);
