/*
 * The directory: a device's QP numbers and memory keys, in memory that peers on the host map
 * read-only. There they find a QP's engine, and check the rkey before they access memory directly.
 */
#pragma once

#include "core/device/limits.h"
#include "core/host/address.h"
#include "core/process/progress.h"

/* Another process can write any byte, and a bool that is neither 0 nor 1 is undefined. */
typedef uint8_t ar_shared_flag;

/* What a QP accepts, as one word so that one load sees all of it. Zero accepts nothing. */
union ar_qp_access {
    uint64_t word;
    struct {
        uint32_t pd_id;
        uint32_t dest_qpn : 24;
        uint32_t type : 4;   /* enum ibv_qp_type */
        uint32_t access : 3; /* the IBV_ACCESS_REMOTE_* flags, shifted right by one */
        uint32_t direct : 1; /* a peer may reach memory without telling the QP */
    };
};

/* A QP or an XRC SRQ, found by the low bits of its number. */
struct ar_number_record {
    _Atomic uint32_t number; /* 0 while free */
    _Atomic uint32_t engine_id;
    _Atomic uint64_t qp_access;
    _Atomic uint64_t xrcd_id;
    _Atomic uint32_t resets; /* changes when the QP abandons its requests */
    _Atomic ar_shared_flag is_srq;
    _Atomic uint8_t rnr_timer;
    _Atomic uint8_t flush_access;       /* the QP's two IBV_ACCESS_FLUSH_* flags, shifted down */
    _Atomic ar_shared_flag has_channel; /* a QP whose ar_wake_record is valid */
};

/* A receive queue's indexes. */
struct ar_receive_counts {
    _Atomic uint32_t posted;
    _Atomic uint32_t taken;
};

/* Beside a CQ's place in the doorbell: its channel's bell times AR_CQS_PER_BELL, plus its word. */
enum {
    AR_NO_CHANNEL = UINT16_MAX,
    AR_NO_BELL = UINT16_MAX - 1,
};

/* What tells a peer whether its request or its ACK will cause an event. Also found by number. */
struct ar_wake_record {
    /* Of a QP. */
    _Alignas(32) _Atomic uint16_t send_cq;
    _Atomic uint16_t recv_cq;
    _Atomic uint32_t rq_number; /* its own, or its SRQ's; 0 if nobody can tell what it will take */
    _Atomic uint32_t qkey;
    /* Of that receive queue. */
    struct ar_receive_counts counts;
    _Atomic ar_shared_flag has_many_cqs;
};

enum {
    AR_TOKENS = 7,
};

/* What a peer needs to signal a completion channel itself. */
struct ar_channel_bell {
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t id; /* different for each channel that has had it */
    _Atomic uint32_t turn;
    /* A signal writes tokens[turn], which is 1, to the eventfd. Clearing it cancels that write. */
    _Atomic uint64_t tokens[AR_TOKENS];
};

/* Attributes that the local link ignores, published so that a peer's can be checked. */
union ar_qp_params {
    uint64_t word;
    struct {
        uint32_t rq_psn;
        uint16_t path_mtu; /* enum ibv_mtu */
        uint16_t max_dest_rd_atomic;
    };
};

/* Flags of a key beyond the IBV_ACCESS_* ones. */
enum {
    AR_KEY_WINDOW = 1 << 24,
    AR_KEY_NULL = 1 << 25,     /* reads give zeros, and writes are discarded */
    AR_KEY_MAPPABLE = 1 << 26, /* a peer may ask the owner for a descriptor to map */
    AR_KEY_ADOPTED = 1 << 27,  /* private pages that were made shareable: see adopt.h */
    AR_KEY_REMAPPED = 1 << 28, /* some pages have left their addresses: see backing.h */
    AR_KEY_WATCHED = 1 << 29,  /* each use goes past the device's observer: see observer.h */
    AR_KEY_RELAXED = 1 << 30,  /* with that one: writes may land out of order */
};

