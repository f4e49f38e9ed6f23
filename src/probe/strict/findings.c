#include "probe/strict/findings.h"

#include <stdarg.h>

#include "base/inherited_fd.h"
#include "base/options.h"
#include "probe/ledger.h"
#include "probe/stack/symbols.h"
#include "probe/state.h"
#include "probe/strict/suppressions.h"

enum {
    SHOWN_OF_A_KIND = 10,
    SHOWN_FRAMES = 16,
};

/* In a stack's `suppressed`: the other bits have been worked out. */
#define IS_MATCHED (1U << AR_CHECK_COUNT)

static uint32_t wanted_checks;
static struct ar_suppressions suppressions;

int ar_strict_start(void)
{
    const struct ar_options *options = ar_options();
    uint32_t skipped = 0;
    const char *bad = options->strict_skip ? ar_checks_parse(options->strict_skip, &skipped) : NULL;

    if (bad)
        return ar_refuse(EINVAL, "ANYRDMA_STRICT_SKIP: unknown check at '%s'; expected %s", bad,
                         AR_CHECK_NAMES);
    if (options->suppressions && !ar_suppressions_read(options->suppressions, &suppressions))
        return ar_refuse(EINVAL, "%s", suppressions.problem.text);
    if (options->log_file && ar_inherited_fd(AR_INHERITED_LOG) < 0 &&
        !ar_log_file_secure(options->log_file, false) && !ar_ledger())
        ar_log(AR_LOG_WARNING, "cannot reserve room for findings in %s: %m", options->log_file);
    ar_stacks_start();
    wanted_checks = AR_ALL_CHECKS & ~skipped;
    return 0;
}

bool ar_strict_is_on(void)
{
    return wanted_checks;
}

bool ar_strict_wants(enum ar_check check)
{
    return wanted_checks >> check & 1;
}

static bool match_place(const struct ar_place *place, void *checks)
{
    *(uint32_t *)checks |= ar_suppressions_match(&suppressions, place->function, place->file);
    return true;
}

bool ar_strict_is_suppressed(enum ar_check check, struct ar_stack *stack)
{
    if (!stack || !suppressions.count)
        return false;
    if (!stack->suppressed) {
        uint32_t checks = IS_MATCHED;

        for (uint32_t i = 0; i < stack->depth; i++)
            ar_symbols_visit(stack->frames[i], match_place, &checks);
        stack->suppressed = checks;
    }
    return stack->suppressed >> check & 1;
}

struct listing {
    struct ar_log_lines *lines;
    uint32_t count;
};

static bool list_place(const struct ar_place *place, void *argument)
{
    struct listing *listing = argument;

    /* What starts a program or a thread is always the same. */
    if (place->function && (strncmp(place->function, "__libc_start_", 13) == 0 ||
                            strcmp(place->function, "start_thread") == 0))
        return false;
    ar_log_lines_add(listing->lines, "    #%u %s", listing->count++, ar_place_describe(place).text);
    return listing->count < SHOWN_FRAMES &&
           (!place->function || strcmp(place->function, "main") != 0);
}

static void list_stack(struct ar_log_lines *lines, const struct ar_stack *stack)
{
    struct listing listing = {lines, 0};

    for (uint32_t i = 0; i < stack->depth; i++)
        if (!ar_symbols_visit(stack->frames[i], list_place, &listing))
            return;
}

static bool is_warning(enum ar_check check)
{
    return check == AR_CHECK_LEAK && ar_options()->strict != AR_STRICT_ALL;
}

static void show(enum ar_check check, const struct ar_trace *trace, const char *text)
{
    struct ar_log_lines lines;

    lines.length = 0;
    /* Scripts look for "strict:", so a mere warning must not have it. */
    ar_log_lines_add(&lines, "%s: %s: %s", is_warning(check) ? "warning" : "strict",
                     ar_check_names[check], text);
    if (trace->stack)
        list_stack(&lines, trace->stack);
    for (size_t i = 0; i < ar_countof(trace->earlier); i++) {
        if (trace->earlier[i].stack) {
            ar_log_lines_add(&lines, "  %s:", trace->earlier[i].title);
            list_stack(&lines, trace->earlier[i].stack);
        }
    }
    ar_log_insist_on(&lines);
}

void ar_strict_report(enum ar_check check, struct ar_trace trace, const char *format, ...)
{
    struct ar_probe_state *state = ar_probe_state_of(ar_process.devices);
    struct ar_stack *place = trace.stack ?: trace.earlier[0].stack;
    char text[AR_LOG_TEXT_BYTES];
    va_list arguments;

    if (!state || !ar_strict_wants(check) || ar_strict_is_suppressed(check, trace.stack) ||
        ar_strict_is_suppressed(check, trace.earlier[0].stack) ||
        ar_strict_is_suppressed(check, trace.earlier[1].stack))
        return;
    /* Counted first: naming the frames takes a while, and the process may be killed meanwhile. */
    if (!is_warning(check)) {
        state->findings++;
        if (ar_options()->strict != AR_STRICT_WARN)
            ar_ledger_count_finding();
    }
    if ((place && atomic_fetch_or(&place->reported, 1U << check) >> check & 1) ||
        state->shown_findings[check]++ >= SHOWN_OF_A_KIND)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    show(check, &trace, text);
}

int ar_strict_judge(int status)
{
    const uint32_t total = ar_probe_state_of(ar_process.devices)->findings;
    const bool fails = !status && ar_options()->strict != AR_STRICT_WARN;

    if (!total)
        return status;
    ar_log_insist("strict: %u finding%s%s", total, total == 1 ? "" : "s",
                  fails ? ", so the exit status is 86" : "");
    return fails ? AR_EXIT_FINDINGS : status;
}
