#include "log.h"

#include "harness.h"

static int real_stderr = -1;

void start_listening(void)
{
    const int file = memfd_create("log", MFD_CLOEXEC);

    CHECK(file >= 0 && real_stderr < 0);
    real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    CHECK(real_stderr >= 0);
    hold_output(stop_listening);
    CHECK_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

const char *stop_listening(void)
{
    static char text[4096];

    if (real_stderr < 0)
        return "";

    const ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    real_stderr = -1;
    return text;
}
