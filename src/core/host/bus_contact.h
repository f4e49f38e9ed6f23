/*
 * The sending half of the bus. A contact is another process, as one of our blocks reaches one of
 * its. Only the contacts that were written to last have a socket; the others are parked. Closing a
 * socket loses nothing, since the receiver still reads it, and does so before the next one.
 *
 * A socket that hangs up without a notice says that its process has ended. Parked contacts are
 * swept for deaths.
 */
#pragma once

#include "base/log.h"
#include "base/tuning.h"
#include "core/host/bus.h"

struct ar_bus_contact {
    struct ar_bus_contacts *all;
    uint16_t own_block;
    uint16_t block;
    _Atomic pid_t pid;
    _Atomic uint64_t instance; /* 0 until it has sent something */
    _Atomic bool is_dead;
    _Atomic uint32_t last_use;

    pthread_mutex_t lock;  /* of what follows. Taken before that of all contacts */
    struct ar_watch watch; /* its `fd` is -1 while it is parked */
    struct ar_list backlog;
    uint32_t backlog_count;
    uint32_t spills;      /* full sockets that it may not have read yet */
    bool parked_unread;   /* since the last PING */
    uint16_t ping_serial; /* these two are the progress thread's */
    uint16_t pong_serial;

    /* Under the lock of all contacts. */
    uint32_t users;
    bool is_assumed; /* nothing was sent or has come, so there is nobody to watch yet */
    bool is_buried;
    bool wants_probe;
    uint64_t probe_at_ns;
    uint64_t probe_pause_ns;
    const _Atomic uint32_t *life;
    struct ar_bus_connection *connections[AR_BUS_SERVICES];
    struct ar_bus_contact *next; /* with the same block */
    struct ar_list node;         /* among the open or the parked ones */
    struct ar_list chore_node;
};

struct ar_bus_contacts {
    const struct ar_host *host;
    uint64_t instance; /* ours */
    uid_t first_user;  /* the process may change its user later */
    /* On the progress thread, for each contact that has died. False to be called again later. */
    bool (*bury)(struct ar_bus_contact *contact);

    pthread_mutex_t lock;
    struct ar_bus_contact *by_block[AR_BLOCK_COUNT];
    struct ar_list open;
    uint32_t open_count;
    _Atomic uint32_t dials;
    struct ar_list parked;
    struct ar_list chores; /* contacts that are dead, have a backlog or want a probe */
    struct ar_task chore_task;
    struct ar_task sweep_task;
    int spares[AR_BUS_SPARE_FDS];
    _Atomic uint32_t spare_count;
};

/* Set `host` and `bury` first. */
void ar_contacts_init(struct ar_bus_contacts *all);

/* Whether the process is this user's. If not, says so at that level. */
bool ar_contacts_admit(const struct ar_bus_contacts *all, struct ucred peer,
                       enum ar_log_level level);
/* Whether a contact has that process id: it was admitted, and may have changed its user since. */
bool ar_contacts_know(struct ar_bus_contacts *all, pid_t pid);

/* As ar_bus_free_descriptor() and ar_bus_restock(). */
bool ar_contacts_free_descriptor(struct ar_bus_contacts *all);
void ar_contacts_restock(struct ar_bus_contacts *all);

/* These three return a contact for ar_contact_put(), or NULL and errno. */

/* Whoever has the block now. Fails as ar_bus_connect() does. */
struct ar_bus_contact *ar_contact_reach(struct ar_bus_contacts *all, uint32_t own_block,
                                        uint32_t block);
/* The same, but a block that is new to us is not looked at before the first message. */
struct ar_bus_contact *ar_contact_assume(struct ar_bus_contacts *all, uint32_t own_block,
                                         uint32_t block);
/* The sender of a message. Unless `admits`, only one that is known already: else EACCES. */
struct ar_bus_contact *ar_contact_of_sender(struct ar_bus_contacts *all,
                                            const struct ar_bus_route *route, pid_t pid,
                                            bool admits);
void ar_contact_put(struct ar_bus_contact *contact);

/* Completes the route, and sends it with the message, if any. As ar_bus_send(). */
int ar_contact_send(struct ar_bus_contact *contact, struct ar_bus_route route, struct iovec message,
                    const int fds[AR_MAX_ATTACHED], enum ar_bus_effort effort);

void ar_contact_mark_dead(struct ar_bus_contact *contact);
/* As ar_bus_has_ended(). */
bool ar_contact_has_ended(const struct ar_bus_contact *contact);
/* On the progress thread: whether it may have yet to read something of ours. */
bool ar_contact_has_unread(struct ar_bus_contact *contact);
