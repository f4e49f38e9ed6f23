#include "probe/probe.h"

#include "base/options.h"
#include "probe/capture.h"
#include "probe/control.h"
#include "probe/faults.h"
#include "probe/links.h"
#include "probe/outage.h"
#include "probe/profile/lower.h"
#include "probe/strict_verbs.h"

static int read_faults(const struct ar_host *host, struct ar_fault_list *list, const char *text)
{
    if (!ar_faults_parse(host, text, list))
        return ar_refuse(EINVAL, "ANYRDMA_FAULT: %s", list->problem);
    /* No QP exists yet, so a bare qp_fatal waits for the first send request. */
    for (struct ar_fault_spec *spec = list->specs; spec < list->specs + list->count; spec++)
        if (spec->kind == AR_FAULT_QP_FATAL && !ar_fault_has_pattern(spec) && !spec->after_ns)
            spec->nth = 1;
    return 0;
}

static int choose_checks(struct ar_probe *probe, const char *skipped)
{
    uint32_t off = 0;
    const char *bad = skipped ? ar_checks_parse(skipped, &off) : NULL;

    if (bad)
        return ar_refuse(EINVAL, "ANYRDMA_STRICT_SKIP: unknown check at '%s'; expected %s", bad,
                         AR_CHECK_NAMES);
    probe->strict_checks = ((1U << AR_CHECK_COUNT) - 1) & ~off;
    return 0;
}

void ar_probe_init(struct ar_probe *probe, struct ar_device *device)
{
    const struct ar_options *options = ar_options();
    int error = options->fault && !device->config.index
                    ? read_faults(device->config.host, &probe->initial_faults, options->fault)
                    : 0;

    ar_profiles_lower(device->config.index, &device->limits);
    if (!error && options->strict != AR_STRICT_OFF)
        error = choose_checks(probe, options->strict_skip);
    probe->options_error = error;
    probe->generation = ar_process.generation;
    device->layers = probe;
    if (probe->strict_checks)
        ar_device_stack_verbs(device, &probe->strict_verbs, &ar_strict_verbs);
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

    if (ar_probe_of(device)->strict_checks || state->captures)
        ar_probe_stack_links(device);
    if (initial->count && !state->faults->has_initial) {
        state->faults->has_initial = true;
        ar_control_inject(state->faults, initial);
    }
    ar_control_start(device);
}
