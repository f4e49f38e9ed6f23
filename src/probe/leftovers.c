#include "probe/leftovers.h"

#include "base/clock.h"
#include "core/device/device.h"

void ar_leftovers_visit(struct ibv_context *context, ar_context_visitor *visit, void *argument)
{
    struct ar_device *device = ar_device_of(context);

    if (ar_to_context(context)->generation != ar_process.generation)
        return;
    pthread_mutex_lock(&device->lock);
    visit(ar_to_context(context), argument);
    pthread_mutex_unlock(&device->lock);
}

void ar_leftovers_visit_all(ar_context_visitor *visit, void *argument)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);

    ar_for_each_device(device) {
        /* Timed, since a signal handler may exit with the lock held. */
        if (!device->started || pthread_mutex_timedlock(&device->lock, &limit))
            continue;
        ar_list_for_each(struct ar_context, context, &device->contexts, node)
            visit(context, argument);
        pthread_mutex_unlock(&device->lock);
    }
}
