#include "proxy/adapter/host.h"

#include <netdb.h>

union ar_socket_name ar_peer_host_socket_name(const struct ar_peer_host *host,
                                              const union ibv_gid *gid)
{
    return ar_socket_name_of(gid, ar_gid_is_ipv4(gid), 0,
                             ar_gid_is_link_local(gid) ? host->route.ifindex : 0);
}

struct ar_host_address_text ar_peer_host_address(const struct ar_peer_host *host,
                                                 const union ibv_gid *gid)
{
    const union ar_socket_name name = ar_peer_host_socket_name(host, gid);
    struct ar_host_address_text address = {""};

    getnameinfo(&name.any, sizeof(name), address.text, sizeof(address.text), NULL, 0,
                NI_NUMERICHOST);
    return address;
}

struct anyrdma_channel_options ar_peer_host_options(const struct ar_peer_host *host)
{
    return (struct anyrdma_channel_options){
        .struct_size = sizeof(struct anyrdma_channel_options),
        .group = host->meeting->group,
        .buffers = AR_HOST_BUFFERS,
        .max_message_size = AR_BATCH_BYTES,
        .max_backlog_bytes = 1, /* batches wait in the host's queue, which merges them */
    };
}
