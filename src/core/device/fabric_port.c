#include "core/device/fabric_port.h"

#include <stdlib.h>

#include "base/shortage.h"

int ar_host_join_fabric(struct ar_host *host)
{
    if (!host->fabric_folder || host->fabric)
        return 0;

    struct ar_fabric *fabric = malloc(sizeof(*fabric));
    struct ar_fabric *first = NULL;
    struct ar_phrase problem;

    if (!fabric)
        return ar_refuse_for(ENOMEM, "cannot join the fabric");

    const int open_error = ar_fabric_open(fabric, host->fabric_folder, true, &problem);
    const int error = open_error ?: ar_fabric_join(fabric, &problem);
    if (!error && atomic_compare_exchange_strong(&host->fabric, &first, fabric))
        return 0;
    if (!open_error)
        ar_fabric_close(fabric);
    free(fabric);
    return error ? ar_refuse(error, "%s", problem.text) : 0;
}

/* 198.18.RAIL.HOST, from the range that RFC 2544 keeps for tests. */
void ar_fabric_port_add_address(const struct ar_device *device, struct ar_netifs *netifs)
{
    const uint16_t lid = ar_device_fabric_lid(device);
    struct ar_gid made = {.ifindex = 1, .interface = "lo"};

    if (device->config.interface || device->config.wire_only || netifs->count == AR_GID_SLOTS)
        return;
    for (uint32_t i = 0; i < netifs->count; i++)
        if (!ar_gid_is_loopback(&netifs->gids[i].gid))
            return;
    made.gid = (union ibv_gid){
        .raw = {[10] = 0xff, 0xff, 198, 18, (uint8_t)ar_lid_rail(lid), ar_lid_host(lid)}};
    memmove(netifs->gids + 1, netifs->gids, netifs->count++ * sizeof(made));
    netifs->gids[0] = made;
}

void ar_fabric_port_publish(struct ar_device *device)
{
    struct ar_fabric_state *state = ar_device_fabric(device);
    const uint16_t lid = ar_device_fabric_lid(device);

    if (!state->is_cluster)
        state->hosts[ar_lid_host(lid)].rails |= (uint16_t)(1U << ar_lid_rail(lid));
    for (const struct ar_gid *entry = device->port.gids; entry < device->port.gids + AR_GID_SLOTS;
         entry++)
        if (entry->ifindex && !ar_gid_is_loopback(&entry->gid) &&
            !ar_fabric_publish(state, lid, &entry->gid))
            ar_log(AR_LOG_WARNING,
                   "other hosts cannot reach %s: a fabric keeps %d addresses of each",
                   ar_gid_text(&entry->gid).text, AR_FABRIC_ADDRESSES);
}

uint16_t ar_fabric_port_locate(struct ar_device *device, const union ibv_gid *gid)
{
    return ar_device_fabric(device) ? ar_fabric_locate(ar_device_fabric(device), gid) : 0;
}

const char *ar_fabric_port_obstacle(struct ar_device *device, const union ibv_gid *gid,
                                    bool is_inbound)
{
    const struct ar_fabric_state *state = ar_device_fabric(device);
    const uint16_t own = ar_device_fabric_lid(device);
    /* Until the first change there is no need to search. */
    const uint16_t far = state && state->epoch > 1 ? ar_fabric_port_locate(device, gid) : 0;

    return far ? ar_fabric_obstacle(state, is_inbound ? far : own, is_inbound ? own : far) : NULL;
}
