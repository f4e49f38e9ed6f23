#include "case.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "board.h"

void skip(const char *reason)
{
    snprintf(board->skip_reason, sizeof(board->skip_reason), "%s", reason);
    _exit(EXIT_SKIPPED);
}

void be_patient(uint64_t start_ns, const char *goal)
{
    const uint64_t waited_ns = ar_now_ns() - start_ns;

    if (waited_ns > AR_SECOND && waited_ns > PATIENCE_NS)
        fail("waited in vain for %s", goal);
    /* The peer may need this core. */
    if (waited_ns > 200 * AR_US)
        sleep_us(20);
    else if (waited_ns > 20 * AR_US)
        sched_yield();
}

void sleep_us(uint64_t microseconds)
{
    struct timespec left = ar_to_timespec(microseconds * AR_US);
    int state;

    /* Some cases check that the verbs are no cancellation points, and wait for completions here. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    while (nanosleep(&left, &left) && errno == EINTR)
        continue;
    pthread_setcancelstate(state, NULL);
}

static const char *variable(const char *name)
{
    char full[64];

    snprintf(full, sizeof(full), "VERBS_TEST_%s", name);
    return getenv(full);
}

uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = variable(name);
    char *rest = NULL;

    if (!text)
        return otherwise;
    const uint64_t value = strtoull(text, &rest, 0);
    if (rest == text || *rest)
        fail("VERBS_TEST_%s must be a number, not \"%s\"", name, text);
    return value;
}

bool setting_is(const char *name, const char *value)
{
    const char *text = variable(name);

    return text && strcmp(text, value) == 0;
}

uint64_t test_seed(void)
{
    return setting("SEED", 1);
}

uint64_t draw_below(uint64_t *state, uint64_t bound)
{
    return draw(state) % bound;
}
