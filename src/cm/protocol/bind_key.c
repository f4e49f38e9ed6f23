#include "cm/protocol/bind_key.h"

#include <errno.h>

#include "base/compiler.h"
#include "core/host/address.h"

#define CODE_BITS 28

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
};

uint32_t ar_cm_bind_key_tag(uint64_t key)
{
    return (union key){key}.tag;
}

static uint32_t address_code(const struct ar_cm_address *address, bool dual)
{
    const union ibv_gid *gid = &address->gid;

    if (ar_cm_gid_is_any(gid))
        return dual ? CODE_ANY : address->family == AF_INET ? CODE_ANY_IPV4 : CODE_ANY_IPV6;
    const uint32_t code =
        (uint32_t)ar_max(ar_cm_gid_hash(gid) >> (64 - CODE_BITS), CODE_ANY_IPV4 + 1);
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

int ar_cm_bind_key_clash(uint64_t key, uint64_t other)
{
    const union key a = {key};
    const union key b = {other};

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
