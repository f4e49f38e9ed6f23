/*
 * Reaching a peer's memory without its help: through a mapping of its pages, or by a system call.
 * The initiator checks the request against the peer's directory, raises `busy`, and checks that
 * nothing has changed. The owner changes the directory first and then waits for `busy` to drop.
 * Whatever fails a check goes through the lane, where the owner gives the proper error.
 */
#pragma once

#include "core/buffer.h"
#include "link/local/channel.h"
#include "link/local/peer_pages.h"

struct ar_connection;

enum ar_direct {
    AR_DIRECT_DONE,
    AR_DIRECT_UNCONFIRMED, /* a write is done once the target has passed a record sent now */
    AR_DIRECT_LATER,       /* once the QP's earlier requests have left the lane */
    AR_DIRECT_UNSUITED,    /* or the connection has given up, and is paused */
};

/* What we know of one of the peer's keys. It holds while the record's version stays. */
struct ar_view {
    struct ar_grant grant;
    const struct ar_key_record *record;
    struct ar_pages pages;
    uint32_t uses;
};

enum {
    AR_VIEWS = 64,
    AR_MAPPINGS = 128,
};

struct ar_views {
    struct ar_view by_key[AR_VIEWS];
    struct ar_peer_mapping {
        uint32_t key;
        uint32_t version;
        struct ar_peer_pages pages; /* incomplete while a question is open; none if refused */
    } mappings[AR_MAPPINGS];
    uint32_t mapping_count;
    uint32_t next_victim;
};

/* direct.c, inside the engine. */

enum ar_direct ar_direct_access(struct ar_connection *connection, const struct ar_wqe *wqe,
                                const struct ar_buffer *buffer);
/* The same for a request like the last one. False if it needs the full checks. */
bool ar_direct_repeat(struct ar_qp *qp, const struct ar_wqe *wqe, char *local);
/* Copies a send's data out of the sender's memory. False if it has to come through the lane. */
bool ar_direct_pull(struct ar_channel *channel, uint32_t source_qpn,
                    const struct ar_reference *source, const struct ar_buffer *buffer,
                    uint32_t length);

/* views.c */

/* NULL if the key is not valid. */
struct ar_view *ar_view_refresh(struct ar_channel *channel, uint32_t key);
/* Counts a use that found no pages, and asks the owner for them when that seems worth it. */
void ar_view_want_pages(struct ar_channel *channel, struct ar_view *view);
void ar_views_free(struct ar_channel *channel);
void ar_direct_withdraw_pages(void);
/* These three on the progress thread. */
void ar_views_drop_withdrawn(struct ar_peer *peer);
void ar_direct_answer(struct ar_peer *peer, struct ar_message *question);
void ar_direct_take_pages(const struct ar_peer *peer, const struct ar_message *answer, int fd);

AR_INLINE struct ar_view *ar_view_find(struct ar_channel *channel, uint32_t key)
{
    struct ar_view *view = channel->views ? &channel->views->by_key[(key >> 8) % AR_VIEWS] : NULL;

    if (ar_likely(view && view->record && view->grant.key == key &&
                  ar_load_relaxed(&view->record->version) == view->grant.version))
        return view;
    return ar_view_refresh(channel, key);
}

/* revoke.c: the owner's side. */

void ar_revoke_qp(uint32_t qpn);
void ar_revoke_key(uint32_t key);
void ar_revoke_system_calls(void);
/* After an offer was withdrawn: returns once the peer copies nothing for it. */
void ar_revoke_help(const struct ar_channel *channel);
bool ar_revoke_before_swap(uint32_t key);
void ar_revoke_after_swap(uint32_t key, int fd, uintptr_t host);
