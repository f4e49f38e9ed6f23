#include "probe/chaos/dice.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/random.h"
#include "core/process/process.h"

enum {
    PACE_CHOICES = 16, /* for which a pace holds */
    SPELL_CHOICES = 64,
    ALWAYS_ROUGH = 1024,
    OFTEN_ROUGH = 16 * 1024,
    STALL_EVERY = 256,
};

#define LONGEST_STALL_NS (30 * AR_MS)
#define LATEST_EVENT_NS (10 * AR_MS)

static bool is_on;
static uint64_t seed;
static _Atomic uint64_t streams;
static _Atomic uint64_t events;

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t value, uint64_t more)
{
    value += (more + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void ar_chaos_start(const struct ar_chaos_choice *choice)
{
    seed = choice->has_seed ? choice->seed : (uint32_t)ar_random();
    if (!choice->has_seed)
        ar_log_insist("chaos with seed %" PRIu64 "; to repeat, set ANYRDMA_CHAOS=%" PRIu64, seed,
                      seed);
    /* A client and its server should not be slow at the same moments. */
    for (const char *letter = program_invocation_short_name; *letter; letter++)
        seed = mix(seed, (unsigned char)*letter);
    is_on = true;
}

bool ar_chaos_is_on(void)
{
    return is_on;
}

uint64_t ar_chaos_new_stream(void)
{
    return mix(mix(seed, ar_process.generation), streams++);
}

uint64_t ar_chaos_roll(struct ar_choice_id id)
{
    return mix(mix(id.stream, id.purpose), id.number);
}

/* One for every `choices` in a row. */
static uint64_t roll_for_run(struct ar_choice_id id, uint64_t choices)
{
    return ar_chaos_roll(
        (struct ar_choice_id){mix(id.stream, choices), id.purpose, id.number / choices});
}

bool ar_chaos_is_rough(struct ar_choice_id id)
{
    return id.number < ALWAYS_ROUGH ||
           roll_for_run(id, SPELL_CHOICES) % (id.number < OFTEN_ROUGH ? 16 : 256) == 0;
}

uint64_t ar_chaos_delay_ns(struct ar_choice_id id)
{
    static const uint64_t paces_ns[] = {16 * AR_US, 64 * AR_US, 256 * AR_US, 2 * AR_MS};
    const uint64_t roll = ar_chaos_roll(id);

    if (!ar_chaos_is_rough(id) || roll % 2)
        return 0;
    if (roll % STALL_EVERY == 0)
        return (roll >> 16) % LONGEST_STALL_NS;
    return (roll >> 16) % paces_ns[roll_for_run(id, PACE_CHOICES) % ar_countof(paces_ns)];
}

/* Events are few, and one is late only if a message from the peer has time to overtake it. */
uint64_t ar_chaos_event_delay_ns(void)
{
    const struct ar_choice_id id = {mix(seed, AR_FOR_EVENT), AR_FOR_EVENT, events++};
    const uint64_t roll = ar_chaos_roll(id);

    return ar_chaos_is_rough(id) && roll % 4 == 1 ? (roll >> 16) % LATEST_EVENT_NS
                                                  : ar_chaos_delay_ns(id);
}
