#include "link/local/control.h"

#include "base/memfd.h"
#include "link/local/bell.h"
#include "link/local/handles.h"
#include "link/local/lending.h"
#include "link/local/pair_life.h"
#include "link/local/pair_table.h"
#include "link/local/remote_mrs.h"
#include "link/local/serve.h"
#include "link/local/state.h"

bool ar_ring_pair_accept(struct ar_peer *peer, const struct ar_message *offer, int fd)
{
    struct ar_ring_pair_memory *memory = peer->is_self ? (void *)(uintptr_t)offer->offer.address
                                                       : ar_memfd_map(fd, sizeof(*memory), true);

    if (!memory) {
        ar_explain("cannot map shared memory for traffic with process %d: %s", peer->pid,
                   fd < 0 ? "this process is out of descriptors" : strerror(errno));
        return false;
    }
    /* The engine may have been merged into another since the peer looked. */
    struct ar_engine *engine = ar_engine_enter_id(peer->device, offer->offer.your_engine);
    if (!engine)
        engine = ar_engine_enter_number(peer->device, offer->offer.number);

    struct ar_ring_pair *pair =
        engine ? ar_ring_pair_open(engine, peer, memory, 1, offer->offer.my_engine) : NULL;
    if (pair) {
        ar_full_fence();
        ar_ring_pair_drain(pair);
    } else {
        memory->sides[1].closed = true;
        ar_ring_pair_ring_bell(&(struct ar_ring_pair){.peer = peer, .theirs = &memory->sides[0]},
                               false);
        ar_ring_pair_memory_release(memory, peer);
    }
    if (engine)
        ar_engine_leave(engine);
    return true;
}

void ar_ring_pairs_close_peer(const struct ar_peer *peer)
{
    struct ar_ring_pair *pair;

    for (uint64_t after = 0;
         (pair = ar_pair_table_find(peer->device, after, ar_ring_pair_is_with, peer));) {
        struct ar_engine *engine = ar_ring_pair_enter(pair);

        if (engine) {
            /* What the peer sent or acknowledged before it ended still counts. */
            pair->severed = !pair->theirs->closed && !ar_peer_has_died(peer);
            pair->theirs->closed = true;
            ar_ring_pair_drain(pair);
            ar_engine_leave(engine);
        }
        after = pair->serial;
        ar_ring_pair_release(pair);
    }
}

static bool handle_message(struct ar_peer *peer, struct ar_message *message, const int *fds)
{
    switch (message->type) {
    case AR_MESSAGE_HELLO:
        return ar_peer_take_hello(peer, message, fds);
    case AR_MESSAGE_CALL:
        ar_handles_serve(peer->device, &message->call);
        message->type = AR_MESSAGE_REPLY;
        ar_peer_send(peer, message, -1);
        return true;
    case AR_MESSAGE_OFFER:
        return peer->ready && ar_ring_pair_accept(peer, message, fds[0]);
    case AR_MESSAGE_ASK:
        if (peer->ready)
            ar_lending_answer(peer, message);
        return peer->ready;
    case AR_MESSAGE_PAGES:
        ar_remote_mrs_take_pages(peer, message, fds[0]);
        return true;
    default:
        return true;
    }
}

bool ar_local_receive(struct ar_bus_connection *connection, void *data, size_t size,
                      const int fds[AR_MAX_ATTACHED])
{
    struct ar_device *device =
        ar_container_of(connection->service, struct ar_local_link, service)->device;
    struct ar_peer *peer = connection->owner ?: ar_peer_accept(device, connection);
    struct ar_message message = {0};

    memcpy(&message, data, ar_min(size, sizeof(message)));
    if (!peer || size == sizeof(message.header) || !handle_message(peer, &message, fds))
        return false;
    if (peer->ready)
        ar_remote_mrs_drop_withdrawn(peer);
    return true;
}

void ar_local_hung_up(struct ar_bus_connection *connection)
{
    struct ar_peer *peer = connection->owner;

    ar_peer_mark_hung_up(peer);
    ar_ring_pairs_close_peer(peer);
    ar_handles_close_peer(peer);
    ar_peer_release(peer);
}
