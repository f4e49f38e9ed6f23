#include "link/local/route.h"

#include "base/memfd.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/queue/responder.h"
#include "core/queue/sq.h"
#include "link/local/meeting.h"
#include "link/local/pair_life.h"
#include "link/local/ring_area.h"
#include "link/local/state.h"
#include "link/local/turn.h"

enum route {
    ROUTE_READY,
    ROUTE_PENDING, /* the peer exists, but takes no offer yet */
    ROUTE_SHORT,   /* this process lacks memory or a descriptor */
    ROUTE_ABSENT,
};

int ar_route_prepare(const struct ar_qp *qp)
{
    const struct ar_local_link *link = ar_local_link_of(qp->device);

    if (qp->type == IBV_QPT_UD || ar_qp_is_shadow(qp))
        return 0;
    /* The exchange of HELLOs takes a while, so start it before the first request. */
    ar_peer_release(ar_peer_find(qp->device, ar_number_block(qp->attr.dest_qp_num)));
    ar_ring_pair_promise(ar_qp_engine(qp));

    /* Shared memory is mapped later, when no call could fail for it. This is the least of it. */
    const size_t peers = link->unmet_peers;
    const size_t bytes = peers * (ar_directory_bytes(0) + sizeof(struct ar_doorbell)) +
                         ar_max(peers, link->promised_pairs) * sizeof(struct ar_ring_pair_memory);
    if (!bytes || ar_has_address_space(bytes))
        return 0;
    return ar_refuse_for(ENOMEM, "QP %#x cannot go to RTR, as its traffic needs shared memory",
                         qp->number);
}

/* Returns 0 or an errno value. `fd` is that of a new area, or -1. */
static int send_offer(const struct ar_ring_pair *pair, uint32_t number, uint32_t slot, int fd)
{
    struct ar_peer *peer = pair->peer;
    struct ar_message offer = {.type = AR_MESSAGE_OFFER,
                               .offer = {.number = number,
                                         .your_engine = pair->remote_engine,
                                         .my_engine = ar_ring_pair_engine(pair)->id,
                                         .slot = (uint16_t)slot,
                                         .slots = fd < 0 ? 0 : (uint16_t)pair->area->slots}};

    if (!peer->is_self)
        return fd < 0 ? ar_peer_send_at_once(peer, &offer, sizeof(offer), NULL)
                      : ar_peer_lend(peer, &offer, (const int[]){fd, -1});
    /* Both ends use one mapping, which ThreadSanitizer can follow. */
    offer.offer.area = (uintptr_t)pair->area;
    pair->area->references++;
    ar_local_link_of(peer->device)->own_offers++;
    if (ar_peer_send(peer, &offer))
        return 0;
    pair->area->references--;
    return ENOMEM;
}

/* Under the peer's lock of offers. Returns 0 or an errno value. */
static int offer_slot(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                      uint32_t remote_engine, struct ar_ring_pair **pair)
{
    const uint32_t wanted = ar_min(1 + peer->pair_count / AR_AREA_SHARE, AR_MOST_AREA_SLOTS);
    struct ar_ring_area *area = peer->own_area;
    int fd = -1;

    if (peer->hung_up)
        return EPIPE;
    if (!area && !ar_turn_is_open(peer))
        return EAGAIN;
    if (!area)
        area = ar_ring_area_create(
            peer,
            ar_has_address_space((size_t)wanted * sizeof(struct ar_ring_pair_memory)) ? wanted : 1,
            &fd);

    const uint32_t slot = area ? area->used++ : 0;
    *pair = area ? ar_ring_pair_open(engine, peer, area, slot, 0, remote_engine) : NULL;

    const int error = *pair ? send_offer(*pair, number, slot, fd) : errno ?: ENOMEM;
    /* The peer does not know an area whose first offer failed. */
    peer->own_area = area && area->used < area->slots && !(error && fd >= 0) ? area : NULL;
    if (!peer->own_area)
        ar_ring_area_release(area);
    ar_peer_close_memfd(peer, fd);
    return error;
}

static enum route offer_pair(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                             uint32_t remote_engine, struct ar_ring_pair **found)
{
    struct ar_ring_pair *pair = NULL;

    pthread_mutex_lock(&peer->offer_lock);
    int error = offer_slot(engine, peer, number, remote_engine, &pair);
    pthread_mutex_unlock(&peer->offer_lock);
    /* A hang-up that came before the ring pair was registered has missed it. */
    if (peer->hung_up)
        error = EPIPE;
    if (error && pair)
        ar_ring_pair_close(pair);
    *found = pair;
    if (!error || error == EPIPE)
        return error ? ROUTE_ABSENT : ROUTE_READY;
    if (error != EAGAIN)
        ar_peer_explain_shortage(peer, error);
    return error == EAGAIN && !ar_turn_is_open(peer) ? ROUTE_PENDING : ROUTE_SHORT;
}

static bool leads_to(const struct ar_ring_pair *pair, uint32_t number)
{
    const struct ar_number_record *record = ar_peer_record(pair->peer, number);

    return ar_load_acquire(&record->number) == number &&
           ar_load_relaxed(&record->engine_id) == pair->remote_engine &&
           !ar_peer_has_died(pair->peer) && !ar_load_relaxed(&pair->theirs->closed);
}

