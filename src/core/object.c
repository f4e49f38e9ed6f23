/* The device's life in a process, and the bookkeeping of its objects. */
#include "core/object.h"
#include "core/backing.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/log.h"
#include "base/sys.h"
#include "core/keys.h"
#include "core/polling.h"
#include "core/port.h"
#include "core/verbs.h"

struct ar_list ar_contexts = AR_LIST_INIT(ar_contexts);

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool started;
static bool link_started[AR_LINK_COUNT];
static uint32_t object_counts[AR_KIND_COUNT];

static const char *const kind_names[AR_KIND_COUNT] = {
    [AR_KIND_QP] = "QP",
    [AR_KIND_SRQ] = "SRQ",
    [AR_KIND_MW] = "memory window",
    [AR_KIND_MR] = "memory region",
    [AR_KIND_AH] = "address handle",
    [AR_KIND_DM] = "device memory allocation",
    [AR_KIND_CQ] = "CQ",
    [AR_KIND_COMP_CHANNEL] = "completion channel",
    [AR_KIND_XRCD] = "XRC domain",
    [AR_KIND_PD] = "PD",
    [AR_KIND_TD] = "thread domain",
};

const char *ar_kind_name(enum ar_kind kind)
{
    return kind_names[kind];
}

void ar_device_lock(void)
{
    pthread_mutex_lock(&device_lock);
}

bool ar_device_try_lock(void)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);

    return pthread_mutex_timedlock(&device_lock, &limit) == 0;
}

void ar_device_unlock(void)
{
    pthread_mutex_unlock(&device_lock);
}

bool ar_device_started(void)
{
    return started;
}

/* Nothing of the parent's is freed: the child may still name it, and its locks may be held. */
static void forget_device(void)
{
    pthread_mutex_init(&device_lock, NULL);
    started = false;
    memset(link_started, 0, sizeof(link_started));
    memset(object_counts, 0, sizeof(object_counts));
    ar_list_init(&ar_contexts);
    ar_progress_forget();
    ar_polling_forget();
    ar_engines_forget();
    ar_backing_forget();
    ar_keys_forget();
    ar_counters_forget();
    ar_directory_forget();
}

/* Each step that succeeds stays done, so that a later call goes on where this one failed. */
static int start_parts(void)
{
    int error = ar_directory_start();

    if (!error)
        error = ar_progress_start();
    if (!error)
        error = ar_port_start();
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT && !error; link++) {
        if (!link_started[link] && ar_links[link] && ar_links[link]->start)
            error = ar_links[link]->start();
        link_started[link] = !error;
    }
    return error;
}

int ar_device_start(void)
{
    static struct ar_fork_hook hook = {
        .rank = AR_FORK_DEVICE, .lock = &starting, .child = forget_device};

    if (ar_likely(started))
        return 0;
    ar_fork_register(&hook);
    pthread_mutex_lock(&starting);
    const int error = started ? 0 : start_parts();
    started = !error;
    pthread_mutex_unlock(&starting);
    return error;
}

/* An inherited descriptor is the parent's too, so a new one takes its number. */
static int renew_events(struct ar_context *context)
{
    const int old_fd = context->generation ? context->events.fd : -1;
    const int error = ar_event_queue_init(&context->events);

    if (old_fd >= 0 && (error || dup3(context->events.fd, old_fd, O_CLOEXEC) >= 0)) {
        ar_sys_close(context->events.fd);
        context->events.fd = old_fd;
    }
    context->verbs.context.async_fd = context->events.fd;
    /* No command goes through it, but programs take it for open. */
    context->verbs.context.cmd_fd = context->events.fd;
    return error;
}

int ar_context_enlist(struct ar_context *context)
{
    int error = ar_device_start();

    ar_device_lock();
    if (!error && context->generation != ar_fork_generation) {
        error = renew_events(context);
        for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
            ar_list_init(&context->objects[kind]);
        if (!error) {
            ar_list_append(&ar_contexts, &context->node);
            context->generation = ar_fork_generation;
        }
    }
    ar_device_unlock();
    return error;
}

void *ar_allocate_object(size_t size)
{
    size = ar_align_up(size, AR_CACHE_LINE);
    void *memory = ar_allocate_aligned(size);

    return memory ? memset(memory, 0, size) : NULL;
}

int ar_object_add(struct ar_object *object, struct ibv_context *context, enum ar_kind kind)
{
    struct ar_context *owner = ar_to_context(context);
    const int error = owner->generation == ar_fork_generation ? 0 : ar_context_enlist(owner);

    if (error)
        return error;
    ar_device_lock();
    const bool fits = object_counts[kind] < ar_limits.objects[kind];
    if (fits) {
        object_counts[kind]++;
        object->kind = kind;
        object->generation = ar_fork_generation;
        ar_store_relaxed(&object->users, 0);
        ar_list_append(&owner->objects[kind], &object->node);
    }
    ar_device_unlock();
    return fits ? 0
                : ar_refuse(ENOMEM, "cannot create another %s: a process may have %u",
                            kind_names[kind], ar_limits.objects[kind]);
}

int ar_object_remove(struct ar_object *object)
{
    if (object->users)
        return ar_refuse_busy(object);
    ar_device_lock();
    ar_list_remove(&object->node);
    object_counts[object->kind]--;
    ar_device_unlock();
    return 0;
}

int ar_refuse_inherited(void)
{
    return ar_refuse(EIO, "this object was created before fork(), and only the parent can use it");
}
