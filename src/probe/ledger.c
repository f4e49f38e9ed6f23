#include "probe/ledger.h"

#include <errno.h>
#include <inttypes.h>

#include "base/inherited_fd.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/sys.h"

static struct ar_ledger *_Atomic mapped;

static struct ar_ledger *map(int fd)
{
    void *memory =
        ar_memfd_holds(fd, sizeof(struct ar_ledger))
            ? ar_sys_mmap(NULL, sizeof(struct ar_ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
            : MAP_FAILED;

    return memory == MAP_FAILED ? NULL : memory;
}

void ar_ledger_reset(struct ar_ledger *ledger, const char *faults)
{
    memset(ledger, 0, sizeof(*ledger));
    ledger->size = sizeof(*ledger);
    snprintf(ledger->faults, sizeof(ledger->faults), "%s", faults ?: "");
}

struct ar_ledger *ar_ledger_create(const char *faults, pid_t judge)
{
    const int outer = ar_inherited_fd(AR_INHERITED_LEDGER);

    if (outer >= 0 && ar_inherited_fd(AR_INHERITED_OUTER_LEDGER) < 0 &&
        !ar_inherited_fd_keep(AR_INHERITED_OUTER_LEDGER, outer, true))
        return NULL;

    const int fd = ar_memfd_create("anyrdma-ledger", sizeof(struct ar_ledger));
    struct ar_ledger *ledger = fd < 0 ? NULL : map(fd);

    if (!ledger || !ar_inherited_fd_keep(AR_INHERITED_LEDGER, fd, true))
        return NULL;
    ar_ledger_reset(ledger, faults);
    ledger->judge = judge;
    mapped = ledger;
    return ledger;
}

struct ar_ledger *ar_ledger(void)
{
    const int saved_errno = errno;
    const int fd = mapped ? -1 : ar_inherited_fd(AR_INHERITED_LEDGER);
    struct ar_ledger *ledger = fd < 0 ? NULL : map(fd);

    /* Another release's may differ. */
    if (ledger && ledger->size == sizeof(*ledger))
        mapped = ledger;
    errno = saved_errno;
    return mapped;
}

void ar_ledger_count_finding(void)
{
    static struct ar_ledger *_Atomic outer;
    const int fd = outer ? -1 : ar_inherited_fd(AR_INHERITED_OUTER_LEDGER);

    if (fd >= 0)
        outer = map(fd);
    if (outer && outer->size == sizeof(*outer))
        outer->findings++;
    if (ar_ledger())
        ar_ledger()->findings++;
}

bool ar_tally_report(const struct ar_fault_spec *spec, const struct ar_tally *tally)
{
    const uint64_t strikes = tally->strikes;
    const uint64_t occasions = tally->occasions;
    const bool is_shown = spec->is_required || ar_log_shows(AR_LOG_WARNING);

    if (strikes && ar_log_shows(AR_LOG_WARNING))
        ar_log_insist("fault: %s struck %" PRIu64 " time%s", spec->text, strikes,
                      strikes == 1 ? "" : "s");
    else if (!strikes && is_shown)
        ar_log_insist("fault: %s never struck: it had %" PRIu64 " occasion%s", spec->text,
                      occasions, occasions == 1 ? "" : "s");
    return strikes || !spec->is_required;
}

int ar_ledger_judge(const struct ar_ledger *ledger, int status)
{
    static struct ar_fault_list faults; /* too large for the stack of a signal handler */
    const uint32_t findings = ledger->findings;
    bool has_struck = true;

    if (*ledger->faults && ar_fault_list_parse(ledger->faults, NULL, &faults))
        for (size_t i = 0; i < faults.count; i++)
            if (faults.specs[i].kind != AR_FAULT_CLEAR)
                has_struck &= ar_tally_report(&faults.specs[i], &ledger->tallies[i]);
    if (status || (has_struck && !findings))
        return status;
    if (findings)
        ar_log_insist("strict: %u finding%s in the processes of this run, so the exit status is %d",
                      findings, findings == 1 ? "" : "s", AR_EXIT_FINDINGS);
    else
        ar_log_insist("fault: a required fault never struck, so the exit status is %d",
                      AR_EXIT_FINDINGS);
    return AR_EXIT_FINDINGS;
}
