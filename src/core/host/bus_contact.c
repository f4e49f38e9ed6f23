#include "core/host/bus_contact.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/random.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/host/bus_names.h"
#include "core/process/progress.h"

enum {
    MAX_BACKLOG = 1 << 18,
    /* The receiver may close a new socket before we have written to it. */
    MAX_DIALS = 4,
};

struct unsent {
    struct ar_list node;
    size_t size;
    char bytes[];
};

/* In a fabric, the folder has already kept out those who may not join. */
static bool is_own_user(const struct ar_bus_contacts *all, uid_t user)
{
    return user == all->first_user || user == geteuid() || all->host->fabric;
}

bool ar_contacts_admit(const struct ar_bus_contacts *all, struct ucred peer,
                       enum ar_log_level level)
{
    if (is_own_user(all, peer.uid))
        return true;
    ar_log(level, "process %d belongs to user %d: on one host, only one user's processes can talk",
           peer.pid, (int)peer.uid);
    return false;
}

bool ar_contacts_know(struct ar_bus_contacts *all, pid_t pid)
{
    bool found = false;

    pthread_mutex_lock(&all->lock);
    for (uint32_t block = 0; block < AR_BLOCK_COUNT && pid && !found; block++)
        for (const struct ar_bus_contact *at = all->by_block[block]; at; at = at->next)
            found |= at->pid == pid && !at->is_buried;
    pthread_mutex_unlock(&all->lock);
    return found;
}

/* Under the lock of all. */
static void add_chore(struct ar_bus_contact *contact, uint64_t deadline_ns)
{
    if (ar_list_empty(&contact->chore_node))
        ar_list_append(&contact->all->chores, &contact->chore_node);
    ar_task_schedule(&contact->all->chore_task, deadline_ns);
}

void ar_contact_mark_dead(struct ar_bus_contact *contact)
{
    pthread_mutex_lock(&contact->all->lock);
    if (!atomic_exchange(&contact->is_dead, true))
        add_chore(contact, 0);
    pthread_mutex_unlock(&contact->all->lock);
}

/* Under the lock of all. */
static void list_as_parked(struct ar_bus_contact *contact)
{
    const uint64_t now_ns = ar_now_ns();

    contact->probe_at_ns =
        now_ns + ar_min(contact->probe_pause_ns + (contact->life ? AR_BUS_FIRST_RETURN_NS : 0),
                        contact->life ? AR_BUS_LONGEST_RETURN_NS : AR_BUS_LONGEST_PROBE_NS);
    ar_list_append(&contact->all->parked, &contact->node);
    ar_task_schedule(&contact->all->sweep_task, now_ns + AR_BUS_SWEEP_NS);
}

/* Under the contact's lock, like all that follows up to the chores. */
static void park(struct ar_bus_contact *contact)
{
    struct ar_bus_contacts *all = contact->all;

    if (contact->watch.fd < 0)
        return;
    contact->parked_unread |= ar_socket_has_unread(contact->watch.fd);
    ar_progress_unwatch(&contact->watch);
    /* A child of vfork may hold it a moment longer, but the receiver must see it closed. */
    shutdown(contact->watch.fd, SHUT_WR);
    ar_sys_close(contact->watch.fd);
    contact->watch.fd = -1;
    pthread_mutex_lock(&all->lock);
    ar_list_remove(&contact->node);
    all->open_count--;
    list_as_parked(contact);
    pthread_mutex_unlock(&all->lock);
}

/* The caller may hold the lock of another contact, so this only tries. */
static bool park_oldest(struct ar_bus_contacts *all)
{
    struct ar_bus_contact *oldest = NULL;

    pthread_mutex_lock(&all->lock);
    ar_list_for_each(struct ar_bus_contact, contact, &all->open, node) {
        if ((oldest && (int32_t)(contact->last_use - oldest->last_use) >= 0) ||
            pthread_mutex_trylock(&contact->lock))
            continue;
        if (oldest)
            pthread_mutex_unlock(&oldest->lock);
        oldest = contact;
    }
    if (oldest)
        oldest->users++;
    pthread_mutex_unlock(&all->lock);
    if (!oldest)
        return false;
    park(oldest);
    pthread_mutex_unlock(&oldest->lock);
    ar_contact_put(oldest);
    return true;
}

