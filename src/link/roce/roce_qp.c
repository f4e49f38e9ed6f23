#include "link/roce/roce_qp.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "core/device/port.h"

/* A timer that fires too early just sets itself again, which is cheaper than moving it. */
static void set_timer(struct ar_roce_qp *roce_qp)
{
    const uint64_t deadline_ns = ar_transport_deadline(&roce_qp->transport);
    struct ar_timer *timer = &roce_qp->timer;

    if (deadline_ns != AR_NEVER && (!ar_timer_pending(timer) || deadline_ns < timer->deadline_ns))
        ar_timer_set(ar_qp_engine(roce_qp->transport.qp), timer, deadline_ns);
}

static void release(struct ar_roce_qp *roce_qp)
{
    roce_qp->held = false;
    if (roce_qp->transport.qp)
        set_timer(roce_qp);
    else
        free(roce_qp);
}

static void fire(struct ar_timer *timer)
{
    struct ar_roce_qp *roce_qp = ar_container_of(timer, struct ar_roce_qp, timer);

    roce_qp->held = true;
    ar_transport_tick(&roce_qp->transport, ar_now_ns());
    release(roce_qp);
}

static bool join_remote(struct ar_transport *transport)
{
    const struct ar_qp *qp = transport->qp;
    const struct ar_remote_key key = {qp->address.dgid, qp->address.sgid,
                                      ar_number_block(qp->attr.dest_qp_num),
                                      ar_number_block(qp->number)};

    return ar_share_join(&transport->share, &ar_roce_link_of(qp->device)->remotes, &key,
                         ar_port_is_this_host(qp->device, &key.gid), qp->number);
}

static void expect_packets(const struct ar_roce_qp *roce_qp, bool begins)
{
    struct ar_carrier *carrier = roce_qp->transport.outbox.carrier;
    const struct ar_remote *remote = roce_qp->transport.share.remote;

    /* Only a reliable QP on this host asks why it has no answer. */
    if (carrier->expect_qp)
        carrier->expect_qp(carrier, !remote || !remote->is_here, begins);
}

int ar_roce_qp_create(struct ar_qp *qp)
{
    struct ar_roce_qp *roce_qp = calloc(1, sizeof(*roce_qp));

    if (roce_qp)
        ar_transport_open(&roce_qp->transport, qp, ar_roce_link_of(qp->device)->carrier);
    if (!roce_qp ||
        (ar_qp_is_reliable(qp) && !ar_qp_is_shadow(qp) && !join_remote(&roce_qp->transport))) {
        free(roce_qp);
        return ar_refuse(ENOMEM, "QP %#x: no memory for its transport", qp->number);
    }
    expect_packets(roce_qp, true);
    roce_qp->timer.fire = fire;
    qp->link_state[AR_LINK_ROCE] = roce_qp;
    return 0;
}

void ar_roce_qp_destroy(struct ar_qp *qp)
{
    struct ar_roce_qp *roce_qp = ar_roce_qp_of(qp);

    qp->link_state[AR_LINK_ROCE] = NULL;
    ar_timer_cancel(&roce_qp->timer);
    expect_packets(roce_qp, false);
    ar_transport_close(&roce_qp->transport);
    if (!roce_qp->held)
        free(roce_qp);
}

void ar_roce_qp_end_burst(struct ar_qp *qp)
{
    struct ar_roce_qp *roce_qp = ar_roce_qp_of(qp);

    if (!roce_qp)
        return;
    ar_transport_end_burst(&roce_qp->transport);
    set_timer(roce_qp);
}

bool ar_roce_qp_receive(struct ar_roce_qp *roce_qp, const struct ar_inbound *packets, size_t count,
                        bool may_hold)
{
    struct ar_transport *transport = &roce_qp->transport;
    const uint64_t now_ns = ar_now_ns();

    roce_qp->held = true;
    for (size_t at = 0; at < count && transport->qp;) {
        const size_t diverted =
            transport->qp->type == IBV_QPT_XRC_RECV
                ? ar_relay_divert(transport, &roce_qp->relay, packets + at, count - at)
                : 0;

        if (!diverted)
            ar_transport_receive(transport, &packets[at], now_ns);
        at += diverted ?: 1;
    }

    const bool holds_ack = ar_transport_settle(transport, may_hold, now_ns);
    release(roce_qp);
    return holds_ack;
}
