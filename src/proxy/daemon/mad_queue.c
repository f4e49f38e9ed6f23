#include "proxy/daemon/mad_queue.h"

#include <stdlib.h>

void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_proxy_account *account = sender ? &sender->account : &proxy->wire_account;
    struct ar_proxy_mad *queued =
        sender || !ar_proxy_mads_are_full(account) ? malloc(sizeof(*queued)) : NULL;

    if (!queued) {
        account->counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    queued->sender = sender;
    queued->address = *address;
    memcpy(queued->mad, mad, AR_MAD_BYTES);
    pthread_mutex_lock(&proxy->mads_lock);
    ar_list_append(&account->mads, &queued->node);
    if (!account->mad_count++)
        ar_list_append(&proxy->mad_senders, &account->turn);
    pthread_mutex_unlock(&proxy->mads_lock);
    ar_proxy_wake_manager(proxy);
}

static struct ar_proxy_mad *take(struct ar_proxy *proxy, struct ar_proxy_account *account)
{
    if (ar_list_empty(&account->mads))
        return NULL;

    struct ar_proxy_mad *queued = ar_list_first(&account->mads, struct ar_proxy_mad, node);
    ar_list_remove(&queued->node);
    ar_list_remove(&account->turn);
    if (--account->mad_count)
        ar_list_append(&proxy->mad_senders, &account->turn);
    return queued;
}

struct ar_proxy_mad *ar_proxy_mad_take(struct ar_proxy *proxy, struct ar_proxy_account *account)
{
    pthread_mutex_lock(&proxy->mads_lock);
    struct ar_proxy_mad *queued = take(proxy, account);
    pthread_mutex_unlock(&proxy->mads_lock);
    return queued;
}

struct ar_proxy_mad *ar_proxy_mad_next(struct ar_proxy *proxy)
{
    struct ar_proxy_mad *queued = NULL;

    pthread_mutex_lock(&proxy->mads_lock);
    if (!ar_list_empty(&proxy->mad_senders))
        queued = take(proxy, ar_list_first(&proxy->mad_senders, struct ar_proxy_account, turn));
    pthread_mutex_unlock(&proxy->mads_lock);
    return queued;
}
