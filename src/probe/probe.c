#include "probe/probe.h"

#include <stdlib.h>

#include "base/options.h"
#include "probe/capture.h"
#include "probe/connections.h"
#include "probe/control.h"
#include "probe/data_path.h"
#include "probe/faults.h"
#include "probe/imitate.h"
#include "probe/links.h"
#include "probe/outage.h"
#include "probe/packets.h"
#include "probe/strict.h"

static struct ar_fault_list *initial_faults;
static int options_error;
static int (*start_last_link)(void);

static void install_layer(void)
{
    ar_links_intercept();
    ar_packets_intercept();
    ar_data_path_intercept();
}

bool ar_probe_inject(struct ar_fault_list *list)
{
    install_layer();
    return ar_faults_add(list);
}

static void forget_parent(void)
{
    ar_capture_forget();
    ar_control_forget();
    ar_faults_forget();
    ar_outage_forget();
    ar_packets_forget();
    ar_strict_forget();
}

/* The last step of the device's start, in a forked child too. */
static int start(void)
{
    const int error = start_last_link();

    if (error)
        return error;
    if (ar_capture_is_on())
        ar_capture_start();
    if (ar_strict_is_on() || ar_capture_is_on())
        install_layer();
    if (initial_faults)
        ar_probe_inject(initial_faults);
    ar_control_start();
    return 0;
}

static int read_faults(const char *text)
{
    struct ar_fault_list *list = malloc(sizeof(*list));

    if (!list)
        return ENOMEM;
    if (!ar_fault_list_parse(text, list)) {
        ar_explain("ANYRDMA_FAULT: %s", list->problem);
        free(list);
        return EINVAL;
    }
    /* At the start there is no QP to fail, so it takes the first that sends. */
    for (struct ar_fault_spec *spec = list->specs; spec < list->specs + list->count; spec++)
        if (spec->kind == AR_FAULT_QP_FATAL && !ar_fault_has_pattern(spec) && !spec->after_ns)
            spec->nth = 1;
    initial_faults = list;
    return 0;
}

static int take_options(const struct ar_options *options)
{
    int error = options->fault ? read_faults(options->fault) : 0;

    if (!error && options->profile)
        error = ar_imitate_start(options->profile);
    if (!error && options->strict != AR_STRICT_OFF)
        error = ar_strict_start(options->strict_skip);
    if (!error && options->capture)
        error = ar_capture_start();
    return error;
}

void ar_probe_register(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_PROBE, .child = forget_parent};
    struct ar_link *last = ar_links_edit(ar_links[AR_LINK_ROCE] ? AR_LINK_ROCE : AR_LINK_LOCAL);

    ar_fork_register(&hook);
    options_error = take_options(ar_options());
    ar_links_register();
    ar_connections_register();
    start_last_link = last->start;
    last->start = start;
}

int ar_probe_check_options(void)
{
    return options_error ? ar_refuse(options_error, "the device stays closed because of an option")
                         : 0;
}
