/* Reporting strict findings, what is left at the end, and the exit status. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sys.h"
#include "core/verbs.h"
#include "probe/strict.h"

enum {
    EXIT_FINDINGS = 86,
    SHOWN_OF_A_KIND = 10,
};

uint32_t ar_strict_checks;
static _Atomic uint32_t findings[AR_CHECK_COUNT];

int ar_strict_start(const char *skipped)
{
    uint32_t off = 0;
    const char *bad = skipped ? ar_checks_parse(skipped, &off) : NULL;

    if (bad)
        return ar_refuse(EINVAL, "ANYRDMA_STRICT_SKIP: unknown check at '%s'; expected %s", bad,
                         AR_CHECK_NAMES);
    ar_strict_checks = ((1U << AR_CHECK_COUNT) - 1) & ~off;
    return 0;
}

void ar_strict_forget(void)
{
    for (enum ar_check check = 0; check < AR_CHECK_COUNT; check++)
        findings[check] = 0;
}

void ar_strict_report(enum ar_check check, const char *format, ...)
{
    char text[400];
    va_list arguments;
    int length;

    if (!ar_strict_wants(check) || findings[check]++ >= SHOWN_OF_A_KIND)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    const char *name = ar_check_name(check, &length);
    ar_log_insist("strict: %.*s: %s", length, name, text);
}

/* Needs the device's lock. librdmacm keeps a PD for good, so PDs alone are no finding. */
static void report_leftovers(const struct ar_context *context, const char *when)
{
    char list[300] = "";
    size_t used = 0;
    bool matters = false;

    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT && used < sizeof(list); kind++) {
        uint32_t count = 0;

        ar_list_for_each(struct ar_object, object, &context->objects[kind], node)
            count++;
        if (!count)
            continue;
        matters |= kind != AR_KIND_PD;
        used += (size_t)snprintf(list + used, sizeof(list) - used, "%s%u %s%s", used ? ", " : "",
                                 count, ar_kind_name(kind), count == 1 ? "" : "s");
    }
    if (matters)
        ar_strict_report(AR_CHECK_LEAK, "never destroyed %s: %s", when, list);
}

void ar_strict_closing(struct ar_context *context)
{
    if (!ar_strict_wants(AR_CHECK_LEAK) || context->generation != ar_fork_generation)
        return;
    ar_device_lock();
    report_leftovers(context, "before ibv_close_device");
    ar_device_unlock();
}

static void conclude(int status, void *argument)
{
    uint32_t total = 0;

    (void)argument;
    /* A program that gives up need not tidy up. A signal handler may have interrupted the lock. */
    if (!status && ar_device_try_lock()) {
        ar_list_for_each(struct ar_context, context, &ar_contexts, node)
            report_leftovers(context, "before exit");
        ar_device_unlock();
    }
    for (enum ar_check check = 0; check < AR_CHECK_COUNT; check++)
        total += findings[check];
    if (!total)
        return;

    const bool fails = !status && ar_options()->strict == AR_STRICT_FAIL;
    ar_log_insist("strict: %u finding%s%s", total, total == 1 ? "" : "s",
                  fails ? ", so the exit status is 86" : "");
    /* The process is ending anyway. glibc goes on with what is left of the first exit(). */
    if (fails)
        exit(EXIT_FINDINGS);
}

/* A handler that is added now runs after every destructor, any of which may still tidy up. */
__attribute__((destructor)) static void conclude_last(void)
{
    if (ar_strict_is_on() && ar_device_started())
        on_exit(conclude, NULL);
}
