#include "base/affinity.h"

#include "base/value.h"

struct ar_cpus_text ar_cpus_text(const cpu_set_t *cpus)
{
    struct ar_cpus_text list = {""};

    for (int first = 0, last; first < CPU_SETSIZE; first = last + 1) {
        for (last = first; CPU_ISSET(last, cpus) && CPU_ISSET(last + 1, cpus);)
            last++;
        if (CPU_ISSET(first, cpus))
            ar_append(list.text, "%s%d", *list.text ? "," : "", first);
        if (last > first)
            ar_append(list.text, "-%d", last);
    }
    return list;
}

static bool parse_cpus(const char *text, struct ar_affinity *affinity)
{
    for (uint64_t first, last;; text++) {
        if (!ar_scan_number(&text, &first) || first >= CPU_SETSIZE)
            return false;
        last = first;
        affinity->is_base = strcmp(text, "+") == 0 && !CPU_COUNT(&affinity->cpus);
        if (affinity->is_base) {
            last = CPU_SETSIZE - 1;
            text++;
        } else if (*text == '-') {
            text++;
            if (!ar_scan_number(&text, &last) || last < first || last >= CPU_SETSIZE)
                return false;
        }
        while (first <= last)
            CPU_SET(first++, &affinity->cpus);
        if (*text != ',')
            return !*text;
    }
}

bool ar_affinity_parse(const char *text, struct ar_affinity *affinity)
{
    static const char shared[] = "shared";
    const size_t length = sizeof(shared) - 1;

    *affinity = (struct ar_affinity){.mode = AR_AFFINITY_OWN};
    if (strcasecmp(text, "off") == 0) {
        affinity->mode = AR_AFFINITY_OFF;
        return true;
    }
    if (strncasecmp(text, shared, length) == 0) {
        affinity->mode = AR_AFFINITY_SHARED;
        return !text[length] || (text[length] == ':' && parse_cpus(text + length + 1, affinity));
    }
    return strcasecmp(text, "auto") == 0 || parse_cpus(text, affinity);
}
