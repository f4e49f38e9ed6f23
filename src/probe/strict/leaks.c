#include "probe/strict/leaks.h"

#include "base/clock.h"
#include "core/device/device.h"
#include "core/device/object.h"
#include "probe/strict/findings.h"

/* Needs the device's lock. librdmacm never frees its own PD, so PDs alone are no finding. */
static void report_leftovers(const struct ar_context *context, const char *when)
{
    const struct ar_object *example = NULL;
    char list[300] = "";
    char title[64];

    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++) {
        uint32_t count = 0;

        ar_list_for_each(struct ar_object, object, &context->objects[kind], node) {
            if (ar_strict_is_suppressed(AR_CHECK_LEAK, object->origin))
                continue;
            count++;
            if (!example && kind != AR_KIND_PD)
                example = object;
        }
        if (count)
            ar_append(list, "%s%u %s%s", *list ? ", " : "", count, ar_kind_name(kind),
                      count == 1 ? "" : "s");
    }
    if (!example)
        return;
    snprintf(title, sizeof(title), "one %s was created at", ar_kind_name(example->kind));
    ar_strict_report(AR_CHECK_LEAK, (struct ar_trace){.earlier = {{title, example->origin}}},
                     "never destroyed %s: %s", when, list);
}

static void count_objects(const struct ar_context *context, struct ar_leftovers *left)
{
    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
        ar_list_for_each(struct ar_object, object, &context->objects[kind], node)
            left->objects[kind]++;
}

/* Counts into `left`, or without it reports. */
static void visit_at_close(struct ibv_context *context, struct ar_leftovers *left)
{
    struct ar_device *device = ar_device_of(context);

    if (ar_to_context(context)->generation != ar_process.generation)
        return;
    pthread_mutex_lock(&device->lock);
    if (left)
        count_objects(ar_to_context(context), left);
    else
        report_leftovers(ar_to_context(context), "before ibv_close_device");
    pthread_mutex_unlock(&device->lock);
}

static void visit_at_exit(struct ar_leftovers *left)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);

    ar_for_each_device(device) {
        /* Timed, since a signal handler may exit with the lock held. */
        if (!device->started || pthread_mutex_timedlock(&device->lock, &limit))
            continue;
        ar_list_for_each(struct ar_context, context, &device->contexts, node) {
            if (left) {
                left->contexts++;
                count_objects(context, left);
            } else {
                report_leftovers(context, "before exit");
            }
        }
        pthread_mutex_unlock(&device->lock);
    }
}

void ar_strict_report_leaks_at_close(struct ibv_context *context)
{
    if (ar_strict_wants(AR_CHECK_LEAK))
        visit_at_close(context, NULL);
}

void ar_strict_report_leaks_at_exit(void)
{
    if (ar_strict_wants(AR_CHECK_LEAK))
        visit_at_exit(NULL);
}

void ar_leaks_count_at_close(struct ibv_context *context, struct ar_leftovers *left)
{
    visit_at_close(context, left);
}

void ar_leaks_count_at_exit(struct ar_leftovers *left)
{
    visit_at_exit(left);
}
