/*
 * Peers: the other devices of this user on this host, and this one as its own peer. The connection
 * on the bus carries descriptors and rare messages, and its hang-up says that the peer has ended.
 */
#pragma once

#include <linux/futex.h>
#include <sys/types.h>

#include "core/host/bus.h"
#include "core/memory/share.h"
#include "core/queue/xrc.h"

enum ar_message_type {
    AR_MESSAGE_HELLO, /* with the directory and the doorbell */
    AR_MESSAGE_WAKE,
    AR_MESSAGE_OFFER, /* with a ring pair */
    AR_MESSAGE_ASK,   /* for the pages behind a key */
    AR_MESSAGE_PAGES, /* with the next piece of those pages */
    AR_MESSAGE_CALL,
    AR_MESSAGE_REPLY,
    AR_MESSAGE_ASK_CHANNEL,
    AR_MESSAGE_CHANNEL, /* with its descriptor */
    AR_MESSAGE_SPOOL,   /* with its memory */
    AR_MESSAGE_XRC_NEWS,
};

struct ar_message {
    struct ar_bus_header header;
    uint32_t type;
    union {
        struct {
            uint32_t block;
            uint64_t instance_address; /* where a process_vm_readv finds directory->instance */
        } hello;
        struct {
            uint32_t number;
            uint32_t your_engine;
            uint32_t my_engine;
            uint64_t address; /* of the ring pair's memory in the sender */
        } offer;
        struct {
            uint64_t pair; /* the asker's serial number for it */
            uint32_t key;
            uint32_t version;
            struct ar_piece piece; /* an ASK sets only its `va` */
        } pages;
        struct {
            uint64_t pair; /* the asker's serial number for it */
            uint32_t bell;
            uint32_t id;
        } channel;
        struct {
            uint64_t size;
            uint32_t source_qpn;
            uint32_t type; /* of that QP */
        } spool;
        struct ar_xrc_call call;
    };
};

struct ar_peer {
    /* Constant once `ready` is set. */
    const struct ar_directory *directory;
    struct ar_doorbell *doorbell;
    uint64_t instance;
    uint32_t block;
    pid_t pid; /* 0 if it is in a PID namespace that we cannot see */
    bool is_self;
    bool needs_fence; /* one of us lacks membarrier(), so both use full fences */

    _Atomic bool ready;
    _Atomic bool hung_up;
    _Atomic bool process_vm; /* the kernel lets us copy to and from its memory */
    _Atomic bool has_our_pages;
    uint32_t withdrawals_seen; /* the progress thread's */
    _Atomic uint32_t woken_epoch;
    _Atomic uint32_t references;
    struct ar_device *device; /* ours */
    struct ar_bus_connection *_Atomic connection;
    struct ar_task disposal;
    struct ar_list node;
};

/* The owner of a block, maybe not yet ready, with a reference. NULL if nobody owns it. */
struct ar_peer *ar_peer_find(struct ar_device *device, uint32_t block);
/* Takes NULL too. */
void ar_peer_release(struct ar_peer *peer);

static inline bool ar_peer_has_died(const struct ar_peer *peer)
{
    return ar_load_relaxed(&peer->directory->life.futex) & FUTEX_OWNER_DIED;
}

static inline bool ar_peer_is_gone(const struct ar_peer *peer)
{
    return peer->hung_up || (peer->ready && ar_peer_has_died(peer));
}

static inline bool ar_peer_has_number(const struct ar_peer *peer, uint32_t number)
{
    return peer->block == ar_number_block(number) ||
           (peer->ready && ar_blocks_have(&peer->directory->blocks, ar_number_block(number)));
}

/* Whether a peer that has taken nothing for so long is stopped, and not just busy. */
bool ar_peer_is_stalled(const struct ar_peer *peer, uint64_t waited_ns);

static inline const struct ar_number_record *ar_peer_record(const struct ar_peer *peer,
                                                            uint32_t number)
{
    return &peer->directory->numbers[ar_number_slot(number)];
}

static inline _Atomic uint32_t *ar_peer_bypassing_packets(const struct ar_peer *peer, uint32_t qpn)
{
    return &peer->doorbell->bypassing_packets[ar_number_slot(qpn)];
}

/* Never waits. `fd` is -1 for none. */
bool ar_peer_send(const struct ar_peer *peer, struct ar_message *message, int fd);

/* Wakes the peer's progress thread if it sleeps. `sleep_epoch` comes from ar_doorbell_ring(). */
void ar_peer_wake(struct ar_peer *peer, uint32_t sleep_epoch);

/* An operation of struct ar_peer_access. */
void ar_peers_withdraw_pages(struct ar_device *device);

/* On the progress thread. */

/* For a connection that the peer made. NULL without memory. */
struct ar_peer *ar_peer_accept(struct ar_device *device, struct ar_bus_connection *connection);
/* False if the connection cannot go on. */
bool ar_peer_take_hello(struct ar_peer *peer, const struct ar_message *hello, const int *fds);
void ar_peer_mark_hung_up(struct ar_peer *peer);
