#include "probe/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "core/device/port.h"
#include "core/queue/qp_state.h"
#include "probe/outage.h"
#include "probe/participant.h"
#include "probe/sites.h"
#include "probe/state.h"

_Static_assert(AR_FAULT_KIND_COUNT < 64, "a kind is a bit of a word");

/* Without `nth`, `every` or `chance`, a port fault or a fatal one strikes once, at its time. */
static bool is_timed(const struct ar_fault_spec *spec)
{
    return spec->kind >= AR_FAULT_PORT_DOWN && spec->kind <= AR_FAULT_DEVICE_FATAL &&
           !ar_fault_has_pattern(spec);
}

static bool take_due(struct ar_faults *faults, struct ar_fault *taken)
{
    const uint64_t now_ns = ar_now_ns();
    struct ar_fault *first = NULL;

    pthread_mutex_lock(&faults->lock);
    for (struct ar_fault *fault = faults->at; fault < faults->at + faults->count; fault++)
        if (fault->waits_for_start && (!first || fault->start_ns < first->start_ns))
            first = fault;

    const bool due = first && first->start_ns <= now_ns;
    if (due) {
        *taken = *first;
        faults->count--;
        memmove(first, first + 1, (size_t)(faults->at + faults->count - first) * sizeof(*first));
    } else if (first) {
        ar_task_schedule(&faults->timer, first->start_ns);
    }
    pthread_mutex_unlock(&faults->lock);
    return due;
}

static bool is_for_device(const struct ar_fault_spec *spec, const struct ar_device *device)
{
    return !spec->device || spec->device == device->config.index + 1;
}

static bool is_for_peer(const struct ar_fault_spec *spec, struct ar_occasion occasion)
{
    if (!spec->peer_device || !occasion.peer)
        return !spec->peer_device;
    if (spec->peer_device == AR_FAULT_PEER_BY_GID)
        return ar_gid_equal(&spec->peer_gid, occasion.peer);
    return ar_port_find_gid(occasion.device->config.host->devices[spec->peer_device - 1],
                            occasion.peer) >= 0;
}

static bool applies(const struct ar_fault_spec *spec, struct ar_occasion occasion)
{
    return is_for_device(spec, occasion.device) && (!spec->qpn || spec->qpn == occasion.qpn) &&
           is_for_peer(spec, occasion);
}

/* Of the processes that want to strike with a fault that has `once`, the first may. */
static bool claim(struct ar_fault *fault)
{
    return !fault->spec.is_once ||
           (!fault->strikes && !(fault->tally && atomic_exchange(&fault->tally->is_claimed, true)));
}

static void count_strike(struct ar_fault *fault, struct ar_device *device)
{
    fault->strikes++;
    if (fault->tally)
        fault->tally->strikes++;
    ar_participant_note_strike(fault->tally, fault->spec.kind);
    ar_counter_add(device, AR_COUNT_FAULT_STRIKES, 1);
}

static void fail_if_chosen(struct ar_qp *qp, void *argument)
{
    struct ar_fault *fault = argument;
    const union ibv_gid *peer = qp->link ? &qp->address.dgid : NULL;

    if (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR ||
        !applies(&fault->spec, (struct ar_occasion){qp->device, qp->number, peer}) || !claim(fault))
        return;
    count_strike(fault, qp->device);
    ar_qp_fail(qp, !qp->device->has_failed);
}

static void run_timed(struct ar_task *task)
{
    struct ar_faults *faults = ar_container_of(task, struct ar_faults, timer);
    struct ar_fault fault;
    const struct ar_fault_spec *spec = &fault.spec;

    while (take_due(faults, &fault)) {
        ar_log(AR_LOG_WARNING, "fault: %s%s%s", ar_fault_name(spec->kind),
               spec->device ? " on " : "",
               spec->device ? faults->host->devices[spec->device - 1]->ibv.name : "");
        ar_host_for_each_device(faults->host, device) {
            if (spec->kind == AR_FAULT_QP_FATAL) {
                ar_device_for_each_qp(device, fail_if_chosen, &fault);
            } else if (is_for_device(spec, device) && claim(&fault)) {
                count_strike(&fault, device);
                ar_outage_begin(device, spec);
            }
        }
        if (!fault.strikes && !fault.tally && !ar_tally_report(spec, &(struct ar_tally){0}))
            faults->has_missed = true;
    }
}

struct ar_faults *ar_faults_create(const struct ar_host *host)
{
    struct ar_faults *faults = ar_process_allocate(sizeof(*faults));

    if (faults) {
        faults->host = host;
        faults->timer.run = run_timed;
        faults->wants_sightings = ar_participant_join();
        faults->need_layers = faults->wants_sightings;
        faults->armed_kinds = faults->wants_sightings ? UINT64_MAX : 0;
    }
    return faults;
}

bool ar_faults_parse(const struct ar_host *host, const char *text, struct ar_fault_list *list)
{
    const char *names[AR_MAX_DEVICES + 1] = {NULL};

    ar_host_for_each_device(host, device)
        names[device->config.index] = device->ibv.name;
    if (!ar_fault_list_parse(text, names, list))
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (list->specs[i].site_file)
            ar_stacks_start();
    return true;
}

