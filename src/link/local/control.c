#include "link/local/control.h"

#include <stdlib.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "core/memory/region.h"
#include "link/local/bell.h"
#include "link/local/channel_fds.h"
#include "link/local/meeting.h"
#include "link/local/pair_life.h"
#include "link/local/pair_table.h"
#include "link/local/remote_mrs.h"
#include "link/local/ring_area.h"
#include "link/local/serve.h"
#include "link/local/spool_reader.h"
#include "link/local/state.h"
#include "link/local/turn.h"
#include "link/local/xrc_holder.h"
#include "link/local/xrc_owner.h"

/* With a reference. NULL and errno on failure. */
static struct ar_ring_area *area_of(struct ar_peer *peer, const struct ar_message *offer, int fd)
{
    struct ar_ring_area *area =
        peer->is_self ? (void *)(uintptr_t)offer->offer.area : peer->their_area;
    const bool is_new = !peer->is_self && offer->offer.slots;

    errno = EPROTO;
    if (is_new)
        return offer->offer.slot < offer->offer.slots && offer->offer.slots <= AR_MOST_AREA_SLOTS
                   ? ar_ring_area_map(fd, offer->offer.slots)
                   : NULL;
    if (!area)
        return NULL;
    (void)ar_load_acquire(&ar_local_link_of(peer->device)->own_offers);
    area->references++;
    if (offer->offer.slot < area->slots)
        return area;
    area->references--;
    return NULL;
}

/* False without memory. */
static bool take_slot(struct ar_peer *peer, const struct ar_message *offer,
                      struct ar_ring_area *area)
{
    /* The engine may have been merged into another since the peer looked. */
    struct ar_engine *engine = ar_engine_enter_id(peer->device, offer->offer.your_engine);
    if (!engine)
        engine = ar_engine_enter_number(peer->device, offer->offer.number);

    struct ar_ring_pair *pair =
        engine ? ar_ring_pair_open(engine, peer, area, offer->offer.slot, 1, offer->offer.my_engine)
               : NULL;
    if (pair) {
        ar_full_fence();
        ar_ring_pair_drain(pair);
    } else if (!engine) {
        struct ar_ring_pair_memory *memory = ar_ring_area_slot(area, offer->offer.slot);

        memory->sides[1].closed = true;
        ar_ring_pair_signal(&(struct ar_ring_pair){.peer = peer, .theirs = &memory->sides[0]},
                            false);
        ar_ring_area_leave(area, memory);
    }
    if (engine)
        ar_engine_leave(engine);
    return pair || !engine;
}

enum ar_bus_verdict ar_ring_pair_accept(struct ar_peer *peer, const struct ar_message *offer,
                                        int fd)
{
    struct ar_ring_area *area = area_of(peer, offer, fd);

    if (!area)
        return ar_peer_cannot_map(peer, errno);
    if (!take_slot(peer, offer, area)) {
        ar_ring_area_release(area);
        return ar_peer_cannot_map(peer, ENOMEM);
    }
    ar_ring_area_release(peer->is_self ? area : peer->their_area);
    peer->their_area = !peer->is_self && offer->offer.slot + 1U < area->slots ? area : NULL;
    if (!peer->their_area)
        ar_ring_area_release(area);
    return AR_BUS_TAKEN;
}

static void close_pair(struct ar_ring_pair *pair)
{
    /* What the peer sent or acknowledged before it ended still counts. */
    pair->lost_contact = !pair->theirs->closed && !ar_peer_has_died(pair->peer);
    pair->theirs->closed = true;
    ar_ring_pair_drain(pair);
}

void ar_ring_pairs_close_peer(struct ar_peer *peer)
{
    ar_pair_table_visit(peer, close_pair);
    ar_ring_area_release(peer->their_area);
    peer->their_area = NULL;
    pthread_mutex_lock(&peer->offer_lock);
    ar_ring_area_release(peer->own_area);
    peer->own_area = NULL;
    pthread_mutex_unlock(&peer->offer_lock);
}

/* False if the key has changed since `region` was read. */
static bool record_lending(struct ar_peer *peer, const struct ar_mkey *region, bool granted)
{
    ar_keys_lock();
    const bool current =
        ar_key_record(&peer->device->key_view, region->key)->version == region->version;
    if (current && granted) {
        ar_region_of_key(peer->device, region->key)->granted = true;
    } else if (current) {
        /* Private memory stays private, so nobody need ask again. */
        ar_key_change_flags(peer->device, region->key, AR_KEY_MAPPABLE, 0);
    }
    ar_keys_unlock();
    return current;
}

