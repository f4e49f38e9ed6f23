#include "probe/layers/observer.h"

#include "probe/chaos/dice.h"
#include "probe/chaos/messages.h"
#include "probe/chaos/relaxed.h"
#include "probe/strict/findings.h"
#include "probe/strict/freed.h"

static void *origin(void)
{
    return ar_strict_is_on() ? ar_stack_here() : NULL;
}

static void receive_opens(struct ar_qp *qp, uint32_t end, struct ar_buffer *buffer)
{
    uint64_t start = 0;

    for (uint32_t i = 0; i < qp->incoming.sge_count && start < end; i++) {
        if (qp->incoming.sges[i].length)
            ar_strict_check_key(qp->device, qp->incoming.sges[i].lkey, "an arriving message", NULL);
        start += qp->incoming.sges[i].length;
    }
    if (ar_chaos_is_on() && ar_probed_qp_of(qp))
        ar_chaos_divert_message(ar_probed_qp_of(qp), end, buffer);
}

static void rkey_is_used(const struct ar_qp *qp, uint32_t rkey, bool is_relaxed)
{
    struct ar_probed_qp *probed = ar_chaos_is_on() ? ar_probed_qp_of(qp) : NULL;

    ar_strict_check_key(qp->device, rkey, "a peer's request", NULL);
    /* What came earlier on the QP takes effect first. */
    if (probed)
        ar_chaos_land_messages(probed);
    if (probed && !is_relaxed)
        ar_chaos_land_writes(probed->qp);
}

const struct ar_observer ar_probe_observer = {.origin = origin,
                                              .receive_opens = receive_opens,
                                              .rkey_is_used = rkey_is_used,
                                              .defer_write = ar_chaos_defer_write,
                                              .land_writes = ar_chaos_land_writes};