bool ar_contacts_free_descriptor(struct ar_bus_contacts *all)
{
    pthread_mutex_lock(&all->lock);
    const int spare = all->spare_count ? all->spares[--all->spare_count] : -1;
    pthread_mutex_unlock(&all->lock);
    ar_sys_close(spare);
    return spare >= 0 || park_oldest(all);
}

void ar_contacts_restock(struct ar_bus_contacts *all)
{
    if (all->spare_count == AR_BUS_SPARE_FDS)
        return;
    pthread_mutex_lock(&all->lock);
    for (int fd; all->spare_count < AR_BUS_SPARE_FDS &&
                 (fd = ar_own_fd(fcntl(ar_process.progress.wake.fd, F_DUPFD_CLOEXEC, 0))) >= 0;)
        all->spares[all->spare_count++] = fd;
    pthread_mutex_unlock(&all->lock);
}

/* Parks the contact if its socket has hung up. */
static void check_socket(struct ar_bus_contact *contact)
{
    struct ar_bus_header notice = {0};
    ssize_t size = ar_sys_read(contact->watch.fd, &notice, sizeof(notice));

    if (size < 0 && errno == ECONNRESET)
        size = ar_sys_read(contact->watch.fd, &notice, sizeof(notice));
    if (size < 0 && errno == EAGAIN)
        return;
    if (notice.service != AR_BUS_ROUTED)
        ar_contact_mark_dead(contact);
    park(contact);
}

static void take_hang_up(struct ar_watch *watch, uint32_t events)
{
    struct ar_bus_contact *contact = ar_container_of(watch, struct ar_bus_contact, watch);

    (void)events;
    pthread_mutex_lock(&contact->lock);
    if (watch->fd >= 0)
        check_socket(contact);
    pthread_mutex_unlock(&contact->lock);
}

/* To process `*pid`, or to any of this user if that is 0. -1 and errno on failure. */
static int open_socket(struct ar_bus_contacts *all, uint32_t block, pid_t *pid)
{
    int fd;

    while ((fd = ar_block_connect(all->host, block, false)) < 0 && errno == EMFILE &&
           ar_contacts_free_descriptor(all))
        continue;
    if (fd < 0)
        return -1;

    const struct ucred peer = ar_socket_peer(fd);
    /* One that we know may have begun to listen before it gave up root. */
    if (*pid ? *pid == peer.pid && (!peer.uid || is_own_user(all, peer.uid))
             : ar_contacts_admit(all, peer, AR_LOG_ERROR)) {
        *pid = peer.pid;
        return fd;
    }
    ar_sys_close(fd);
    errno = *pid ? ECONNREFUSED : EACCES;
    return -1;
}

static bool means_absence(int error)
{
    return error == ECONNREFUSED || error == EACCES;
}

/* Takes over the socket. Returns 0 or an errno value. */
static int plug_in(struct ar_bus_contact *contact, int fd)
{
    struct ar_bus_contacts *all = contact->all;

    contact->watch.fd = fd;

    const int error = ar_progress_watch(&contact->watch, EPOLLIN);
    if (error) {
        ar_sys_close(fd);
        contact->watch.fd = -1;
        return error;
    }
    contact->last_use = ++all->dials;
    pthread_mutex_lock(&all->lock);
    ar_list_remove(&contact->node);
    ar_list_append(&all->open, &contact->node);
    contact->is_assumed = false;
    const bool is_crowded = ++all->open_count > AR_BUS_SOCKETS;
    pthread_mutex_unlock(&all->lock);
    if (is_crowded)
        park_oldest(all);
    return 0;
}

static int dial(struct ar_bus_contact *contact)
{
    pid_t pid = contact->pid;
    const int fd = open_socket(contact->all, contact->block, &pid);
    const int error = fd < 0 ? errno : plug_in(contact, fd);

    if (fd >= 0)
        contact->pid = pid;
    if (means_absence(error))
        ar_contact_mark_dead(contact);
    return error;
}

