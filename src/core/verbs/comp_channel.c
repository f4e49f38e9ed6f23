#include "core/verbs/comp_channel.h"

#include <fcntl.h>

#include "core/device/idle.h"
#include "core/device/polling.h"
#include "core/queue/channel.h"
#include "core/verbs/object.h"

enum {
    MAX_SPUN_CQS = 8
};

struct ibv_comp_channel *ar_create_comp_channel(struct ibv_context *context)
{
    struct ar_comp_channel *channel =
        ar_object_create(struct ar_comp_channel, context, NULL, AR_KIND_COMP_CHANNEL);

    if (!channel)
        return NULL;
    const int error = ar_channel_init(channel, context);
    if (error) {
        ar_object_destroy(&channel->object, NULL);
        return ar_fail(error);
    }
    return &channel->ibv;
}

static void release(void *ibv)
{
    struct ar_comp_channel *channel = ar_to_comp_channel(ibv);

    ar_channel_destroy(channel);
    channel->object.public = NULL; /* its event queue frees it */
}

int ar_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
    struct ar_comp_channel *channel = ar_to_comp_channel(ibv);
    const int error = ar_object_destroy(&channel->object, release);

    if (!error && !ar_object_inherited(&channel->object))
        ar_event_queue_release(&channel->events);
    return error;
}

int ar_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
    struct ar_cq *cq = ar_to_cq(ibv);
    struct ar_engine *engine = ar_engine_enter(&cq->member);

    if (ar_unlikely(!engine))
        return ar_result(ar_refuse_inherited());
    if (ibv->channel) {
        if (!engine->waits_in_get_event)
            ar_polling_end(engine);
        ar_cq_arm(cq, solicited_only ? AR_ARMED_SOLICITED : AR_ARMED);
    }
    ar_engine_leave(engine);
    return 0;
}

/* Engines outlive their CQs, so these pointers are safe without the lock. 0 if there are many. */
static size_t list_engines(struct ar_comp_channel *channel, struct ar_engine **engines)
{
    size_t count = 0;

    pthread_mutex_lock(&channel->events.lock);
    if (channel->ibv.refcnt <= MAX_SPUN_CQS) {
        ar_list_for_each(struct ar_cq, cq, &channel->cqs, channel_node) {
            engines[count] = ar_load_acquire(&cq->member.engine);
            count += !count || engines[count] != engines[count - 1];
        }
    }
    pthread_mutex_unlock(&channel->events.lock);
    return count;
}

/* Polls the channel's engines until an event comes, or else leaves them to the progress thread. */
static void spin_for_event(struct ar_comp_channel *channel, uint64_t until_ns)
{
    struct ar_device *device = ar_device_of(channel->ibv.context);
    struct ar_engine *engines[MAX_SPUN_CQS];
    const size_t count = list_engines(channel, engines);
    bool last_round = false;

    for (uint32_t round = 0; count && !last_round && !channel->events.length; round++) {
        last_round = round % AR_POLLS_PER_CLOCK == 0 && ar_now_ns() >= until_ns;
        for (struct ar_engine **engine = engines; engine < engines + count; engine++) {
            ar_engine_enter_any(*engine);
            ar_store_relaxed(&(*engine)->waits_in_get_event, true);
            if (!last_round)
                ar_polling_start(*engine);
            ar_engine_poll(*engine);
            if (last_round)
                ar_polling_stop(*engine);
            ar_engine_leave(*engine);
        }
        if (!ar_poll_network(device))
            ar_note_empty_poll();
    }
}

static struct ibv_cq *await_event(struct ar_comp_channel *channel)
{
    const bool is_ready = ar_channel_is_ready(channel);
    uint64_t start_ns = 0;

    if (!is_ready && !channel->is_nonblocking)
        channel->is_nonblocking = fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK;
    if (!is_ready && !channel->is_nonblocking) {
        start_ns = ar_now_ns();
        spin_for_event(channel, channel->waits_are_short ? start_ns + AR_EVENT_SPIN_NS : 0);
    }
    struct ibv_cq *fired = ar_channel_take(channel);
    if (fired && !is_ready)
        ar_store_relaxed(&channel->is_nonblocking, false);
    if (fired && start_ns)
        ar_store_relaxed(&channel->waits_are_short, ar_now_ns() - start_ns < AR_SHORT_WAIT_NS);
    return fired;
}

int ar_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **cq, void **cq_context)
{
    struct ar_comp_channel *channel = ar_to_comp_channel(ibv);
    struct ibv_cq *volatile fired;

    if (ar_object_inherited(&channel->object)) {
        errno = ar_refuse_inherited();
        return -1;
    }
    ar_event_queue_hold(&channel->events);
    pthread_cleanup_push(ar_event_queue_release, &channel->events);
    fired = await_event(channel);
    pthread_cleanup_pop(true);
    if (!fired)
        return -1;
    *cq = fired;
    *cq_context = fired->cq_context;
    return 0;
}
