#include "link/local/route.h"

#include "base/memfd.h"
#include "base/sys.h"
#include "core/queue/responder.h"
#include "core/queue/sq.h"
#include "link/local/pair_life.h"

enum route {
    ROUTE_READY,
    ROUTE_PENDING, /* the peer exists, but its HELLO has not come yet */
    ROUTE_ABSENT,
};

/* Returns 0 or an errno value. */
static int send_offer(const struct ar_ring_pair *pair, uint32_t number, int fd)
{
    struct ar_message offer = {.type = AR_MESSAGE_OFFER,
                               .offer = {.number = number,
                                         .your_engine = pair->remote_engine,
                                         .my_engine = ar_ring_pair_engine(pair)->id}};

    if (pair->peer->is_self) {
        offer.offer.address = (uintptr_t)pair->memory;
        pair->memory->has_two_users = true;
        fd = -1;
    }
    if (ar_peer_send(pair->peer, &offer, fd))
        return 0;
    pair->memory->has_two_users = false;
    return errno;
}

static enum route offer_pair(struct ar_engine *engine, struct ar_peer *peer, uint32_t number,
                             uint32_t remote_engine, struct ar_ring_pair **found)
{
    const int fd = ar_memfd_create("anyrdma-ring-pair", sizeof(struct ar_ring_pair_memory));
    struct ar_ring_pair_memory *memory = fd < 0 ? NULL : ar_memfd_map(fd, sizeof(*memory), true);
    struct ar_ring_pair *pair =
        memory ? ar_ring_pair_open(engine, peer, memory, 0, remote_engine) : NULL;
    const int error = pair ? send_offer(pair, number, fd) : 0;

    if (!pair) {
        ar_explain("cannot make shared memory for traffic with process %d: %m", peer->pid);
        if (memory)
            munmap(memory, sizeof(*memory));
    } else if (error || peer->hung_up) {
        /* A hang-up that came before the ring pair was registered has missed it. */
        ar_ring_pair_close(pair);
        pair = NULL;
    }
    ar_sys_close(fd);
    *found = pair;
    /* A peer that is stopped has yet to read our earlier offers. */
    if (error == EAGAIN || error == ETOOMANYREFS)
        return ROUTE_PENDING;
    return pair ? ROUTE_READY : ROUTE_ABSENT;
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
    for (uint32_t bit = 0; poll_set && bit < ar_min(poll_set->next_bit, AR_BELL_BITS); bit++) {
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[bit], bit_node) {
            if (pair->peer->instance == peer->instance && leads_to(pair, number)) {
                *found = pair;
                return ROUTE_READY;
            }
        }
    }
    return offer_pair(engine, peer, number, record->engine_id, found);
}

static enum route find_pair(struct ar_engine *engine, uint32_t number, struct ar_ring_pair **found)
{
    const uint32_t place = ar_number_block(number) % AR_ROUTE_CACHE;

    *found = ar_local_poll_set_of(engine) ? ar_local_poll_set_of(engine)->recent[place] : NULL;
    if (*found && leads_to(*found, number))
        return ROUTE_READY;

    struct ar_peer *peer = ar_peer_find(engine->device, ar_number_block(number));
    if (!peer)
        return ROUTE_ABSENT;
    const enum route route = route_to_peer(engine, peer, number, found);
    ar_peer_release(peer);
    if (route == ROUTE_READY)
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

enum ar_routed ar_local_qp_route(struct ar_local_qp *local_qp, uint32_t target)
{
    struct ar_qp *qp = local_qp->qp;
    struct ar_ring_pair *pair;
    const uint32_t changes = ar_load_relaxed(&ar_process.region_index.changes);
    enum route route = find_pair(ar_qp_engine(qp), target, &pair);

    /* It is for the receive QP to refuse a request for an SRQ that does not exist. */
    if (route == ROUTE_ABSENT && qp->type == IBV_QPT_XRC_SEND)
        route = find_pair(ar_qp_engine(qp), qp->attr.dest_qp_num, &pair);
    /* Requests stay in order only within one ring pair. */
    if ((route != ROUTE_READY || pair != local_qp->pair) && !ar_sq_is_caught_up(&qp->sq))
        return AR_ROUTED_WAIT;
    /* A new ring pair's memory may lie where the request's own buffer was freed: check it again. */
    if (ar_unlikely(changes != ar_load_relaxed(&ar_process.region_index.changes))) {
        ar_local_qp_pause(local_qp, 1);
        return AR_ROUTED_WAIT;
    }
    if (route == ROUTE_PENDING) {
        if (!ar_qp_is_reliable(qp))
            return AR_ROUTED_SPOOL;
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