static enum route route_to_peer(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                                struct ar_ring_pair **found)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    if (!peer->ready)
        return ROUTE_PENDING;
    const struct ar_number_record *record = ar_peer_record(peer, number);
    if (record->number != number)
        return ROUTE_ABSENT;

    const uint32_t remote_engine = record->engine_id;
    if (poll_set) {
        ar_list_for_each(struct ar_ring_pair, pair,
                         &poll_set->pairs[ar_ring_pair_bit(peer, remote_engine)], bit_node) {
            if (pair->peer->instance == peer->instance && leads_to(pair, number)) {
                *found = pair;
                return ROUTE_READY;
            }
        }
    }
    return offer_pair(engine, peer, number, remote_engine, found);
}

/* Sets `peer`, with a reference, if it had to ask. */
static enum route find_pair(struct ar_engine *engine, uint32_t number, struct ar_ring_pair **found,
                            struct ar_peer **peer)
{
    const uint32_t place = ar_number_block(number) % AR_ROUTE_CACHE;

    *found = ar_local_poll_set_of(engine) ? ar_local_poll_set_of(engine)->recent[place] : NULL;
    if (*found && leads_to(*found, number))
        return ROUTE_READY;
    ar_peer_release(*peer);
    if (!(*peer = ar_peer_find(engine->device, ar_number_block(number))))
        return errno == ENOMEM ? ROUTE_SHORT : ROUTE_ABSENT;

    const enum route route = route_to_peer(engine, *peer, number, found);
    /* A ring pair clears only the place of its own peer's block as it closes. */
    if (route == ROUTE_READY && (*found)->peer->block % AR_ROUTE_CACHE == place)
        ar_local_poll_set_of(engine)->recent[place] = *found;
    return route;
}

static uint8_t record_flags_of(const struct ar_qp *qp)
{
    if (!ar_qp_is_reliable(qp))
        return qp->type == IBV_QPT_UD ? AR_RECORD_ADDRESSED : 0;
    return AR_RECORD_RELIABLE | (qp->type == IBV_QPT_XRC_SEND ? AR_RECORD_ADDRESSED : 0) |
           (qp->attr.rnr_retry == AR_RNR_RETRY_FOREVER ? AR_RECORD_RNR_FOREVER : 0);
}

static enum ar_routed follow_route(struct ar_local_qp *local_qp, uint32_t target,
                                   struct ar_peer **peer)
{
    struct ar_qp *qp = local_qp->qp;
    struct ar_ring_pair *pair;
    const uint32_t changes = ar_load_relaxed(&ar_process.region_index.changes);
    enum route route = find_pair(ar_qp_engine(qp), target, &pair, peer);

    /* It is for the receive QP to refuse a request for an SRQ that does not exist. */
    if (route == ROUTE_ABSENT && qp->type == IBV_QPT_XRC_SEND)
        route = find_pair(ar_qp_engine(qp), qp->attr.dest_qp_num, &pair, peer);
    /* A QP number counts only on the port that is addressed. A datagram's receiver checks that. */
    if (route == ROUTE_READY && qp->type != IBV_QPT_UD &&
        ar_directory_disowns(pair->peer->directory, &qp->address))
        route = ROUTE_ABSENT;
    /* Requests stay in order only within one ring pair. */
    if ((route != ROUTE_READY || pair != local_qp->pair) && !ar_sq_is_caught_up(&qp->sq))
        return AR_ROUTED_WAIT;
    /* A new ring pair's memory may lie where the request's own buffer was freed: check it again. */
    if (ar_unlikely(changes != ar_load_relaxed(&ar_process.region_index.changes))) {
        ar_local_qp_pause(local_qp, 1);
        return AR_ROUTED_WAIT;
    }
    if (route == ROUTE_PENDING || route == ROUTE_SHORT) {
        if (!ar_qp_is_reliable(qp))
            return AR_ROUTED_SPOOL;
        if (route == ROUTE_PENDING)
            ar_local_qp_await_turn(local_qp, *peer);
        else
            ar_local_qp_await_peer(local_qp);
        return AR_ROUTED_WAIT;
    }
    local_qp->awaited_since_ns = 0;
    if (route == ROUTE_ABSENT) {
        if (!ar_qp_is_reliable(qp))
            return AR_ROUTED_DROP;
        ar_local_qp_retry_absent(local_qp);
        return AR_ROUTED_WAIT;
    }
    local_qp->target = target;
    if (pair != local_qp->pair) {
        ar_local_qp_unbind(local_qp);
        local_qp->pair = pair;
        local_qp->flags = record_flags_of(qp) | AR_RECORD_RESUME;
        local_qp->last_end = local_qp->message_end = pair->requests_out.head;
        ar_list_append(&pair->qps, &local_qp->pair_node);
    }
    return AR_ROUTED_READY;
}

enum ar_routed ar_local_qp_route(struct ar_local_qp *local_qp, uint32_t target)
{
    struct ar_peer *peer = NULL;
    const enum ar_routed routed = follow_route(local_qp, target, &peer);

    ar_peer_release(peer);
    return routed;
}
