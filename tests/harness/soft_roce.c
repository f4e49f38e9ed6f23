#include "soft_roce.h"

#include <fnmatch.h>

#include "harness.h"

/* As seen on Linux 6.1 with rdma-core 44. */
static const struct {
    const char *cases;
    const char *fault;
} faults[] = {
    {"atomics/misaligned*", "refuses a misaligned atomic when it is posted"},
    {"events/invalid_request*", "refuses a misaligned atomic when it is posted"},
    {"atomics/atomic_write*", "has no atomic write"},
    {"flush/*", "has no flush"},
    {"builders/batch_that_overflows*", "does not notice that a batch overflows the queue"},
    {"completions/extended_batch*", "gives the last entry again after ibv_next_poll found none"},
    {"completions/*_removes_its_entries", "leaves a QP's entries in the CQ"},
    {"datagrams/qkey_with_the_high_bit*", "sends a Q_Key with the high bit as it is"},
    {"datagrams/message_longer*", "drops a datagram longer than the MTU and reports success"},
    {"datagrams/multicast_reaches*", "does not deliver multicast within one host"},
    {"errors/local_error_waits*", "stops sending earlier requests after a local error"},
    {"errors/*_leads_to_sqe", "has no SQE state"},
    {"events/access_error*", "raises no event for an access error"},
    {"events/first_request*", "raises no event when communication is established"},
    {"objects/closing_a_context*", "keeps a closed context's QPs while their queues are mapped"},
    {"objects/qp_with_missing*", "crashes on a QP without a PD or CQ"},
    {"posting/send_slots*", "frees send slots before their completions are polled"},
    {"posting/nothing_is_sent*", "does not set bad_wr when the state is wrong"},
    {"posting/what_is_posted_in_error*", "does not flush a receive that is posted in ERR"},
    {"regions/zero_based*", "ignores IBV_ACCESS_ZERO_BASED on a region"},
    {"revoke/read_never_brings*", "never ends a read whose region goes in the middle"},
    {"srq/receives_use_the_pd*", "checks an SRQ's receives against the PD of the QP"},
    {"srq/qp_in_error*", "raises no event when the last receive of a QP is reached"},
    {"states/sqd_*", "reports SQD as drained while a send waits for its receive"},
    {"windows/*_has_its_own_bounds*", "checks the bounds of the region, not of the window"},
    {"windows/only_type_2*", "lets the key of a region be invalidated"},
    {"windows/send_with_invalidate*", "leaves IBV_WC_WITH_INV out of the completion"},
    {"objects/cq_with_unknown_flags", "ignores unknown flags of a CQ"},
};

bool on_soft_roce(void)
{
    return strncmp(ibv_get_device_name(dev.context->device), "rxe", 3) == 0;
}

void skip_known_fault(const char *name)
{
    char reason[160];

    for (size_t i = 0; i < ar_countof(faults); i++) {
        if (!on_soft_roce() || setting_is("FAULTS", "run") || fnmatch(faults[i].cases, name, 0))
            continue;
        snprintf(reason, sizeof(reason), "Soft-RoCE %s", faults[i].fault);
        skip(reason);
    }
}

bool status_matches(enum ibv_wc_status actual, enum ibv_wc_status expected)
{
    if (actual == expected || !on_soft_roce())
        return actual == expected;
    /* It takes most faults in a local list for a malformed request. */
    if (actual == IBV_WC_LOC_QP_OP_ERR)
        return expected == IBV_WC_LOC_PROT_ERR || expected == IBV_WC_LOC_LEN_ERR;
    return actual == IBV_WC_REM_OP_ERR && expected == IBV_WC_REM_INV_REQ_ERR;
}
