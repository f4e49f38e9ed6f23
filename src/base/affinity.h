/* The text of an `affinity` setting, and of a list of CPUs. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#define AR_AFFINITY_FORMS "off|auto|shared|shared:CPUS|CPUS|CPU+"

enum ar_affinity_mode {
    AR_AFFINITY_OFF,
    AR_AFFINITY_OWN,    /* a CPU for each thread, as far as they go */
    AR_AFFINITY_SHARED, /* every thread on all of them */
};

struct ar_affinity {
    enum ar_affinity_mode mode;
    bool is_base;   /* `cpus` runs from one CPU to the last */
    cpu_set_t cpus; /* empty for those near the interface */
};

/* Such as "0-3,8-11". For messages: it lasts to the end of the statement. */
struct ar_cpus_text {
    char text[CPU_SETSIZE * 4];
};
struct ar_cpus_text ar_cpus_text(const cpu_set_t *cpus);

bool ar_affinity_parse(const char *text, struct ar_affinity *affinity);
