#include "perf/failure.h"

#include <anyrdma/common.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[AR_PERF_MESSAGE_SIZE];

void ar_perf_set_failure(int error, const char *format, ...)
{
    va_list arguments;

    /* Some providers give -1 or a negated value where the manual promises an errno, or none. */
    if (error < 0)
        error = error == -1 ? errno : -error;
    errno = error ? error : EIO;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
}

const char *ar_perf_failure(void)
{
    return *message ? message : anyrdma_error_message();
}