struct ar_key_record {
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t version; /* odd during a change */
    _Atomic uint32_t key;                             /* 0 while it grants nothing */
    _Atomic uint32_t pd_id;
    _Atomic uint32_t flags;
    _Atomic uint64_t iova;
    _Atomic uint64_t length;
    _Atomic uint64_t va;
    _Atomic uint32_t qpn;        /* of a type 2 window: the only QP that may use it */
    _Atomic uint32_t region_key; /* of a window: what it is bound to, set before it opens */
    /* ar_key_tag() if it is an lkey for ordinary memory, else 0: to read, and to write. */
    _Atomic uint64_t local_tags[2];
};

/* One comparison then checks both a key and its PD, whose id is never 0. */
static inline uint64_t ar_key_tag(uint32_t key, uint32_t pd_id)
{
    return (uint64_t)key << 32 | pd_id;
}

struct ar_directory {
    struct ar_robust_futex life;
    /* Above zero, peers must not use system calls on our memory: pages are changing. */
    _Atomic uint32_t frozen;
    _Atomic uint32_t withdrawals; /* counts the closed keys whose pages peers may have mapped */
    /* This process can fence its peers with membarrier(2), so they need no fences of their own. */
    ar_shared_flag fences_peers;
    uint64_t instance; /* random: tells this process from an earlier owner of its block */
    struct ar_blocks blocks;
    /* A key's upper 24 bits are (slot * multiplier + offset), which makes keys hard to guess. */
    uint32_t key_multiplier;
    uint32_t key_inverse;
    uint32_t key_offset;
    _Atomic uint32_t key_growths;
    /* A device with siblings, or in a fabric, takes only what is addressed to it. Else `lid` is 0.
     */
    _Atomic uint16_t lid;
    _Atomic uint64_t gids[AR_GID_SLOTS]; /* each ar_gid_digest() */
    _Alignas(AR_CACHE_LINE) struct ar_number_record numbers[AR_NUMBER_SLOTS];
    _Atomic uint64_t qp_params[AR_NUMBER_SLOTS];
    struct ar_wake_record wakes[AR_NUMBER_SLOTS];
    struct ar_channel_bell channels[AR_CHANNEL_BELLS];
    struct ar_key_record keys[]; /* the file has room for all, but few are mapped */
};

/* Whether what is sent to this address goes to another port than the directory's. */
static inline bool ar_directory_disowns(const struct ar_directory *directory,
                                        const struct ar_address *address)
{
    const uint16_t lid = ar_load_relaxed(&directory->lid);

    if (ar_likely(!lid) || ar_gid_is_multicast(&address->dgid))
        return false;
    if (!address->is_global)
        return address->dlid && address->dlid != lid;
    for (uint32_t slot = 0; slot < AR_GID_SLOTS; slot++)
        if (ar_load_relaxed(&directory->gids[slot]) == ar_gid_digest(&address->dgid))
            return false;
    return true;
}

static inline uint32_t ar_key_capacity(uint32_t growths)
{
    return (uint32_t)AR_FIRST_KEY_SLOTS << growths * AR_KEY_GROWTH_BITS;
}

static inline size_t ar_directory_bytes(uint32_t growths)
{
    return sizeof(struct ar_directory) + ar_key_capacity(growths) * sizeof(struct ar_key_record);
}

/*
 * The key records of a directory, as far as this process has mapped them. A longer mapping replaces
 * the one before, which stays, since threads may still point into it.
 */
struct ar_key_view {
    struct ar_key_record *_Atomic records;
    _Atomic uint32_t mask; /* a slot beyond it finds another key's record */
    uint32_t offset;
    uint32_t inverse;
};

static inline void ar_key_view_init(struct ar_key_view *view, const struct ar_directory *directory)
{
    *view = (struct ar_key_view){(struct ar_key_record *)directory->keys, AR_FIRST_KEY_SLOTS - 1,
                                 directory->key_offset, directory->key_inverse};
}

static inline void ar_key_view_grow(struct ar_key_view *view, struct ar_directory *longer,
                                    uint32_t growths)
{
    view->records = longer->keys;
    view->mask = ar_key_capacity(growths) - 1;
}
