#include "cm/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/versions.h"
#include "cm/lock.h"
#include "cm/registry.h"
#include "core/directory.h"
#include "core/gateway.h"
#include "core/progress.h"

enum {
    TAG_COUNT = 1 << AR_CM_TAG_BITS,
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC,
    FRAMES_PER_TURN = 16,
    /* For a stopped peer. Its own connections need far fewer, and the wire repeats the rest. */
    MAX_UNSENT = 1 << 18,
    MAX_UNSENT_FORWARDED = 1 << 12,
};

struct ar_cm_peer {
    struct ar_watch watch; /* its fd is -1 once the peer is lost */
    struct ar_task release;
    struct ar_list node;
    struct ar_list unsent;
    uint32_t unsent_count;
    uint32_t tag; /* if we made the connection */
};

struct unsent_frame {
    struct ar_list node;
    struct ar_cm_frame frame;
};

static void accept_peer(struct ar_watch *watch, uint32_t events);

static struct ar_watch door = {.fd = -1, .ready = accept_peer};
static uint32_t own_tag;
static struct ar_list peers = AR_LIST_INIT(peers);
static struct ar_cm_peer *reached[TAG_COUNT];

uint32_t ar_cm_own_tag(void)
{
    return own_tag;
}

static socklen_t socket_name(uint32_t tag, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length =
        snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "anyrdma/cm/%u", tag);
    return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
}

static int open_socket(void)
{
    return ar_keep_fd((int)syscall(SYS_socket, AF_UNIX, SOCKET_TYPE, 0));
}

static bool is_same_user(int fd)
{
    struct ucred credentials;
    socklen_t length = sizeof(credentials);

    return syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length) == 0 &&
           credentials.uid == geteuid();
}

/* False if the socket is full. Any other failure means a hang-up, which the watch will see. */
static bool try_send(const struct ar_cm_peer *peer, const struct ar_cm_frame *frame)
{
    const long sent =
        syscall(SYS_sendto, peer->watch.fd, frame, sizeof(*frame), MSG_NOSIGNAL, NULL, 0);

    return sent >= 0 || errno != EAGAIN;
}

void ar_cm_peer_send(struct ar_cm_peer *peer, struct ar_cm_frame *frame)
{
    frame->version = ar_versions.cm;
    if ((!peer->unsent_count && try_send(peer, frame)) ||
        peer->unsent_count >= (frame->forwarded ? MAX_UNSENT_FORWARDED : MAX_UNSENT))
        return;

    struct unsent_frame *unsent = malloc(sizeof(*unsent));
    if (!unsent)
        return;
    unsent->frame = *frame;
    ar_list_append(&peer->unsent, &unsent->node);
    if (peer->unsent_count++ == 0)
        ar_progress_watch(&peer->watch, EPOLLIN | EPOLLOUT);
}

static void send_unsent(struct ar_cm_peer *peer)
{
    ar_list_for_each(struct unsent_frame, unsent, &peer->unsent, node) {
        if (!try_send(peer, &unsent->frame))
            return;
        ar_list_remove(&unsent->node);
        free(unsent);
        peer->unsent_count--;
    }
    ar_progress_watch(&peer->watch, EPOLLIN);
}

static void release_peer(struct ar_task *task)
{
    struct ar_cm_peer *peer = ar_container_of(task, struct ar_cm_peer, release);

    ar_list_for_each(struct unsent_frame, unsent, &peer->unsent, node)
        free(unsent);
    free(peer);
}

static void lose_peer(struct ar_cm_peer *peer)
{
    ar_cm_peer_lost(peer);
    if (reached[peer->tag] == peer)
        reached[peer->tag] = NULL;
    ar_list_remove(&peer->node);
    ar_progress_unwatch(&peer->watch);
    ar_sys_close(peer->watch.fd);
    peer->watch.fd = -1;
    ar_task_schedule(&peer->release, 0);
}

/* False if the peer is gone. */
static bool receive_frames(struct ar_cm_peer *peer)
{
    struct ar_cm_frame frames[FRAMES_PER_TURN];
    struct iovec vectors[FRAMES_PER_TURN];
    struct mmsghdr headers[FRAMES_PER_TURN];

    for (size_t i = 0; i < FRAMES_PER_TURN; i++) {
        vectors[i] = (struct iovec){&frames[i], sizeof(frames[i])};
        headers[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &vectors[i], .msg_iovlen = 1}};
    }
    const long count = syscall(SYS_recvmmsg, peer->watch.fd, headers, FRAMES_PER_TURN, 0, NULL);
    /* A peer that died with unread messages causes a reset, ahead of what it had still sent. */
    if (count < 0)
        return errno == EAGAIN || errno == EINTR || errno == ECONNRESET;
    for (long i = 0; i < count; i++) {
        if (headers[i].msg_len == 0)
            return false;
        if (headers[i].msg_len >= sizeof(frames[i].version) &&
            frames[i].version != ar_versions.cm) {
            ar_explain("rdma_cm: the peer " AR_OTHER_RELEASE, frames[i].version, ar_versions.cm);
            try_send(peer,
                     &(struct ar_cm_frame){.version = ar_versions.cm}); /* so it can tell too */
            return false;
        }
        if (headers[i].msg_len != sizeof(frames[i]))
            return false;
        ar_cm_peer_delivered(peer, &frames[i]);
    }
    return true;
}

