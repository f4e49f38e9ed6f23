#include "base/log_line.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/inherited_fd.h"
#include "base/sys.h"

enum {
    LINE_BYTES = AR_LOG_TEXT_BYTES + 32,
    RESERVED_BYTES = 64 << 10,
    OPEN_FLAGS = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK,
};

static AR_PRINTF(2, 0) size_t
    format_line(char line[LINE_BYTES], const char *format, va_list arguments)
{
    char text[AR_LOG_TEXT_BYTES];

    vsnprintf(text, sizeof(text), format, arguments);
    const int length = snprintf(line, LINE_BYTES, "anyrdma[%d]: %s\n", getpid(), text);

    /* Text may quote a name that a user chose: it must not start a line of its own. */
    for (int i = 0; i < length - 1; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
            line[i] = '?';
    return (size_t)length;
}

/* Allocates blocks past the file's end. False only if its disk or quota is full. */
static bool reserve(int fd)
{
    struct stat status;

    return syscall(SYS_fstat, fd, &status) ||
           !syscall(SYS_fallocate, fd, FALLOC_FL_KEEP_SIZE, status.st_size,
                    (off_t)RESERVED_BYTES) ||
           (errno != ENOSPC && errno != EDQUOT);
}

static void append(const char *path, const char *text, size_t length, bool may_use_reserve)
{
    /* Opened each time, since the file may have been moved away or removed. */
    const int opened = path ? ar_sys_open(path, OPEN_FLAGS) : -1;
    const int kept = path ? ar_inherited_fd(AR_INHERITED_LOG) : -1;
    const int fd = opened < 0 ? kept : opened;
    const bool may_write = fd >= 0 && (kept < 0 || reserve(fd) || may_use_reserve);

    if (!may_write || ar_sys_write(fd, text, length) != (ssize_t)length)
        ar_sys_write(STDERR_FILENO, text, length);
    ar_sys_close(opened);
}

void ar_log_line(const char *path, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    const size_t length = format_line(line, format, arguments);
    va_end(arguments);
    append(path, line, length, false);
}

void ar_log_lines_add(struct ar_log_lines *lines, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (lines->length + LINE_BYTES <= sizeof(lines->text))
        lines->length += format_line(lines->text + lines->length, format, arguments);
    va_end(arguments);
}

void ar_log_lines_write(const char *path, const struct ar_log_lines *lines)
{
    append(path, lines->text, lines->length, true);
}

bool ar_log_file_secure(const char *path, bool for_descendants)
{
    const int fd = ar_sys_open(path, OPEN_FLAGS);
    struct stat status;

    if (fd < 0 || syscall(SYS_fstat, fd, &status))
        return false;
    /* Whoever reads a pipe would wait for the last process that holds it. */
    if (S_ISREG(status.st_mode) && reserve(fd) &&
        ar_inherited_fd_keep(AR_INHERITED_LOG, fd, for_descendants))
        return true;
    ar_sys_close(fd);
    return !S_ISREG(status.st_mode);
}
