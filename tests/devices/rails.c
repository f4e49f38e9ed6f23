#include "rails.h"

#include <arpa/inet.h>
#include <spawn.h>
#include <stdarg.h>

static struct device devices[3];

void use_device(int number)
{
    char name[16];

    devices[0] = devices[0].context ? devices[0] : dev;
    if (!devices[number].context) {
        snprintf(name, sizeof(name), "anyrdma%d", number);
        setenv("VERBS_TEST_DEVICE", name, 1);
        open_device();
        devices[number] = dev;
    }
    dev = devices[number];
}

static void bring_up_on_own_device(struct end *end)
{
    for (size_t i = 0; i < ar_countof(devices); i++)
        if (devices[i].context == end->qp->context)
            dev = devices[i];
    advance(end, IBV_QPS_RTS);
}

void join_across(struct end *one, struct end *other)
{
    one->peer = other->self;
    other->peer = one->self;
    bring_up_on_own_device(other);
    bring_up_on_own_device(one);
}

void run_command(const char *const words[])
{
    pid_t child;

    CHECK_OK(posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ));
    expect_child_success(child);
}

void inject(const char *format, ...)
{
    char pid[16];
    char spec[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(spec, sizeof(spec), format, arguments);
    va_end(arguments);
    snprintf(pid, sizeof(pid), "%d", getpid());
    RUN(getenv("ANYRDMA") ?: "anyrdma", "inject", pid, spec);
}

const char *address_of(int number)
{
    static char text[INET_ADDRSTRLEN];

    use_device(number);
    return inet_ntop(AF_INET, dev.gid.raw + 12, text, sizeof(text));
}
