#include "sweep/plan.h"

#include <argz.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "sweep/text.h"

enum {
    LONGEST_ARGUMENT = 60,
};

struct sightings {
    const struct ar_sighting *at;
    const struct ar_sighting *end;
    const struct ar_participant *participants;
};

#define for_each_sighting(one, all) \
    for (const struct ar_sighting *(one) = (all)->at; (one) < (all)->end; (one)++)

static const struct ar_command_line *line_of(const struct sightings *all,
                                             const struct ar_sighting *one)
{
    return &all->participants[one->participant].command;
}

/* Whether one fault could strike at both. Only calls are told apart by their site. */
static bool is_same_occasion(const struct ar_sighting *one, const struct ar_sighting *other)
{
    return one->is_whole && other->is_whole && one->kind == other->kind &&
           (!ar_fault_is_call(one->kind) || (one->site.offset == other->site.offset &&
                                             strcmp(one->site.file, other->site.file) == 0));
}

/* Two programs that share a library handle its failures each in its own way. */
static bool is_same_case(const struct sightings *all, const struct ar_sighting *one,
                         const struct ar_sighting *other)
{
    return is_same_occasion(one, other) &&
           strcmp(line_of(all, one)->words, line_of(all, other)->words) == 0;
}

static bool is_first_of_case(const struct sightings *all, const struct ar_sighting *one)
{
    for_each_sighting(other, all)
        if (is_same_case(all, one, other))
            return other == one;
    return false;
}

/* How many other command lines with this occasion have the word. Without a word, all count. */
static size_t count_rivals(const struct sightings *all, const struct ar_sighting *one,
                           const char *word)
{
    size_t count = 0;

    for_each_sighting(other, all)
        count += is_same_occasion(one, other) &&
                 !ar_command_line_equals(line_of(all, one), line_of(all, other)) &&
                 (!word || ar_command_line_has(line_of(all, other), ar_fault_hash(word)));
    return count;
}

/*
 * If a server and a client race for a site, a run would not repeat. So this finds a process of the
 * case, `*one`, and a word that only it has. NULL if there is none.
 */
static const char *find_own_word(const struct sightings *all, const struct ar_sighting **one)
{
    for_each_sighting(other, all) {
        if (!is_same_case(all, *one, other))
            continue;
        ar_command_line_for_each(word, line_of(all, other)) {
            if (*word && strlen(word) <= LONGEST_ARGUMENT && !count_rivals(all, other, word)) {
                *one = other;
                return word;
            }
        }
    }
    return NULL;
}

static void print_name(FILE *out, const char *name)
{
    for (; *name; name++)
        if (ar_fault_is_plain(*name))
            fputc(*name, out);
        else
            fprintf(out, "%%%02X", (uint8_t)*name);
}

static char *describe_site(const struct ar_site *site)
{
    struct ar_text text;

    print_name(ar_text_begin(&text), site->file);
    fprintf(text.out, "+0x%" PRIx64, site->offset);
    return ar_text_end(&text);
}

static char *make_fault(const struct ar_case *trial, const char *word)
{
    struct ar_text text;
    FILE *out = ar_text_begin(&text);

    fputs(ar_fault_name(trial->kind), out);
    if (ar_fault_is_call(trial->kind))
        fprintf(out, ":site=%s", trial->site);
    if (trial->kind == AR_FAULT_CONNECT_TIMEOUT)
        fputs(":time=100ms", out);
    if (word && *word) {
        fputs(":arg=", out);
        print_name(out, word);
    }
    fputs(":once", out);
    return ar_text_end(&text);
}

static struct ar_case make_case(const struct sightings *all, const struct ar_sighting *one)
{
    const char *program = line_of(all, one)->words;
    const size_t rivals = count_rivals(all, one, NULL);
    const char *loose_word = count_rivals(all, one, program) < rivals ? program : NULL;
    const char *word = rivals ? find_own_word(all, &one) : NULL;
    const struct ar_site *site = &one->site;
    struct ar_case made = {
        .kind = one->kind,
        .program = ar_text_tame_string(program),
        .function = *site->function ? ar_text_tame_string(site->function) : NULL,
        .source = *site->source ? ar_text_tame_string(site->source) : NULL,
        .line = site->line,
        .site = *site->file ? describe_site(site) : NULL,
    };

