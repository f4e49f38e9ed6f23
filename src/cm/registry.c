/*
 * The registry is a set of one-byte locks on the network namespace's own file, which every process
 * of the host can open. A lock's position spells out what is claimed and by whom. So there is no
 * file to create or clean up, any number of claims take one descriptor, and the kernel drops them
 * with the process. The file opens only for reading and read locks never exclude each other, so a
 * process locks first and then looks for rivals.
 *
 * A port's position:     0 | space (2) | port (16) | use (2) | address code (28) | tag (12)
 * A request's position:  1 | hash of its key (48)                                | tag (12)
 */
#include "cm/registry.h"

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "cm/peer.h"

#define NAMESPACE_FILE "/proc/thread-self/ns/net"
#define REQUESTS (UINT64_C(1) << (PORT_SHIFT + 18))
#define NO_POSITION UINT64_MAX

enum {
    CODE_BITS = 28,
    USE_SHIFT = AR_CM_TAG_BITS + CODE_BITS,
    PORT_SHIFT = USE_SHIFT + 2,
    /* Linux's default range. */
    FIRST_EPHEMERAL = 32768,
    EPHEMERAL_COUNT = 28232,
};

/* The other codes are hashes of addresses. In all but the first, the low bit means IPv4. */
enum {
    CODE_ANY,
    CODE_ANY_IPV6 = 2,
    CODE_ANY_IPV4,
};

static int registry_fd = -1;
static struct ar_cm_table claims; /* ours, by position >> PORT_SHIFT; the kernel shows the rest */

static uint32_t bits_of(uint64_t position, uint32_t shift, uint32_t count)
{
    return (uint32_t)(position >> shift) & ((1U << count) - 1);
}

static uint32_t tag_of(uint64_t position)
{
    return bits_of(position, 0, AR_CM_TAG_BITS);
}

static uint32_t code_of(uint64_t position)
{
    return bits_of(position, AR_CM_TAG_BITS, CODE_BITS);
}

static enum ar_cm_use use_of(uint64_t position)
{
    return bits_of(position, USE_SHIFT, 2);
}

static uint32_t address_code(const struct ar_cm_address *address, bool dual)
{
    const union ibv_gid *gid = &address->gid;

    if (ar_cm_gid_is_any(gid))
        return dual ? CODE_ANY : address->family == AF_INET ? CODE_ANY_IPV4 : CODE_ANY_IPV6;
    const uint64_t hash = ar_cm_hash(ar_cm_hash(be64toh(gid->global.subnet_prefix)) ^
                                     be64toh(gid->global.interface_id));
    const uint32_t code = (uint32_t)ar_max(hash >> (64 - CODE_BITS), CODE_ANY_IPV4 + 1);
    return (code & ~1U) | ar_gid_is_ipv4(gid);
}

static bool is_wildcard(uint32_t code)
{
    return code <= CODE_ANY_IPV4;
}

static bool covers(uint32_t code, uint32_t other)
{
    return code == other || code == CODE_ANY || (is_wildcard(code) && (code & 1) == (other & 1));
}

static uint64_t port_position(const struct ar_cm_address *address, bool dual, enum ar_cm_use use)
{
    const uint64_t space = address->space == RDMA_PS_TCP   ? 0
                           : address->space == RDMA_PS_UDP ? 1
                           : address->space == RDMA_PS_IB  ? 2
                                                           : 3;

    return (space << 16 | address->port) << PORT_SHIFT | (uint64_t)use << USE_SHIFT |
           (uint64_t)address_code(address, dual) << AR_CM_TAG_BITS | ar_cm_own_tag();
}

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

    while (start < end) {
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
    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, position >> PORT_SHIFT); entry;
         entry = ar_cm_table_next(entry))
        if (to_claim(entry)->position == position)
            return true;
    return false;
}

/* Claims of this process that share a position share its lock. */
static void unlock_unless_held(uint64_t position)
{
    if (!held_here(position))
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
    ar_cm_table_add(&claims, &claim->entry, position >> PORT_SHIFT);
    if (replaced)
        unlock_unless_held(old);
}

/* For two claims on one port. Linux too tells a clash with a wildcard from one of equals. */
static int clash(uint64_t position, uint64_t other)
{
    const uint32_t code = code_of(position);
    const uint32_t other_code = code_of(other);

    if ((use_of(position) == AR_CM_USE_SHARED && use_of(other) == AR_CM_USE_SHARED) ||
        (!covers(code, other_code) && !covers(other_code, code)))
        return 0;
    return is_wildcard(code) || is_wildcard(other_code) ? EADDRNOTAVAIL : EADDRINUSE;
}

/* With `alone`, any other claim on the port is in the way. */
static int try_claim(struct ar_cm_claim *claim, uint64_t position, bool alone)
{
    const uint64_t port = position >> PORT_SHIFT;
    const uint64_t end = (port + 1) << PORT_SHIFT;
    int error = 0;

    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, port); entry;
         entry = ar_cm_table_next(entry))
        if (entry != &claim->entry &&
            (error = alone ? EADDRINUSE : clash(position, to_claim(entry)->position)))
            return error;
    if ((error = set_lock(position, F_RDLCK)))
        return ar_refuse(error, "rdma_cm: cannot keep its ports as locks on %s: %s", NAMESPACE_FILE,
                         strerror(error));
    for (uint64_t other = first_foreign(port << PORT_SHIFT, end); other != NO_POSITION && !error;
         other = first_foreign(other + 1, end))
        error = alone ? EADDRINUSE : clash(position, other);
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
        error = try_claim(claim, port_position(address, dual, use), true);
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
        const int error = try_claim(claim, port_position(address, dual, use), false);

        if ((error != EADDRINUSE && error != EADDRNOTAVAIL) || attempt == ATTEMPTS)
            return error;
        ar_sys_sleep(ar_random() % (100 * AR_US << attempt));
    }
}

static bool listens_on(uint64_t position, uint32_t code)
{
    return use_of(position) == AR_CM_USE_LISTENING && covers(code_of(position), code);
}

uint32_t ar_cm_port_listener(const struct ar_cm_address *address, struct ar_cm_claim **claim)
{
    const uint64_t port = port_position(address, true, AR_CM_USE_LISTENING) >> PORT_SHIFT;
    const uint64_t end = port << PORT_SHIFT | (uint64_t)(AR_CM_USE_LISTENING + 1) << USE_SHIFT;
    const uint32_t code = address_code(address, true);

    for (struct ar_cm_entry *entry = ar_cm_table_find(&claims, port); entry;
         entry = ar_cm_table_next(entry)) {
        *claim = to_claim(entry);
        if (listens_on((*claim)->position, code))
            return ar_cm_own_tag();
    }
    *claim = NULL;
    for (uint64_t other = first_foreign(port << PORT_SHIFT, end); other != NO_POSITION;
         other = first_foreign(other + 1, end))
        if (listens_on(other, code))
            return tag_of(other);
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
    if (set_lock(position, F_RDLCK) == 0)
        record(claim, position);
}

uint32_t ar_cm_request_owner(uint64_t key)
{
    const uint64_t start = request_position(key);
    const uint64_t position = first_foreign(start, start + (1U << AR_CM_TAG_BITS));

    return position == NO_POSITION ? AR_CM_NOBODY : tag_of(position);
}

void ar_cm_registry_forget(void)
{
    ar_sys_close(registry_fd);
    registry_fd = -1;
    memset(&claims, 0, sizeof(claims));
}
