#include "core/host/fabric_state.h"

#include <strings.h>
#include <unistd.h>

#define for_each_address(address, host)                \
    for (__auto_type(address) = &(host)->addresses[0]; \
         (address) < (host)->addresses + AR_FABRIC_ADDRESSES && (address)->digest; (address)++)

const char *ar_fabric_obstacle(const struct ar_fabric_state *state, uint16_t from, uint16_t to)
{
    const uint32_t rails = 1U << ar_lid_rail(from) | 1U << ar_lid_rail(to);

    if (ar_fabric_port_is_down(state, from))
        return "our port is down";
    if (state->hosts[ar_lid_host(to)].condition == AR_HOST_CRASHED)
        return "its host has crashed";
    if (ar_fabric_port_is_down(state, to))
        return "its port is down";
    if (ar_lid_host(from) == ar_lid_host(to))
        return NULL;
    if (state->is_cluster && ar_lid_rail(from) != ar_lid_rail(to))
        return "it is on another rail";
    return state->hosts[ar_lid_host(from)].cuts[ar_lid_host(to)] & rails
               ? "a partition lies between the hosts"
               : NULL;
}

static struct ar_host_name clean(const char *text)
{
    struct ar_host_name name = {""};

    memcpy(name.text, text, sizeof(name.text) - 1);
    for (char *letter = name.text; *letter; letter++)
        if ((unsigned char)*letter <= ' ' || (unsigned char)*letter > '~' || *letter == ',')
            *letter = '_';
    return name;
}

struct ar_host_name ar_fabric_host_name(const struct ar_fabric_state *state, uint8_t host)
{
    return clean(state->hosts[host].name);
}

struct ar_host_name ar_fabric_own_name(void)
{
    char name[HOST_NAME_MAX + 1] = "";

    gethostname(name, sizeof(name));
    return clean(name);
}

uint8_t ar_fabric_find_host(const struct ar_fabric_state *state, const char *name)
{
    for (uint32_t host = 1; host <= ar_fabric_host_count(state); host++)
        if (strcasecmp(ar_fabric_host_name(state, (uint8_t)host).text, name) == 0)
            return (uint8_t)host;
    return 0;
}

static uint64_t digest_of(const union ibv_gid *gid)
{
    return ar_gid_digest(gid) ?: 1;
}

/* Without a lock: processes that take the same place fill it with the same address. */
bool ar_fabric_publish(struct ar_fabric_state *state, uint16_t lid, const union ibv_gid *gid)
{
    struct ar_fabric_host *host = &state->hosts[ar_lid_host(lid)];
    const uint64_t digest = digest_of(gid);

    for (struct ar_fabric_address *address = host->addresses;
         address < host->addresses + AR_FABRIC_ADDRESSES; address++) {
        uint64_t found = 0;

        if (!atomic_compare_exchange_strong(&address->digest, &found, digest) && found != digest)
            continue;
        if (!address->stamp)
            address->gid = *gid;
        address->rail = ar_lid_rail(lid);
        address->stamp = ++state->last_stamp;
        return true;
    }
    return false;
}

uint16_t ar_fabric_locate(const struct ar_fabric_state *state, const union ibv_gid *gid)
{
    const uint64_t digest = digest_of(gid);
    uint32_t latest = 0;
    uint16_t lid = 0;

    for (uint32_t host = 1; host <= ar_fabric_host_count(state); host++) {
        for_each_address(address, &state->hosts[host]) {
            if (address->digest != digest || address->stamp <= latest)
                continue;
            latest = address->stamp;
            lid = ar_fabric_lid((uint8_t)host, address->rail % AR_FABRIC_RAILS);
        }
    }
    return lid;
}

bool ar_fabric_address_of(const struct ar_fabric_state *state, uint16_t lid,
                          const union ibv_gid *like, union ibv_gid *gid)
{
    bool has_any = false;

    for_each_address(address, &state->hosts[ar_lid_host(lid)]) {
        if (!address->stamp || address->rail != ar_lid_rail(lid))
            continue;
        has_any = true;
        *gid = address->gid;
        if (ar_gid_same_kind(gid, like))
            break;
    }
    return has_any;
}
