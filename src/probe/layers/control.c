#include "probe/layers/control.h"

#include <stdio.h>

#include "base/socket.h"
#include "base/sys.h"
#include "probe/control_protocol.h"
#include "probe/faults.h"
#include "probe/layers/fault_verbs.h"
#include "probe/layers/links.h"
#include "probe/snapshot.h"
#include "probe/state.h"

/* Under the lock of the stacking. */
static void stack_layers(struct ar_device *device)
{
    struct ar_verbs_layer *layer = &ar_probe_of(device)->fault_verbs;

    ar_probe_stack_links(device);
    if (!layer->below)
        ar_device_stack_verbs(device, layer, &ar_fault_verbs);
}

/* A device that has not started gets its layers when it does. */
bool ar_control_inject(struct ar_faults *faults, struct ar_fault_list *list)
{
    pthread_mutex_lock(&faults->stacking);
    faults->need_layers = true;
    ar_host_for_each_device(faults->host, device)
        if (ar_probe_state_of(device)->has_links)
            stack_layers(device);
    pthread_mutex_unlock(&faults->stacking);
    return ar_faults_add(faults, list);
}

/* False if the caller has given up. */
static bool reply(const struct ar_bus_call *call, const char *text, int fd)
{
    struct {
        struct ar_bus_header header;
        char text[sizeof(((struct ar_fault_list *)NULL)->problem)];
    } message = {.header = {call->service->version, call->service->id}};

    snprintf(message.text, sizeof(message.text), "%s", text);
    return ar_socket_send(call->socket, &message, sizeof(message.header) + strlen(message.text),
                          (const int[]){fd, -1});
}

static void reply_with_file(const struct ar_bus_call *call, int fd)
{
    reply(call, fd < 0 ? strerror(errno) : AR_CONTROL_OK, fd);
    ar_sys_close(fd);
}

/* The reply decides, so all that could fail comes before it. Only this thread injects. */
static void take_faults(const struct ar_bus_call *call, const struct ar_device *device,
                        const char *text)
{
    struct ar_faults *faults = ar_probe_state_of(device)->faults;
    struct ar_fault_list list;

    if (!ar_faults_parse(device->config.host, text, &list) || !ar_faults_fit(faults, &list))
        reply(call, list.problem, -1);
    else if (reply(call, AR_CONTROL_OK, -1))
        ar_control_inject(faults, &list);
}

static void take_request(const struct ar_bus_call *call, void *message, size_t size)
{
    struct ar_device *device =
        ar_container_of(call->service, struct ar_probe_state, control)->device;
    char request[sizeof(AR_CONTROL_INJECT) + AR_MAX_FAULT_TEXT] = "";

    /* A command asks at every block, and must find each device once. */
    if (!call->is_to_first_block)
        return;
    memcpy(request, (struct ar_bus_header *)message + 1,
           ar_min(size - sizeof(struct ar_bus_header), sizeof(request) - 1));
    if (strcmp(request, AR_CONTROL_STAT) == 0) {
        const bool is_brief =
            memcmp(request, AR_CONTROL_BRIEF_STAT, sizeof(AR_CONTROL_BRIEF_STAT)) == 0;

        reply_with_file(call, ar_snapshot_take(device, !is_brief));
    } else if (strncmp(request, AR_CONTROL_RESOURCES, strlen(AR_CONTROL_RESOURCES)) == 0) {
        if (strcmp(request + strlen(AR_CONTROL_RESOURCES), device->config.identity.name) == 0)
            reply_with_file(call, ar_snapshot_take_resources(device));
        else
            reply(call, AR_CONTROL_OK, -1);
    } else if (strncmp(request, AR_CONTROL_INJECT, strlen(AR_CONTROL_INJECT)) == 0) {
        take_faults(call, device, request + strlen(AR_CONTROL_INJECT));
    } else {
        reply(call, "its release of anyrdma does not know this request", -1);
    }
}

void ar_control_start(struct ar_device *device)
{
    struct ar_probe_state *state = ar_probe_state_of(device);

    pthread_mutex_lock(&state->faults->stacking);
    state->has_links = true;
    if (state->faults->need_layers)
        stack_layers(device);
    pthread_mutex_unlock(&state->faults->stacking);
    state->control = (struct ar_bus_service){.id = AR_BUS_CONTROL, .answer = take_request};
    ar_bus_add_service(device->bus, &state->control);
}
