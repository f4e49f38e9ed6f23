#include "link/local/xrc_owner.h"

#include <stdlib.h>

#include "base/clock.h"
#include "link/local/state.h"

/* Only the progress thread changes the list, so that reads it without the lock. */
struct handle {
    struct ar_list node;
    const struct ar_peer *holder; /* valid until it hangs up */
    struct ar_xrc_call closing;
    struct ar_xrc_call news; /* the latest */
    bool lacks_news;
    uint64_t lacks_events; /* a bit for each type */
};

#define REPEAT_NS (50 * AR_MS)

/* False if the holder's socket is full. */
static bool send_news(const struct handle *handle, enum ar_xrc_operation operation,
                      int32_t argument)
{
    struct ar_message message = {.type = AR_MESSAGE_XRC_NEWS, .call = handle->news};

    message.call.handle = handle->closing.handle;
    message.call.operation = operation;
    message.call.argument = argument;
    return ar_peer_send(handle->holder, &message, -1) || errno != EAGAIN;
}

/* Under the lock. */
static void bring_up_to_date(struct ar_local_link *link, struct handle *handle)
{
    while (handle->lacks_events &&
           send_news(handle, AR_XRC_EVENT, __builtin_ctzll(handle->lacks_events)))
        handle->lacks_events &= handle->lacks_events - 1;
    if (handle->lacks_news && send_news(handle, AR_XRC_CHANGE, 0))
        handle->lacks_news = false;
    if (handle->lacks_events || handle->lacks_news)
        ar_task_schedule(&link->xrc_task, ar_now_ns() + REPEAT_NS);
}

void ar_xrc_repeat_news(struct ar_task *task)
{
    struct ar_local_link *link = ar_container_of(task, struct ar_local_link, xrc_task);

    pthread_mutex_lock(&link->xrc_lock);
    ar_list_for_each(struct handle, handle, &link->xrc_handles, node)
        bring_up_to_date(link, handle);
    pthread_mutex_unlock(&link->xrc_lock);
}

void ar_xrc_tell_holders(struct ar_device *device, const struct ar_xrc_call *news)
{
    struct ar_local_link *link = ar_local_link_of(device);

    pthread_mutex_lock(&link->xrc_lock);
    ar_list_for_each(struct handle, handle, &link->xrc_handles, node) {
        if (handle->closing.qpn != news->qpn)
            continue;
        handle->news = *news;
        if (news->operation == AR_XRC_EVENT)
            handle->lacks_events |= UINT64_C(1) << news->argument;
        else
            handle->lacks_news = true;
        bring_up_to_date(link, handle);
    }
    pthread_mutex_unlock(&link->xrc_lock);
}

static void forget(struct ar_local_link *link, struct handle *handle)
{
    pthread_mutex_lock(&link->xrc_lock);
    ar_list_remove(&handle->node);
    pthread_mutex_unlock(&link->xrc_lock);
    free(handle);
}

static void open_handle(struct ar_local_link *link, struct ar_xrc_call *call)
{
    /* The handle belongs to the caller's lasting connection, not to the call's temporary one. */
    struct ar_peer *holder =
        call->caller < AR_BLOCK_COUNT ? ar_peer_find(link->device, call->caller) : NULL;
    struct handle *handle = holder ? malloc(sizeof(*handle)) : NULL;

    call->result = ENOMEM;
    if (handle) {
        *handle = (struct handle){.holder = holder, .closing = *call};
        handle->closing.operation = AR_XRC_CLOSE;
        /* First, since opening tells it the QP's state. */
        pthread_mutex_lock(&link->xrc_lock);
        ar_list_append(&link->xrc_handles, &handle->node);
        pthread_mutex_unlock(&link->xrc_lock);
        ar_xrc_serve_call(link->device, call, NULL);
        if (call->result)
            forget(link, handle);
    }
    ar_peer_release(holder);
}

static void close_handle(struct ar_local_link *link, struct handle *handle)
{
    struct ar_xrc_call closing = handle->closing;

    forget(link, handle);
    ar_xrc_serve_call(link->device, &closing, NULL);
}

static struct handle *find(const struct ar_local_link *link, const struct ar_xrc_call *call)
{
    ar_list_for_each(struct handle, handle, &link->xrc_handles, node)
        if (handle->closing.caller == call->caller && handle->closing.handle == call->handle)
            return handle;
    return NULL;
}

void ar_xrc_serve_holder(struct ar_device *device, struct ar_xrc_call *call)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct handle *handle = find(link, call);

    call->result = 0;
    if (call->operation == AR_XRC_OPEN || call->operation == AR_XRC_INHERIT) {
        if (!handle)
            open_handle(link, call);
    } else if (!handle && call->operation != AR_XRC_FAIL) {
        call->result = ESTALE;
    } else if (call->operation == AR_XRC_CLOSE) {
        close_handle(link, handle);
    } else {
        ar_xrc_serve_call(device, call, NULL);
    }
}

void ar_xrc_lose_holder(const struct ar_peer *peer)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);

    ar_list_for_each(struct handle, handle, &link->xrc_handles, node)
        if (handle->holder == peer)
            close_handle(link, handle);
}
