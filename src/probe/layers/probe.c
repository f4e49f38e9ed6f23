#include "probe/layers/probe.h"

#include <unistd.h>

#include "base/options.h"
#include "probe/capture.h"
#include "probe/chaos/dice.h"
#include "probe/faults.h"
#include "probe/layers/chaos_verbs.h"
#include "probe/layers/control.h"
#include "probe/layers/links.h"
#include "probe/layers/observer.h"
#include "probe/layers/strict_verbs.h"
#include "probe/outage.h"
#include "probe/participant.h"
#include "probe/profile/lower.h"
#include "probe/strict/findings.h"

static int read_faults(const struct ar_host *host, struct ar_fault_list *list, const char *text)
{
    if (!ar_faults_parse(host, text, list))
        return ar_refuse(EINVAL, "ANYRDMA_FAULT: %s", list->problem);
    /* A process may have been given other faults than its run. */
    if (ar_ledger() && strcmp(ar_ledger()->faults, text) == 0)
        list->tallies = ar_ledger()->tallies;
    /* No QP exists yet, so a bare qp_fatal waits for the first send request. */
    for (struct ar_fault_spec *spec = list->specs; spec < list->specs + list->count; spec++)
        if (spec->kind == AR_FAULT_QP_FATAL && !ar_fault_has_pattern(spec) && !spec->after_ns)
            spec->nth = 1;
    return 0;
}

void ar_probe_init(struct ar_probe *probe, struct ar_device *device)
{
    const struct ar_options *options = ar_options();
    int error = options->fault && !device->config.index
                    ? read_faults(device->config.host, &probe->initial_faults, options->fault)
                    : 0;

    ar_profiles_lower(device->config.index, &device->limits);
    if (!error && options->strict != AR_STRICT_OFF && !device->config.index)
        error = ar_strict_start();
    if (options->chaos.is_on && !device->config.index)
        ar_chaos_start(&options->chaos);
    probe->options_error = error;
    probe->generation = ar_process.generation;
    device->layers = probe;
    ar_participant_init(device);
    if (ar_strict_is_on() || ar_chaos_is_on())
        device->observer = &ar_probe_observer;
    if (ar_strict_is_on())
        ar_device_stack_verbs(device, &probe->strict_verbs, &ar_strict_verbs);
    if (ar_chaos_is_on()) {
        device->limits.grants_exactly = true;
        ar_device_stack_verbs(device, &probe->chaos_verbs, &ar_chaos_verbs);
    }
}

/* For every device, since a fault may be for one that has not started. */
static bool create_states(const struct ar_host *host)
{
    struct ar_faults *faults = ar_faults_create(host);
    struct ar_probe_state *states = ar_process_allocate(AR_MAX_DEVICES * sizeof(*states));

    if (!faults || !states)
        return false;
    ar_host_for_each_device(host, device) {
        struct ar_probe_state *state = &states[device->config.index];

        state->device = device;
        state->pid = getpid();
        state->faults = faults;
        state->outage_timer.run = ar_outage_follow;
        device->layer_state = state;
    }
    return true;
}

int ar_probe_prepare(struct ar_device *device)
{
    const struct ar_host *host = device->config.host;
    const struct ar_probe *probe = ar_probe_of(device);
    const int options_error = probe->options_error ?: ar_probe_of(host->devices[0])->options_error;

    if (options_error)
        return ar_refuse(options_error, "the device stays closed because of an option");
    if (!ar_probe_state_of(device) && !create_states(host))
        return ENOMEM;

    struct ar_probe_state *state = ar_probe_state_of(device);
    const int error = ar_options()->capture && !state->captures
                          ? ar_capture_start(state, ar_options()->capture)
                          : 0;
    /* A forked child may have dropped privileges. It then runs without the capture. */
    return probe->generation == ar_process.generation ? error : 0;
}

void ar_probe_start(struct ar_device *device)
{
    struct ar_fault_list *initial = &ar_probe_of(device->config.host->devices[0])->initial_faults;
    struct ar_probe_state *state = ar_probe_state_of(device);

    if (device->observer || state->captures)
        ar_probe_stack_links(device);
    if (initial->count && !state->faults->has_initial) {
        state->faults->has_initial = true;
        ar_control_inject(state->faults, initial);
    }
    ar_control_start(device);
}
