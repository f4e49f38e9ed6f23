/*
 * A remote is the other end of reliable QPs: one block of QP numbers at one address, which in
 * anyrdma is one process with one socket. Its QPs share a budget (budget.h), and what is known of
 * why it is silent (silence.h). Like the transport, these files have no I/O and no clock.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "core/host/address.h"

enum {
    AR_REMOTE_BUCKETS = 512,
};

/* With our own block in it, both ends group their QPs alike. */
struct ar_remote_key {
    union ibv_gid gid;
    union ibv_gid own_gid;
    uint32_t block;
    uint32_t own_block;
};

struct ar_remote {
    struct ar_remote_key key;
    struct ar_remotes *table;
    struct ar_remote *next_in_bucket;
    struct ar_list node;
    struct ar_list shares;
    bool is_here; /* on this host, where its process can be asked */

    /* budget.c */
    struct ar_list busy_node;
    struct ar_list turn_node;
    struct ar_list holders; /* the one that was active longest ago first */
    struct ar_list waiters;
    uint32_t held_bytes;
    uint32_t window_bytes;
    uint32_t threshold_bytes; /* where doubling ends */
    bool is_silent;
    uint64_t heard_ns;
    uint64_t quiet_ns; /* since when it owes an answer; 0 if it owes none */
    uint64_t shrunk_ns;
    uint64_t round_trip_ns;

    /* silence.c */
    struct ar_list unasked_node;
    uint64_t dropped_ns; /* when it last lost packets that had reached its host */
    uint64_t asked_ns;   /* of the first inquiry that is unanswered; 0 if none is */
    uint64_t ask_again_ns;
    uint64_t confirmed_ns; /* it has taken all that was sent before this, or cannot be asked */
    uint64_t answered_ns;  /* 0 if it cannot be asked */
};

/* One QP's part in a remote. */
struct ar_share {
    struct ar_remote *remote; /* NULL for a QP that shares nothing */
    uint32_t qpn;

    /* Inside the QP's engine. */
    uint32_t credit_bytes; /* may be sent without asking */
    uint32_t spent_bytes;  /* these two since the last report */
    uint32_t spent_packets;
    bool is_open;    /* it holds something or waits, so it has to report */
    bool is_waiting; /* for its turn */
    bool was_forced; /* its last turn was beyond the budget */
    uint64_t heard_ns;

    /* Under the table's lock. */
    struct ar_list node;
    struct ar_list holder_node;
    struct ar_list waiter_node;
    uint32_t flying_bytes;
    uint32_t flying_packets;
    uint32_t reserved_bytes; /* its credit, or its turn's */
    uint32_t large_bytes;
    uint32_t needed_bytes;
    uint32_t wanted_bytes;
    bool awaits_answer;
    bool has_turn;
    bool turn_is_forced;
    uint64_t active_ns;
};

/* A device's remotes. */
struct ar_remotes {
    /* A catch-up is wanted, or QPs wait for turns. Both may be called with the lock. */
    void (*wake)(struct ar_remotes *table);
    /* Asks a remote on this host to catch up. 0 or an errno value, as from ar_handover_send(). */
    int (*ask)(struct ar_remotes *table, const struct ar_remote_key *key, uint64_t now_ns);
    struct ar_carrier *confirmer; /* the carrier, if it has `confirm` */

    pthread_mutex_t lock;
    struct ar_list all;
    uint32_t count;
    uint32_t share_count;

    /* budget.c */
    uint32_t limit_bytes;
    uint32_t large_bytes; /* of turns that are larger than their remote's part */
    uint32_t busy_count;
    struct ar_list busy;        /* those with holders or waiters */
    struct ar_list turns;       /* those whose first waiter fits their part */
    struct ar_list large_turns; /* those whose first waiter never will */
    _Atomic uint32_t waiter_count;
    _Atomic bool has_turns; /* ar_budget_next_turn() may have something */

    /* silence.c */
    _Atomic bool wants_catch_up;
    struct ar_list unasked; /* those that are to be asked */
    uint64_t asked_ns;      /* of the latest new inquiry, until it is answered */
    uint64_t caught_up_ns;  /* all that had come before this has been taken */
    uint64_t dropped_ns;    /* when our own port last lost packets */

    struct ar_remote *buckets[AR_REMOTE_BUCKETS];
};

/* Zero it first, and set `wake` and `ask` before it is used. `buffer_bytes` is the carrier's. */
void ar_remotes_init(struct ar_remotes *table, uint32_t buffer_bytes);

/* With the lock. NULL if no QP leads there. */
struct ar_remote *ar_remotes_find(struct ar_remotes *table, const struct ar_remote_key *key);

/* `share` is zeroed. False if memory has run out. */
bool ar_share_join(struct ar_share *share, struct ar_remotes *table,
                   const struct ar_remote_key *key, bool is_here, uint32_t qpn);
/* It must hold nothing: see ar_budget_give_up(). */
void ar_share_leave(struct ar_share *share);

/* Fills `qpns` with a QP for each of the next far remotes, in turn. Returns how many. */
size_t ar_remotes_pick_far(struct ar_remotes *table, uint32_t *qpns, size_t most);

/* Returns the table. */
static inline struct ar_remotes *ar_share_lock(const struct ar_share *share)
{
    pthread_mutex_lock(&share->remote->table->lock);
    return share->remote->table;
}

static inline void ar_remotes_unlock(struct ar_remotes *table)
{
    pthread_mutex_unlock(&table->lock);
}
