#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/options.h"
#include "base/sys.h"

enum {
    LINES_PER_SECOND = 20,
    LINE_BYTES = 512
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

static void write_line(const char *text)
{
    char line[LINE_BYTES + 32];
    const int length = snprintf(line, sizeof(line), "anyrdma[%d]: %s\n", getpid(), text);

    /* Text may quote a name that a user chose: it must not start a line of its own. */
    for (int i = 0; i < length - 1; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
            line[i] = '?';

    /* Opened for each line, which leaves the program no descriptor to trip over. */
    const char *path = ar_options()->log_file;
    const int fd = path ? ar_sys_open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK) : -1;
    ar_sys_write(fd < 0 ? STDERR_FILENO : fd, line, (size_t)length);
    ar_sys_close(fd);
}

void ar_log_insist(const char *format, ...)
{
    const int saved_errno = errno;
    char text[LINE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (ar_options()->log_level != AR_LOG_OFF)
        write_line(text);
    errno = saved_errno;
}

void ar_log(enum ar_log_level level, const char *format, ...)
{
    const int saved_errno = errno;
    const enum ar_log_level wanted = ar_options()->log_level;
    char text[LINE_BYTES];
    va_list arguments;

    if (level <= wanted) {
        const uint32_t earlier = wanted == AR_LOG_DEBUG ? 0 : count_line();

        va_start(arguments, format);
        errno = saved_errno; /* for %m */
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        if (earlier < LINES_PER_SECOND)
            write_line(text);
        else if (earlier == LINES_PER_SECOND)
            write_line("more messages in this second are not shown; --log debug shows all");
    }
    errno = saved_errno;
}
