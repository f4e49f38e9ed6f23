#include "sweep/run.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/inherited_fd.h"
#include "base/options.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "sweep/keeper.h"
#include "sweep/text.h"

enum {
    KEPT_BYTES = 16 << 10,
    TICK_MS = 10,
};

/* For a process that outlives the command to end, or to crash, by itself. */
#define CLEAN_GRACE_NS AR_SECOND
#define GRACE_NS (200 * AR_MS)

struct tail {
    char bytes[2 * KEPT_BYTES];
    size_t size;
    bool is_cut;
};

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static volatile sig_atomic_t interruption;
static struct ar_ledger *ledger;
static struct ar_census *census;

/* A report then ends in a signal, which shows even if a script discards status and output. */
static void make_sanitizers_abort(void)
{
    static const char *const variables[] = {"ASAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS",
                                            "UBSAN_OPTIONS"};

    for (size_t i = 0; i < ar_countof(variables); i++)
        ar_environment_take(variables[i], ar_cli_format("halt_on_error=1:abort_on_error=1:%s",
                                                        getenv(variables[i]) ?: ""));
}

void ar_runs_prepare(void)
{
    if (!(ledger = ar_ledger_create(NULL, 0)) || !(census = ar_census_create()))
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot make the memory in which the runs report: %m");
    ar_environment_take(AR_INHERITED_VARIABLE,
                        ar_cli_format("%s", ar_inherited_fds_describe().text));
    make_sanitizers_abort();
}

char *ar_run_faults(const char *fault)
{
    const char *own = ar_options()->fault;

    return ar_cli_format("%s%s%s", fault ?: "", fault && own ? AR_OPTION_SEPARATOR : "", own ?: "");
}

static void arm(const char *fault)
{
    static struct ar_fault_list list;
    char *faults = ar_run_faults(fault);

    if (*faults && !ar_fault_list_parse(faults, NULL, &list))
        ar_cli_fail(AR_EXIT_USAGE, "%s", list.problem);
    ar_ledger_reset(ledger, faults);
    ar_census_clear(census);
    census->wants_sightings = !fault;
    if (*faults)
        ar_environment_take("ANYRDMA_FAULT", faults);
    else
        free(faults);
}

/* False if there was nothing to read. */
static bool read_output(int fd, struct tail *tail)
{
    const ssize_t size = read(fd, tail->bytes + tail->size, KEPT_BYTES);

    tail->size += size > 0 ? (size_t)size : 0;
    if (tail->size > KEPT_BYTES) {
        memmove(tail->bytes, tail->bytes + tail->size - KEPT_BYTES, KEPT_BYTES);
        tail->size = KEPT_BYTES;
        tail->is_cut = true;
    }
    return size > 0;
}

static void take_stock(struct ar_run *run)
{
    const uint32_t struck = census->struck;

    run->participant_count = ar_min(census->participant_count, (uint32_t)AR_CENSUS_PARTICIPANTS);
    run->struck =
        struck && struck <= run->participant_count ? &census->participants[struck - 1] : NULL;
    run->has_struck = ledger->tallies[0].strikes;
    for (uint32_t i = 0; i < run->participant_count; i++)
        run->stayed[i] = !census->participants[i].has_exited && ar_census_is_alive(i);
}

static bool has_stayers(const struct ar_run *run)
{
    return memchr(run->stayed, true, run->participant_count);
}

static bool has_overdue(const struct ar_run *run, const struct ar_run_order *order)
{
    for (uint32_t i = 0; order->must_end && i < run->participant_count; i++)
        if (run->stayed[i] && order->must_end(run, &census->participants[i], order->argument))
            return true;
    return false;
}

/* `quiet_ns` is when the run last had a reason to go on. */
static bool is_over(struct ar_run *run, const struct ar_run_order *order, uint64_t *quiet_ns)
{
    const uint32_t known = run->participant_count;

    take_stock(run);
    if (run->has_ended)
        return !has_stayers(run) ||
               (run->time_ns - *quiet_ns >= (order->fault ? GRACE_NS : CLEAN_GRACE_NS) &&
                !has_overdue(run, order));
    if (!run->struck || run->stayed[run->struck - census->participants] ||
        known != run->participant_count || has_overdue(run, order))
        *quiet_ns = run->time_ns;
    return run->time_ns - *quiet_ns > order->patience_ns;
}

static void watch(struct ar_run *run, const struct ar_run_order *order,
                  const struct ar_keeper *keeper, struct tail *tail)
{
    struct pollfd fds[] = {{keeper->output_fd, POLLIN, 0}, {keeper->status_fd, POLLIN, 0}};
    const uint64_t start_ns = ar_now_ns();
    uint64_t quiet_ns = 0;

    while (!interruption) {
        const bool is_ready = poll(fds, ar_countof(fds), TICK_MS) > 0;

        run->time_ns = ar_now_ns() - start_ns;
        if (is_ready && fds[0].revents)
            read_output(keeper->output_fd, tail);
        if (is_ready && fds[1].revents) {
            if (read(keeper->status_fd, &run->status, sizeof(run->status)) != sizeof(run->status))
                ar_cli_fail(AR_EXIT_CANNOT_RUN, "the process that keeps the run has ended early");
            run->has_ended = true;
            quiet_ns = run->time_ns;
            fds[1].fd = -1;
        }
        if (is_over(run, order, &quiet_ns))
            return;
        if (run->time_ns >= order->timeout_ns) {
            run->has_timed_out = true;
            return;
        }
    }
}

static void note_interruption(int number)
{
    interruption = number;
}

static void handle_ending_signals(sighandler_t handler)
{
    for (size_t i = 0; i < ar_countof(ending_signals); i++)
        if (signal(ending_signals[i], handler) == SIG_IGN)
            signal(ending_signals[i], SIG_IGN);
}

void ar_run_perform(struct ar_run *run, const struct ar_run_order *order)
{
    struct tail tail = {.size = 0};

    *run = (struct ar_run){.census = census, .ledger = ledger};
    arm(order->fault);
    handle_ending_signals(note_interruption);

    const struct ar_keeper keeper = ar_keeper_start(order->command);
    watch(run, order, &keeper, &tail);
    take_stock(run);
    ar_keeper_end(&keeper);
    handle_ending_signals(SIG_DFL);
    if (interruption)
        raise(interruption);
    while (read_output(keeper.output_fd, &tail))
        continue;
    close(keeper.output_fd);
    close(keeper.status_fd);

    char *tamed = ar_text_tame(tail.bytes, tail.size);
    run->output = ar_cli_format("%s%s", tail.is_cut ? "[...]" : "", tamed);
    free(tamed);
}
