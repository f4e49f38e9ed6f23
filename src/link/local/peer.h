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

struct ar_ring_area;

enum ar_message_type {
    AR_MESSAGE_MEET,  /* asks for a HELLO */
    AR_MESSAGE_HELLO, /* with the directory and the doorbell */
    AR_MESSAGE_TAKEN, /* answers loans */
    AR_MESSAGE_WAKE,
    AR_MESSAGE_OFFER, /* with a ring pair */
    AR_MESSAGE_ASK,   /* for the pages behind a key */
    AR_MESSAGE_PAGES, /* with the next piece of those pages */
    AR_MESSAGE_CALL,
    AR_MESSAGE_REPLY,
    AR_MESSAGE_ASK_CHANNEL,
    AR_MESSAGE_CHANNEL, /* with its descriptor */
    AR_MESSAGE_SPOOL,   /* with its memory */
    AR_MESSAGE_LETTER,  /* one entry of a spool follows */
    AR_MESSAGE_LETTERS_DONE,
    AR_MESSAGE_XRC_NEWS,
};

struct ar_message {
    struct ar_bus_header header;
    uint16_t type;
    ar_shared_flag is_loan; /* see turn.h */
    union {
        struct {
            uint64_t instance_address; /* where a process_vm_readv finds directory->instance */
        } hello;
        struct {
            uint32_t number;
            uint32_t your_engine;
            uint32_t my_engine;
            uint16_t slot;
            uint16_t slots; /* of a new area, whose memfd comes along; else 0 */
            uint64_t area;  /* to ourselves: its address, with a reference */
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
        uint32_t taken;
        uint64_t letters_done;
        struct ar_xrc_call call;
    };
};

struct ar_peer {
    /* Constant once `ready` is set. */
    const struct ar_directory *directory;
    struct ar_doorbell *doorbell;
    struct ar_key_view key_view;
    uint64_t instance;
    uint32_t block;
    pid_t pid; /* 0 if it is in a PID namespace that we cannot see */
    bool is_self;
    bool needs_fence; /* one of us lacks membarrier(), so both use full fences */

    _Atomic bool ready;         /* we have its HELLO */
    _Atomic bool is_introduced; /* it has been sent ours */
    _Atomic bool was_asked;     /* for its own */
    _Atomic bool hung_up;
    _Atomic bool process_vm;   /* the kernel lets us copy to and from its memory */
    uint32_t withdrawals_seen; /* the progress thread's */
    _Atomic uint32_t references;
    struct ar_device *device; /* ours */
    struct ar_bus_connection *connection;
    struct ar_task disposal;
    struct ar_list node;  /* among those that have our pages */
    struct ar_list pairs; /* under the lock of the ring pairs */

    /* The areas that have slots left, if any: see ring_area.h. */
    pthread_mutex_t offer_lock; /* of ours, and keeps the offers in its order */
    struct ar_ring_area *own_area;
    struct ar_ring_area *their_area; /* the progress thread's */
    _Atomic uint32_t pair_count;

    /* The longer mappings of its directory. */
    _Atomic uint32_t wanted_key_growths;
    struct ar_directory *key_mappings[AR_KEY_GROWTHS];

    /* Under the lock of the turns. */
    struct ar_list errands;
    struct ar_list turn_node;
    uint32_t open_loans;
    /* The progress thread's. */
    uint32_t taken_loans; /* of the peer's, and not answered yet */
    struct ar_task receipt;
    bool is_retrying;
    struct ar_task retry;
    uint64_t blocked_since_ns;

    pthread_mutex_t letters_lock; /* keeps their numbers in the order of sending */
    uint64_t letters_sent;
    _Atomic uint64_t letters_done;
    uint64_t letters_received; /* these two are the progress thread's */
    uint64_t letters_waiting;
};

/* With one reference. NULL without memory. */
struct ar_peer *ar_peer_create(struct ar_device *device, struct ar_bus_connection *connection);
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

static inline struct ar_bypassed *ar_peer_bypassed(const struct ar_peer *peer, uint32_t qpn)
{
    return &peer->doorbell->bypassed[ar_number_slot(qpn)];
}

/* None of these waits. This one fails only once the peer has ended, or without memory. */
bool ar_peer_send(const struct ar_peer *peer, struct ar_message *message);
/* `size` includes what follows the message. Returns 0 or an errno value. See also turn.h. */
int ar_peer_send_at_once(const struct ar_peer *peer, struct ar_message *message, size_t size,
                         const int fds[AR_MAX_ATTACHED]);

/* A memfd for a peer, even if the program has used up its descriptors. -1 and errno on failure. */
int ar_peer_create_memfd(const struct ar_peer *peer, const char *name, uint64_t size);
void ar_peer_close_memfd(const struct ar_peer *peer, int fd);

/* Says that traffic with the peer waits for something that has run out, but not again soon. */
void ar_peer_explain_shortage(const struct ar_peer *peer, int error);

/* Wakes the peer's progress thread if it sleeps. `sleep_epoch` comes from ar_doorbell_ring(). */
void ar_peer_wake(struct ar_peer *peer, uint32_t sleep_epoch);

/* An operation of struct ar_peer_access. */
void ar_peers_withdraw_pages(struct ar_device *device);

/* On the progress thread. */

/* What to do with a message whose memory could not be mapped. Explains why. */
enum ar_bus_verdict ar_peer_cannot_map(const struct ar_peer *peer, int error);
/* Before it is lent pages, so that it hears when they are withdrawn. */
void ar_peer_count_as_borrower(struct ar_peer *peer);
/* Maps the keys that the peer has added room for. */
void ar_peer_map_keys(struct ar_peer *peer);
