#include "sweep/outcome.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "sweep/text.h"

enum {
    SHOWN_OF_COMMAND = 60,
};

#define for_each_participant(participant, run)                                     \
    for (const struct ar_participant *(participant) = (run)->census->participants; \
         (participant) < (run)->census->participants + (run)->participant_count; (participant)++)

static double seconds_of(const struct ar_run *run)
{
    return (double)run->time_ns / AR_SECOND;
}

static bool has_stayed(const struct ar_run *run, const struct ar_participant *participant)
{
    return run->stayed[participant - run->census->participants];
}

static void print_participant(FILE *out, const struct ar_run *run,
                              const struct ar_participant *participant)
{
    const struct ar_command_line *line = &participant->command;
    const size_t size = line->size ? line->size - 1 : 0;
    char words[SHOWN_OF_COMMAND] = "";
    const size_t shown = ar_min(size, sizeof(words));

    for (size_t i = 0; i < shown; i++)
        words[i] = strchr("\t\n", line->words[i]) ? ' ' : line->words[i];

    char *tamed = ar_text_tame(words, shown);
    fprintf(out, "%s'%s%s'", run->struck && participant != run->struck ? "its peer " : "", tamed,
            shown < size ? "..." : "");
    free(tamed);
}

/* The line with which a sanitizer ends its report, or NULL. */
static const char *find_summary(const char *output)
{
    for (const char *at = output; (at = strstr(at, "SUMMARY: ")); at++) {
        const char *name = at + strlen("SUMMARY: ");

        if (memmem(name, strcspn(name, " \n"), "Sanitizer:", strlen("Sanitizer:")))
            return name;
    }
    return NULL;
}

static bool print_crash(FILE *out, const struct ar_run *run)
{
    const char *summary = find_summary(run->output);
    const struct ar_participant *victim = NULL;

    for_each_participant(participant, run)
        if (run->census->crashed && participant->pid == run->census->crashed)
            victim = participant;
    if (victim)
        print_participant(out, run, victim);
    else if (run->census->crashed)
        fputs("a process that had not opened the device", out);
    if (run->census->crashed)
        fprintf(out, " died of SIG%s%s", sigabbrev_np(run->census->crash_signal) ?: "?",
                summary ? ": " : "");
    if (summary)
        fprintf(out, "%.*s", (int)strcspn(summary, "\n"), summary);
    return run->census->crashed || summary;
}

static bool print_clean_failure(FILE *out, const struct ar_run *run)
{
    if (print_crash(out, run))
        return true;
    if (!run->has_ended)
        fprintf(out, "it had not ended after %.1f s; --timeout gives it longer", seconds_of(run));
    else if (WIFSIGNALED(run->status))
        fprintf(out, "it was ended by signal %d", WTERMSIG(run->status));
    else if (WEXITSTATUS(run->status))
        fprintf(out, "its exit status was %d", WEXITSTATUS(run->status));
    else if (ar_ledger_judge(run->ledger, 0))
        fputs("it had findings, or a required fault never struck", out);
    else if (!run->census->sighting_count)
        fputs("it called no verb on a device of anyrdma", out);
    else if (run->census->participant_count > AR_CENSUS_PARTICIPANTS ||
             run->census->sighting_count > AR_CENSUS_SIGHTINGS)
        fprintf(out, "it had over %d processes with the device, or over %d call sites",
                AR_CENSUS_PARTICIPANTS, AR_CENSUS_SIGHTINGS);
    else
        return false;
    return true;
}

char *ar_outcome_of_clean_run(const struct ar_run *run)
{
    struct ar_text text;
    const bool has_failed = print_clean_failure(ar_text_begin(&text), run);
    char *problem = ar_text_end(&text);

    if (has_failed)
        return problem;
    free(problem);
    return NULL;
}

/* 0 for another program. Ports and temporary files may differ from run to run. */
static size_t likeness(const struct ar_command_line *one, const struct ar_command_line *other)
{
    size_t shared = 0;

    if (strcmp(one->words, other->words) != 0)
        return 0;
    if (ar_command_line_equals(one, other))
        return SIZE_MAX;
    ar_command_line_for_each(word, one)
        shared += ar_command_line_has(other, ar_fault_hash(word));
    return shared;
}

struct habit {
    bool stays; /* it is a server, which somebody else ends */
    struct ar_leftovers left;
};

/* What the process did in the clean run. If several were as like it, it may do what any did. */
static struct habit habit_of(const struct ar_plan *plan, const struct ar_participant *participant)
{
    struct habit habit = {0};
    size_t best = 1;

