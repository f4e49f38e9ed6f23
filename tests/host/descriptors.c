/* The host program treats descriptors that it does not know as its own to close. */
#include <sys/stat.h>

#include "fresh.h"

enum {
    LAST_KNOWN = 15, /* the harness keeps its own sockets below this */
    FILES = 200,
};

static int highest;

static void note_highest(int fd)
{
    highest = fd > highest ? fd : highest;
}

static void close_one_by_one(void)
{
    proc_entries("/proc/self/fd", note_highest);
    for (int fd = LAST_KNOWN + 1; fd <= highest; fd++)
        close(fd);
}

static void close_a_range(void)
{
    CHECK_OK(close_range(LAST_KNOWN + 1, ~0U, 0));
}

static void close_from(void)
{
    closefrom(LAST_KNOWN + 1);
}

/* Files that take the numbers of whatever was closed must be left alone. */
static void survive(void (*close_unknown)(void))
{
    struct end *end = CONNECT(.size = MIB);
    const int low = fcntl(STDERR_FILENO, F_DUPFD, 20);
    const int high = fcntl(STDERR_FILENO, F_DUPFD, 100);
    struct stat status;
    int files[FILES];

    move_data_over(end);
    close_unknown();
    CHECK_FAILS(fcntl(low, F_GETFD), EBADF);
    CHECK_FAILS(fcntl(high, F_GETFD), EBADF);
    for (size_t i = 0; i < ar_countof(files); i++)
        CHECK((files[i] = memfd_create("program", 0)) >= 0);
    move_data_over(end);
    move_data();
    for (size_t i = 0; i < ar_countof(files); i++)
        CHECK(fstat(files[i], &status) == 0 && status.st_size == 0 && close(files[i]) == 0);
}

PAIR(close_each)
{
    survive(close_one_by_one);
}

PAIR(close_range)
{
    survive(close_a_range);
}

PAIR(closefrom)
{
    survive(close_from);
}

static void close_standard_streams(void)
{
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
}

static void take_low_numbers(void)
{
    struct end *end = CONNECT(.size = MIB);
    const int null = open("/dev/null", O_RDWR);

    move_data_over(end);
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        CHECK_EQ(dup2(null, fd), fd);
    for (int fd = LAST_KNOWN + 1; fd < 32; fd++)
        CHECK_EQ(dup2(null, fd), fd);
    CHECK_FAILS(dup2(null, dev.context->async_fd), EBUSY);
    move_data_over(end);
    move_data();
}

PAIR(dup2_over_low_numbers)
{
    in_fresh_process(close_standard_streams, take_low_numbers);
}
