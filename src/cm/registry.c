/*
 * The registry is a set of one-byte locks on the network namespace's own file, which every process
 * of the host can open. A lock's position spells out what is claimed and by whom. So there is no
 * file to create or clean up, any number of claims take one descriptor, and the kernel drops them
 * with the process. The file opens only for reading and read locks never exclude each other, so a
 * process locks first and then looks for rivals.
 *
 * position.h describes a port's position. A request's is 1 | hash of its key (48) | tag (12).
 * Behind a gateway there are no locks: it keeps the ports, and brings each request to its owner.
 */
#include "cm/registry.h"

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "cm/peer.h"
#include "core/gateway.h"

#define NAMESPACE_FILE "/proc/thread-self/ns/net"
#define REQUESTS (UINT64_C(1) << (AR_CM_PORT_SHIFT + 18))
#define NO_POSITION UINT64_MAX

enum {
    /* Linux's default range. */
    FIRST_EPHEMERAL = 32768,
    EPHEMERAL_COUNT = 28232,
};

static int registry_fd = -1;
static struct ar_cm_table
    claims; /* ours, by position >> AR_CM_PORT_SHIFT; the kernel shows the rest */

static int call_kernel(int command, struct flock *range)
{
    if (registry_fd < 0)
        registry_fd = ar_keep_fd(ar_sys_open(NAMESPACE_FILE, O_RDONLY));
    return registry_fd < 0 || syscall(SYS_fcntl, registry_fd, command, range) != 0 ? errno : 0;
}

static int set_lock(uint64_t position, short type)
{
    struct flock range = {.l_type = type, .l_start = (off_t)position, .l_len = 1};

    return call_kernel(F_OFD_SETLK, &range);
}

/* The lowest position in [start, end) that another process holds. */
static uint64_t first_foreign(uint64_t start, uint64_t end)
{
    uint64_t lowest = NO_POSITION;

    while (start < end && !ar_gateway) {
        struct flock range = {
            .l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)(end - start)};

        if (call_kernel(F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK)
            break;
        /* A wider lock is not a claim of rdma_cm. */
        if (range.l_len != 1)
            break;
        lowest = end = (uint64_t)range.l_start;
    }
    return lowest;
}

static struct ar_cm_claim *to_claim(struct ar_cm_entry *entry)
{
    return ar_container_of(entry, struct ar_cm_claim, entry);
}

static bool held_here(uint64_t position)
{
    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, position >> AR_CM_PORT_SHIFT); entry;
         entry = ar_cm_table_next(entry))
        if (to_claim(entry)->position == position)
            return true;
    return false;
}

/* Claims of this process that share a position share its lock. */
static void unlock_unless_held(uint64_t position)
{
    if (held_here(position))
        return;
    if (ar_gateway)
        ar_gateway->release_port(position);
    else
        set_lock(position, F_UNLCK);
}

void ar_cm_claim_release(struct ar_cm_claim *claim)
{
    if (!claim->entry.link)
        return;
    ar_cm_table_remove(&claim->entry);
    unlock_unless_held(claim->position);
}

static void record(struct ar_cm_claim *claim, uint64_t position)
{
    const bool replaced = claim->entry.link;
    const uint64_t old = claim->position;

    ar_cm_table_remove(&claim->entry);
    claim->position = position;
    ar_cm_table_add(&claims, &claim->entry, position >> AR_CM_PORT_SHIFT);
    if (replaced)
        unlock_unless_held(old);
}

static int lock_port(uint64_t position, bool alone)
{
    const uint64_t port = position >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;
    int error;

    if ((error = set_lock(position, F_RDLCK)))
        return ar_refuse(error, "rdma_cm: cannot keep its ports as locks on %s: %s", NAMESPACE_FILE,
                         strerror(error));
    for (uint64_t other = first_foreign(port << AR_CM_PORT_SHIFT, end);
         other != NO_POSITION && !error; other = first_foreign(other + 1, end))
        error = alone ? EADDRINUSE : ar_cm_position_clash(position, other);
    return error;
}