    for (const struct ar_participant *clean = plan->participants;
         clean < plan->participants + plan->participant_count; clean++) {
        const size_t score = likeness(&participant->command, &clean->command);

        if (score < best)
            continue;
        if (score > best)
            habit = (struct habit){0};
        best = score;
        habit.stays |= !clean->has_exited;
        habit.left.contexts = ar_max(habit.left.contexts, clean->left.contexts);
        for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
            habit.left.objects[kind] = ar_max(habit.left.objects[kind], clean->left.objects[kind]);
    }
    return habit;
}

bool ar_outcome_must_end(const struct ar_run *run, const struct ar_participant *participant,
                         const void *plan)
{
    if (!run->has_struck || habit_of(plan, participant).stays)
        return false;
    if ((participant == run->struck && !participant->is_unaware) || participant->connected_qps > 0)
        return true;
    /* A peer without a connection waits in good faith, unless a struck server keeps it waiting. */
    return run->struck && has_stayed(run, run->struck) && habit_of(plan, run->struck).stays;
}

static bool print_hang(FILE *out, const struct ar_plan *plan, const struct ar_run *run)
{
    bool has_hung = false;

    for_each_participant(participant, run) {
        if (!run->has_timed_out || !has_stayed(run, participant) ||
            !ar_outcome_must_end(run, participant, plan))
            continue;
        fputs(has_hung ? " and " : "", out);
        print_participant(out, run, participant);
        has_hung = true;
    }
    if (has_hung)
        fprintf(out, " had not ended after %.1f s", seconds_of(run));
    if (has_hung && run->struck && run->struck->has_exited)
        fprintf(out, "; the struck process had exited with status %d", run->struck->status);
    return has_hung;
}

static bool destroys(enum ar_fault_kind kind)
{
    return kind == AR_FAULT_DEALLOC_PD || kind == AR_FAULT_DEREG_MR ||
           kind == AR_FAULT_DESTROY_AH || kind == AR_FAULT_DESTROY_CQ ||
           kind == AR_FAULT_DESTROY_SRQ || kind == AR_FAULT_DESTROY_QP;
}

static void add_excess(struct ar_phrase *list, uint32_t count, uint32_t usual, const char *name)
{
    if (count > usual)
        ar_append(list->text, "%s%u %s%s", *list->text ? ", " : "", count - usual, name,
                  count - usual == 1 ? "" : "s");
}

static bool print_leaks(FILE *out, const struct ar_plan *plan, const struct ar_run *run,
                        enum ar_fault_kind fault)
{
    bool has_leaked = false;

    for_each_participant(participant, run) {
        const struct habit habit = habit_of(plan, participant);
        struct ar_phrase list = {""};

        /* What may not be destroyed must stay, with all that it uses. */
        if (!participant->has_exited || habit.stays ||
            (participant == run->struck && destroys(fault)))
            continue;
        for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
            add_excess(&list, participant->left.objects[kind], habit.left.objects[kind],
                       ar_kind_name(kind));
        add_excess(&list, participant->left.contexts, habit.left.contexts, "open device");
        if (!*list.text)
            continue;
        fputs(has_leaked ? "; " : "", out);
        print_participant(out, run, participant);
        fprintf(out, " exited with status %d and left %s", participant->status, list.text);
        has_leaked = true;
    }
    return has_leaked;
}

static void print_waiting(FILE *out, const struct ar_run *run)
{
    for_each_participant(participant, run) {
        if (has_stayed(run, participant)) {
            print_participant(out, run, participant);
            fprintf(out, " still waited for a connection after %.1f s", seconds_of(run));
            return;
        }
    }
    fprintf(out, "the command still waited after %.1f s, with no process on the device",
            seconds_of(run));
}

static enum ar_result print_result(FILE *out, const struct ar_plan *plan, const struct ar_run *run,
                                   enum ar_fault_kind fault)
{
    if (print_crash(out, run)) {
        fputs(run->has_struck ? "" : "; the fault had not struck", out);
        return AR_CRASHED;
    }
    if (!run->has_struck) {
        if (!run->has_ended)
            fprintf(out, "the command had not ended after %.1f s", seconds_of(run));
        return AR_NOT_REACHED;
    }
    if (print_hang(out, plan, run))
        return AR_HUNG;
    if (print_leaks(out, plan, run, fault))
        return AR_LEAKED;
    if (!run->has_ended)
        print_waiting(out, run);
    return AR_HANDLED;
}

void ar_outcome_judge(const struct ar_plan *plan, const struct ar_run *run, struct ar_case *trial)
{
    const uint32_t findings = run->ledger->findings;
    struct ar_text text;
    FILE *out = ar_text_begin(&text);

    trial->result = print_result(out, plan, run, trial->kind);
    if (findings)
        fprintf(out, "%s%u strict finding%s", ftell(out) ? "; " : "", findings,
                findings == 1 ? "" : "s");
    trial->detail = ar_text_end(&text);
}
