#include "core/ah.h"

#include <netinet/ip.h>
#include <stdlib.h>

#include "base/log.h"
#include "core/verbs.h"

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

static bool travels_over_ipv4(const struct ar_address *address)
{
    return !ar_port_is_infiniband() && ar_gid_is_ipv4(&address->dgid) &&
           ar_gid_is_ipv4(&address->sgid);
}

/*
 * A RoCEv2 packet has no service level, and its completion must say which IP header it had.
 * Adapters put the one in place of the other, and programs read the GRH accordingly.
 */
uint8_t ar_completion_sl(const struct ar_address *address)
{
    enum {
        PACKET_IPV6 = 1,
        PACKET_IPV4 = 2,
        PACKET_UDP = 8
    };

    if (ar_port_is_infiniband())
        return address->sl;
    return PACKET_UDP | (travels_over_ipv4(address) ? PACKET_IPV4 : PACKET_IPV6);
}

void ar_grh_build(uint8_t grh[AR_GRH_BYTES], const struct ar_address *address,
                  uint32_t payload_bytes)
{
    const bool infiniband = ar_port_is_infiniband();

    if (!infiniband)
        payload_bytes += UDP_HEADER_BYTES;
    if (!travels_over_ipv4(address)) {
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

/* Fills in the way back, and returns the GID at which the datagram arrived. */
static union ibv_gid reverse_route(const void *grh, struct ibv_global_route *route)
{
    struct ibv_grh header;
    struct iphdr ipv4;

    memcpy(&header, grh, sizeof(header));
    memcpy(&ipv4, (const char *)grh + IPV4_OFFSET, sizeof(ipv4));
    const uint32_t first_word = ntohl(header.version_tclass_flow);
    route->hop_limit = 0xff;
    if (first_word >> 28 == 6) {
        route->dgid = header.sgid;
        route->flow_label = first_word & 0xfffff;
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

int ar_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
    (void)context;
    *attr = (struct ibv_ah_attr){
        .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
    if (!(wc->wc_flags & IBV_WC_GRH))
        return 0;

    const union ibv_gid own = reverse_route(grh, &attr->grh);
    if (!ar_gid_is_multicast(&own) && !ar_port_is_this_host(&own)) {
        errno = ar_refuse(EINVAL, "ibv_init_ah_from_wc: the GRH is addressed to %s, not to us",
                          ar_gid_text(&own).text);
        return -1;
    }
    /* A group has no index, so the answer to a multicast leaves from the first GID. */
    const int index = ar_port_find_gid(&own);
    attr->is_global = 1;
    attr->grh.sgid_index = index < 0 ? 0 : (uint8_t)index;
    return 0;
}

struct ibv_ah *ar_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                    uint8_t port)
{
    struct ibv_ah_attr attr;

    return ar_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ar_create_ah(pd, &attr);
}

struct ibv_ah *ar_create_ah(struct ibv_pd *ibv_pd, struct ibv_ah_attr *attr)
{
    struct ar_pd *pd = ar_to_pd(ibv_pd);

    /*
     * RoCE adapters refuse an address without a GID. We let it mean this host, so that a program
     * written for LIDs can send; where no QP could send with it, the adapters' answer stands.
     */
    if (!attr->is_global && !ar_port_is_infiniband() && !ar_pd_base(pd)->datagram_qps)
        return ar_fail(ar_refuse(EINVAL, "ibv_create_ah: an address on Ethernet needs is_global "
                                         "and a GID (or try --link-layer ib)"));

    struct ar_ah *ah = calloc(1, sizeof(*ah));
    int error = ah ? ar_address_resolve(attr, &ah->address) : ENOMEM;
    if (!error)
        error = ar_pd_add_object(pd, &ah->object, AR_KIND_AH);
    if (error) {
        free(ah);
        return ar_fail(error);
    }
    ah->ibv = (struct ibv_ah){.context = ibv_pd->context, .pd = ibv_pd};
    return &ah->ibv;
}

int ar_destroy_ah(struct ibv_ah *ibv)
{
    struct ar_ah *ah = ar_to_ah(ibv);

    if (!ar_object_inherited(&ah->object)) {
        ar_pd_remove_object(ar_to_pd(ibv->pd), &ah->object);
        free(ah);
    }
    return 0;
}
