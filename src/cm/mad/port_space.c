/*
 * Ports and requests are claims on the host (core/host/host.h). A claim's number is a key: what is
 * claimed, and by whom. bind_key.h describes a port's. A request's is 1 | hash of its sender and id
 * (48) | tag (12).
 *
 * The kernel walks all of a host's claims for each new one, but consecutive numbers count as one.
 * So ephemeral ports are handed out in a row, and other processes see only a number in a lane:
 * 11 | lane | space (2) | port (16). Outgoing ids take the lane of their destination's hash, and
 * may share a port with those of other lanes. The last lane is for ports that were bound as 0.
 */
#include "cm/mad/port_space.h"

#include <stdio.h>

#include "base/random.h"
#include "base/sys.h"
#include "core/host/kernel.h"

#define REQUESTS (UINT64_C(1) << (AR_CM_PORT_SHIFT + 18))
#define LANES (REQUESTS | REQUESTS << 1)

enum {
    EPHEMERAL_STEP = 7919, /* a prime, so that a search visits every port */
    BIND_ATTEMPTS = 4,
    BOUND_LANE = AR_CM_OUTGOING_LANES,
    NO_LANE = AR_CM_LANES,
    LANE_SHIFT = 18,
    /* A lane hides the address, so a process with fewer claims than this binds by the full key. */
    FEW_CLAIMS = 16,
};

static struct ar_host *host_of(const struct ar_cm_port_space *ports)
{
    return ports->bus->device->config.host;
}

/* The lowest key in [start, end) that another process holds. */
static uint64_t first_foreign(struct ar_cm_port_space *ports, uint64_t start, uint64_t end)
{
    struct ar_host *host = host_of(ports);

    return host->ops->find_claim ? host->ops->find_claim(host, start, end) : AR_NO_CLAIM;
}

static uint64_t number_in(uint32_t lane, uint64_t key)
{
    return lane == NO_LANE ? key : LANES | (uint64_t)lane << LANE_SHIFT | key >> AR_CM_PORT_SHIFT;
}

/* Claims of this process that share a number share its lock. */
static void unlock_unless_held(struct ar_cm_port_space *ports, uint64_t key, uint64_t number)
{
    ar_cm_table_for_each(struct ar_cm_claim, claim, &ports->claims, key >> AR_CM_PORT_SHIFT, entry)
        if (claim->number == number)
            return;
    host_of(ports)->ops->release(host_of(ports), number);
}

void ar_cm_claim_release(struct ar_cm_port_space *ports, struct ar_cm_claim *claim)
{
    if (!claim->entry.link)
        return;
    ar_cm_table_remove(&claim->entry);
    ports->claim_count--;
    unlock_unless_held(ports, claim->key, claim->number);
}

static void record(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t key,
                   uint64_t number)
{
    const struct ar_cm_claim old = *claim;

    ar_cm_table_remove(&claim->entry);
    claim->key = key;
    claim->number = number;
    ar_cm_table_add(&ports->claims, &claim->entry, key >> AR_CM_PORT_SHIFT);
    if (old.entry.link)
        unlock_unless_held(ports, old.key, old.number);
    else
        ports->claim_count++;
}

static bool is_taken_in_a_lane(struct ar_cm_port_space *ports, uint64_t key, uint32_t own_lane)
{
    for (uint32_t lane = 0; lane < AR_CM_LANES; lane++) {
        const uint64_t number = number_in(lane, key);
        const bool may_share = own_lane < BOUND_LANE && lane < BOUND_LANE && lane != own_lane;

        if (!may_share && first_foreign(ports, number, number + 1) != AR_NO_CLAIM)
            return true;
    }
    return false;
}

static int lock_port(struct ar_cm_port_space *ports, uint64_t key, uint32_t lane, bool alone)
{
    const uint64_t port = key >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;
    int error = host_of(ports)->ops->claim(host_of(ports), number_in(lane, key), alone);

    for (uint64_t other = first_foreign(ports, port << AR_CM_PORT_SHIFT, end);
         other != AR_NO_CLAIM && !error; other = first_foreign(ports, other + 1, end))
        error = ar_cm_bind_key_clash(key, other, alone);
    return !error && is_taken_in_a_lane(ports, key, lane) ? EADDRINUSE : error;
}

static int try_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t key,
                     uint32_t lane, bool alone)
{
    const uint64_t port = key >> AR_CM_PORT_SHIFT;
    int error = 0;

    ar_cm_table_for_each(struct ar_cm_claim, other, &ports->claims, port, entry)
        if (other != claim && (error = ar_cm_bind_key_clash(key, other->key, alone)))
            return error;
    error = lock_port(ports, key, lane, alone);
    if (error)
        unlock_unless_held(ports, key, number_in(lane, key));
    else
        record(ports, claim, key, number_in(lane, key));
    return error;
}

static uint64_t key_of(const struct ar_cm_port_space *ports, const struct ar_cm_binding *binding)
{
    const uint64_t key =
        ar_cm_bind_key(&binding->address, binding->dual, binding->use, ports->bus->tag);

    return binding->use == AR_CM_USE_OUTGOING ? ar_cm_bind_key_towards(key, &binding->destination)
                                              : key;
}

