#include "link/local/meeting.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/memfd.h"
#include "base/options.h"
#include "base/shortage.h"
#include "link/local/state.h"
#include "link/local/turn.h"

#define RECONNECT_DELAY_NS (20 * AR_MS)

static bool ask_for_hello(struct ar_peer *peer, struct ar_message *unused)
{
    (void)unused;
    /* A peer that has ours sends its own. */
    if (peer->ready || peer->is_introduced)
        return true;
    peer->was_asked = true;

    const int error = ar_peer_lend(peer, &(struct ar_message){.type = AR_MESSAGE_MEET}, NULL);
    if (error)
        peer->was_asked = false;
    if (ar_is_shortage(error))
        ar_peer_explain_shortage(peer, error);
    return !error;
}

/* Yama, seccomp or a PID namespace may forbid it. Reading `instance` also proves the pid right. */
static bool can_use_process_vm(const struct ar_peer *peer, uint64_t instance_address)
{
    uint64_t instance = ~peer->instance;
    const struct iovec local = {&instance, sizeof(instance)};
    const struct iovec remote = {(void *)(uintptr_t)instance_address, sizeof(instance)};

    if (ar_options()->process_vm == AR_OFF || !peer->pid)
        return false;
    process_vm_readv(peer->pid, &local, 1, &remote, 1, 0);
    return instance == peer->instance;
}

static void take_tables(struct ar_peer *peer, const struct ar_directory *directory,
                        struct ar_doorbell *doorbell, uint64_t instance_address)
{
    peer->directory = directory;
    peer->doorbell = doorbell;
    peer->pid = peer->is_self ? getpid() : ar_bus_pid(peer->connection);
    peer->instance = directory->instance;
    peer->needs_fence = !directory->fences_peers || !peer->device->directory->fences_peers;
    peer->process_vm = can_use_process_vm(peer, instance_address);
    ar_key_view_init(&peer->key_view, directory);
    ar_bus_show_life(peer->connection, &directory->life.futex);
}

/* Under the lock. NULL without memory. */
static struct ar_peer *peer_of(struct ar_local_link *link, struct ar_bus_connection *connection,
                               bool asks)
{
    struct ar_device *device = link->device;
    struct ar_peer *peer = connection->owner;

    if (peer || !(peer = connection->owner = ar_peer_create(device, connection)))
        return peer;
    if (ar_device_has_block(device, peer->block)) {
        peer->is_self = true;
        take_tables(peer, device->directory, device->doorbell,
                    (uintptr_t)&device->directory->instance);
        peer->ready = peer->is_introduced = true;
        return peer;
    }
    if (asks && !ask_for_hello(peer, NULL) && !ar_errand_add_first(peer, ask_for_hello)) {
        free(peer);
        return connection->owner = NULL;
    }
    link->unmet_peers++;
    return peer;
}

static struct ar_peer *connect_to(struct ar_local_link *link, uint32_t block)
{
    errno = ECONNREFUSED;
    if (ar_now_ns() < link->reconnect_at_ns[block])
        return NULL;

    /* A socket that was opened before the peer's turn might be closed again by then. */
    struct ar_bus_connection *connection =
        ar_bus_connect(link->device->bus, &link->service, block, ar_turn_is_free(link->device));
    struct ar_peer *peer = connection ? peer_of(link, connection, true) : NULL;
    if (!peer || !ar_peer_is_gone(peer))
        return peer;
    errno = ECONNREFUSED;
    return NULL;
}

struct ar_peer *ar_peer_find(struct ar_device *device, uint32_t block)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_peer **owner = &link->block_owners[block];

    errno = ECONNREFUSED;
    if (!block)
        return NULL;
    pthread_mutex_lock(&link->peers_lock);
    if (!*owner || ar_peer_is_gone(*owner))
        *owner = connect_to(link, block);
    struct ar_peer *peer = *owner;
    if (peer)
        peer->references++;
    pthread_mutex_unlock(&link->peers_lock);
    return peer;
}

