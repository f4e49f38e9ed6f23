#include "link/local/peer.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/maps.h"
#include "base/memfd.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "link/local/state.h"

#define EXPLANATION_PERIOD_NS (10 * AR_SECOND)

bool ar_peer_send(const struct ar_peer *peer, struct ar_message *message)
{
    return !ar_bus_send(peer->connection, &message->header, sizeof(*message), NULL, AR_BUS_SURELY);
}

int ar_peer_send_at_once(const struct ar_peer *peer, struct ar_message *message, size_t size,
                         const int fds[AR_MAX_ATTACHED])
{
    return ar_bus_send(peer->connection, &message->header, size, fds, AR_BUS_AT_ONCE);
}

int ar_peer_create_memfd(const struct ar_peer *peer, const char *name, uint64_t size)
{
    int fd;

    while ((fd = ar_memfd_create(name, size)) < 0 && errno == EMFILE &&
           ar_bus_free_descriptor(peer->device->bus))
        continue;
    return fd;
}

void ar_peer_close_memfd(const struct ar_peer *peer, int fd)
{
    ar_sys_close(fd);
    ar_bus_restock(peer->device->bus);
}

void ar_peer_explain_shortage(const struct ar_peer *peer, int error)
{
    _Atomic uint64_t *explained_ns = &ar_local_link_of(peer->device)->explained_ns;
    const uint64_t now_ns = ar_now_ns();

    if (*explained_ns && now_ns < *explained_ns + EXPLANATION_PERIOD_NS)
        return;
    *explained_ns = now_ns;
    ar_explain("traffic with process %d has to wait for shared memory: %s",
               ar_bus_pid(peer->connection), ar_shortage(error).text);
}

enum ar_bus_verdict ar_peer_cannot_map(const struct ar_peer *peer, int error)
{
    if (ar_is_shortage(error)) {
        ar_peer_explain_shortage(peer, error);
        return AR_BUS_LATER;
    }
    ar_explain("cannot map the shared memory of process %d: %s", ar_bus_pid(peer->connection),
               strerror(error));
    return AR_BUS_INVALID;
}

/* Others are spared only once the message is on its way, so one that dies half-way does no harm. */
void ar_peer_wake(struct ar_peer *peer, uint32_t sleep_epoch)
{
    struct ar_message wake = {.type = AR_MESSAGE_WAKE};

    if (!(sleep_epoch & 1) || ar_load_relaxed(&peer->doorbell->woken_epoch) == sleep_epoch)
        return;
    if (peer->is_self) {
        ar_progress_wake();
    } else if (ar_peer_send_at_once(peer, &wake, sizeof(wake), NULL)) {
        ar_peer_send(peer, &wake);
        return;
    }
    ar_store_relaxed(&peer->doorbell->woken_epoch, sleep_epoch);
}

void ar_peer_count_as_borrower(struct ar_peer *peer)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);

    pthread_mutex_lock(&link->peers_lock);
    if (ar_list_empty(&peer->node))
        ar_list_append(&link->borrowers, &peer->node);
    pthread_mutex_unlock(&link->peers_lock);
}

/* Peers read `withdrawals` after every message, so a WAKE lost to a full socket does no harm. */
void ar_peers_withdraw_pages(struct ar_device *device)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_message wake = {.type = AR_MESSAGE_WAKE};

    for (uint32_t round = 0; link->lending;)
        ar_backoff(&round);
    device->directory->withdrawals++;
    pthread_mutex_lock(&link->peers_lock);
    ar_list_for_each(struct ar_peer, peer, &link->borrowers, node)
        ar_bus_send(peer->connection, &wake.header, sizeof(wake), NULL, AR_BUS_IF_ROOM);
    pthread_mutex_unlock(&link->peers_lock);
}

/* Where that fails, as under valgrind, requests for the further keys take the ring. */
void ar_peer_map_keys(struct ar_peer *peer)
{
    const uint32_t growths = ar_min(peer->directory->key_growths, AR_KEY_GROWTHS);

    if (ar_key_capacity(growths) - 1 <= peer->key_view.mask)
        return;

    struct ar_directory *longer =
        ar_map_more((void *)peer->directory, 0, ar_directory_bytes(growths));
    peer->key_mappings[growths - 1] = longer;
    if (longer)
        ar_key_view_grow(&peer->key_view, longer, growths);
}

static void dispose(struct ar_task *task)
{
    struct ar_peer *peer = ar_container_of(task, struct ar_peer, disposal);
    struct ar_local_link *link = ar_local_link_of(peer->device);

    pthread_mutex_lock(&link->peers_lock);
    ar_list_remove(&peer->node);
    pthread_mutex_unlock(&link->peers_lock);
    ar_bus_release(peer->connection);
    for (uint32_t i = 0; i < AR_KEY_GROWTHS; i++)
        if (peer->key_mappings[i])
            munmap(peer->key_mappings[i], ar_directory_bytes(i + 1));
    if (peer->ready && !peer->is_self) {
        munmap((void *)peer->directory, ar_directory_bytes(0));
        munmap(peer->doorbell, sizeof(*peer->doorbell));
    }
    pthread_mutex_destroy(&peer->offer_lock);
    pthread_mutex_destroy(&peer->letters_lock);
    free(peer);
}

struct ar_peer *ar_peer_create(struct ar_device *device, struct ar_bus_connection *connection)
{
    struct ar_peer *peer = malloc(sizeof(*peer));

    if (peer)
        *peer = (struct ar_peer){.device = device,
                                 .connection = connection,
                                 .block = connection->block,
                                 .references = 1,
                                 .disposal.run = dispose,
                                 .node = AR_LIST_INIT(peer->node),
                                 .turn_node = AR_LIST_INIT(peer->turn_node),
                                 .pairs = AR_LIST_INIT(peer->pairs),
                                 .errands = AR_LIST_INIT(peer->errands)};
    return peer;
}

void ar_peer_release(struct ar_peer *peer)
{
    if (peer && --peer->references == 0)
        ar_task_schedule(&peer->disposal, 0);
}

bool ar_peer_is_stalled(const struct ar_peer *peer, uint64_t waited_ns)
{
    const pid_t pid = ar_bus_pid(peer->connection);

    return waited_ns >= AR_STALL_NS ||
           (waited_ns >= AR_STOP_CHECK_NS && pid && strchr("Tt", ar_thread_state(pid, pid)));
}
