#include "link/local/peer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/maps.h"
#include "base/memfd.h"
#include "base/options.h"
#include "base/tuning.h"
#include "link/local/state.h"

#define RECONNECT_DELAY_NS (20 * AR_MS)

static bool send_message(const struct ar_peer *peer, struct ar_message *message, const int *fds)
{
    const size_t size =
        message->type == AR_MESSAGE_WAKE ? offsetof(struct ar_message, hello) : sizeof(*message);

    return !ar_bus_send(peer->connection, &message->header, size, fds);
}

bool ar_peer_send(const struct ar_peer *peer, struct ar_message *message, int fd)
{
    return send_message(peer, message, (const int[]){fd, -1});
}

/* Each sender wakes the thread itself, so one that dies half-way costs the others nothing. */
void ar_peer_wake(struct ar_peer *peer, uint32_t sleep_epoch)
{
    if (!(sleep_epoch & 1) || ar_load_relaxed(&peer->woken_epoch) == sleep_epoch)
        return;
    if (peer->is_self)
        ar_progress_wake();
    else
        ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_WAKE}, -1);
    ar_store_relaxed(&peer->woken_epoch, sleep_epoch);
}

/* Peers read `withdrawals` after every message, so a WAKE lost to a full socket does no harm. */
void ar_peers_withdraw_pages(struct ar_device *device)
{
    struct ar_local_link *link = ar_local_link_of(device);

    for (uint32_t round = 0; link->lending;)
        ar_backoff(&round);
    device->directory->withdrawals++;
    pthread_mutex_lock(&link->peers_lock);
    ar_list_for_each(struct ar_peer, peer, &link->peers, node)
        if (peer->has_our_pages)
            ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_WAKE}, -1);
    pthread_mutex_unlock(&link->peers_lock);
}

static void dispose(struct ar_task *task)
{
    struct ar_peer *peer = ar_container_of(task, struct ar_peer, disposal);
    struct ar_local_link *link = ar_local_link_of(peer->device);

    pthread_mutex_lock(&link->peers_lock);
    ar_list_remove(&peer->node);
    pthread_mutex_unlock(&link->peers_lock);
    ar_bus_release(peer->connection);
    if (peer->directory && !peer->is_self)
        munmap((void *)peer->directory, sizeof(*peer->directory));
    if (peer->doorbell && !peer->is_self)
        munmap(peer->doorbell, sizeof(*peer->doorbell));
    free(peer);
}

void ar_peer_release(struct ar_peer *peer)
{
    if (peer && --peer->references == 0)
        ar_task_schedule(&peer->disposal, 0);
}

void ar_peer_mark_hung_up(struct ar_peer *peer)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);

    pthread_mutex_lock(&link->peers_lock);
    peer->hung_up = true;
    /* It refused our HELLO. Count it as absent for a while, so that QPs run out of retries. */
    if (peer->connection->block && !peer->ready)
        link->reconnect_at_ns[peer->block] = ar_now_ns() + RECONNECT_DELAY_NS;
    if (link->block_owners[peer->block] == peer)
        link->block_owners[peer->block] = NULL;
    pthread_mutex_unlock(&link->peers_lock);
}

static bool say_hello(const struct ar_peer *peer)
{
    const struct ar_device *device = peer->device;
    struct ar_message hello = {.type = AR_MESSAGE_HELLO,
                               .hello = {device->block, (uintptr_t)&device->directory->instance}};

    return send_message(peer, &hello, (const int[]){device->directory_fd, device->doorbell_fd});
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

bool ar_peer_take_hello(struct ar_peer *peer, const struct ar_message *hello, const int *fds)
{
    const struct ar_device *device = peer->device;
    struct ar_local_link *link = ar_local_link_of(device);
    const bool connected_by_us = peer->connection->block;
    const uint32_t block = hello->hello.block;

    if (peer->directory || block >= AR_BLOCK_COUNT)
        return false;
    peer->pid = peer->connection->pid;
    peer->is_self = peer->pid == getpid() && block == device->block;
    if (peer->is_self) {
        peer->directory = device->directory;
        peer->doorbell = device->doorbell;
    } else {
        peer->directory = ar_memfd_map(fds[0], sizeof(*peer->directory), false);
        peer->doorbell =
            peer->directory ? ar_memfd_map(fds[1], sizeof(*peer->doorbell), true) : NULL;
    }
    if (!peer->doorbell) {
        ar_explain("cannot map the shared memory of process %d: %s", peer->pid,
                   fds[1] < 0 ? "this process is out of descriptors" : strerror(errno));
        return false;
    }
    peer->instance = peer->directory->instance;
    peer->needs_fence = !peer->directory->fences_peers || !device->directory->fences_peers;
    peer->process_vm = can_use_process_vm(peer, hello->hello.instance_address);
    /* One that has ended meanwhile may still have left messages behind its HELLO. */
    if (!connected_by_us && !say_hello(peer) && errno != EPIPE && errno != ECONNRESET)
        return false;

    pthread_mutex_lock(&link->peers_lock);
    if (!connected_by_us)
        peer->block = block;
    peer->ready = true;
    if (!link->block_owners[block] || !link->block_owners[block]->ready)
        link->block_owners[block] = peer;
    pthread_mutex_unlock(&link->peers_lock);
    return true;
}

static struct ar_peer *new_peer(struct ar_device *device, uint32_t block)
{
    struct ar_peer *peer = malloc(sizeof(*peer));

    if (peer)
        *peer = (struct ar_peer){
            .device = device, .block = block, .references = 1, .disposal.run = dispose};
    return peer;
}

struct ar_peer *ar_peer_accept(struct ar_device *device, struct ar_bus_connection *connection)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_peer *peer = connection->owner = new_peer(device, 0);

    if (!peer)
        return NULL;
    peer->connection = connection;
    pthread_mutex_lock(&link->peers_lock);
    ar_list_append(&link->peers, &peer->node);
    pthread_mutex_unlock(&link->peers_lock);
    return peer;
}

/* Under the lock. */
static struct ar_peer *connect_to(struct ar_local_link *link, uint32_t block)
{
    struct ar_peer *peer = new_peer(link->device, block);

    if (peer)
        peer->connection = ar_bus_connect(link->device->bus, &link->service, block, peer);
    if (!peer || peer->connection == NULL) {
        if (errno != ECONNREFUSED && errno != EACCES)
            ar_explain("cannot connect to a peer on this host: %m");
        free(peer);
        return NULL;
    }
    ar_list_append(&link->peers, &peer->node);
    if (say_hello(peer))
        return peer;
    shutdown(peer->connection->watch.fd, SHUT_RDWR); /* the progress thread then disposes of it */
    return NULL;
}

struct ar_peer *ar_peer_find(struct ar_device *device, uint32_t block)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_peer **owner = &link->block_owners[block];

    if (!block)
        return NULL;
    pthread_mutex_lock(&link->peers_lock);
    if (!*owner || ar_peer_is_gone(*owner))
        *owner = ar_now_ns() < link->reconnect_at_ns[block] ? NULL : connect_to(link, block);
    struct ar_peer *peer = *owner;
    if (peer)
        peer->references++;
    pthread_mutex_unlock(&link->peers_lock);
    return peer;
}

bool ar_peer_is_stalled(const struct ar_peer *peer, uint64_t waited_ns)
{
    const pid_t pid = peer->connection->pid;

    return waited_ns >= AR_STALL_NS ||
           (waited_ns >= AR_STOP_CHECK_NS && pid && strchr("Tt", ar_thread_state(pid, pid)));
}
