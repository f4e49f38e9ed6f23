#include "probe/layers/verdict.h"

#include <unistd.h>

#include "base/inherited_fd.h"
#include "probe/ledger.h"
#include "probe/participant.h"
#include "probe/state.h"
#include "probe/strict/findings.h"
#include "probe/strict/hold.h"
#include "probe/strict/leaks.h"

/* NULL unless this very process has started a device. */
static struct ar_probe_state *own_state(void)
{
    struct ar_probe_state *state =
        ar_process.devices ? ar_probe_state_of(ar_process.devices) : NULL;

    return state && state->pid == getpid() ? state : NULL;
}

bool ar_verdict_is_due(void)
{
    return own_state() || ar_inherited_fd(AR_INHERITED_LEDGER) >= 0;
}

static int judge_process(const struct ar_probe_state *state, int status, bool is_orderly)
{
    ar_strict_await_held();
    ar_participant_note_exit(status);
    /* A program that fails seldom cleans up, nor does one that calls _exit(). */
    if (!status && (is_orderly || ar_options()->strict == AR_STRICT_ALL))
        ar_strict_report_leaks_at_exit();
    status = ar_strict_judge(status);
    if (ar_faults_report(state->faults) || status)
        return status;
    ar_log_insist("fault: a required fault never struck, so the exit status is %d",
                  AR_EXIT_FINDINGS);
    return AR_EXIT_FINDINGS;
}

int ar_verdict_give(int status, bool is_orderly)
{
    static _Atomic pid_t judged;
    const struct ar_probe_state *state = own_state();
    const struct ar_ledger *ledger = ar_ledger();
    const bool judges_run = ledger && ledger->judge == getpid();
    int verdict = status & 0xff;

    if ((!state && !judges_run) || atomic_exchange(&judged, getpid()) == getpid())
        return status;
    if (state)
        verdict = judge_process(state, verdict, is_orderly);
    if (judges_run)
        verdict = ar_ledger_judge(ledger, verdict);
    return verdict ?: status;
}
