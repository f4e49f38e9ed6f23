#include "probe/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/options.h"
#include "core/device/object.h"

enum {
    EXIT_FINDINGS = 86,
    SHOWN_OF_A_KIND = 10,
};

void ar_strict_report(const struct ar_device *device, enum ar_check check, const char *format, ...)
{
    struct ar_probe_state *state = ar_probe_state_of(device);
    char text[400];
    va_list arguments;

    if (!state || !ar_strict_wants(device, check) || state->findings[check]++ >= SHOWN_OF_A_KIND)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    ar_log_insist("strict: %s: %s", ar_check_names[check], text);
}

/* Needs the device's lock. librdmacm never frees its own PD, so PDs alone are no finding. */
static void report_leftovers(const struct ar_context *context, const char *when)
{
    char list[300] = "";
    bool matters = false;

    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++) {
        uint32_t count = 0;

        ar_list_for_each(struct ar_object, object, &context->objects[kind], node)
            count++;
        if (!count)
            continue;
        matters |= kind != AR_KIND_PD;
        ar_append(list, "%s%u %s%s", *list ? ", " : "", count, ar_kind_name(kind),
                  count == 1 ? "" : "s");
    }
    if (matters)
        ar_strict_report(ar_device_of(&context->verbs.context), AR_CHECK_LEAK,
                         "never destroyed %s: %s", when, list);
}

void ar_strict_closing(struct ibv_context *context)
{
    struct ar_device *device = ar_device_of(context);

    pthread_mutex_lock(&device->lock);
    if (ar_to_context(context)->generation == ar_process.generation)
        report_leftovers(ar_to_context(context), "before ibv_close_device");
    pthread_mutex_unlock(&device->lock);
}

static uint32_t count_findings(struct ar_device *device, int status)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);
    uint32_t total = 0;

    /* Leaks count only on success. Timed, since a signal handler may exit with the lock held. */
    if (!status && pthread_mutex_timedlock(&device->lock, &limit) == 0) {
        ar_list_for_each(struct ar_context, context, &device->contexts, node)
            report_leftovers(context, "before exit");
        pthread_mutex_unlock(&device->lock);
    }
    for (enum ar_check check = 0; check < AR_CHECK_COUNT; check++)
        total += ar_probe_state_of(device)->findings[check];
    return total;
}

static void conclude(int status, void *unused)
{
    uint32_t total = 0;

    (void)unused;
    ar_for_each_device(device)
        total += device->started && ar_probe_state_of(device) ? count_findings(device, status) : 0;
    if (!total)
        return;

    const bool fails = !status && ar_options()->strict == AR_STRICT_FAIL;
    ar_log_insist("strict: %u finding%s%s", total, total == 1 ? "" : "s",
                  fails ? ", so the exit status is 86" : "");
    /* In glibc a nested exit() finishes the first one, and only replaces its status. */
    if (fails)
        exit(EXIT_FINDINGS);
}

/* A handler registered now runs after all destructors, which may still destroy objects. */
__attribute__((destructor)) static void conclude_last(void)
{
    if (ar_process.devices && ar_options()->strict != AR_STRICT_OFF)
        on_exit(conclude, NULL);
}
