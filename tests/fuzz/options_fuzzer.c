/* Any text as the value of each option, and as the faults, checks and CPUs that three of them name.
 */
#include <stdlib.h>

#include "base/affinity.h"
#include "base/options.h"
#include "fuzzer.h"
#include "probe/checks.h"
#include "probe/fault_spec.h"

/* A refusal stores nothing, and a choice is the word that was given. */
static void check_option(const struct ar_option *option, const char *text)
{
    uint64_t bytes[sizeof(struct ar_options) / sizeof(uint64_t)] = {0};
    static const uint64_t zeros[ar_countof(bytes)];
    int index;

    if (!ar_option_parse(option, text, bytes)) {
        FUZZ_CHECK(memcmp(bytes, zeros, sizeof(bytes)) == 0);
    } else if (option->type == &ar_choice_type) {
        memcpy(&index, (char *)bytes + option->field, sizeof(index));
        FUZZ_CHECK(strcasecmp(ar_word_at(option->placeholder, (unsigned int)index).text, text) ==
                   0);
    }
}

/* The time that the text gives, which must be read to within a nanosecond's rounding. */
static void check_time(const char *text, const char *setting, uint64_t time_ns)
{
    const char *found = strstr(text, setting);
    char *unit;

    if (!found)
        return;
    const long double amount = strtold(found + strlen(setting), &unit);
    unit += strspn(unit, " \t");
    const long double scale = strchr("nN", *unit)   ? 1
                              : strchr("uU", *unit) ? 1e3L
                              : strchr("mM", *unit) ? 1e6L
                                                    : 1e9L;
    FUZZ_CHECK(amount * scale - time_ns > -1.5L && amount * scale - time_ns < 1.5L);
}

static void check_faults(const char *text)
{
    static struct ar_fault_list list;

    if (!ar_fault_list_parse(text, (const char *[]){"anyrdma0", "b", NULL}, &list)) {
        FUZZ_CHECK(*list.problem && strlen(list.problem) < sizeof(list.problem) - 1);
        return;
    }
    FUZZ_CHECK(list.count >= 1 && list.count <= AR_MAX_FAULTS && !*list.problem);
    for (const struct ar_fault_spec *spec = list.specs; spec < list.specs + list.count; spec++) {
        FUZZ_CHECK(strstr(text, ar_fault_name(spec->kind)));
        FUZZ_CHECK(ar_fault_status_name(spec->status) && spec->error < 4096);
        FUZZ_CHECK(spec->chance <= AR_FAULT_CERTAIN && !(spec->chance && spec->nth));
        FUZZ_CHECK(spec->qpn <= 0xffffff);
    }
    if (list.count == 1) {
        check_time(text, ":after=", list.specs->after_ns);
        check_time(text, ":time=", list.specs->time_ns);
    }
}

static void check_checks(const char *text)
{
    uint32_t checks = 0;
    const char *bad = ar_checks_parse(text, &checks);

    FUZZ_CHECK(bad ? bad >= text && bad <= text + strlen(text) : checks != 0);
    FUZZ_CHECK(checks < 1U << AR_CHECK_COUNT);
}

/* A set of CPUs is printed as a list that means the same. */
static void check_affinity(const char *text)
{
    struct ar_affinity affinity;
    struct ar_affinity again;

    if (!ar_affinity_parse(text, &affinity) || !CPU_COUNT(&affinity.cpus))
        return;
    FUZZ_CHECK(ar_affinity_parse(ar_cpus_text(&affinity.cpus).text, &again));
    FUZZ_CHECK(CPU_EQUAL(&affinity.cpus, &again.cpus));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);

    FUZZ_CHECK(text);
    for (const struct ar_option *option = ar_option_table; option->name; option++)
        check_option(option, text);
    check_faults(text);
    check_checks(text);
    check_affinity(text);
    free(text);
    return 0;
}
