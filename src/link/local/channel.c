/* Opening, moving and closing channels. */
#include "link/local/channel.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/sys.h"
#include "core/polling.h"
#include "link/local/connection.h"
#include "link/local/direct.h"

static struct ar_switchboard *need_switchboard(struct ar_engine *engine)
{
    struct ar_switchboard *board = ar_switchboard_of(engine);

    if (board || !(board = ar_allocate_object(sizeof(*board))))
        return board;
    for (uint32_t bit = 0; bit < AR_BELL_BITS; bit++)
        ar_list_init(&board->channels[bit]);
    ar_list_init(&board->stand_ins);
    engine->link_state[AR_LINK_LOCAL] = board;
    return board;
}

static void unpark(struct ar_timer *timer)
{
    ar_channel_drain(ar_container_of(timer, struct ar_channel, unpark));
}

static void plug_in(struct ar_channel *channel, struct ar_engine *engine)
{
    struct ar_switchboard *board = ar_switchboard_of(engine);

    channel->engine = engine;
    channel->bit = board->next_bit++ % AR_BELL_BITS;
    ar_list_append(&board->channels[channel->bit], &channel->bit_node);
    ar_channel_publish_bell(channel);
}

/* The one who offers the channel is side 0. */
static struct ar_channel *open_channel(struct ar_engine *engine, struct ar_peer *peer,
                                       struct ar_channel_memory *memory, int side,
                                       uint32_t remote_engine)
{
    struct ar_channel *channel =
        need_switchboard(engine) ? ar_allocate_aligned(ar_align_up(sizeof(*channel), AR_CACHE_LINE))
                                 : NULL;

    if (!channel)
        return NULL;
    memset(channel, 0, offsetof(struct ar_channel, flights));
    channel->memory = memory;
    channel->mine = &memory->sides[side];
    channel->theirs = &memory->sides[!side];
    channel->requests_out.lane = &memory->requests[side];
    channel->requests_in.lane = &memory->requests[!side];
    channel->responses_out.lane = &memory->responses[side];
    channel->responses_in.lane = &memory->responses[!side];
    channel->peer = peer;
    peer->references++;
    channel->remote_engine = remote_engine;
    channel->unpark.fire = unpark;
    ar_list_init(&channel->unpark.node);
    ar_list_init(&channel->connections);
    ar_list_init(&channel->waiting);
    channel->mine->pulls = peer->process_vm;
    /* Registered before the bell appears: the peer goes direct only where we would look. */
    ar_registry_add(channel);
    plug_in(channel, engine);
    return channel;
}

/* Returns 0 or an errno value. */
static int send_offer(const struct ar_channel *channel, uint32_t number, int fd)
{
    struct ar_message offer = {.type = AR_MESSAGE_OFFER,
                               .offer = {.number = number,
                                         .your_engine = channel->remote_engine,
                                         .my_engine = ar_channel_engine(channel)->id}};

    if (channel->peer->is_self) {
        offer.offer.address = (uintptr_t)channel->memory;
        channel->memory->has_two_users = true;
        fd = -1;
    }
    if (ar_peer_send(channel->peer, &offer, fd))
        return 0;
    channel->memory->has_two_users = false;
    return errno;
}

static enum ar_route offer_channel(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                                   uint32_t remote_engine, struct ar_channel **found)
{
    const int fd = ar_memfd_create("anyrdma-channel", sizeof(struct ar_channel_memory));
    struct ar_channel_memory *memory = fd < 0 ? NULL : ar_memfd_map(fd, sizeof(*memory), true);
    struct ar_channel *channel =
        memory ? open_channel(engine, peer, memory, 0, remote_engine) : NULL;
    const int error = channel ? send_offer(channel, number, fd) : 0;

    if (!channel) {
        ar_explain("cannot make shared memory for traffic with process %d: %m", peer->pid);
        if (memory)
            munmap(memory, sizeof(*memory));
    } else if (error || peer->hung_up) {
        /* A hang-up that came before the channel was registered has missed it. */
        ar_channel_close(channel);
        channel = NULL;
    }
    ar_sys_close(fd);
    *found = channel;
    /* A peer that is stopped has yet to read our earlier offers. */
    if (error == EAGAIN || error == ETOOMANYREFS)
        return AR_ROUTE_PENDING;
    return channel ? AR_ROUTE_READY : AR_ROUTE_ABSENT;
}

