#include "proxy/daemon/proxy.h"

#include <stdarg.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/random.h"

void ar_proxy_init(struct ar_proxy *proxy, const struct ar_proxy_config *config)
{
    memset(proxy, 0, sizeof(*proxy));
    proxy->config = *config;
    proxy->owner = geteuid();
    proxy->hash_seed = ar_random();
    proxy->descriptor_limit = UINT64_MAX;
    proxy->manager_wake_fd = proxy->ring_node = -1;
    proxy->open_wire = ar_udp_open;
    proxy->read_netifs = ar_netifs_read;
    proxy->find_route = ar_netifs_find_route;
    ar_list_init(&proxy->devices);
    ar_list_init(&proxy->clients);
    ar_list_init(&proxy->active);
    ar_list_init(&proxy->mad_senders);
    ar_list_init(&proxy->early_requests);
    for (size_t i = 0; i < ar_countof(proxy->teardowns); i++)
        ar_list_init(&proxy->teardowns[i]);
    ar_proxy_account_init(&proxy->wire_account);
    pthread_mutex_init(&proxy->ports_lock, NULL);
    pthread_mutex_init(&proxy->mads_lock, NULL);
}

int ar_proxy_refuse(struct ar_proxy_reply *reply, int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reply->reason, sizeof(reply->reason), format, arguments);
    va_end(arguments);
    return error;
}

void ar_proxy_account_init(struct ar_proxy_account *account)
{
    ar_list_init(&account->mads);
    ar_list_init(&account->turn);
}

void ar_proxy_lock_both(struct ar_proxy *proxy)
{
    ar_ticket_lock(&proxy->cm_lock);
    ar_ticket_lock(&proxy->data_lock);
}

void ar_proxy_unlock_both(struct ar_proxy *proxy)
{
    ar_ticket_unlock(&proxy->data_lock);
    ar_ticket_unlock(&proxy->cm_lock);
}

void ar_proxy_wake_manager(struct ar_proxy *proxy)
{
    if (!atomic_exchange(&proxy->manager_has_work, true) && proxy->manager_wake_fd >= 0)
        eventfd_write(proxy->manager_wake_fd, 1);
}

void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    uint64_t bytes = 0;

    proxy->wire->send(proxy->wire, address, frames, count);
    for (size_t i = 0; i < count; i++)
        bytes += ar_frame_length(&frames[i]);
    proxy->wire_account.counters[AR_PROXY_SENT_PACKETS] += count;
    proxy->wire_account.counters[AR_PROXY_SENT_BYTES] += bytes;
}

/* An adapter is for one thread at a time. The UDP port's system call should hold up no packet. */
void ar_proxy_transmit_mad(struct ar_proxy *proxy, const struct ar_address *address,
                           const struct ar_frame *frame)
{
    const bool takes_turn = ar_proxy_has_adapter(&proxy->config);

    if (takes_turn)
        ar_ticket_lock(&proxy->data_lock);
    ar_proxy_transmit(proxy, address, frame, 1);
    if (takes_turn)
        ar_ticket_unlock(&proxy->data_lock);
}
