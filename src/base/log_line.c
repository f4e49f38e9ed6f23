#include "base/log_line.h"

#include <stdio.h>

#include "base/sys.h"

void ar_log_vline(const char *path, const char *format, va_list arguments)
{
    char text[512];
    char line[sizeof(text) + 32];

    vsnprintf(text, sizeof(text), format, arguments);
    const int length = snprintf(line, sizeof(line), "anyrdma[%d]: %s\n", getpid(), text);

    /* Text may quote a name that a user chose: it must not start a line of its own. */
    for (int i = 0; i < length - 1; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
            line[i] = '?';

    /* Opened for each line, since the program may close or reuse a descriptor that we kept. */
    const int fd = path ? ar_sys_open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK) : -1;
    ar_sys_write(fd < 0 ? STDERR_FILENO : fd, line, (size_t)length);
    ar_sys_close(fd);
}

void ar_log_line(const char *path, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ar_log_vline(path, format, arguments);
    va_end(arguments);
}