bool ar_channel_accept(struct ar_peer *peer, const struct ar_message *offer, int fd)
{
    struct ar_channel_memory *memory = peer->is_self ? (void *)(uintptr_t)offer->offer.address
                                                     : ar_memfd_map(fd, sizeof(*memory), true);

    if (!memory) {
        ar_explain("cannot map shared memory for traffic with process %d: %s", peer->pid,
                   fd < 0 ? "this process is out of descriptors" : strerror(errno));
        return false;
    }
    /* The engine may have been merged into another since the peer looked. */
    struct ar_engine *engine = ar_engine_enter_id(offer->offer.your_engine);
    if (!engine)
        engine = ar_engine_enter_number(offer->offer.number);

    struct ar_channel *channel =
        engine ? open_channel(engine, peer, memory, 1, offer->offer.my_engine) : NULL;
    if (channel) {
        ar_full_fence();
        ar_channel_drain(channel);
    } else {
        memory->sides[1].closed = true;
        ar_channel_ring(&(struct ar_channel){.peer = peer, .theirs = &memory->sides[0]}, false);
        ar_channel_memory_release(memory, peer);
    }
    if (engine)
        ar_engine_leave(engine);
    return true;
}

static bool leads_to(const struct ar_channel *channel, uint32_t number)
{
    const struct ar_number_record *record = ar_peer_record(channel->peer, number);

    return ar_load_acquire(&record->number) == number &&
           ar_load_relaxed(&record->engine_id) == channel->remote_engine &&
           !ar_peer_has_died(channel->peer) && !ar_load_relaxed(&channel->theirs->closed);
}

static enum ar_route route_to_peer(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                                   struct ar_channel **found)
{
    const struct ar_switchboard *board = ar_switchboard_of(engine);

    if (!peer->ready)
        return AR_ROUTE_PENDING;
    const struct ar_number_record *record = ar_peer_record(peer, number);
    if (record->number != number)
        return AR_ROUTE_ABSENT;
    for (uint32_t bit = 0; board && bit < ar_min(board->next_bit, AR_BELL_BITS); bit++) {
        ar_list_for_each(struct ar_channel, channel, &board->channels[bit], bit_node) {
            if (channel->peer->instance == peer->instance && leads_to(channel, number)) {
                *found = channel;
                return AR_ROUTE_READY;
            }
        }
    }
    return offer_channel(engine, peer, number, record->engine_id, found);
}

enum ar_route ar_channel_route(struct ar_engine *engine, uint32_t number, struct ar_channel **found)
{
    const uint32_t place = ar_number_block(number) % AR_ROUTE_CACHE;

    *found = ar_switchboard_of(engine) ? ar_switchboard_of(engine)->recent[place] : NULL;
    if (*found && leads_to(*found, number))
        return AR_ROUTE_READY;

    struct ar_peer *peer = ar_peer_find(ar_number_block(number));
    if (!peer)
        return AR_ROUTE_ABSENT;
    const enum ar_route route = route_to_peer(engine, peer, number, found);
    ar_peer_release(peer);
    if (route == AR_ROUTE_READY)
        ar_switchboard_of(engine)->recent[place] = *found;
    return route;
}

void ar_channel_close(struct ar_channel *channel)
{
    struct ar_switchboard *board = ar_switchboard_of(ar_channel_engine(channel));
    struct ar_channel **recent = &board->recent[channel->peer->block % AR_ROUTE_CACHE];

    if (channel->watched)
        ar_channel_drop_watch(channel);
    if (*recent == channel)
        *recent = NULL;
    ar_list_remove(&channel->bit_node);
    ar_timer_cancel(&channel->unpark);
    ar_list_for_each(struct ar_connection, connection, &channel->connections, channel_node)
        ar_connection_lose_channel(connection);
    ar_views_free(channel);
    channel->mine->closed = true;
    ar_channel_ring(channel, false);
    channel->engine = NULL;
    ar_registry_remove(channel);
}

bool ar_channel_is_with(const struct ar_channel *channel, const void *peer)
{
    return channel->peer == peer;
}

void ar_channels_close_peer(const struct ar_peer *peer)
{
    struct ar_channel *channel;

    for (uint64_t after = 0; (channel = ar_registry_find(after, ar_channel_is_with, peer));) {
        struct ar_engine *engine = ar_channel_enter(channel);

        if (engine) {
            /* What the peer sent or acknowledged before it ended still counts. */
            channel->severed = !channel->theirs->closed && !ar_peer_has_died(peer);
            channel->theirs->closed = true;
            ar_channel_drain(channel);
            ar_engine_leave(engine);
        }
        after = channel->serial;
        ar_channel_release(channel);
    }
}

void ar_switchboard_dissolve(struct ar_engine *from, struct ar_engine *into)
{
    struct ar_switchboard *board = ar_switchboard_of(from);
    struct ar_switchboard *heir = into ? need_switchboard(into) : NULL;

    for (uint32_t bit = 0; bit < AR_BELL_BITS; bit++) {
        ar_list_for_each(struct ar_channel, channel, &board->channels[bit], bit_node) {
            if (!heir) {
                ar_channel_close(channel);
                continue;
            }
            ar_list_remove(&channel->bit_node);
            plug_in(channel, into);
            /* The peer may have rung the old bell. */
            ar_full_fence();
            ar_engine_ring(into, channel->bit);
        }
    }
    ar_stand_ins_move(&board->stand_ins, heir ? into : NULL);
    free(board);
}
