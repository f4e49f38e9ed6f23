#include "core/queue/channel.h"

#include "base/sys.h"
#include "core/device/polling.h"

/* The channel whose token this thread has read, while it serves an engine for the event. */
static AR_THREAD_LOCAL const struct ar_comp_channel *collecting;

static struct ar_comp_channel *channel_of(const struct ar_cq *cq)
{
    return ar_to_comp_channel(cq->ibv.channel);
}

static bool is_signalled(uint32_t word)
{
    return (word & AR_ARMING_MASK) == AR_SIGNALLED;
}

/* The number of CQs that peers have signalled, and that have not fired yet. */
static uint32_t count_signalled(const struct ar_comp_channel *channel)
{
    uint32_t count = 0;

    for (size_t i = 0; channel->arming_words && i < AR_CQS_PER_BELL; i++)
        count += is_signalled(channel->arming_words[i]);
    return count;
}

/* Tokens, with the queue's lock. */

static void cancel_writes(const struct ar_comp_channel *channel)
{
    struct ar_channel_bell *bell = channel->bell;
    const uint32_t next = (bell->turn + 1) % AR_TOKENS;

    bell->tokens[bell->turn] = 0;
    bell->tokens[next] = 1;
    bell->turn = next;
}

static void cover_all_events(struct ar_comp_channel *channel)
{
    const uint64_t count = channel->events.length + count_signalled(channel);

    channel->has_surplus = count;
    if (count)
        ar_sys_write(channel->events.fd, &count, sizeof(count));
}

static void drain_surplus(struct ar_comp_channel *channel)
{
    if (!channel->has_surplus || channel->events.length || count_signalled(channel))
        return;
    cancel_writes(channel);
    while (ar_event_queue_withdraw(&channel->events))
        continue;
    /* A peer may have signalled meanwhile, and its token has then been drained too. */
    cover_all_events(channel);
}

static void rescue(struct ar_timer *timer)
{
    const struct ar_cq *cq = ar_container_of(timer, struct ar_cq, rescue_timer);
    struct ar_comp_channel *channel = channel_of(cq);

    pthread_mutex_lock(&channel->events.lock);
    if (channel->events.length && channel->times_emptied == cq->times_emptied) {
        cancel_writes(channel);
        cover_all_events(channel);
    }
    pthread_mutex_unlock(&channel->events.lock);
}

/* Arming. */

static uint32_t next_word(const struct ar_cq *cq, uint32_t word)
{
    const bool is_moderated =
        cq->arming >= AR_ARMED_SOLICITED &&
        (cq->has_gate || (cq->moderation.cq_period && cq->moderation.cq_count > 1));

    return (word | AR_ARMING_MASK) + 1 + (is_moderated ? AR_MODERATED : cq->arming);
}

/* Returns whether a peer had signalled the CQ. With `keeps_signal`, that then stands. */
static bool publish(const struct ar_cq *cq, bool keeps_signal)
{
    uint32_t word = cq->arming_word ? *cq->arming_word : 0;

    while (cq->arming_word && !(keeps_signal && is_signalled(word)) &&
           !atomic_compare_exchange_strong(cq->arming_word, &word, next_word(cq, word)))
        continue;
    return is_signalled(word);
}

static void set_arming(struct ar_cq *cq, enum ar_arming arming)
{
    if (!arming != !cq->arming)
        ar_engine_of(&cq->member)->armed_cqs += arming ? 1 : -1;
    cq->arming = arming;
}

void ar_cq_moderate(struct ar_cq *cq, struct ibv_moderate_cq moderation)
{
    cq->moderation = moderation;
    publish(cq, true);
}

static void fire(struct ar_cq *cq)
{
    struct ar_comp_channel *channel = channel_of(cq);
    struct ar_event_queue *events = &channel->events;

    cq->arming = AR_FIRED;
    cq->moderated_count = 0;
    ar_store_relaxed(&cq->notified_end, cq->pushed);
    ar_timer_cancel(&cq->moderation_timer);

    pthread_mutex_lock(&events->lock);
    const bool added = ar_event_queue_add(events, &cq->completion_events,
                                          (struct ibv_async_event){.element.cq = &cq->ibv});
    const bool was_signalled = publish(cq, false);
    const bool may_lack_token = was_signalled && (collecting != channel || events->length > 1);
    const _Atomic uint64_t *token = &channel->bell->tokens[channel->bell->turn];
    if (may_lack_token)
        cq->times_emptied = channel->times_emptied;
    pthread_mutex_unlock(&events->lock);

    if (may_lack_token)
        ar_timer_set(ar_engine_of(&cq->member), &cq->rescue_timer, ar_now_ns() + AR_BACKSTOP_NS);
    /* After the unlock, or the thread that this wakes would first block on the lock. */
    if (added && !was_signalled)
        ar_sys_write(events->fd, (const void *)token, sizeof(*token));
}

