#include "core/device/grh.h"

#include <netinet/ip.h>

enum {
    NEXT_HEADER_IBA = 0x1b,
    UDP_HEADER_BYTES = 8,
    /* RoCEv2 over IPv4 puts the IP header into the second half of the GRH's place. */
    IPV4_OFFSET = AR_GRH_BYTES - sizeof(struct iphdr),
};

/* A one's complement sum comes out the same in either byte order. */
static uint16_t checksum(const struct iphdr *header)
{
    uint16_t words[sizeof(*header) / 2];
    uint32_t sum = 0;

    memcpy(words, header, sizeof(words));
    for (size_t i = 0; i < ar_countof(words); i++)
        sum += words[i];
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

static bool travels_over_ipv4(const struct ar_device *device, const struct ar_address *address)
{
    return !ar_device_is_infiniband(device) && ar_gid_is_ipv4(&address->dgid) &&
           ar_gid_is_ipv4(&address->sgid);
}

/*
 * A RoCEv2 packet has no service level, so adapters use `sl` in the completion to say which IP
 * header it had. Programs rely on that to parse the GRH.
 */
uint8_t ar_completion_sl(const struct ar_device *device, const struct ar_address *address)
{
    enum {
        PACKET_IPV6 = 1,
        PACKET_IPV4 = 2,
        PACKET_UDP = 8
    };

    if (ar_device_is_infiniband(device))
        return address->sl;
    return PACKET_UDP | (travels_over_ipv4(device, address) ? PACKET_IPV4 : PACKET_IPV6);
}

void ar_grh_build(const struct ar_device *device, uint8_t grh[AR_GRH_BYTES],
                  const struct ar_address *address, uint32_t payload_bytes)
{
    const bool infiniband = ar_device_is_infiniband(device);

    if (!infiniband)
        payload_bytes += UDP_HEADER_BYTES;
    if (!travels_over_ipv4(device, address)) {
        const struct ibv_grh header = {
            .version_tclass_flow =
                htonl(6U << 28 | (uint32_t)address->traffic_class << 20 | address->flow_label),
            .paylen = htons((uint16_t)payload_bytes),
            .next_hdr = infiniband ? NEXT_HEADER_IBA : IPPROTO_UDP,
            .hop_limit = address->hop_limit,
            .sgid = address->sgid,
            .dgid = address->dgid,
        };
        memcpy(grh, &header, sizeof(header));
        return;
    }
    struct iphdr header = {
        .version = 4,
        .ihl = sizeof(header) / 4,
        .tos = address->traffic_class,
        .tot_len = htons((uint16_t)(sizeof(header) + payload_bytes)),
        .frag_off = htons(IP_DF),
        .ttl = address->hop_limit,
        .protocol = IPPROTO_UDP,
    };
    memcpy(&header.saddr, &address->sgid.raw[12], 4);
    memcpy(&header.daddr, &address->dgid.raw[12], 4);
    header.check = checksum(&header);
    memset(grh, 0, IPV4_OFFSET);
    memcpy(grh + IPV4_OFFSET, &header, sizeof(header));
}

union ibv_gid ar_grh_reverse(const void *grh, struct ibv_global_route *route)
{
    struct ibv_grh header;
    struct iphdr ipv4;

    memcpy(&header, grh, sizeof(header));
    memcpy(&ipv4, (const char *)grh + IPV4_OFFSET, sizeof(ipv4));
    const uint32_t first_word = ntohl(header.version_tclass_flow);
    route->hop_limit = 0xff;
    if (first_word >> 28 == 6) {
        route->dgid = header.sgid;
        route->flow_label = first_word & AR_FLOW_LABEL_MASK;
        route->traffic_class = (uint8_t)(first_word >> 20);
        return header.dgid;
    }
    union ibv_gid own = {.raw = {[10] = 0xff, 0xff}};
    route->dgid = own;
    route->traffic_class = ipv4.tos;
    memcpy(&route->dgid.raw[12], &ipv4.saddr, 4);
    memcpy(&own.raw[12], &ipv4.daddr, 4);
    return own;
}