static uint32_t ephemeral_lane(const struct ar_cm_port_space *ports,
                               const struct ar_cm_binding *binding)
{
    /* A host that settles the conflicts needs the keys. */
    if (!host_of(ports)->ops->find_claim)
        return NO_LANE;
    if (binding->use == AR_CM_USE_OUTGOING)
        return ar_cm_bind_key_destination(key_of(ports, binding)) % AR_CM_OUTGOING_LANES;
    return binding->use == AR_CM_USE_EXCLUSIVE && ports->claim_count >= FEW_CLAIMS ? BOUND_LANE
                                                                                   : NO_LANE;
}

/* rdma_cm uses the range of the host's sockets. Returns how many ports it has. */
static uint32_t ephemeral_range(uint32_t *first)
{
    char text[32] = "";
    uint16_t low;
    uint16_t high;

    ar_sys_read_file("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof(text) - 1);
    if (sscanf(text, "%hu %hu", &low, &high) != 2 || !low || high < low) {
        low = 32768;
        high = 60999;
    }
    *first = low;
    return high - low + 1U;
}

static int claim_ephemeral(struct ar_cm_port_space *ports, struct ar_cm_claim *claim,
                           struct ar_cm_binding *binding)
{
    uint32_t first;
    const uint32_t count = ephemeral_range(&first);
    const uint32_t step = count % EPHEMERAL_STEP ? EPHEMERAL_STEP : 1;
    const uint32_t lane = ephemeral_lane(ports, binding);
    const uint32_t next = lane == NO_LANE ? 0 : ports->last_ports[lane] + 1U;
    uint32_t offset = (uint32_t)(ar_random() % count);
    int error = EADDRINUSE;

    if (next > first && next < first + count) {
        binding->address.port = (uint16_t)next;
        error = try_claim(ports, claim, key_of(ports, binding), lane, true);
    }
    for (uint32_t tried = 0; tried < count && error == EADDRINUSE; tried++) {
        offset = (offset + step) % count;
        binding->address.port = (uint16_t)(first + offset);
        error = try_claim(ports, claim, key_of(ports, binding), lane, true);
    }
    if (error)
        binding->address.port = 0;
    else if (lane != NO_LANE)
        ports->last_ports[lane] = binding->address.port;
    return error == EADDRINUSE ? EADDRNOTAVAIL : error;
}

int ar_cm_port_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim,
                     struct ar_cm_binding *binding)
{
    if (!binding->address.port)
        return claim_ephemeral(ports, claim, binding);

    const uint64_t key = key_of(ports, binding);
    const bool keeps_lane = claim->entry.link && claim->number == number_in(BOUND_LANE, key) &&
                            binding->use == AR_CM_USE_EXCLUSIVE;
    /* Two that lock at once see each other and both withdraw. Random pauses pick a winner. */
    for (int attempt = 1;; attempt++) {
        const int error = try_claim(ports, claim, key, keeps_lane ? BOUND_LANE : NO_LANE, false);

        if ((error != EADDRINUSE && error != EADDRNOTAVAIL) || attempt == BIND_ATTEMPTS)
            return error;
        ar_sys_sleep(ar_random() % (100 * AR_US << attempt));
    }
}

uint32_t ar_cm_port_listener(struct ar_cm_port_space *ports, const struct ar_cm_address *address,
                             struct ar_cm_claim **claim)
{
    const uint64_t port =
        ar_cm_bind_key(address, true, AR_CM_USE_LISTENING, ports->bus->tag) >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;

    ar_cm_table_for_each(struct ar_cm_claim, ours, &ports->claims, port, entry) {
        *claim = ours;
        if (ar_cm_bind_key_listens(ours->key, address))
            return ports->bus->tag;
    }
    *claim = NULL;
    for (uint64_t other = first_foreign(ports, port << AR_CM_PORT_SHIFT, end); other != AR_NO_CLAIM;
         other = first_foreign(ports, other + 1, end))
        if (ar_cm_bind_key_listens(other, address))
            return ar_cm_bind_key_tag(other);
    return AR_CM_NOBODY;
}

int ar_cm_port_far_listener(const struct ar_cm_port_space *ports, uint8_t host,
                            const struct ar_cm_address *address, uint32_t *tag)
{
    const uint64_t port = ar_cm_bind_key(address, true, AR_CM_USE_LISTENING, 0) >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;
    const int fd = ar_fabric_open_claims(host_of(ports)->fabric, host);

    if (fd < 0)
        return errno;

    uint64_t key = ar_kernel_find_far_claim(fd, port << AR_CM_PORT_SHIFT, end);
    while (key != AR_NO_CLAIM && !ar_cm_bind_key_listens(key, address))
        key = ar_kernel_find_far_claim(fd, key + 1, end);
    ar_sys_close(fd);
    *tag = ar_cm_bind_key_tag(key);
    return key == AR_NO_CLAIM ? ECONNREFUSED : 0;
}

static uint64_t request_key(uint64_t hash)
{
    return REQUESTS | ar_cm_hash(hash) >> 16 << AR_CM_TAG_BITS;
}

void ar_cm_request_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t hash)
{
    const uint64_t key = request_key(hash) | ports->bus->tag;

    /* Without the claim, a repeated request still finds us for as long as we listen. */
    if (host_of(ports)->ops->find_claim && !host_of(ports)->ops->claim(host_of(ports), key, false))
        record(ports, claim, key, key);
}

uint32_t ar_cm_request_owner(struct ar_cm_port_space *ports, uint64_t hash)
{
    const uint64_t start = request_key(hash);
    const uint64_t key = first_foreign(ports, start, start + (1U << AR_CM_TAG_BITS));

    return key == AR_NO_CLAIM ? AR_CM_NOBODY : ar_cm_bind_key_tag(key);
}