static void end_moderation(struct ar_timer *timer)
{
    fire(ar_container_of(timer, struct ar_cq, moderation_timer));
}

void ar_cq_notify(struct ar_cq *cq, bool solicited)
{
    struct ar_engine *engine = ar_engine_of(&cq->member);

    if (cq->arming == AR_FIRED) {
        /* The program has not come back for this message, or no longer sleeps. */
        if (ar_guard_is_helper() || engine->polling) {
            set_arming(cq, AR_UNARMED);
            publish(cq, false);
        }
    } else if (cq->arming == AR_ARMED || solicited) {
        if (ar_unlikely(cq->lateness_us) && !cq->moderation.cq_period) {
            if (!cq->moderated_count++)
                ar_timer_set(engine, &cq->moderation_timer, ar_now_ns() + cq->lateness_us * AR_US);
        } else if (++cq->moderated_count >= cq->moderation.cq_count || !cq->moderation.cq_period) {
            fire(cq);
        } else if (cq->moderated_count == 1) {
            ar_timer_set(engine, &cq->moderation_timer,
                         ar_now_ns() + cq->moderation.cq_period * AR_US);
        }
    }
}

/* Whether an entry that the arming asks for is unpolled, and came after the last event. */
static bool holds_unnotified_entry(const struct ar_cq *cq)
{
    const uint32_t pushed = cq->pushed;
    const uint32_t later = pushed - (cq->arming == AR_ARMED ? pushed : cq->solicited_end);

    return later < pushed - cq->polled && later < pushed - cq->notified_end;
}

void ar_cq_arm(struct ar_cq *cq, enum ar_arming arming)
{
    if (arming > cq->arming) {
        set_arming(cq, arming);
        /* As Mellanox adapters do. UCX counts on it: it arms and sleeps without another poll. */
        if (holds_unnotified_entry(cq))
            fire(cq);
        else
            publish(cq, true);
    }
    /* Pairs with a peer's mark in the doorbell: it sees the CQ armed, or we see the mark. */
    ar_engine_catch_up(ar_engine_of(&cq->member));
}

/* Taking events. */

bool ar_channel_is_ready(const struct ar_comp_channel *channel)
{
    return channel->events.length || count_signalled(channel);
}

/* Serves a signalled CQ's engine, with the queue's lock let go meanwhile. False if there is none.
 */
static bool collect(struct ar_comp_channel *channel)
{
    size_t at = 0;
    uint32_t word = 0;

    while (!channel->published[at] || !is_signalled(word = channel->arming_words[at]))
        if (++at == AR_CQS_PER_BELL)
            return false;

    /* The CQ may be gone or moved by the time we are inside, but engines last. */
    struct ar_engine *engine = ar_load_acquire(&channel->published[at]->member.engine);
    pthread_mutex_unlock(&channel->events.lock);
    ar_engine_enter_any(engine);
    collecting = channel;
    ar_engine_catch_up(engine);

    pthread_mutex_lock(&channel->events.lock);
    struct ar_cq *cq = channel->published[at];
    /*
     * No completion came after all, as when the QP was reset in that instant. The verbs allow an
     * event without one, while a reader that was told of an event must not be left to wait.
     */
    if (cq && cq->member.engine == engine && *cq->arming_word == word) {
        pthread_mutex_unlock(&channel->events.lock);
        if (cq->arming >= AR_ARMED_SOLICITED)
            fire(cq);
        else
            publish(cq, false);
        pthread_mutex_lock(&channel->events.lock);
    }
    collecting = NULL;
    ar_engine_leave(engine);
    return true;
}

struct ibv_cq *ar_channel_take(struct ar_comp_channel *channel)
{
    struct ar_event_queue *events = &channel->events;
    struct ibv_async_event event = {0};

