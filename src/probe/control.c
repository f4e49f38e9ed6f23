#include "probe/control.h"

#include <stdio.h>

#include "base/sys.h"
#include "probe/control_protocol.h"
#include "probe/fault_verbs.h"
#include "probe/faults.h"
#include "probe/links.h"
#include "probe/snapshot.h"
#include "probe/state.h"

bool ar_control_inject(struct ar_device *device, struct ar_fault_list *list)
{
    struct ar_verbs_layer *layer = &ar_probe_of(device)->fault_verbs;

    ar_probe_stack_links(device);
    if (!layer->below)
        ar_device_stack_verbs(device, layer, &ar_fault_verbs);
    return ar_faults_add(device, list);
}

static void reply(const struct ar_bus_call *call, const char *text, int fd)
{
    struct {
        struct ar_bus_header header;
        char text[sizeof(((struct ar_fault_list *)NULL)->problem)];
    } message;

    snprintf(message.text, sizeof(message.text), "%s", text);
    ar_bus_answer(call, &message.header, sizeof(message.header) + strlen(message.text), fd);
}

static void reply_with_file(const struct ar_bus_call *call, int fd)
{
    reply(call, fd < 0 ? strerror(errno) : AR_CONTROL_OK, fd);
    ar_sys_close(fd);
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
        reply_with_file(call, ar_snapshot_take(device));
    } else if (strncmp(request, AR_CONTROL_RESOURCES, strlen(AR_CONTROL_RESOURCES)) == 0) {
        if (strcmp(request + strlen(AR_CONTROL_RESOURCES), device->config.identity.name) == 0)
            reply_with_file(call, ar_snapshot_take_resources(device));
        else
            reply(call, AR_CONTROL_OK, -1);
    } else if (strncmp(request, AR_CONTROL_INJECT, strlen(AR_CONTROL_INJECT)) == 0) {
        struct ar_fault_list list;
        const bool added = ar_fault_list_parse(request + strlen(AR_CONTROL_INJECT), &list) &&
                           ar_control_inject(device, &list);

        reply(call, added ? AR_CONTROL_OK : list.problem, -1);
    } else {
        reply(call, "its release of anyrdma does not know this request", -1);
    }
}

void ar_control_start(struct ar_device *device)
{
    struct ar_bus_service *service = &ar_probe_state_of(device)->control;

    *service = (struct ar_bus_service){.id = AR_BUS_CONTROL, .answer = take_request};
    ar_bus_add_service(device->bus, service);
}