    made.fault = make_fault(&made, word ?: loose_word);
    if (word && strcmp(word, program) != 0)
        made.loose_fault = make_fault(&made, loose_word);
    return made;
}

static bool matches(const char *name, const struct ar_sighting *one)
{
    const char *verb = strncmp(name, "ibv_", 4) == 0 ? name + 4 : name;
    char function[sizeof(one->site.function)];

    /* Without the parameters of C++, and the suffix of a compiler's copy. */
    snprintf(function, sizeof(function), "%.*s", (int)strcspn(one->site.function, "(."),
             one->site.function);
    return !fnmatch(verb, ar_fault_name(one->kind), 0) ||
           (*function && !fnmatch(name, function, 0));
}

static bool is_wanted(const struct sightings *all, const struct ar_sighting *one,
                      const struct ar_names *only)
{
    for (const char *name = NULL; (name = argz_next(only->words, only->size, name));)
        for_each_sighting(other, all)
            if (is_same_case(all, one, other) && matches(name, other))
                return true;
    return !only->size;
}

static void check_name(const struct sightings *all, const char *name)
{
    struct ar_phrase kinds = {""};
    uint64_t listed = 0;

    for_each_sighting(one, all) {
        if (!one->is_whole)
            continue;
        if (matches(name, one))
            return;
        if (!(listed >> one->kind & 1))
            ar_append(kinds.text, " %s", ar_fault_name(one->kind));
        listed |= UINT64_C(1) << one->kind;
    }
    ar_cli_fail(AR_EXIT_USAGE,
                "--only '%s' matches nothing that the clean run did; expected a function that "
                "calls a verb, or one of%s",
                name, kinds.text);
}

void ar_plan_make(struct ar_plan *plan, const struct ar_run *clean, const struct ar_names *only)
{
    const struct ar_census *census = clean->census;
    const struct sightings all = {census->sightings, census->sightings + census->sighting_count,
                                  census->participants};

    for (const char *name = NULL; (name = argz_next(only->words, only->size, name));)
        check_name(&all, name);
    plan->cases = calloc(census->sighting_count, sizeof(*plan->cases));
    plan->participants = calloc(clean->participant_count, sizeof(*plan->participants));
    if (!plan->cases || !plan->participants)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    memcpy(plan->participants, census->participants,
           clean->participant_count * sizeof(*plan->participants));
    plan->participant_count = clean->participant_count;
    plan->clean_ns = clean->time_ns;
    for_each_sighting(one, &all)
        if (is_first_of_case(&all, one) && is_wanted(&all, one, only))
            plan->cases[plan->count++] = make_case(&all, one);
}

size_t ar_plan_count(const struct ar_plan *plan, enum ar_result result)
{
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        count += plan->cases[i].result == result;
    return count;
}

char *ar_case_title(const struct ar_case *trial)
{
    struct ar_text text;
    FILE *out = ar_text_begin(&text);

    fputs(ar_fault_name(trial->kind), out);
    if (trial->function)
        fprintf(out, " in %s", trial->function);
    if (trial->source)
        fprintf(out, " at %s:%d", trial->source, trial->line);
    else if (trial->site)
        fprintf(out, " at %s", trial->site);
    fprintf(out, " (%s)", trial->program);
    return ar_text_end(&text);
}

const char *ar_result_name(enum ar_result result)
{
    static const char *const names[AR_RESULT_COUNT] = {
        [AR_HANDLED] = "handled", [AR_CRASHED] = "crashed",         [AR_HUNG] = "hung",
        [AR_LEAKED] = "leaked",   [AR_NOT_REACHED] = "not reached",
    };

    return names[result];
}
