/* rdma_cm's addresses: IPv4, IPv6 and AF_IB socket addresses in one form, and service ids. */
#pragma once

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include "cm/protocol/message.h"
#include "cm/protocol/table.h"

struct ar_cm_address {
    sa_family_t family;
    uint16_t space; /* enum rdma_ucm_port_space */
    uint16_t port;
    uint32_t scope;    /* the interface of a link-local address */
    union ibv_gid gid; /* an IPv4 address is mapped into IPv6; the wildcard is all zeros */
};

/*
 * Reads a socket address that was given to an id of port space `space`; under AF_IB it may name
 * another. Returns 0 or an explained errno value.
 */
int ar_cm_address_read(const void *data, size_t size, uint16_t space,
                       struct ar_cm_address *address);

/* Writes the socket address, and returns its size: 0 if there is no address. */
uint16_t ar_cm_address_write(const struct ar_cm_address *address, void *data, size_t room);

bool ar_cm_gid_is_any(const union ibv_gid *gid);

static inline uint64_t ar_cm_gid_hash(const union ibv_gid *gid)
{
    return ar_cm_hash(ar_cm_hash(be64toh(gid->global.subnet_prefix)) ^
                      be64toh(gid->global.interface_id));
}

static inline uint64_t ar_cm_service_id(const struct ar_cm_address *address)
{
    return (uint64_t)address->space << 16 | address->port;
}

void ar_cm_ip_header_write(const struct ar_cm_address *source,
                           const struct ar_cm_address *destination, struct ar_cm_message *request);

/*
 * Whom a request is from and for. One without an IP header is between AF_IB addresses, which
 * keep the GIDs that the caller has set. False if the service id is none of rdma_cm's.
 */
bool ar_cm_request_addresses(const struct ar_cm_message *request, struct ar_cm_address *source,
                             struct ar_cm_address *destination);

/* For messages, such as "192.0.2.1:7471": lasts to the end of the statement. */
struct ar_cm_address_text {
    char text[64];
};
struct ar_cm_address_text ar_cm_address_text(const struct ar_cm_address *address);
