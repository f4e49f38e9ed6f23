#include "preload/cm_waits.h"

#include "base/clock.h"
#include "base/tuning.h"
#include "core/process/progress.h"
#include "preload/runtime/wrapper.h"

enum {
    WATCHED_WAITS = 32,
};

struct rdma_cm_id;
struct rdma_event_channel;
struct sockaddr;

static struct wait {
    _Atomic uint64_t deadline_ns; /* 0 in a free slot, and AR_NEVER once it is explained */
    const char *_Atomic call;
    const void *_Atomic id;
} waits[WATCHED_WAITS];

static AR_THREAD_LOCAL struct {
    const char *call; /* NULL outside those that wait */
    const void *id;
    struct wait *wait;
} own;

static void explain_waits(struct ar_task *task)
{
    for (struct wait *wait = waits; wait < waits + WATCHED_WAITS; wait++) {
        uint64_t deadline_ns = wait->deadline_ns;

        if (!deadline_ns || deadline_ns == AR_NEVER)
            continue;
        if (deadline_ns > ar_now_ns())
            ar_task_schedule(task, deadline_ns);
        else if (atomic_compare_exchange_strong(&wait->deadline_ns, &deadline_ns, AR_NEVER))
            ar_log(AR_LOG_WARNING,
                   "%s waits for the events of id %p to be acknowledged with rdma_ack_cm_event",
                   wait->call, wait->id);
    }
}

void ar_cm_wait_may_begin(void)
{
    struct ar_task *task = &ar_process.cm_wait_check;

    for (struct wait *wait = waits; own.call && !own.wait && wait < waits + WATCHED_WAITS; wait++) {
        const uint64_t deadline_ns = ar_now_ns() + AR_HANG_NS;
        uint64_t is_free = 0;

        if (!atomic_compare_exchange_strong(&wait->deadline_ns, &is_free, deadline_ns))
            continue;
        wait->call = own.call;
        wait->id = own.id;
        own.wait = wait;
        if (!atomic_exchange(&ar_process.has_cm_wait_check, true))
            task->run = explain_waits;
        ar_task_schedule(task, deadline_ns);
    }
}

static int end_wait(int result)
{
    if (own.wait)
        own.wait->deadline_ns = 0;
    own.wait = NULL;
    own.call = NULL;
    return result;
}

#define WAITING_CALL(name, parameters, arguments)                      \
    AR_HOOK(int, name, AR_SPLICE parameters)                           \
    {                                                                  \
        __auto_type real = AR_REAL(name);                              \
                                                                       \
        own.call = #name;                                              \
        own.id = id;                                                   \
        return end_wait(real ? real arguments : (errno = ENOSYS, -1)); \
    }

/* clang-format off */
WAITING_CALL(rdma_destroy_id, (struct rdma_cm_id *id), (id))
WAITING_CALL(rdma_migrate_id, (struct rdma_cm_id *id, struct rdma_event_channel *channel),
             (id, channel))
WAITING_CALL(rdma_leave_multicast, (struct rdma_cm_id *id, struct sockaddr *address), (id, address))
/* clang-format on */
