/*
 * A claim is a one-byte lock on the network namespace's own file, which every process of the host
 * can open. The lock's offset is a key: what is claimed and by whom. So there is no file to create
 * or clean up, any number of claims take one descriptor, and the kernel drops them with the
 * process. The file opens only for reading and read locks never exclude each other, so a process
 * locks first and then looks for rivals.
 *
 * bind_key.h describes a port's key. A request's is 1 | hash of its sender and id (48) | tag (12).
 * Behind a gateway there are no locks: it keeps the ports, and brings each request to its owner.
 */
#include "cm/mad/port_space.h"

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "core/gateway.h"

#define NAMESPACE_FILE "/proc/thread-self/ns/net"
#define REQUESTS (UINT64_C(1) << (AR_CM_PORT_SHIFT + 18))
#define NO_KEY UINT64_MAX

enum {
    /* Linux's default range. */
    FIRST_EPHEMERAL = 32768,
    EPHEMERAL_COUNT = 28232,
    EPHEMERAL_STEP = 7919, /* prime to the count, so that a search visits every port */
    BIND_ATTEMPTS = 4,
};

static int call_kernel(struct ar_cm_port_space *ports, int command, struct flock *range)
{
    if (!ports->lock_file)
        ports->lock_file =
            ar_cm_fd_open(ports->bus->loop, ar_sys_open(NAMESPACE_FILE, O_RDONLY), 0, NULL, NULL);
    if (!ports->lock_file)
        return errno;
    return syscall(SYS_fcntl, ports->lock_file->watch.fd, command, range) == 0 ? 0 : errno;
}

static int set_lock(struct ar_cm_port_space *ports, uint64_t key, short type)
{
    struct flock range = {.l_type = type, .l_start = (off_t)key, .l_len = 1};

    return call_kernel(ports, F_OFD_SETLK, &range);
}

/* The lowest key in [start, end) that another process holds. */
static uint64_t first_foreign(struct ar_cm_port_space *ports, uint64_t start, uint64_t end)
{
    uint64_t lowest = NO_KEY;

    while (start < end && !ar_gateway) {
        struct flock range = {
            .l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)(end - start)};

        /* A lock of more than one byte is not a claim of rdma_cm. */
        if (call_kernel(ports, F_OFD_GETLK, &range) || range.l_type == F_UNLCK || range.l_len != 1)
            break;
        lowest = end = (uint64_t)range.l_start;
    }
    return lowest;
}

/* Claims of this process that share a key share its lock. */
static void unlock_unless_held(struct ar_cm_port_space *ports, uint64_t key)
{
    ar_cm_table_for_each(struct ar_cm_claim, claim, &ports->claims, key >> AR_CM_PORT_SHIFT, entry)
        if (claim->key == key)
            return;
    if (ar_gateway)
        ar_gateway->release_port(key);
    else
        set_lock(ports, key, F_UNLCK);
}

void ar_cm_claim_release(struct ar_cm_port_space *ports, struct ar_cm_claim *claim)
{
    if (!claim->entry.link)
        return;
    ar_cm_table_remove(&claim->entry);
    unlock_unless_held(ports, claim->key);
}

static void record(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t key)
{
    const bool replaced = claim->entry.link;
    const uint64_t old = claim->key;

    ar_cm_table_remove(&claim->entry);
    claim->key = key;
    ar_cm_table_add(&ports->claims, &claim->entry, key >> AR_CM_PORT_SHIFT);
    if (replaced)
        unlock_unless_held(ports, old);
}

static int lock_port(struct ar_cm_port_space *ports, uint64_t key, bool alone)
{
    const uint64_t port = key >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;
    int error;

    if ((error = set_lock(ports, key, F_RDLCK)))
        return ar_refuse(error, "rdma_cm: cannot keep its ports as locks on %s: %s", NAMESPACE_FILE,
                         strerror(error));
    for (uint64_t other = first_foreign(ports, port << AR_CM_PORT_SHIFT, end);
         other != NO_KEY && !error; other = first_foreign(ports, other + 1, end))
        error = alone ? EADDRINUSE : ar_cm_bind_key_clash(key, other);
    return error;
}

/* With `alone`, any other claim on the port is in the way. */
static int try_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t key,
                     bool alone)
{
    const uint64_t port = key >> AR_CM_PORT_SHIFT;
    int error = 0;

    ar_cm_table_for_each(struct ar_cm_claim, other, &ports->claims, port, entry)
        if (other != claim && (error = alone ? EADDRINUSE : ar_cm_bind_key_clash(key, other->key)))
            return error;
    error = ar_gateway ? ar_gateway->claim_port(key, alone) : lock_port(ports, key, alone);
    if (error)
        unlock_unless_held(ports, key);
    else
        record(ports, claim, key);
    return error;
}

static int claim_ephemeral(struct ar_cm_port_space *ports, struct ar_cm_claim *claim,
                           struct ar_cm_address *address, bool dual, enum ar_cm_use use)
{
    uint32_t offset = (uint32_t)(ar_random() % EPHEMERAL_COUNT);
    int error = EADDRINUSE;

    for (uint32_t tried = 0; tried < EPHEMERAL_COUNT && error == EADDRINUSE; tried++) {
        offset = (offset + EPHEMERAL_STEP) % EPHEMERAL_COUNT;
        address->port = (uint16_t)(FIRST_EPHEMERAL + offset);
        error = try_claim(ports, claim, ar_cm_bind_key(address, dual, use, ports->bus->tag), true);
    }
    if (error)
        address->port = 0;
    return error == EADDRINUSE ? EADDRNOTAVAIL : error;
}

int ar_cm_port_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim,
                     struct ar_cm_address *address, bool dual, enum ar_cm_use use)
{
    if (!address->port)
        return claim_ephemeral(ports, claim, address, dual, use);
    /* Two that lock at once see each other and both withdraw. Random pauses pick a winner. */
    for (int attempt = 1;; attempt++) {
        const int error =
            try_claim(ports, claim, ar_cm_bind_key(address, dual, use, ports->bus->tag), false);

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
    for (uint64_t other = first_foreign(ports, port << AR_CM_PORT_SHIFT, end); other != NO_KEY;
         other = first_foreign(ports, other + 1, end))
        if (ar_cm_bind_key_listens(other, address))
            return ar_cm_bind_key_tag(other);
    return AR_CM_NOBODY;
}

static uint64_t request_key(uint64_t hash)
{
    return REQUESTS | ar_cm_hash(hash) >> 16 << AR_CM_TAG_BITS;
}

void ar_cm_request_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t hash)
{
    const uint64_t key = request_key(hash) | ports->bus->tag;

    /* Without the claim, a repeated request still finds us for as long as we listen. */
    if (!ar_gateway && set_lock(ports, key, F_RDLCK) == 0)
        record(ports, claim, key);
}

uint32_t ar_cm_request_owner(struct ar_cm_port_space *ports, uint64_t hash)
{
    const uint64_t start = request_key(hash);
    const uint64_t key = first_foreign(ports, start, start + (1U << AR_CM_TAG_BITS));

    return key == NO_KEY ? AR_CM_NOBODY : ar_cm_bind_key_tag(key);
}
