#include "proxy/client/echoes.h"

#include "base/tuning.h"

/* An echo may be lost like a packet, so it is repeated, with a gap that doubles. */
#define LEAST_GAP_NS (10 * AR_MS)
#define LONGEST_GAP_NS AR_SECOND

static const struct ar_address nowhere;

static bool should_ask(struct ar_proxy_echo_peer *peer, uint64_t now_ns)
{
    const uint64_t gap_ns = ar_max(peer->asked_ns - peer->first_asked_ns, LEAST_GAP_NS);

    if (peer->returned_ns == peer->asked_ns)
        peer->first_asked_ns = now_ns;
    else if (now_ns < peer->asked_ns + ar_min(gap_ns, LONGEST_GAP_NS))
        return false;
    peer->asked_ns = now_ns;
    return true;
}

bool ar_proxy_echoes_confirm(struct ar_proxy_echoes *echoes, uint32_t index, uint64_t sent_ns,
                             uint64_t now_ns, uint64_t *lost_ns)
{
    struct ar_proxy_echo_peer *peer = &echoes->peers[index];

    pthread_mutex_lock(&echoes->lock);
    const uint32_t losses = echoes->outbound->losses;
    if (losses != peer->losses_seen)
        peer->lost_ns = now_ns;
    peer->losses_seen = losses;
    *lost_ns = peer->lost_ns;

    const bool is_confirmed = peer->returned_ns >= sent_ns;
    const bool asks = !is_confirmed && should_ask(peer, now_ns);
    pthread_mutex_unlock(&echoes->lock);

    if (asks)
        ar_proxy_notify(echoes->outbound, AR_PROXY_ECHO, &nowhere,
                        &(struct ar_proxy_notice){.index = index, .stamp = now_ns});
    return is_confirmed;
}

void ar_proxy_echoes_take(struct ar_proxy_echoes *echoes, enum ar_proxy_record_kind kind,
                          const struct ar_proxy_notice *notice, uint64_t now_ns)
{
    struct ar_proxy_echo_peer *peer = &echoes->peers[notice->index % AR_PROXY_INDEXES];
    struct ar_proxy_notice reply = *notice;

    pthread_mutex_lock(&echoes->lock);
    if (kind == AR_PROXY_ECHO) {
        const uint32_t losses = echoes->outbound->losses;

        reply.has_lost = losses != peer->losses_told;
        peer->losses_told = losses;
    } else if (notice->stamp <= peer->asked_ns) {
        peer->returned_ns = ar_max(peer->returned_ns, notice->stamp);
        /* A proxy that was held up has only just sent our packets, and no far host could answer
         * yet. */
        if (notice->has_lost || (notice->index == AR_PROXY_WIRE_INDEX &&
                                 now_ns > notice->stamp + AR_LEAST_TIMEOUT_NS / 2))
            peer->lost_ns = now_ns;
    }
    pthread_mutex_unlock(&echoes->lock);
    if (kind == AR_PROXY_ECHO)
        ar_proxy_notify(echoes->outbound, AR_PROXY_ECHO_REPLY, &nowhere, &reply);
}
