#include "link/local/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include "base/kept.h"
#include "base/memfd.h"
#include "base/options.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/versions.h"
#include "core/gateway.h"
#include "link/local/channel.h"
#include "link/local/direct.h"
#include "link/local/socket.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ar_list peers = AR_LIST_INIT(peers);
static struct ar_peer *block_owners[AR_BLOCK_COUNT];
static uint64_t shunned_until_ns[AR_BLOCK_COUNT]; /* after its owner refused our greeting */
static struct ar_watch listener = {.fd = -1};
static struct ar_task relisten;

static const int no_fds[AR_MAX_ATTACHED] = {-1, -1};

struct block_name {
    char text[32];
};

static struct block_name name_of(uint32_t block)
{
    struct block_name name;

    snprintf(name.text, sizeof(name.text), "anyrdma/block/%u", block);
    return name;
}

static bool send_message(int socket, struct ar_message *message, const int *fds)
{
    const size_t size =
        message->type == AR_MESSAGE_WAKE ? offsetof(struct ar_message, hello) : sizeof(*message);

    message->version = ar_versions.local;
    return ar_socket_send(socket, message, size, fds);
}

bool ar_peer_send(const struct ar_peer *peer, struct ar_message *message, int fd)
{
    return send_message(peer->watch.fd, message, (const int[]){fd, -1});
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

/* A peer looks at the count after every message, so a full socket loses nothing. */
void ar_peers_withdraw_pages(void)
{
    ar_published.directory->withdrawals++;
    pthread_mutex_lock(&lock);
    ar_list_for_each(struct ar_peer, peer, &peers, node)
        if (peer->has_our_pages)
            ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_WAKE}, -1);
    pthread_mutex_unlock(&lock);
}

static void dispose(struct ar_task *task)
{
    struct ar_peer *peer = ar_container_of(task, struct ar_peer, disposal);

    pthread_mutex_lock(&lock);
    ar_list_remove(&peer->node);
    ar_sys_close(peer->watch.fd);
    pthread_mutex_unlock(&lock);
    if (peer->directory && !peer->is_self)
        munmap((void *)peer->directory, sizeof(*peer->directory));
    if (peer->doorbell && !peer->is_self)
        munmap(peer->doorbell, sizeof(*peer->doorbell));
    free(peer);
}

void ar_peer_release(struct ar_peer *peer)
{
    if (--peer->references == 0)
        ar_task_schedule(&peer->disposal, 0);
}

static void hang_up(struct ar_peer *peer)
{
    pthread_mutex_lock(&lock);
    peer->hung_up = true;
    /* Meanwhile it counts as absent, so that a QP runs out of retries. */
    if (peer->connected_by_us && !peer->ready)
        shunned_until_ns[peer->block] = ar_now_ns() + 20 * AR_MS;
    if (block_owners[peer->block] == peer)
        block_owners[peer->block] = NULL;
    pthread_mutex_unlock(&lock);
    ar_progress_unwatch(&peer->watch);
    shutdown(peer->watch.fd, SHUT_RDWR);
    ar_channels_close_peer(peer);
    ar_handles_close_peer(peer);
    ar_peer_release(peer);
}

static bool say_hello(const struct ar_peer *peer)
{
    struct ar_message hello = {.type = AR_MESSAGE_HELLO};

    hello.hello.block = ar_published.block;
    hello.hello.instance_address = (uintptr_t)&ar_published.directory->instance;
    return send_message(peer->watch.fd, &hello,
                        (const int[]){ar_published.directory_fd, ar_published.doorbell_fd});
}

/* Yama, seccomp and PID namespaces can each forbid it. The value shows that the pid is right. */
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

static bool take_hello(struct ar_peer *peer, const struct ar_message *hello, const int *fds)
{
    const uint32_t block = hello->hello.block;

    if (peer->directory || block >= AR_BLOCK_COUNT ||
        (peer->connected_by_us && block != peer->block))
        return false;
    peer->is_self = peer->pid == getpid() && block == ar_published.block;
    if (peer->is_self) {
        peer->directory = ar_published.directory;
        peer->doorbell = ar_published.doorbell;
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
    peer->needs_fence = !peer->directory->fences_peers || !ar_published.directory->fences_peers;
    peer->process_vm = can_use_process_vm(peer, hello->hello.instance_address);
    if (!peer->connected_by_us && !say_hello(peer))
        return false;

    pthread_mutex_lock(&lock);
    if (!peer->connected_by_us)
        peer->block = block;
    peer->ready = true;
    if (!block_owners[block] || !block_owners[block]->ready)
        block_owners[block] = peer;
    pthread_mutex_unlock(&lock);
    return true;
}

static bool has_our_version(const struct ar_message *message, pid_t pid)
{
    if (message->version != ar_versions.local)
        ar_explain("process %d " AR_OTHER_RELEASE, pid, message->version, ar_versions.local);
    return message->version == ar_versions.local;
}

/* False if the connection cannot go on. */
static bool handle_message(struct ar_peer *peer, struct ar_message *message, const int *fds)
{
    if (!has_our_version(message, peer->pid)) {
        ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_WAKE}, -1);
        return false;
    }
    switch (message->type) {
    case AR_MESSAGE_HELLO:
        return take_hello(peer, message, fds);
    case AR_MESSAGE_CALL:
        ar_handles_serve(&message->call);
        message->type = AR_MESSAGE_REPLY;
        ar_peer_send(peer, message, -1);
        return true;
    case AR_MESSAGE_OFFER:
        return peer->ready && ar_channel_accept(peer, message, fds[0]);
    case AR_MESSAGE_ASK:
        if (peer->ready)
            ar_direct_answer(peer, message);
        return peer->ready;
    case AR_MESSAGE_GRANT:
        ar_direct_take_pages(peer, message, fds[0]);
        return true;
    default:
        return true;
    }
}