static bool has_room(const struct ar_faults *faults, struct ar_fault_list *list)
{
    size_t count = faults->count;

    for (size_t i = 0; i < list->count && count <= AR_MAX_FAULTS; i++)
        count = list->specs[i].kind == AR_FAULT_CLEAR ? 0 : count + 1;
    if (count > AR_MAX_FAULTS)
        snprintf(list->problem, sizeof(list->problem),
                 "a process can have %d faults; 'clear' removes those that it has", AR_MAX_FAULTS);
    return count <= AR_MAX_FAULTS;
}

bool ar_faults_fit(struct ar_faults *faults, struct ar_fault_list *list)
{
    pthread_mutex_lock(&faults->lock);
    const bool fits = has_room(faults, list);
    pthread_mutex_unlock(&faults->lock);
    return fits;
}

static bool is_for_process(const struct ar_fault_spec *spec)
{
    struct ar_command_line line;

    if (spec->argument)
        ar_command_line_read(&line);
    return !spec->argument || ar_command_line_has(&line, spec->argument);
}

bool ar_faults_add(struct ar_faults *faults, struct ar_fault_list *list)
{
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&faults->lock);
    const bool fits = has_room(faults, list);
    for (const struct ar_fault_spec *spec = list->specs; fits && spec < list->specs + list->count;
         spec++) {
        if (spec->kind == AR_FAULT_CLEAR) {
            faults->count = 0;
            faults->armed_kinds = 0;
            continue;
        }
        if (!is_for_process(spec))
            continue;
        faults->sited_kinds |= (uint64_t)(spec->site_file != 0) << spec->kind;
        faults->at[faults->count++] =
            (struct ar_fault){.spec = *spec,
                              .start_ns = now_ns + spec->after_ns,
                              .tally = list->tallies ? &list->tallies[spec - list->specs] : NULL,
                              .waits_for_start = is_timed(spec)};
        faults->armed_kinds |= UINT64_C(1) << spec->kind;
    }
    pthread_mutex_unlock(&faults->lock);
    if (fits)
        run_timed(&faults->timer);
    return fits;
}

size_t ar_faults_copy(struct ar_faults *faults, struct ar_fault copies[AR_MAX_FAULTS])
{
    pthread_mutex_lock(&faults->lock);
    const size_t count = faults->count;
    memcpy(copies, faults->at, count * sizeof(*copies));
    pthread_mutex_unlock(&faults->lock);
    return count;
}

bool ar_faults_report(struct ar_faults *faults)
{
    /* Timed, since a signal handler may exit with the lock held. */
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);
    bool has_struck = !faults->has_missed;

    if (pthread_mutex_timedlock(&faults->lock, &limit))
        return has_struck;
    for (const struct ar_fault *fault = faults->at; fault < faults->at + faults->count; fault++)
        if (!fault->tally)
            has_struck &=
                ar_tally_report(&fault->spec, &(struct ar_tally){.occasions = fault->occasions,
                                                                 .strikes = fault->strikes});
    pthread_mutex_unlock(&faults->lock);
    return has_struck;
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

bool ar_fault_strikes(struct ar_occasion occasion, enum ar_fault_kind kind,
                      struct ar_fault_spec *spec)
{
    const struct ar_probe_state *state = ar_probe_state_of(occasion.device);
    struct ar_faults *faults = state ? state->faults : NULL;
    uint64_t number = 0;

    if (!faults || !(ar_load_relaxed(&faults->armed_kinds) >> kind & 1))
        return false;
    if (faults->wants_sightings)
        ar_participant_sight(kind);

    const struct ar_stack *stack =
        ar_load_relaxed(&faults->sited_kinds) >> kind & 1 ? ar_stack_here() : NULL;
    pthread_mutex_lock(&faults->lock);
    for (struct ar_fault *fault = faults->at; fault < faults->at + faults->count; fault++) {
        if (fault->spec.kind != kind || fault->waits_for_start ||
            !applies(&fault->spec, occasion) ||
            (fault->spec.after_ns && ar_now_ns() < fault->start_ns) ||
            (fault->spec.site_file && !ar_site_matches(stack, &fault->spec)))
            continue;
        fault->occasions++;
        if (fault->tally)
            fault->tally->occasions++;
        if (!number && is_chosen(fault) && claim(fault)) {
            count_strike(fault, state->device);
            number = fault->occasions;
            if (spec)
                *spec = fault->spec;
        }
    }
    pthread_mutex_unlock(&faults->lock);
    /* Delays and packet faults can strike thousands of times, so they are logged as info. */
    if (number)
        ar_log(kind >= AR_FAULT_DELAY && kind <= AR_FAULT_REORDER ? AR_LOG_INFO : AR_LOG_WARNING,
               "fault: %s strikes at number %" PRIu64, ar_fault_name(kind), number);
    return number;
}