static int transmit(struct ar_bus_contact *contact, const struct iovec *parts, size_t count,
                    const int *fds, enum ar_bus_effort effort)
{
    if (contact->spills && contact->watch.fd >= 0 && !ar_socket_has_unread(contact->watch.fd))
        contact->spills = 0;
    for (int dials = 0; dials < MAX_DIALS && !contact->is_dead; dials++) {
        const int error = contact->watch.fd < 0 ? dial(contact) : 0;

        if (error)
            return contact->is_dead ? EPIPE : error;
        ar_store_relaxed(&contact->last_use, ar_load_relaxed(&contact->all->dials));
        if (ar_socket_send_parts(contact->watch.fd, parts, count, fds))
            return 0;
        if (errno == EPIPE || errno == ECONNRESET) {
            check_socket(contact);
        } else if (errno == EAGAIN &&
                   (effort != AR_BUS_IF_ROOM || contact->spills < AR_BUS_MOST_SPILLS)) {
            contact->spills++;
            park(contact);
        } else {
            return errno;
        }
    }
    return contact->is_dead ? EPIPE : EAGAIN;
}

static int keep(struct ar_bus_contact *contact, const struct iovec parts[2])
{
    const size_t size = parts[0].iov_len + parts[1].iov_len;
    struct unsent *unsent =
        contact->backlog_count < MAX_BACKLOG ? malloc(sizeof(*unsent) + size) : NULL;

    if (!unsent)
        return ENOMEM;
    unsent->size = size;
    memcpy(unsent->bytes, parts[0].iov_base, parts[0].iov_len);
    if (parts[1].iov_len)
        memcpy(unsent->bytes + parts[0].iov_len, parts[1].iov_base, parts[1].iov_len);
    ar_list_append(&contact->backlog, &unsent->node);
    if (contact->backlog_count++)
        return 0;
    pthread_mutex_lock(&contact->all->lock);
    add_chore(contact, ar_now_ns() + AR_BUS_RETRY_NS);
    pthread_mutex_unlock(&contact->all->lock);
    return 0;
}

int ar_contact_send(struct ar_bus_contact *contact, struct ar_bus_route route, struct iovec message,
                    const int fds[AR_MAX_ATTACHED], enum ar_bus_effort effort)
{
    const struct iovec parts[] = {{&route, sizeof(route)}, message};

    route.header.service = AR_BUS_ROUTED;
    route.from_block = contact->own_block;
    route.to_block = contact->block;
    route.from_instance = route.from_instance ?: contact->all->instance;
    route.to_instance = contact->instance;
    pthread_mutex_lock(&contact->lock);
    int error =
        contact->backlog_count ? EAGAIN : transmit(contact, parts, ar_countof(parts), fds, effort);
    if (error && error != EPIPE && effort == AR_BUS_SURELY) {
        if (error != EAGAIN)
            ar_explain("messages for process %d have to wait: %s", contact->pid,
                       ar_shortage(error).text);
        error = keep(contact, parts);
    }
    pthread_mutex_unlock(&contact->lock);
    return error;
}

/* False if some of the backlog is left. */
static bool flush(struct ar_bus_contact *contact)
{
    pthread_mutex_lock(&contact->lock);
    ar_list_for_each(struct unsent, unsent, &contact->backlog, node) {
        if (transmit(contact, &(struct iovec){unsent->bytes, unsent->size}, 1, NULL,
                     AR_BUS_SURELY) &&
            !contact->is_dead)
            break;
        ar_list_remove(&unsent->node);
        free(unsent);
        contact->backlog_count--;
    }
    if (contact->is_dead)
        park(contact);

    const bool is_empty = !contact->backlog_count;
    pthread_mutex_unlock(&contact->lock);
    return is_empty;
}

static void do_chores(struct ar_task *task)
{
    struct ar_bus_contacts *all = ar_container_of(task, struct ar_bus_contacts, chore_task);
    struct ar_list due = AR_LIST_INIT(due);

    pthread_mutex_lock(&all->lock);
    ar_list_splice(&due, &all->chores);
    while (!ar_list_empty(&due)) {
        struct ar_bus_contact *contact = ar_list_first(&due, struct ar_bus_contact, chore_node);
        const bool probes = contact->wants_probe;

        ar_list_remove(&contact->chore_node);
        contact->wants_probe = false;
        pthread_mutex_unlock(&all->lock);
        if (probes)
            ar_contact_send(contact, (struct ar_bus_route){.kind = AR_ROUTE_PING},
                            (struct iovec){0}, NULL, AR_BUS_IF_ROOM);

        const bool is_dead = contact->is_dead;
        const bool is_done = flush(contact) && (!is_dead || all->bury(contact));
        pthread_mutex_lock(&all->lock);
        contact->is_buried = is_dead && is_done;
        if (!is_done)
            add_chore(contact, ar_now_ns() + AR_BUS_RETRY_NS);
    }
    pthread_mutex_unlock(&all->lock);
}