static void receive(struct ar_watch *watch, uint32_t events)
{
    struct ar_peer *peer = ar_container_of(watch, struct ar_peer, watch);
    struct ar_message message = {0};
    int fds[AR_MAX_ATTACHED];

    (void)events;
    const ssize_t size = ar_socket_receive(watch->fd, &message, sizeof(message), fds);
    /* A reset is reported before the messages that are still queued. */
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    const bool goes_on = size > 0 && handle_message(peer, &message, fds);
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
    if (!goes_on)
        hang_up(peer);
    else if (peer->ready)
        ar_views_drop_withdrawn(peer);
}

static bool is_own_user(int socket, pid_t *pid)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    socklen_t size = sizeof(credentials);

    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
    *pid = credentials.pid;
    if (credentials.uid != geteuid())
        ar_explain("process %d belongs to user %d: on one host, only one user's processes can "
                   "talk",
                   credentials.pid, (int)credentials.uid);
    return credentials.uid == geteuid();
}

/* Under the lock, so that a fork never misses a descriptor. `block` is 0 if the peer came to us. */
static struct ar_peer *add_peer(int socket, uint32_t block)
{
    struct ar_peer *peer = calloc(1, sizeof(*peer));

    socket = ar_keep_fd(socket);
    if (peer) {
        peer->watch = (struct ar_watch){socket, receive};
        peer->disposal.run = dispose;
        peer->references = 1;
        peer->block = block;
        peer->connected_by_us = block != 0;
    }
    if (!peer || !is_own_user(socket, &peer->pid) || (block && !say_hello(peer)) ||
        ar_progress_watch(&peer->watch, EPOLLIN)) {
        ar_sys_close(socket);
        free(peer);
        return NULL;
    }
    ar_list_append(&peers, &peer->node);
    return peer;
}

struct ar_peer *ar_peer_find(uint32_t block)
{
    pthread_mutex_lock(&lock);
    if (block && (!block_owners[block] || ar_peer_is_gone(block_owners[block]))) {
        const bool shunned = ar_now_ns() < shunned_until_ns[block];
        const int socket = shunned ? -1 : ar_socket_connect(name_of(block).text, false);

        if (socket < 0 && !shunned && errno != ECONNREFUSED)
            ar_explain("cannot connect to a peer on this host: %m");
        block_owners[block] = socket < 0 ? NULL : add_peer(socket, block);
    }
    struct ar_peer *peer = block ? block_owners[block] : NULL;
    if (peer)
        peer->references++;
    pthread_mutex_unlock(&lock);
    return peer;
}

int ar_peer_call(uint32_t qpn, void *call, size_t size)
{
    struct ar_message message = {.type = AR_MESSAGE_CALL};
    const int socket = ar_socket_connect(name_of(ar_number_block(qpn)).text, true);
    int fds[AR_MAX_ATTACHED];
    ssize_t received = -1;
    pid_t pid;

    if (socket < 0)
        return errno == ECONNREFUSED ? EINVAL : errno;
    memcpy(&message.call, call, size);
    if (is_own_user(socket, &pid) && send_message(socket, &message, no_fds))
        do
            received = ar_socket_receive(socket, &message, sizeof(message), fds);
        while (received < 0 && errno == EINTR);
    ar_sys_close(socket);
    if (received <= 0 || !has_our_version(&message, pid) || received != sizeof(message) ||
        message.type != AR_MESSAGE_REPLY)
        return EINVAL;
    memcpy(call, &message.call, size);
    return 0;
}

static void accept_peer(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    pthread_mutex_lock(&lock);
    const int socket = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0) {
        add_peer(socket, 0);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        ar_explain("cannot accept a peer, which will wait: %m");
        ar_progress_unwatch(watch);
        ar_task_schedule(&relisten, ar_now_ns() + 200 * AR_MS);
    }
    pthread_mutex_unlock(&lock);
}

static void listen_again(struct ar_task *task)
{
    (void)task;
    ar_progress_watch(&listener, EPOLLIN);
}

/* A child that kept these open would make its parent look alive after its death. */
static void forget_peers(void)
{
    ar_list_for_each(struct ar_peer, peer, &peers, node)
        ar_sys_close(peer->watch.fd);
    ar_list_init(&peers);
    ar_handles_forget();
    memset(block_owners, 0, sizeof(block_owners));
    ar_sys_close(listener.fd);
    listener.fd = -1;
}

/* The first and the last block hold the special QP numbers, and stay unused. */
static int claim_block(void)
{
    const uint32_t usable = AR_BLOCK_COUNT - 2;
    const uint32_t first = (uint32_t)(ar_random() % usable);

    for (uint32_t i = 0; i < usable; i++) {
        ar_published.block = 1 + (first + i) % usable;

        const int error = ar_gateway ? ar_gateway->take_block(&ar_published.block) : 0;
        if (error)
            return error;

        const int socket = ar_socket_bind(name_of(ar_published.block).text);
        if (socket >= 0) {
            listener = (struct ar_watch){ar_keep_fd(socket), accept_peer};
            return listen(listener.fd, SOMAXCONN) ? errno : ar_progress_watch(&listener, EPOLLIN);
        }
        if (errno != EADDRINUSE)
            return ar_refuse(errno, "cannot open a Unix socket: %m");
    }
    return ar_refuse(EBUSY, "%u processes on this host use the device, which is the limit", usable);
}

int ar_peers_start(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LINK, .lock = &lock, .child = forget_peers};

    ar_fork_register(&hook);
    relisten.run = listen_again;
    pthread_mutex_lock(&lock);
    const int error = claim_block();
    if (error)
        forget_peers();
    pthread_mutex_unlock(&lock);
    return error;
}
