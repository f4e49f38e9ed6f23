#include "cm/protocol/bind_key.h"

#include <errno.h>

enum {
    CODE_BITS = 28,
    USE_SHIFT = AR_CM_TAG_BITS + CODE_BITS,
};
_Static_assert(AR_CM_PORT_SHIFT == USE_SHIFT + 2, "the fields of a key leave no gap");

/* The other codes are hashes of addresses. In all but the first, the low bit means IPv4. */
enum {
    CODE_ANY,
    CODE_ANY_IPV6 = 2,
    CODE_ANY_IPV4,
};

static uint32_t bits_of(uint64_t key, uint32_t shift, uint32_t count)
{
    return (uint32_t)(key >> shift) & ((1U << count) - 1);
}

uint32_t ar_cm_bind_key_tag(uint64_t key)
{
    return bits_of(key, 0, AR_CM_TAG_BITS);
}

static uint32_t code_of(uint64_t key)
{
    return bits_of(key, AR_CM_TAG_BITS, CODE_BITS);
}

static enum ar_cm_use use_of(uint64_t key)
{
    return bits_of(key, USE_SHIFT, 2);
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

    return (space << 16 | address->port) << AR_CM_PORT_SHIFT | (uint64_t)use << USE_SHIFT |
           (uint64_t)address_code(address, dual) << AR_CM_TAG_BITS | tag;
}

int ar_cm_bind_key_clash(uint64_t key, uint64_t other)
{
    const uint32_t code = code_of(key);
    const uint32_t other_code = code_of(other);

    if ((use_of(key) == AR_CM_USE_SHARED && use_of(other) == AR_CM_USE_SHARED) ||
        (!covers(code, other_code) && !covers(other_code, code)))
        return 0;
    return is_wildcard(code) || is_wildcard(other_code) ? EADDRNOTAVAIL : EADDRINUSE;
}

bool ar_cm_bind_key_listens(uint64_t key, const struct ar_cm_address *address)
{
    return use_of(key) == AR_CM_USE_LISTENING && covers(code_of(key), address_code(address, true));
}
