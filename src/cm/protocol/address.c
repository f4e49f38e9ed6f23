#include "cm/protocol/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/log.h"
#include "core/host/address.h"

union socket_address {
    sa_family_t family;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_ib ib;
};

/* IBA annex A11; Linux's struct cma_hdr. An IPv4 address takes the last four bytes of its field. */
struct ip_header {
    uint8_t version;
    uint8_t ip_version; /* in the upper half */
    __be16 source_port;
    uint8_t source[16];
    uint8_t destination[16];
};

#define IPV4_OFFSET 12
_Static_assert(sizeof(struct ip_header) == AR_CM_IP_HEADER_BYTES, "the header is fixed");

bool ar_cm_gid_is_any(const union ibv_gid *gid)
{
    return !gid->global.subnet_prefix && !gid->global.interface_id;
}

static void map_ipv4(union ibv_gid *gid, const void *ipv4)
{
    *gid = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(&gid->raw[IPV4_OFFSET], ipv4, sizeof(struct in_addr));
}

static size_t family_size(sa_family_t family)
{
    return family == AF_INET    ? sizeof(struct sockaddr_in)
           : family == AF_INET6 ? sizeof(struct sockaddr_in6)
           : family == AF_IB    ? sizeof(struct sockaddr_ib)
                                : 0;
}

/* As cma_select_ib_ps(): only masked bits count, and an RDMA_PS_IB id may use the other spaces. */
static int read_service(const struct sockaddr_ib *ib, struct ar_cm_address *address)
{
    static const uint16_t spaces[] = {RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP};
    const uint64_t mask = be64toh(ib->sib_sid_mask);
    const uint64_t service_id = be64toh(ib->sib_sid) & mask;

    address->port = (uint16_t)service_id;
    for (size_t i = 0; i < ar_countof(spaces); i++) {
        if ((address->space == RDMA_PS_IB || address->space == spaces[i]) &&
            service_id >> 16 == (spaces[i] & mask >> 16)) {
            address->space = spaces[i];
            return 0;
        }
    }
    return ar_refuse(EPROTONOSUPPORT, "rdma_cm: service id %#llx is not in the id's port space",
                     (unsigned long long)service_id);
}

int ar_cm_address_read(const void *data, size_t size, uint16_t space, struct ar_cm_address *address)
{
    union socket_address given = {0};

    memcpy(&given, data, ar_min(size, sizeof(given)));
    if (!family_size(given.family) || size < family_size(given.family))
        return ar_refuse(EINVAL, "rdma_cm: an address must be a whole IPv4, IPv6 or AF_IB one");

    *address = (struct ar_cm_address){.family = given.family, .space = space};
    if (given.family == AF_INET) {
        address->port = ntohs(given.ipv4.sin_port);
        if (given.ipv4.sin_addr.s_addr != INADDR_ANY)
            map_ipv4(&address->gid, &given.ipv4.sin_addr);
    } else if (given.family == AF_INET6) {
        address->port = ntohs(given.ipv6.sin6_port);
        address->scope = given.ipv6.sin6_scope_id;
        memcpy(&address->gid, &given.ipv6.sin6_addr, sizeof(address->gid));
    } else {
        memcpy(&address->gid, &given.ib.sib_addr, sizeof(address->gid));
        return read_service(&given.ib, address);
    }
    return 0;
}

uint16_t ar_cm_address_write(const struct ar_cm_address *address, void *data, size_t room)
{
    const size_t size = ar_min(family_size(address->family), room);
    union socket_address made;

    memset(&made, 0, sizeof(made));
    made.family = address->family;
    if (address->family == AF_INET) {
        made.ipv4.sin_port = htons(address->port);
        memcpy(&made.ipv4.sin_addr, &address->gid.raw[IPV4_OFFSET], sizeof(struct in_addr));
    } else if (address->family == AF_INET6) {
        made.ipv6.sin6_port = htons(address->port);
        made.ipv6.sin6_scope_id = address->scope;
        memcpy(&made.ipv6.sin6_addr, &address->gid, sizeof(address->gid));
    } else {
        made.ib.sib_pkey = htons(AR_DEFAULT_PKEY);
        made.ib.sib_sid = htobe64(ar_cm_service_id(address));
        made.ib.sib_sid_mask = UINT64_MAX;
        memcpy(&made.ib.sib_addr, &address->gid, sizeof(address->gid));
    }
    memcpy(data, &made, size);
    return (uint16_t)size;
}

void ar_cm_ip_header_write(const struct ar_cm_address *source,
                           const struct ar_cm_address *destination, struct ar_cm_message *request)
{
    const bool ipv4 = ar_gid_is_ipv4(&destination->gid);
    const size_t skip = ipv4 ? IPV4_OFFSET : 0;
    struct ip_header header = {
        .ip_version = (ipv4 ? 4 : 6) << 4,
        .source_port = htons(source->port),
    };

    memcpy(header.source + skip, source->gid.raw + skip, sizeof(header.source) - skip);
    memcpy(header.destination + skip, destination->gid.raw + skip,
           sizeof(header.destination) - skip);
    memcpy(request->private_data, &header, sizeof(header));
}

static void read_header_address(const uint8_t field[16], struct ar_cm_address *address)
{
    if (address->family == AF_INET)
        map_ipv4(&address->gid, field + IPV4_OFFSET);
    else
        memcpy(&address->gid, field, sizeof(address->gid));
}

bool ar_cm_request_addresses(const struct ar_cm_message *request, struct ar_cm_address *source,
                             struct ar_cm_address *destination)
{
    const uint64_t space = request->service_id >> 16;
    struct ip_header header;

    if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB &&
        space != RDMA_PS_IPOIB)
        return false;
    source->space = destination->space = (uint16_t)space;
    source->family = destination->family = AF_IB;
    source->port = 0;
    destination->port = (uint16_t)request->service_id;

    memcpy(&header, request->private_data, sizeof(header));
    const uint32_t ip_version = header.ip_version >> 4;
    if (header.version == 0 && (ip_version == 4 || ip_version == 6)) {
        source->family = destination->family = ip_version == 4 ? AF_INET : AF_INET6;
        source->port = ntohs(header.source_port);
        read_header_address(header.source, source);
        read_header_address(header.destination, destination);
    }
    return true;
}

struct ar_cm_address_text ar_cm_address_text(const struct ar_cm_address *address)
{
    const bool ipv4 = address->family == AF_INET;
    struct ar_cm_address_text result;
    char host[INET6_ADDRSTRLEN];

    inet_ntop(ipv4 ? AF_INET : AF_INET6, &address->gid.raw[ipv4 ? IPV4_OFFSET : 0], host,
              sizeof(host));
    snprintf(result.text, sizeof(result.text), ipv4 ? "%s:%u" : "[%s]:%u", host, address->port);
    return result;
}
