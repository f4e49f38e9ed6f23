#include "cm/protocol/bind_key.h"

#include <errno.h>

#include "base/compiler.h"
#include "core/host/address.h"

#define CODE_BITS 28
#define SOURCE_BITS 14 /* of the code, for AR_CM_USE_OUTGOING */

/* Bit-fields start at the low end on every target. */
union key {
    uint64_t value;
    struct {
        uint64_t tag : AR_CM_TAG_BITS, code : CODE_BITS, use : 2, port : 16, space : 2, zero : 4;
    };
};
_Static_assert(AR_CM_PORT_SHIFT == AR_CM_TAG_BITS + CODE_BITS + 2, "the port follows the use");

/* The other codes are hashes of addresses. In all but the first, the low bit means IPv4. */
enum {
    CODE_ANY,
    CODE_ANY_IPV6 = 2,
    CODE_ANY_IPV4,
    CODE_HASHED, /* a bit */
};

uint32_t ar_cm_bind_key_tag(uint64_t key)
{
    return (union key){key}.tag;
}

uint32_t ar_cm_bind_key_destination(uint64_t key)
{
    return (uint32_t)(union key){key}.code >> SOURCE_BITS;
}

static uint32_t address_code(const struct ar_cm_address *address, bool dual)
{
    const union ibv_gid *gid = &address->gid;

    if (ar_cm_gid_is_any(gid))
        return dual ? CODE_ANY : address->family == AF_INET ? CODE_ANY_IPV4 : CODE_ANY_IPV6;
    const uint32_t hash = (uint32_t)(ar_cm_gid_hash(gid) >> (64 - CODE_BITS));
    return (hash & ~1U) | CODE_HASHED | ar_gid_is_ipv4(gid);
}

static bool is_wildcard(uint32_t code)
{
    return code <= CODE_ANY_IPV4;
}

static bool covers(uint32_t code, uint32_t other)
{
    return code == other || code == CODE_ANY || (is_wildcard(code) && (code & 1) == (other & 1));
}

uint64_t ar_cm_bind_key(const struct ar_cm_address *address, bool dual, enum ar_cm_use use,
                        uint32_t tag)
{
    const uint64_t space = address->space == RDMA_PS_TCP   ? 0
                           : address->space == RDMA_PS_UDP ? 1
                           : address->space == RDMA_PS_IB  ? 2
                                                           : 3;

    return (union key){.tag = tag,
                       .code = address_code(address, dual),
                       .use = use,
                       .port = address->port,
                       .space = space}
        .value;
}

uint64_t ar_cm_bind_key_towards(uint64_t key, const struct ar_cm_address *destination)
{
    const uint64_t hash = ar_cm_hash(ar_cm_gid_hash(&destination->gid) ^ destination->port);
    union key outgoing = {key};

    outgoing.code = outgoing.code % (1U << SOURCE_BITS) | hash >> (64 - CODE_BITS + SOURCE_BITS)
                                                                      << SOURCE_BITS;
    return outgoing.value;
}

int ar_cm_bind_key_clash(uint64_t key, uint64_t other, bool alone)
{
    union key a = {key};
    union key b = {other};

    if (a.use == AR_CM_USE_OUTGOING && b.use == AR_CM_USE_OUTGOING)
        return a.code == b.code ? EADDRINUSE : 0;
    if (alone)
        return EADDRINUSE;
    if (a.use == AR_CM_USE_OUTGOING || b.use == AR_CM_USE_OUTGOING) {
        a.code %= 1U << SOURCE_BITS;
        b.code %= 1U << SOURCE_BITS;
    }
    if ((a.use == AR_CM_USE_SHARED && b.use == AR_CM_USE_SHARED) ||
        (!covers(a.code, b.code) && !covers(b.code, a.code)))
        return 0;
    return is_wildcard(a.code) || is_wildcard(b.code) ? EADDRNOTAVAIL : EADDRINUSE;
}

bool ar_cm_bind_key_listens(uint64_t key, const struct ar_cm_address *address)
{
    const union key bound = {key};

    return bound.use == AR_CM_USE_LISTENING && covers(bound.code, address_code(address, true));
}
