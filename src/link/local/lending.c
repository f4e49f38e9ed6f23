#include "link/local/lending.h"

#include "base/sys.h"
#include "core/memory/region.h"
#include "link/local/state.h"

/* False if the key has changed since `region` was read. */
static bool record_answer(struct ar_peer *peer, const struct ar_mkey *region, bool granted)
{
    ar_keys_lock();
    const bool current =
        ar_key_record(peer->device->directory, region->key)->version == region->version;
    if (current && granted) {
        ar_region_of_key(peer->device, region->key)->granted = true;
        peer->has_our_pages = true;
    } else if (current) {
        /* Private memory stays private, so nobody need ask again. */
        ar_key_change_flags(peer->device, region->key, AR_KEY_MAPPABLE, 0);
    }
    ar_keys_unlock();
    return current;
}

void ar_lending_answer(struct ar_peer *peer, struct ar_message *question)
{
    struct ar_mkey region;
    int fd;

    if (!ar_key_read_own(peer->device, question->pages.key, &region) ||
        region.version != question->pages.version ||
        (region.flags & (AR_KEY_MAPPABLE | AR_KEY_REMAPPED)) != AR_KEY_MAPPABLE)
        return;
    ar_local_link_of(peer->device)->answering = true;
    const bool found =
        ar_share_find(peer->device, &region, question->pages.piece.va, &question->pages.piece, &fd);
    question->type = AR_MESSAGE_PAGES;
    if (record_answer(peer, &region, found) && found)
        ar_peer_send(peer, question, fd);
    ar_sys_close(fd);
    ar_local_link_of(peer->device)->answering = false;
}

void ar_lending_withdraw(struct ar_device *device)
{
    for (uint32_t round = 0; ar_local_link_of(device)->answering;)
        ar_backoff(&round);
    ar_peers_withdraw_pages(device);
}