/* Under the lock of all. Only a task frees a contact, so no event can be on its way to it. */
static void destroy(struct ar_bus_contact *contact)
{
    struct ar_bus_contact **link = &contact->all->by_block[contact->block];

    while (*link != contact)
        link = &(*link)->next;
    *link = contact->next;
    ar_list_remove(&contact->node);
    pthread_mutex_destroy(&contact->lock);
    free(contact);
}

static bool is_marked_as_dead(const struct ar_bus_contact *contact)
{
    return contact->life && ar_load_relaxed(contact->life) & FUTEX_OWNER_DIED;
}

static void sweep(struct ar_task *task)
{
    struct ar_bus_contacts *all = ar_container_of(task, struct ar_bus_contacts, sweep_task);
    const uint64_t now_ns = ar_now_ns();
    bool any_left = false;

    pthread_mutex_lock(&all->lock);
    uint32_t room = AR_BUS_SOCKETS - ar_min(all->open_count, AR_BUS_SOCKETS);
    ar_list_for_each(struct ar_bus_contact, contact, &all->parked, node) {
        if (!contact->users && ar_list_empty(&contact->chore_node)) {
            destroy(contact);
            continue;
        }
        any_left |= !contact->is_buried;
        if (contact->is_dead || contact->is_assumed ||
            !(is_marked_as_dead(contact) ||
              (now_ns >= contact->probe_at_ns && (!contact->life || room))))
            continue;
        room -= room > 0;
        contact->probe_pause_ns =
            ar_min(2 * contact->probe_pause_ns + AR_BUS_SWEEP_NS, AR_BUS_LONGEST_RETURN_NS);
        contact->wants_probe = true;
        add_chore(contact, 0);
    }
    pthread_mutex_unlock(&all->lock);
    if (any_left)
        ar_task_schedule(task, now_ns + AR_BUS_SWEEP_NS);
}

void ar_contacts_init(struct ar_bus_contacts *all)
{
    all->instance = ar_random() | 1;
    all->first_user = geteuid();
    all->chore_task.run = do_chores;
    all->sweep_task.run = sweep;
    ar_list_init(&all->open);
    ar_list_init(&all->parked);
    ar_list_init(&all->chores);
}

/* Under the lock of all. */
static struct ar_bus_contact *create(struct ar_bus_contacts *all, uint32_t own_block,
                                     uint32_t block)
{
    struct ar_bus_contact *contact = malloc(sizeof(*contact));

    if (!contact)
        return NULL;
    *contact = (struct ar_bus_contact){.all = all,
                                       .own_block = (uint16_t)own_block,
                                       .block = (uint16_t)block,
                                       .watch = {-1, take_hang_up},
                                       .backlog = AR_LIST_INIT(contact->backlog),
                                       .chore_node = AR_LIST_INIT(contact->chore_node),
                                       .next = all->by_block[block]};
    list_as_parked(contact);
    return all->by_block[block] = contact;
}

void ar_contact_put(struct ar_bus_contact *contact)
{
    struct ar_bus_contacts *all = contact->all;

    pthread_mutex_lock(&all->lock);
    if (!--contact->users && contact->is_dead)
        ar_task_schedule(&all->sweep_task, ar_now_ns() + AR_BUS_SWEEP_NS);
    pthread_mutex_unlock(&all->lock);
}

/* Under the lock of all. */
static struct ar_bus_contact *take_living(struct ar_bus_contacts *all, uint32_t own_block,
                                          uint32_t block)
{
    struct ar_bus_contact *contact = all->by_block[block];

    while (contact && (contact->is_dead || contact->own_block != own_block))
        contact = contact->next;
    if (contact)
        contact->users++;
    return contact;
}

/* It connects first, so that asking for a block that nobody has leaves nothing behind. */
static struct ar_bus_contact *reach_stranger(struct ar_bus_contacts *all, uint32_t own_block,
                                             uint32_t block)
{
    pid_t pid = 0;
    const int fd = open_socket(all, block, &pid);

    if (fd < 0 && means_absence(errno))
        return NULL;
    pthread_mutex_lock(&all->lock);
    struct ar_bus_contact *contact = take_living(all, own_block, block);
    const bool is_new = !contact && (contact = create(all, own_block, block));
    /* Nobody else can have its lock yet, nor send by a later socket before this one is in place. */
    const bool keeps_socket = is_new && fd >= 0 && !pthread_mutex_trylock(&contact->lock);
    if (is_new) {
        contact->users = 1;
        contact->pid = pid;
    }
    pthread_mutex_unlock(&all->lock);
    if (keeps_socket) {
        plug_in(contact, fd);
        pthread_mutex_unlock(&contact->lock);
    } else {
        ar_sys_close(fd);
    }
    errno = ENOMEM;
    return contact;
}

