#include "link/local/handles.h"

#include <errno.h>
#include <stdlib.h>

#include "link/local/state.h"

struct handle {
    struct ar_list node;
    const struct ar_peer *holder; /* valid until it hangs up */
    struct ar_xrc_call closing;
};

static void open_handle(struct ar_device *device, struct ar_xrc_call *call)
{
    /* The call's own connection ends with the call. */
    struct ar_peer *holder =
        call->caller < AR_BLOCK_COUNT ? ar_peer_find(device, call->caller) : NULL;
    struct handle *handle = holder ? malloc(sizeof(*handle)) : NULL;

    call->result = ENOMEM;
    if (handle)
        ar_xrc_serve_call(device, call, NULL);
    if (handle && !call->result) {
        *handle = (struct handle){.holder = holder, .closing = *call};
        handle->closing.operation = AR_XRC_CLOSE;
        ar_list_append(&ar_local_link_of(device)->xrc_handles, &handle->node);
    } else {
        free(handle);
    }
    if (holder)
        ar_peer_release(holder);
}

static void close_handle(struct handle *handle)
{
    ar_xrc_serve_call(handle->holder->device, &handle->closing, NULL);
    ar_list_remove(&handle->node);
    free(handle);
}

static struct handle *find(const struct ar_device *device, const struct ar_xrc_call *call)
{
    ar_list_for_each(struct handle, handle, &ar_local_link_of(device)->xrc_handles, node)
        if (handle->closing.caller == call->caller && handle->closing.qpn == call->qpn)
            return handle;
    return NULL;
}

void ar_handles_serve(struct ar_device *device, struct ar_xrc_call *call)
{
    if (call->operation == AR_XRC_OPEN) {
        open_handle(device, call);
    } else if (call->operation == AR_XRC_CLOSE) {
        struct handle *handle = find(device, call);

        call->result = handle ? 0 : EINVAL;
        if (handle)
            close_handle(handle);
    } else {
        ar_xrc_serve_call(device, call, NULL);
    }
}

void ar_handles_close_peer(const struct ar_peer *peer)
{
    ar_list_for_each(struct handle, handle, &ar_local_link_of(peer->device)->xrc_handles, node)
        if (handle->holder == peer)
            close_handle(handle);
}