static void serve_peer(struct ar_watch *watch, uint32_t events)
{
    struct ar_cm_peer *peer = ar_container_of(watch, struct ar_cm_peer, watch);

    ar_cm_lock();
    if (watch->fd >= 0 && (events & EPOLLOUT))
        send_unsent(peer);
    if (watch->fd >= 0 && !receive_frames(peer))
        lose_peer(peer);
    ar_cm_unlock();
}

/* Takes over `fd`. NULL and errno on failure. */
static struct ar_cm_peer *add_peer(int fd, uint32_t tag)
{
    const bool allowed = is_same_user(fd);
    struct ar_cm_peer *peer = allowed ? calloc(1, sizeof(*peer)) : NULL;
    int error = allowed ? ENOMEM : EACCES;

    if (peer) {
        peer->watch = (struct ar_watch){.fd = fd, .ready = serve_peer};
        peer->release.run = release_peer;
        peer->tag = tag;
        ar_list_init(&peer->unsent);
        error = ar_progress_watch(&peer->watch, EPOLLIN);
    }
    if (error) {
        free(peer);
        ar_sys_close(fd);
        errno = error;
        return NULL;
    }
    ar_list_append(&peers, &peer->node);
    return peer;
}

struct ar_cm_peer *ar_cm_peer_reach(uint32_t tag)
{
    struct sockaddr_un name;

    if (reached[tag])
        return reached[tag];
    if (ar_gateway) {
        errno = ECONNREFUSED;
        return NULL;
    }
    const int fd = open_socket();
    if (fd < 0)
        return NULL;
    if (ar_sys_connect(fd, &name, socket_name(tag, &name)) != 0) {
        const int error = errno;

        ar_sys_close(fd);
        errno = error;
        return NULL;
    }
    return reached[tag] = add_peer(fd, tag);
}

static void reopen_door(struct ar_task *task)
{
    (void)task;
    ar_progress_watch(&door, EPOLLIN);
}

static void accept_peer(struct ar_watch *watch, uint32_t events)
{
    static struct ar_task reopen = {.run = reopen_door};

    (void)events;
    ar_cm_lock();
    const int fd = (int)syscall(SYS_accept4, watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        add_peer(ar_keep_fd(fd), AR_CM_NOBODY);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The socket stays ready, so looking again at once would spin. */
        ar_explain("rdma_cm: a connection request has to wait: %m");
        ar_progress_unwatch(watch);
        ar_task_schedule(&reopen, ar_now_ns() + AR_SECOND / 2);
    }
    ar_cm_unlock();
}

/* Returns AR_CM_NOBODY and errno on failure. */
static uint32_t bind_free_tag(int fd)
{
    const uint32_t first = (uint32_t)(ar_random() % TAG_COUNT);
    struct sockaddr_un name;

    for (uint32_t i = 0; i < TAG_COUNT; i++) {
        const uint32_t tag = (first + i) % TAG_COUNT;

        if (tag == AR_CM_NOBODY)
            continue;
        if (syscall(SYS_bind, fd, &name, socket_name(tag, &name)) == 0)
            return tag;
        if (errno != EADDRINUSE)
            break;
    }
    return AR_CM_NOBODY;
}

int ar_cm_peers_start(void)
{
    uint32_t tag = AR_CM_NOBODY;
    int error;

    /* A gateway carries every message, and tells of every death. */
    if (ar_gateway)
        own_tag = ar_published.block;
    if (own_tag)
        return 0;
    door.fd = open_socket();
    if (door.fd < 0 || !(tag = bind_free_tag(door.fd)) ||
        syscall(SYS_listen, door.fd, TAG_COUNT) != 0)
        error = errno;
    else
        error = ar_progress_watch(&door, EPOLLIN);
    if (!error) {
        own_tag = tag;
        return 0;
    }
    ar_sys_close(door.fd);
    door.fd = -1;
    if (error == EADDRINUSE)
        return ar_refuse(EBUSY, "rdma_cm: at most %d processes of a host can use it at once",
                         TAG_COUNT - 1);
    return ar_refuse(error, "rdma_cm: cannot open its socket: %s", strerror(error));
}

void ar_cm_peers_forget(void)
{
    ar_list_for_each(struct ar_cm_peer, peer, &peers, node) {
        reached[peer->tag] = NULL;
        ar_sys_close(peer->watch.fd);
        release_peer(&peer->release);
    }
    ar_list_init(&peers);
    ar_sys_close(door.fd);
    door.fd = -1;
    own_tag = AR_CM_NOBODY;
}