struct ar_bus_contact *ar_contact_reach(struct ar_bus_contacts *all, uint32_t own_block,
                                        uint32_t block)
{
    for (;;) {
        pthread_mutex_lock(&all->lock);
        struct ar_bus_contact *contact = take_living(all, own_block, block);
        const bool is_doubtful = contact && is_marked_as_dead(contact);
        pthread_mutex_unlock(&all->lock);
        if (!contact)
            return reach_stranger(all, own_block, block);

        /* It may have ended unnoticed, and another process may have its block. */
        pthread_mutex_lock(&contact->lock);
        if (is_doubtful && contact->watch.fd >= 0)
            check_socket(contact);
        if (contact->watch.fd < 0 && !contact->is_dead)
            dial(contact);
        pthread_mutex_unlock(&contact->lock);
        if (!contact->is_dead)
            return contact;
        ar_contact_put(contact);
    }
}

struct ar_bus_contact *ar_contact_assume(struct ar_bus_contacts *all, uint32_t own_block,
                                         uint32_t block)
{
    pthread_mutex_lock(&all->lock);
    struct ar_bus_contact *contact = all->by_block[block] ? NULL : create(all, own_block, block);
    if (contact) {
        contact->users = 1;
        contact->is_assumed = true;
    }
    pthread_mutex_unlock(&all->lock);
    return contact ?: ar_contact_reach(all, own_block, block);
}

/* One that has died still gets what it sent before. */
static bool is_sender(const struct ar_bus_contact *contact, const struct ar_bus_route *route,
                      pid_t pid)
{
    if (contact->own_block != route->to_block || contact->is_buried)
        return false;
    if (contact->instance)
        return contact->instance == route->from_instance;
    return contact->pid ? contact->pid == pid : !contact->is_dead;
}

struct ar_bus_contact *ar_contact_of_sender(struct ar_bus_contacts *all,
                                            const struct ar_bus_route *route, pid_t pid,
                                            bool admits)
{
    pthread_mutex_lock(&all->lock);
    struct ar_bus_contact *contact = all->by_block[route->from_block];
    while (contact && !(is_sender(contact, route, pid) && (admits || contact->pid == pid)))
        contact = contact->next;
    errno = EACCES;
    if (!contact && admits)
        contact = create(all, route->to_block, route->from_block);
    if (contact) {
        contact->users++;
        contact->is_assumed = false;
        contact->instance = route->from_instance;
        contact->pid = route->kind == AR_ROUTE_GONE ? contact->pid : pid;
    }
    pthread_mutex_unlock(&all->lock);
    return contact;
}

bool ar_contact_has_ended(const struct ar_bus_contact *contact)
{
    if (contact->is_dead)
        return true;

    const int fd = ar_block_connect(contact->all->host, contact->block, false);
    const bool has_ended = fd < 0 ? errno == ECONNREFUSED : ar_socket_peer(fd).pid != contact->pid;
    ar_sys_close(fd);
    return has_ended;
}

/* What was in a socket that we closed has been read once a later PING is answered. */
bool ar_contact_has_unread(struct ar_bus_contact *contact)
{
    pthread_mutex_lock(&contact->lock);
    const bool asks = contact->parked_unread;
    const bool has_unread = contact->backlog_count ||
                            (contact->watch.fd >= 0 && ar_socket_has_unread(contact->watch.fd));
    contact->parked_unread = false;
    pthread_mutex_unlock(&contact->lock);
    if (asks) {
        contact->ping_serial = contact->ping_serial % UINT16_MAX + 1;
        ar_contact_send(
            contact, (struct ar_bus_route){.kind = AR_ROUTE_PING, .serial = contact->ping_serial},
            (struct iovec){0}, NULL, AR_BUS_SURELY);
    }
    return has_unread || contact->ping_serial != contact->pong_serial;
}