    pthread_mutex_lock(&events->lock);
    while (!event.element.cq && ar_event_queue_wait(events)) {
        while (!ar_event_queue_pop(events, &event) && collect(channel))
            continue;
        channel->times_emptied += !events->length;
        drain_surplus(channel);
    }
    /* The program polls after this event, so what has come meanwhile needs none of its own. */
    if (event.element.cq)
        ar_store_relaxed(&ar_to_cq(event.element.cq)->notified_end,
                         ar_load_relaxed(&ar_to_cq(event.element.cq)->pushed));
    pthread_mutex_unlock(&events->lock);
    return event.element.cq;
}

/* Life. */

int ar_channel_init(struct ar_comp_channel *channel, struct ibv_context *context)
{
    struct ar_device *device = ar_device_of(context);
    const int error = ar_event_queue_init(&channel->events, channel);

    if (error)
        return error;
    channel->ibv = (struct ibv_comp_channel){.context = context, .fd = channel->events.fd};
    channel->bell = &channel->own_bell;
    ar_list_init(&channel->cqs);
    pthread_mutex_lock(&device->lock);
    for (size_t i = 0; i < AR_CHANNEL_BELLS && channel->bell == &channel->own_bell; i++) {
        if (!device->channel_fds[i]) {
            device->channel_fds[i] = channel->events.fd + 1;
            channel->bell = &device->directory->channels[i];
            channel->arming_words = device->doorbell->arming[i];
            channel->bell->id++;
        }
    }
    pthread_mutex_unlock(&device->lock);
    cancel_writes(channel);
    return 0;
}

void ar_channel_destroy(struct ar_comp_channel *channel)
{
    struct ar_device *device = ar_device_of(channel->ibv.context);

    if (channel->bell != &channel->own_bell) {
        pthread_mutex_lock(&device->lock);
        channel->bell->id++;
        device->channel_fds[channel->bell - device->directory->channels] = 0;
        pthread_mutex_unlock(&device->lock);
    }
    ar_event_queue_close(&channel->events);
}

void ar_cq_join_channel(struct ar_cq *cq)
{
    cq->moderation_timer.fire = end_moderation;
    cq->rescue_timer.fire = rescue;
    cq->place = cq->ibv.channel ? AR_NO_BELL : AR_NO_CHANNEL;
    if (!cq->ibv.channel)
        return;

    struct ar_comp_channel *channel = channel_of(cq);
    const struct ar_channel_bell *bells = ar_device_of(cq->ibv.context)->directory->channels;
    pthread_mutex_lock(&channel->events.lock);
    channel->ibv.refcnt++;
    ar_list_append(&channel->cqs, &cq->channel_node);
    for (size_t i = 0; channel->arming_words && i < AR_CQS_PER_BELL; i++) {
        if (!channel->published[i]) {
            channel->published[i] = cq;
            cq->arming_word = &channel->arming_words[i];
            cq->place = (uint16_t)((size_t)(channel->bell - bells) * AR_CQS_PER_BELL + i);
            break;
        }
    }
    pthread_mutex_unlock(&channel->events.lock);
}

void ar_cq_silence(struct ar_cq *cq)
{
    if (!cq->ibv.channel)
        return;

    struct ar_comp_channel *channel = channel_of(cq);
    set_arming(cq, AR_UNARMED);
    pthread_mutex_lock(&channel->events.lock);
    const bool has_events = cq->completion_events.first;
    const bool was_signalled = publish(cq, false);
    /* Dropping its events takes a token for each, and one that a peer signalled may lack it. */
    if (was_signalled || (has_events && cq->arming_word)) {
        cancel_writes(channel);
        cover_all_events(channel);
    }
    channel->has_surplus |= was_signalled || has_events;
    if (cq->arming_word)
        channel->published[cq->place % AR_CQS_PER_BELL] = NULL;
    ar_list_remove(&cq->channel_node);
    pthread_mutex_unlock(&channel->events.lock);
    ar_timer_cancel(&cq->moderation_timer);
    ar_timer_cancel(&cq->rescue_timer);
}

void ar_cq_leave_channel(struct ar_cq *cq)
{
    if (!cq->ibv.channel)
        return;

    struct ar_comp_channel *channel = channel_of(cq);
    ar_event_queue_retire(&channel->events, &cq->completion_events, &cq->ibv.mutex, &cq->ibv.cond,
                          &cq->ibv.comp_events_completed,
                          (struct ar_event_calls){"ibv_destroy_cq", "ibv_ack_cq_events"});
    pthread_mutex_lock(&channel->events.lock);
    channel->ibv.refcnt--;
    channel->times_emptied += !channel->events.length;
    drain_surplus(channel);
    pthread_mutex_unlock(&channel->events.lock);
}
