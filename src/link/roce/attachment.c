#include "link/roce/attachment.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

/* A timer that fires too early just sets itself again, which is cheaper than moving it. */
static void set_timer(struct ar_attachment *attachment)
{
    const uint64_t deadline_ns = ar_transport_deadline(&attachment->transport);
    struct ar_timer *timer = &attachment->timer;

    if (deadline_ns != AR_NEVER && (!ar_timer_pending(timer) || deadline_ns < timer->deadline_ns))
        ar_timer_set(ar_qp_engine(attachment->transport.qp), timer, deadline_ns);
}

static void release(struct ar_attachment *attachment)
{
    attachment->held = false;
    if (attachment->transport.qp)
        set_timer(attachment);
    else
        free(attachment);
}

static void fire(struct ar_timer *timer)
{
    struct ar_attachment *attachment = ar_container_of(timer, struct ar_attachment, timer);

    attachment->held = true;
    ar_transport_tick(&attachment->transport, ar_now_ns());
    release(attachment);
}

int ar_attachment_create(struct ar_qp *qp, struct ar_carrier *carrier)
{
    struct ar_attachment *attachment = calloc(1, sizeof(*attachment));

    if (!attachment)
        return ar_refuse(ENOMEM, "QP %#x: no memory for its transport", qp->number);
    ar_transport_open(&attachment->transport, qp, carrier);
    ar_list_init(&attachment->timer.node);
    attachment->timer.fire = fire;
    qp->link_state[AR_LINK_ROCE] = attachment;
    return 0;
}

void ar_attachment_destroy(struct ar_qp *qp)
{
    struct ar_attachment *attachment = ar_attachment_of(qp);

    qp->link_state[AR_LINK_ROCE] = NULL;
    ar_timer_cancel(&attachment->timer);
    ar_transport_close(&attachment->transport);
    if (!attachment->held)
        free(attachment);
}

void ar_attachment_flush(struct ar_qp *qp)
{
    struct ar_attachment *attachment = ar_attachment_of(qp);

    if (!attachment)
        return;
    ar_transport_flush(&attachment->transport);
    set_timer(attachment);
}

bool ar_attachment_receive(struct ar_attachment *attachment, const struct ar_inbound *packets,
                           size_t count, bool may_hold)
{
    struct ar_transport *transport = &attachment->transport;
    const uint64_t now_ns = ar_now_ns();

    attachment->held = true;
    for (size_t at = 0; at < count && transport->qp;) {
        const size_t diverted =
            transport->qp->type == IBV_QPT_XRC_RECV
                ? ar_relay_divert(transport, &attachment->relay, packets + at, count - at)
                : 0;

        if (!diverted)
            ar_transport_receive(transport, &packets[at], now_ns);
        at += diverted ?: 1;
    }

    const bool holds_ack = ar_transport_settle(transport, may_hold, now_ns);
    release(attachment);
    return holds_ack;
}