struct ar_peer *ar_peer_accept(struct ar_device *device, struct ar_bus_connection *connection,
                               enum ar_message_type type)
{
    struct ar_local_link *link = ar_local_link_of(device);

    pthread_mutex_lock(&link->peers_lock);
    struct ar_peer *peer = peer_of(link, connection, type != AR_MESSAGE_MEET);
    pthread_mutex_unlock(&link->peers_lock);
    return peer;
}

static bool say_hello(struct ar_peer *peer, bool was_asked)
{
    const struct ar_device *device = peer->device;
    const int fds[] = {device->directory_fd, device->doorbell_fd};
    struct ar_message hello = {.type = AR_MESSAGE_HELLO,
                               .hello = {(uintptr_t)&device->directory->instance}};

    if (peer->is_introduced)
        return true;

    const int error = was_asked ? ar_peer_send_at_once(peer, &hello, sizeof(hello), fds)
                                : ar_peer_lend(peer, &hello, fds);
    if (ar_is_shortage(error))
        ar_peer_explain_shortage(peer, error);
    peer->is_introduced = !error;
    return !error;
}

static bool answer_meet(struct ar_peer *peer, struct ar_message *unused)
{
    (void)unused;
    return say_hello(peer, true);
}

static bool return_hello(struct ar_peer *peer, struct ar_message *unused)
{
    (void)unused;
    return say_hello(peer, false);
}

enum ar_bus_verdict ar_peer_take_meet(struct ar_peer *peer)
{
    if (!answer_meet(peer, NULL) && !ar_errand_add_first(peer, answer_meet))
        return AR_BUS_LATER;
    if (peer->ready)
        ar_errands_resume(peer);
    return AR_BUS_TAKEN;
}

/* Returns 0 or an errno value. */
static int map_tables(struct ar_peer *peer, const struct ar_message *hello, const int *fds)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);
    struct ar_directory *directory =
        ar_memfd_holds(fds[0], ar_directory_bytes(AR_KEY_GROWTHS))
            ? ar_map_shared(NULL, ar_directory_bytes(0), false, 0, fds[0], 0)
            : NULL;
    struct ar_doorbell *doorbell = directory ? ar_memfd_map(fds[1], sizeof(*doorbell), true) : NULL;
    const int error = errno;

    if (!doorbell) {
        if (directory)
            munmap(directory, ar_directory_bytes(0));
        return error;
    }
    take_tables(peer, directory, doorbell, hello->hello.instance_address);
    ar_peer_map_keys(peer);
    peer->ready = true;
    link->unmet_peers--;
    return 0;
}

enum ar_bus_verdict ar_peer_take_hello(struct ar_peer *peer, const struct ar_message *hello,
                                       const int fds[AR_MAX_ATTACHED])
{
    const int error = peer->ready ? 0 : map_tables(peer, hello, fds);

    if (error)
        return ar_peer_cannot_map(peer, error);
    if (!peer->is_introduced && !ar_errand_add_first(peer, return_hello))
        return AR_BUS_LATER;
    if (atomic_exchange(&peer->was_asked, false))
        ar_turn_take_answer(peer, 1, true);
    else
        ar_errands_resume(peer);
    return AR_BUS_TAKEN;
}

struct ar_peer *ar_peer_mark_hung_up(struct ar_device *device,
                                     const struct ar_bus_connection *connection)
{
    struct ar_local_link *link = ar_local_link_of(device);

    pthread_mutex_lock(&link->peers_lock);
    struct ar_peer *peer = connection->owner;
    if (peer) {
        peer->hung_up = true;
        link->unmet_peers -= !peer->ready;
    }
    /* It refused to meet us, or is absent. Leave it for a while, so that QPs run out of retries. */
    if (peer && !peer->ready)
        link->reconnect_at_ns[peer->block] = ar_now_ns() + RECONNECT_DELAY_NS;
    if (peer && link->block_owners[peer->block] == peer)
        link->block_owners[peer->block] = NULL;
    pthread_mutex_unlock(&link->peers_lock);
    return peer;
}