/* With `alone`, any other claim on the port is in the way. */
static int try_claim(struct ar_cm_claim *claim, uint64_t position, bool alone)
{
    const uint64_t port = position >> AR_CM_PORT_SHIFT;
    int error = 0;

    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, port); entry;
         entry = ar_cm_table_next(entry))
        if (entry != &claim->entry &&
            (error =
                 alone ? EADDRINUSE : ar_cm_position_clash(position, to_claim(entry)->position)))
            return error;
    error = (ar_gateway ? ar_gateway->claim_port : lock_port)(position, alone);
    if (error)
        unlock_unless_held(position);
    else
        record(claim, position);
    return error;
}

static int claim_ephemeral(struct ar_cm_claim *claim, struct ar_cm_address *address, bool dual,
                           enum ar_cm_use use)
{
    /* A step that is prime to the count visits every port. */
    enum {
        STEP = 7919
    };
    uint32_t offset = (uint32_t)(ar_random() % EPHEMERAL_COUNT);
    int error = EADDRINUSE;

    for (uint32_t tried = 0; tried < EPHEMERAL_COUNT && error == EADDRINUSE; tried++) {
        offset = (offset + STEP) % EPHEMERAL_COUNT;
        address->port = (uint16_t)(FIRST_EPHEMERAL + offset);
        error = try_claim(claim, ar_cm_position(address, dual, use, ar_cm_own_tag()), true);
    }
    if (error)
        address->port = 0;
    return error == EADDRINUSE ? EADDRNOTAVAIL : error;
}

int ar_cm_port_claim(struct ar_cm_claim *claim, struct ar_cm_address *address, bool dual,
                     enum ar_cm_use use)
{
    enum {
        ATTEMPTS = 4
    };

    if (!address->port)
        return claim_ephemeral(claim, address, dual, use);
    /* Two that lock at once see each other and both withdraw. Random pauses pick a winner. */
    for (int attempt = 1;; attempt++) {
        const int error =
            try_claim(claim, ar_cm_position(address, dual, use, ar_cm_own_tag()), false);

        if ((error != EADDRINUSE && error != EADDRNOTAVAIL) || attempt == ATTEMPTS)
            return error;
        ar_sys_sleep(ar_random() % (100 * AR_US << attempt));
    }
}

uint32_t ar_cm_port_listener(const struct ar_cm_address *address, struct ar_cm_claim **claim)
{
    const uint64_t port =
        ar_cm_position(address, true, AR_CM_USE_LISTENING, ar_cm_own_tag()) >> AR_CM_PORT_SHIFT;
    const uint64_t end = (port + 1) << AR_CM_PORT_SHIFT;

    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, port); entry;
         entry = ar_cm_table_next(entry)) {
        *claim = to_claim(entry);
        if (ar_cm_position_listens((*claim)->position, address))
            return ar_cm_own_tag();
    }
    *claim = NULL;
    for (uint64_t other = first_foreign(port << AR_CM_PORT_SHIFT, end); other != NO_POSITION;
         other = first_foreign(other + 1, end))
        if (ar_cm_position_listens(other, address))
            return ar_cm_position_tag(other);
    return AR_CM_NOBODY;
}

static uint64_t request_position(uint64_t key)
{
    return REQUESTS | ar_cm_hash(key) >> 16 << AR_CM_TAG_BITS;
}

void ar_cm_request_claim(struct ar_cm_claim *claim, uint64_t key)
{
    const uint64_t position = request_position(key) | ar_cm_own_tag();

    /* Without the claim, a repeated request still finds us for as long as we listen. */
    if (!ar_gateway && set_lock(position, F_RDLCK) == 0)
        record(claim, position);
}

uint32_t ar_cm_request_owner(uint64_t key)
{
    const uint64_t start = request_position(key);
    const uint64_t position = first_foreign(start, start + (1U << AR_CM_TAG_BITS));

    return position == NO_POSITION ? AR_CM_NOBODY : ar_cm_position_tag(position);
}

void ar_cm_registry_forget(void)
{
    ar_sys_close(registry_fd);
    registry_fd = -1;
    memset(&claims, 0, sizeof(claims));
}
