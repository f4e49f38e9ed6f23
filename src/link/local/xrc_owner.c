#include "link/local/xrc_owner.h"

#include <stdlib.h>

#include "link/local/meeting.h"
#include "link/local/state.h"

/* Only the progress thread changes the list, so that reads it without the lock. */
struct handle {
    struct ar_list node;
    const struct ar_peer *holder; /* valid until it hangs up */
    struct ar_xrc_call closing;
};

void ar_xrc_tell_holders(struct ar_device *device, const struct ar_xrc_call *news)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_message message = {.type = AR_MESSAGE_XRC_NEWS, .call = *news};

    if (news->operation != AR_XRC_EVENT) {
        message.call.operation = AR_XRC_CHANGE;
        message.call.argument = 0;
    }
    pthread_mutex_lock(&link->xrc_lock);
    ar_list_for_each(struct handle, handle, &link->xrc_handles, node) {
        message.call.handle = handle->closing.handle;
        if (handle->closing.qpn == news->qpn)
            ar_peer_send(handle->holder, &message);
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
