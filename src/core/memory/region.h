/* Memory regions, memory windows and device memory. */
#pragma once

#include "core/device/object.h"
#include "core/memory/backing.h"
#include "core/memory/keys.h"

struct ar_dm {
    struct ibv_dm ibv;
    struct ar_object object;
    int fd;
    char *memory;
    size_t length;
};

/* Regions and windows share the key table, whose entries point at this member. */
struct ar_key_holder {
    bool is_window;
};

struct ar_mr {
    struct ibv_mr ibv;
    char provider_fields[16]; /* libibverbs keeps a type and access flags here */
    struct ar_key_holder holder;
    struct ar_object object; /* its users are the windows bound to it, under the key lock */
    struct ar_mkey mkey;
    struct ar_dm *dm;
    struct ar_backing backing;
    bool granted; /* a peer may have mapped its pages; under the key lock */
};

struct ar_mw {
    struct ibv_mw ibv;
    struct ar_key_holder holder;
    struct ar_object object;
    uint32_t key;         /* the one it was last bound with */
    struct ar_mr *region; /* NULL while unbound */
};

enum {
    AR_ACCESS_REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    AR_ACCESS_NEEDING_LOCAL_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* Under the key lock: the key's region, or the one that its window is bound to; or NULL. */
static inline struct ar_mr *ar_region_of_key(struct ar_device *device, uint32_t key)
{
    struct ar_key_holder *holder = ar_key_owner(device, key);

    if (holder && holder->is_window)
        return ar_container_of(holder, struct ar_mw, holder)->region;
    return holder ? ar_container_of(holder, struct ar_mr, holder) : NULL;
}
