#include "probe/layers/posted.h"

#include "probe/chaos/dice.h"
#include "probe/chaos/requests.h"
#include "probe/strict/findings.h"
#include "probe/strict/hold.h"
#include "probe/strict/requests.h"

/* The verb that this thread is in. */
static AR_THREAD_LOCAL struct {
    const struct ar_qp *qp;
    struct ar_stack *stack;
} posting;

void ar_probe_note_posted(struct ar_probed_qp *probed)
{
    const struct ar_sq *sq = &probed->qp->sq;

    /* Core has dealt with those that never come to a link. */
    if (ar_position_before(probed->unnoted, sq->next))
        probed->unnoted = sq->next;
    for (; probed->unnoted != sq->posted; probed->unnoted++) {
        *ar_probed_request_at(probed, probed->unnoted) =
            (struct ar_probed_request){.stack = posting.qp == probed->qp ? posting.stack : NULL};
        if (sq->notices & AR_SQ_INTERNAL)
            continue;
        if (ar_strict_is_on())
            ar_strict_note_request(probed, probed->unnoted);
        if (ar_chaos_is_on())
            ar_chaos_note_request(probed, probed->unnoted);
    }
}

void ar_probe_begin_post(const struct ar_qp *qp)
{
    posting.stack = ar_stack_here();
    posting.qp = qp;
}

void ar_probe_end_post(struct ar_qp *qp)
{
    struct ar_engine *engine = qp->type == IBV_QPT_XRC_RECV ? NULL : ar_engine_enter(&qp->member);
    struct ar_probed_qp *probed = engine ? ar_probed_qp_of(qp) : NULL;

    if (probed) {
        /* The link has not seen one that waits behind a fence, or for the QP to leave SQD. */
        ar_probe_note_posted(probed);
        ar_strict_hold_start_clock(probed);
    }
    if (engine)
        ar_engine_leave(engine);
    posting.qp = NULL;
}
