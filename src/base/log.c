#include "base/log.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log_line.h"
#include "base/options.h"

enum {
    LINES_PER_SECOND = 20
};

/* How many lines came before this one in the current second. */
static uint32_t count_line(void)
{
    static _Atomic uint64_t current_second;
    static _Atomic uint32_t lines;
    const uint64_t second = ar_now_ns() / AR_SECOND;

    if (atomic_exchange(&current_second, second) != second)
        lines = 0;
    return lines++;
}

void ar_log_insist(const char *format, ...)
{
    const int saved_errno = errno;
    va_list arguments;

    va_start(arguments, format);
    if (ar_options()->log_level != AR_LOG_OFF)
        ar_log_vline(ar_options()->log_file, format, arguments);
    va_end(arguments);
    errno = saved_errno;
}

void ar_log(enum ar_log_level level, const char *format, ...)
{
    const int saved_errno = errno;
    const struct ar_options *options = ar_options();
    va_list arguments;

    if (level > options->log_level)
        return;
    const uint32_t earlier = options->log_level == AR_LOG_DEBUG ? 0 : count_line();
    va_start(arguments, format);
    if (earlier < LINES_PER_SECOND)
        ar_log_vline(options->log_file, format, arguments);
    else if (earlier == LINES_PER_SECOND)
        ar_log_line(options->log_file,
                    "more messages in this second are not shown; --log debug shows all");
    va_end(arguments);
    errno = saved_errno;
}
