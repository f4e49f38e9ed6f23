/* A ring pair's cache of the peer's keys, and of the pages that the peer has let it map. */
#pragma once

#include "link/local/peer_pages.h"
#include "link/local/ring_pair.h"

/* What we know of one of the peer's keys. It holds while the record's version stays. */
struct ar_remote_mr {
    _Alignas(AR_CACHE_LINE) uint64_t tag; /* ar_key_tag(); 0 while the entry is unused */
    uint64_t mapped_tags[3]; /* the same if it has pages and allows a write, a read, an atomic */
    const struct ar_key_record *record;
    struct ar_pages pages;
    uint64_t pages_iova; /* where they start, as a request names it */
    uint64_t busy;       /* union ar_busy for a mapped copy, without its QP */
    struct ar_mkey mkey;
    uint32_t uses;
    bool needs_fence; /* the owner will not call membarrier() for us when it revokes the key */
    bool suits_ring;  /* it will never be mapped, and no option asks for system calls */
};

/* `access` is one of the IBV_ACCESS_REMOTE_* flags. */
AR_INLINE size_t ar_mapped_tag_of(uint32_t access)
{
    return (size_t)__builtin_ctz(access / IBV_ACCESS_REMOTE_WRITE);
}

enum {
    AR_REMOTE_MRS = 64,
    AR_MAPPINGS = 128,
};

struct ar_remote_mrs {
    struct ar_remote_mr by_key[AR_REMOTE_MRS];
    struct ar_peer_mapping {
        uint32_t key;
        uint32_t version;
        struct ar_peer_pages pages; /* incomplete while an ASK is pending; none if refused */
    } mappings[AR_MAPPINGS];
    uint32_t mapping_count;
    uint32_t next_victim;
};

/* Unless the ring pair has its cache already. False without memory. */
bool ar_remote_mrs_allocate(struct ar_ring_pair *pair);
/* NULL if the key is not valid. */
struct ar_remote_mr *ar_remote_mr_refresh(struct ar_ring_pair *pair, uint32_t key);
/* Counts a use that found no pages, and asks the owner for them when that seems worth it. */
void ar_remote_mr_want_pages(struct ar_ring_pair *pair, struct ar_remote_mr *remote_mr);
void ar_remote_mrs_free(struct ar_ring_pair *pair);
/* These two on the progress thread. */
void ar_remote_mrs_drop_withdrawn(struct ar_peer *peer);
void ar_remote_mrs_take_pages(const struct ar_peer *peer, const struct ar_message *reply, int fd);

AR_INLINE struct ar_remote_mr *ar_remote_mr_slot(struct ar_remote_mrs *remote_mrs, uint32_t key)
{
    return &remote_mrs->by_key[(key >> 8) % AR_REMOTE_MRS];
}

AR_INLINE struct ar_remote_mr *ar_remote_mr_find(struct ar_ring_pair *pair, uint32_t key)
{
    struct ar_remote_mr *remote_mr =
        pair->remote_mrs ? ar_remote_mr_slot(pair->remote_mrs, key) : NULL;

    if (ar_likely(remote_mr && remote_mr->tag && remote_mr->mkey.key == key &&
                  ar_load_relaxed(&remote_mr->record->version) == remote_mr->mkey.version))
        return remote_mr;
    return ar_remote_mr_refresh(pair, key);
}
