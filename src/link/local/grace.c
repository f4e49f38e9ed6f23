#include "link/local/grace.h"

#include "base/tuning.h"
#include "link/local/local_qp.h"

static bool could_be_taken(const struct ar_ring_pair *pair, const struct ar_header *header)
{
    if ((header->flags & AR_RECORD_RELIABLE) || header->opcode == IBV_WR_RDMA_WRITE)
        return true;

    const struct ar_qp *qp = ar_qp_find(ar_ring_pair_engine(pair), header->dest_qpn);
    return qp && qp->target->rq && ar_rq_available(qp->target->rq);
}

static bool holds_up_others(const struct ar_ring_pair *pair, uint32_t qpn)
{
    struct ar_header header;

    for (struct ar_consumer ring = pair->requests_in;
         ar_ring_pair_look_ahead(pair, &ring, &header);)
        if (header.dest_qpn != qpn && could_be_taken(pair, &header))
            return true;
    return false;
}

bool ar_grace_lasts(struct ar_local_qp *local_qp, const struct ar_ring_pair *pair)
{
    struct ar_grace *grace = &local_qp->grace;

    if (!local_qp->flowing)
        return false;

    const uint64_t now_ns = ar_now_ns();
    const uint64_t gap_ns = now_ns - grace->checked_ns;
    if (grace->messages) {
        const uint64_t earned_ns =
            gap_ns > AR_GRACE_REST_NS ? AR_NEVER : grace->messages * AR_GRACE_PER_MESSAGE_NS;

        grace->used_ns -= ar_min(grace->used_ns, earned_ns);
        grace->messages = 0;
        grace->since_ns = now_ns;
    } else {
        grace->used_ns = ar_min(grace->used_ns + gap_ns, AR_UNRELIABLE_GRACE_NS);
    }
    grace->checked_ns = now_ns;
    local_qp->flowing = grace->used_ns < AR_UNRELIABLE_GRACE_NS &&
                        (!pair || now_ns - grace->since_ns < AR_RELIABLE_GRACE_NS ||
                         !holds_up_others(pair, local_qp->qp->number));
    return local_qp->flowing;
}

static struct ar_local_qp *if_unreliable(const struct ar_qp *qp)
{
    return ar_qp_is_reliable(qp) ? NULL : ar_local_qp_of(qp);
}

void ar_grace_grant(const struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = if_unreliable(qp);

    if (local_qp && !local_qp->flowing)
        ar_local_qp_note_receive(local_qp);
}

bool ar_grace_is_in_use(const struct ar_qp *qp)
{
    const struct ar_local_qp *local_qp = if_unreliable(qp);

    return local_qp && local_qp->flowing && !local_qp->grace.messages;
}

void ar_grace_withdraw(const struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = if_unreliable(qp);

    if (local_qp)
        local_qp->flowing = false;
}
