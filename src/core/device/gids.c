#include "core/device/gids.h"

static const struct ar_gid no_gid;

static bool is_tied(const struct ar_host *host, const char *interface)
{
    ar_host_for_each_device(host, device)
        if (device->config.interface && strcmp(device->config.interface, interface) == 0)
            return true;
    return false;
}

void ar_gids_select(const struct ar_device *device, struct ar_netifs *netifs)
{
    const struct ar_device_config *config = &device->config;
    const bool has_outer = config->outer_addresses == AR_OUTER_FOR_ALL ||
                           (config->outer_addresses == AR_OUTER_FOR_FIRST && !config->index);
    uint32_t mtu = IBV_MTU_4096;
    uint32_t kept = 0;

    for (const struct ar_gid *entry = netifs->gids; entry < netifs->gids + netifs->count; entry++) {
        if (is_tied(config->host, entry->interface) ||
            !(ar_gid_is_loopback(&entry->gid) ? !config->index : has_outer))
            continue;
        mtu = ar_min(mtu, entry->mtu ?: netifs->mtu);
        netifs->gids[kept++] = *entry;
    }
    if (kept && kept < netifs->count)
        netifs->mtu = mtu;
    if ((config->index || !kept) && kept < AR_GID_SLOTS)
        netifs->gids[kept++] = (struct ar_gid){
            .gid = ar_gid_of_device(config->index), .ifindex = 1, .interface = "lo"};
    netifs->count = kept;
}

static union ibv_gid gid_from_guid(struct ar_device *device)
{
    union ibv_gid gid = {.raw = {0xfe, 0x80}};

    gid.global.interface_id = ar_device_guid(device);
    return gid;
}

bool ar_gid_is_from_guid(struct ar_device *device, const union ibv_gid *gid)
{
    return ar_gid_is_link_local(gid) &&
           memcmp(gid, gid_from_guid(device).raw, sizeof(*gid) - AR_GUID_DEVICE_BYTES) == 0;
}

/* An adapter makes it from its MAC address, as its interface makes its link-local address. */
static struct ar_gid default_gid(struct ar_device *device, const struct ar_netifs *netifs)
{
    const char *tied = device->config.interface;
    struct ar_gid made = netifs->count ? netifs->gids[0] : (struct ar_gid){.ifindex = 1};

    for (const struct ar_gid *entry = netifs->gids; entry < netifs->gids + netifs->count; entry++)
        if (entry->ifindex == made.ifindex && ar_gid_is_link_local(&entry->gid))
            return *entry;
    if (tied && !netifs->count) {
        made.ifindex = if_nametoindex(tied) ?: made.ifindex;
        memcpy(made.interface, tied, strnlen(tied, IF_NAMESIZE - 1));
    }
    made.gid = gid_from_guid(device);
    return made;
}

/* Its index, or `count`. */
static uint32_t find_entry(const struct ar_gid *entries, uint32_t count, const struct ar_gid *entry)
{
    uint32_t at = 0;

    while (at < count &&
           (entries[at].ifindex != entry->ifindex || !ar_gid_equal(&entries[at].gid, &entry->gid)))
        at++;
    return at;
}

/* An address keeps its slot for as long as it exists, and the default GID is there for good. */
bool ar_gids_update(struct ar_device *device, const struct ar_netifs *netifs)
{
    const struct ar_identity *identity = &device->config.identity;
    const uint32_t slots = identity->gid_table_length / ar_gids_per_address(device);
    const bool has_default = identity->gid_layout != AR_GIDS_ROUTABLE_FIRST;
    struct ar_gid *table = device->port.gids;
    bool changed = false;

    /* An interface that was switched off had no link-local address yet. */
    if (has_default && (!table[0].ifindex || ar_gid_is_from_guid(device, &table[0].gid))) {
        const struct ar_gid found = default_gid(device, netifs);

        changed = !table[0].ifindex ||
                  (found.ifindex == table[0].ifindex && !ar_gid_equal(&found.gid, &table[0].gid));
        table[0] = changed ? found : table[0];
    }
    for (struct ar_gid *entry = table + has_default; entry < table + slots; entry++) {
        if (entry->ifindex && find_entry(netifs->gids, netifs->count, entry) == netifs->count) {
            *entry = no_gid;
            changed = true;
        }
    }
    for (const struct ar_gid *entry = netifs->gids; entry < netifs->gids + netifs->count; entry++) {
        const uint32_t free_slot = find_entry(table, slots, &no_gid);

        if (free_slot < slots && find_entry(table, slots, entry) == slots) {
            table[free_slot] = *entry;
            changed = true;
        }
    }
    return changed;
}
