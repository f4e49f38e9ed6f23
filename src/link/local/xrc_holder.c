#include "link/local/xrc_holder.h"

#include <stdlib.h>

#include "base/sys.h"
#include "core/device/start.h"
#include "core/queue/events.h"
#include "link/local/state.h"

enum {
    /* A process that is ending keeps its block for a moment after it has stopped answering. */
    INHERIT_TRIES = 100,
};

struct holding {
    struct ar_list node;
    struct ar_qp *handle;
    struct ar_xrc_call news; /* the last */
    bool has_news;
    bool is_orphaned;
    uint32_t reopeners; /* threads that may bring the QP back, and so go before a close */
};

/* Under the lock. */
static struct holding *find(const struct ar_local_link *link, uint64_t handle)
{
    ar_list_for_each(struct holding, holding, &link->xrc_holdings, node)
        if (holding->news.handle == handle)
            return holding;
    return NULL;
}

/* Returns 0, ECONNREFUSED if nobody of ours has the block, or another errno value. */
static int call_block(struct ar_local_link *link, struct ar_xrc_call *call)
{
    struct ar_message message = {.type = AR_MESSAGE_CALL, .call = *call};
    const int error = ar_bus_call(link->device->bus, &link->service, ar_number_block(call->qpn),
                                  &message.header, sizeof(message));

    if (error || message.type != AR_MESSAGE_REPLY)
        return error && error != EACCES ? error : ECONNREFUSED;
    *call = message.call;
    return 0;
}

static bool start_heir(struct ar_local_link *link, uint32_t block)
{
    struct ar_device_config config = link->device->config;

    config.has_wire = config.wire_only = false;
    config.add_parts = link->add;
    pthread_mutex_lock(&link->heir_lock);
    if (!link->heir && (link->heir = ar_process_allocate(sizeof(*link->heir))))
        link->device->init(link->heir, &config);
    if (link->heir)
        link->heir->config.block = block;

    const bool started = link->heir && !ar_device_start(link->heir);
    if (started)
        link->heir = NULL;
    pthread_mutex_unlock(&link->heir_lock);
    return started;
}

/* Opens the handle with whoever has its QP's block by now. Does no harm if it is open there. */
static bool reopen(struct ar_local_link *link, uint64_t handle)
{
    pthread_mutex_lock(&link->xrc_lock);
    struct holding *holding = find(link, handle);
    /* A proxy chooses the blocks of its clients. */
    const bool is_known =
        holding && holding->has_news && !link->device->config.host->ops->assign_block;
    struct ar_xrc_call call = is_known ? holding->news : (struct ar_xrc_call){0};
    if (is_known)
        holding->reopeners++;
    pthread_mutex_unlock(&link->xrc_lock);
    if (!is_known)
        return false;

    call.operation = AR_XRC_INHERIT;
    call.caller = link->device->block;
    call.result = EINVAL;
    for (int tries = 0; tries < INHERIT_TRIES && call_block(link, &call) == ECONNREFUSED; tries++)
        if (!start_heir(link, ar_number_block(call.qpn)))
            ar_sys_sleep(AR_MS);
    pthread_mutex_lock(&link->xrc_lock);
    holding->reopeners--;
    pthread_mutex_unlock(&link->xrc_lock);
    return !call.result;
}

/* 0 if there is none. */
static uint64_t take_orphan(struct ar_local_link *link)
{
    uint64_t handle = 0;

    pthread_mutex_lock(&link->xrc_lock);
    ar_list_for_each(struct holding, holding, &link->xrc_holdings, node) {
        if (holding->is_orphaned && !handle) {
            holding->is_orphaned = false;
            handle = holding->news.handle;
        }
    }
    pthread_mutex_unlock(&link->xrc_lock);
    return handle;
}

static void *reopen_orphans(void *link)
{
    for (uint64_t handle; (handle = take_orphan(link));)
        reopen(link, handle);
    return NULL;
}

void ar_xrc_lose_owner(const struct ar_peer *peer)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);
    bool any = false;
    pthread_t thread;

    pthread_mutex_lock(&link->xrc_lock);
    ar_list_for_each(struct holding, holding, &link->xrc_holdings, node)
        if (ar_peer_has_number(peer, holding->news.qpn))
            any = holding->is_orphaned = true;
    pthread_mutex_unlock(&link->xrc_lock);
    /* It takes calls that block, perhaps on this very thread. A verb on the handle tries again. */
    if (any && pthread_create(&thread, NULL, reopen_orphans, link) == 0)
        pthread_detach(thread);
}

void ar_xrc_take_news(struct ar_device *device, const struct ar_xrc_call *news)
{
    struct ar_local_link *link = ar_local_link_of(device);

    pthread_mutex_lock(&link->xrc_lock);
    struct holding *holding = find(link, news->handle);
    if (holding && holding->news.qpn == news->qpn) {
        holding->news = *news;
        holding->has_news = true;
        if (news->operation == AR_XRC_EVENT)
            ar_raise_handle_event(holding->handle, (enum ibv_event_type)news->argument);
    }
    pthread_mutex_unlock(&link->xrc_lock);
}

static bool hold(struct ar_local_link *link, struct ar_qp *handle, const struct ar_xrc_call *call)
{
    struct holding *holding = malloc(sizeof(*holding));

    if (!holding)
        return false;
    *holding = (struct holding){.handle = handle, .news = *call};
    pthread_mutex_lock(&link->xrc_lock);
    ar_list_append(&link->xrc_holdings, &holding->node);
    pthread_mutex_unlock(&link->xrc_lock);
    return true;
}

static void let_go(struct ar_local_link *link, uint64_t handle)
{
    pthread_mutex_lock(&link->xrc_lock);
    struct holding *holding = find(link, handle);
    while (holding->reopeners) {
        pthread_mutex_unlock(&link->xrc_lock);
        ar_sys_sleep(AR_MS);
        pthread_mutex_lock(&link->xrc_lock);
    }
    ar_list_remove(&holding->node);
    pthread_mutex_unlock(&link->xrc_lock);
    free(holding);
}

int ar_xrc_call_owner(struct ar_qp *handle, struct ar_xrc_call *call)
{
    struct ar_local_link *link = ar_local_link_of(handle->device);
    const uint32_t operation = call->operation;

    if (operation == AR_XRC_OPEN && !hold(link, handle, call))
        return ENOMEM;
    if (operation == AR_XRC_CLOSE)
        let_go(link, handle->xrc.handle_id);

    int error = call_block(link, call) ?: call->result;
    if ((error == ECONNREFUSED || error == ESTALE) && operation != AR_XRC_OPEN &&
        reopen(link, handle->xrc.handle_id))
        error = call_block(link, call) ?: call->result;
    if (error && operation == AR_XRC_OPEN)
        let_go(link, handle->xrc.handle_id);
    return error == ECONNREFUSED || error == ESTALE ? EINVAL : error;
}