/* Sends the next piece of a region that the peer wants to map, if that memory is shared. */
static bool lend_pages(struct ar_peer *peer, struct ar_message *message)
{
    struct ar_message reply = {.type = AR_MESSAGE_PAGES, .pages = message->pages};
    struct ar_mkey region;
    int fd;

    if (!ar_key_read_own(peer->device, message->pages.key, &region) ||
        region.version != message->pages.version ||
        (region.flags & (AR_KEY_MAPPABLE | AR_KEY_REMAPPED)) != AR_KEY_MAPPABLE)
        return true;
    if (!ar_turn_is_open(peer))
        return false;
    ar_local_link_of(peer->device)->lending = true;
    const bool found =
        ar_share_find(peer->device, &region, message->pages.piece.va, &reply.pages.piece, &fd);
    if (found)
        ar_peer_count_as_borrower(peer);

    const bool waits = record_lending(peer, &region, found) && found &&
                       ar_peer_lend(peer, &reply, (const int[]){fd, -1}) == EAGAIN;
    ar_sys_close(fd);
    ar_local_link_of(peer->device)->lending = false;
    return !waits;
}

/* An answer only makes things faster, so one that cannot be given or kept is left out. */
static void answer_in_turn(struct ar_peer *peer, struct ar_message *question, ar_errand *answer)
{
    if (!answer(peer, question))
        ar_errand_add(peer, answer, question);
}

static enum ar_bus_verdict handle_message(struct ar_peer *peer, struct ar_message *message,
                                          const int *fds)
{
    switch (message->type) {
    case AR_MESSAGE_MEET:
        return ar_peer_take_meet(peer);
    case AR_MESSAGE_HELLO:
        return ar_peer_take_hello(peer, message, fds);
    case AR_MESSAGE_TAKEN:
        ar_turn_take_answer(peer, message->taken, false);
        break;
    case AR_MESSAGE_CALL:
        ar_xrc_serve_holder(peer->device, &message->call);
        break;
    case AR_MESSAGE_OFFER:
        return peer->ready ? ar_ring_pair_accept(peer, message, fds[0]) : AR_BUS_INVALID;
    case AR_MESSAGE_ASK:
        if (peer->ready)
            answer_in_turn(peer, message, lend_pages);
        break;
    case AR_MESSAGE_PAGES:
        ar_remote_mrs_take_pages(peer, message, fds[0]);
        break;
    case AR_MESSAGE_ASK_CHANNEL:
        if (peer->ready)
            answer_in_turn(peer, message, ar_channel_fd_lend);
        break;
    case AR_MESSAGE_CHANNEL:
        ar_channel_fd_take(peer, message, fds[0]);
        break;
    case AR_MESSAGE_SPOOL:
        return ar_spool_accept(peer, message, fds[0]);
    case AR_MESSAGE_LETTERS_DONE:
        peer->letters_done = message->letters_done;
        break;
    case AR_MESSAGE_XRC_NEWS:
        ar_xrc_take_news(peer->device, &message->call);
        break;
    default:
        break;
    }
    return AR_BUS_TAKEN;
}

static struct ar_device *device_of(const struct ar_bus_service *service)
{
    return ar_container_of(service, struct ar_local_link, service)->device;
}

enum ar_bus_verdict ar_local_receive(struct ar_bus_connection *connection, void *data, size_t size,
                                     const int fds[AR_MAX_ATTACHED])
{
    struct ar_message message = {0};

    memcpy(&message, data, ar_min(size, sizeof(message)));

    struct ar_peer *peer = ar_peer_accept(device_of(connection->service), connection, message.type);
    if (!peer)
        return AR_BUS_LATER;

    const enum ar_bus_verdict verdict =
        message.type == AR_MESSAGE_LETTER && size > sizeof(message)
            ? ar_spool_accept_letter(peer, &message, (char *)data + sizeof(message),
                                     size - sizeof(message))
            : handle_message(peer, &message, fds);
    if (verdict == AR_BUS_TAKEN)
        ar_turn_count_arrival(peer, &message, fds);
    if (peer->ready)
        ar_remote_mrs_drop_withdrawn(peer);
    return verdict;
}

void ar_local_answer(const struct ar_bus_call *call, void *data, size_t size)
{
    struct ar_message *message = data;

    if (size != sizeof(*message) || message->type != AR_MESSAGE_CALL)
        return;
    ar_xrc_serve_holder(device_of(call->service), &message->call);
    message->type = AR_MESSAGE_REPLY;
    ar_bus_answer(call, &message->header, size, -1);
}

void ar_local_hung_up(struct ar_bus_connection *connection)
{
    struct ar_peer *peer = ar_peer_mark_hung_up(device_of(connection->service), connection);

    if (!peer) {
        ar_bus_release(connection);
        return;
    }
    ar_ring_pairs_close_peer(peer);
    ar_errands_finish(peer);
    ar_xrc_lose_holder(peer);
    ar_xrc_lose_owner(peer);
    ar_peer_release(peer);
}
