/* Usage: trace_calls verbs|cm ADDRESS FIRST_SEED COUNT. Runs an episode for each seed. */
#include "trace.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct in_addr own_address;
static char fields[FIELDS][1024];

uint32_t below(uint32_t bound)
{
    return (uint32_t)lrand48() % bound;
}

void say(enum field field, const char *format, ...)
{
    char *text = fields[field];
    size_t used = strlen(text);
    va_list arguments;

    CHECK(used + 2 < sizeof(fields[field]));
    if (used)
        text[used++] = ' ';
    va_start(arguments, format);
    vsnprintf(text + used, sizeof(fields[field]) - used, format, arguments);
    va_end(arguments);
}

bool say_result(int error)
{
    say(RESULT, "%s", error ? strerrorname_np(abs(error)) : "ok");
    return !error;
}

void end_step(void)
{
    for (enum field field = 0; field < FIELDS; field++) {
        printf("%s%c", fields[field], field + 1 < FIELDS ? '\t' : '\n');
        *fields[field] = '\0';
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 5 && inet_aton(argv[2], &own_address));

    const uint32_t first = (uint32_t)strtoul(argv[3], NULL, 10);
    const uint32_t count = (uint32_t)strtoul(argv[4], NULL, 10);
    setlinebuf(stdout);
    for (uint32_t seed = first; seed - first < count; seed++) {
        printf("episode %u\n", seed);
        srand48(seed * 2654435761L);
        if (strcmp(argv[1], "cm") == 0)
            run_cm_episode(seed);
        else
            run_verbs_episode();
    }
    return 0;
}
