#include "probe/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "probe/outage.h"
#include "probe/state.h"

_Static_assert(AR_FAULT_KIND_COUNT < 64, "a kind is a bit of a word");

/* Without `nth`, `every` or `chance`, a port fault or a fatal one strikes once, at its time. */
static bool is_timed(const struct ar_fault_spec *spec)
{
    return spec->kind >= AR_FAULT_PORT_DOWN && spec->kind <= AR_FAULT_DEVICE_FATAL &&
           !ar_fault_has_pattern(spec);
}

static bool take_due(struct ar_probe_state *state, struct ar_fault_spec *spec)
{
    const uint64_t now_ns = ar_now_ns();
    struct ar_fault *first = NULL;

    pthread_mutex_lock(&state->faults_lock);
    for (struct ar_fault *fault = state->faults; fault < state->faults + state->fault_count;
         fault++)
        if (fault->waits_for_start && (!first || fault->start_ns < first->start_ns))
            first = fault;

    const bool due = first && first->start_ns <= now_ns;
    if (due) {
        *spec = first->spec;
        state->fault_count--;
        memmove(first, first + 1,
                (size_t)(state->faults + state->fault_count - first) * sizeof(*first));
    } else if (first) {
        ar_task_schedule(&state->fault_timer, first->start_ns);
    }
    pthread_mutex_unlock(&state->faults_lock);
    return due;
}

void ar_faults_run_timed(struct ar_task *task)
{
    struct ar_probe_state *state = ar_container_of(task, struct ar_probe_state, fault_timer);
    struct ar_fault_spec spec;

    while (take_due(state, &spec)) {
        ar_log(AR_LOG_WARNING, "fault: %s", ar_fault_name(spec.kind));
        if (spec.kind == AR_FAULT_QP_FATAL)
            ar_outage_fail_qps(state->device, (uint32_t)spec.qpn);
        else
            ar_outage_begin(state->device, &spec);
    }
}

static bool has_room(const struct ar_probe_state *state, const struct ar_fault_list *list)
{
    size_t count = state->fault_count;

    for (size_t i = 0; i < list->count && count <= AR_MAX_FAULTS; i++)
        count = list->specs[i].kind == AR_FAULT_CLEAR ? 0 : count + 1;
    return count <= AR_MAX_FAULTS;
}

bool ar_faults_add(const struct ar_device *device, struct ar_fault_list *list)
{
    struct ar_probe_state *state = ar_probe_state_of(device);
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&state->faults_lock);
    const bool fits = has_room(state, list);
    for (const struct ar_fault_spec *spec = list->specs; fits && spec < list->specs + list->count;
         spec++) {
        if (spec->kind == AR_FAULT_CLEAR) {
            state->fault_count = 0;
            state->armed_kinds = 0;
            continue;
        }
        state->faults[state->fault_count++] = (struct ar_fault){
            .spec = *spec, .start_ns = now_ns + spec->after_ns, .waits_for_start = is_timed(spec)};
        state->armed_kinds |= UINT64_C(1) << spec->kind;
    }
    pthread_mutex_unlock(&state->faults_lock);
    if (fits)
        ar_faults_run_timed(&state->fault_timer);
    else
        snprintf(list->problem, sizeof(list->problem),
                 "a process can have %d faults; 'clear' removes those that it has", AR_MAX_FAULTS);
    return fits;
}

/* Depends only on the spec and the occasion's number, so that runs repeat whatever the timing. */
static uint64_t draw(const struct ar_fault *fault)
{
    uint64_t value = fault->occasions;

    for (int round = 0; round < 3; round++) {
        value = (value + fault->spec.seed + fault->spec.kind) * 0x9e3779b97f4a7c15;
        value ^= value >> 29;
    }
    return value % AR_FAULT_CERTAIN;
}

static bool is_chosen(const struct ar_fault *fault)
{
    const struct ar_fault_spec *spec = &fault->spec;

    if (spec->count && fault->strikes == spec->count)
        return false;
    if (spec->every)
        return fault->occasions >= spec->nth && (fault->occasions - spec->nth) % spec->every == 0;
    if (spec->nth)
        return fault->occasions == spec->nth;
    return !spec->chance || draw(fault) < spec->chance;
}

bool ar_fault_strikes(const struct ar_device *device, enum ar_fault_kind kind, uint32_t qpn,
                      struct ar_fault_spec *spec)
{
    struct ar_probe_state *state = ar_probe_state_of(device);
    uint64_t occasion = 0;

    if (!state || !(ar_load_relaxed(&state->armed_kinds) >> kind & 1))
        return false;
    pthread_mutex_lock(&state->faults_lock);
    for (struct ar_fault *fault = state->faults; fault < state->faults + state->fault_count;
         fault++) {
        if (fault->spec.kind != kind || fault->waits_for_start ||
            (fault->spec.qpn && fault->spec.qpn != qpn) ||
            (fault->spec.after_ns && ar_now_ns() < fault->start_ns))
            continue;
        fault->occasions++;
        if (!occasion && is_chosen(fault)) {
            fault->strikes++;
            occasion = fault->occasions;
            if (spec)
                *spec = fault->spec;
        }
    }
    pthread_mutex_unlock(&state->faults_lock);
    /* Delays and packet faults can strike thousands of times, so they are logged as info. */
    if (occasion)
        ar_log(kind >= AR_FAULT_DELAY && kind <= AR_FAULT_REORDER ? AR_LOG_INFO : AR_LOG_WARNING,
               "fault: %s strikes at number %" PRIu64, ar_fault_name(kind), occasion);
    return occasion;
}
