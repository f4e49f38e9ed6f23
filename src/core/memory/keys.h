/* Memory keys: the table of regions and windows, and the checks that every access passes. */
#pragma once

#include "core/device/device.h"

/* A private, consistent copy of a key's record. */
struct ar_mkey {
    uint32_t version;
    uint32_t key;
    uint32_t pd_id;
    uint32_t flags;
    uint64_t iova;
    uint64_t length;
    uint64_t va;
    uint32_t qpn;
};

static inline uint32_t ar_key_slot(const struct ar_key_view *view, uint32_t key)
{
    return ((key >> 8) - view->offset) * view->inverse % AR_KEY_SLOTS;
}

static inline const struct ar_key_record *ar_key_record(const struct ar_key_view *view,
                                                        uint32_t key)
{
    /* Pairs with ar_key_view_grow(): the records are at least as many as the mask allows. */
    const uint32_t mask = ar_load_acquire(&view->mask);

    return &ar_load_acquire(&view->records)[((key >> 8) - view->offset) * view->inverse & mask];
}

/* Whether a peer may have read the key's record. Pairs with ar_key_mark_seen(). */
static inline bool ar_key_was_seen(const struct ar_device *device, uint32_t key)
{
    const uint32_t slot = ar_key_slot(&device->key_view, key);

    return device->doorbell->seen_keys[slot / 64] >> slot % 64 & 1;
}

/* Before a peer's key is read for a direct access. */
static inline void ar_key_mark_seen(struct ar_doorbell *doorbell, uint32_t slot)
{
    if (!(doorbell->seen_keys[slot / 64] >> slot % 64 & 1))
        doorbell->seen_keys[slot / 64] |= UINT64_C(1) << slot % 64;
    ar_full_fence();
}

/* False if the key is not valid, or is being changed. The view may be of a peer's keys. */
static inline bool ar_key_read(const struct ar_key_view *view, uint32_t key, struct ar_mkey *mkey)
{
    const struct ar_key_record *record = ar_key_record(view, key);

    /* A seqlock: the acquiring loads keep the second load of the version after them. */
    mkey->version = ar_load_acquire(&record->version);
    mkey->key = ar_load_acquire(&record->key);
    mkey->pd_id = ar_load_acquire(&record->pd_id);
    mkey->flags = ar_load_acquire(&record->flags);
    mkey->iova = ar_load_acquire(&record->iova);
    mkey->length = ar_load_acquire(&record->length);
    mkey->va = ar_load_acquire(&record->va);
    mkey->qpn = ar_load_acquire(&record->qpn);
    return key && mkey->key == key && !(mkey->version & 1) &&
           ar_load_relaxed(&record->version) == mkey->version;
}

/* For a key of our own: false only if it is not valid. Not under the key lock. */
bool ar_key_read_own(const struct ar_device *device, uint32_t key, struct ar_mkey *mkey);

static inline bool ar_mkey_allows(const struct ar_mkey *mkey, uint32_t pd_id, uint32_t access,
                                  uint64_t address, uint64_t length)
{
    return mkey->pd_id == pd_id && (mkey->flags & access) == access &&
           ar_range_within(address, length, mkey->iova, mkey->length);
}

#define AR_UNREACHABLE "was unmapped, freed, protected or truncated after it was registered"

/* Says why a key of our own does not allow an access. `role` is "lkey" or "rkey". */
void ar_key_explain(const struct ar_device *device, uint32_t qpn, const char *role, uint32_t key,
                    uint32_t pd_id, uint32_t access, uint64_t address, uint64_t length);

/* Returns a key that grants nothing yet, or 0 if the table cannot grow. Not under the lock. */
uint32_t ar_key_reserve(struct ar_device *device, void *owner);

/*
 * Everything below needs this lock, which covers all devices. Inside it no other may be taken, and
 * nothing allocated: an allocator may call mmap, whose hook takes it.
 */
void ar_keys_lock(void);
void ar_keys_unlock(void);

/* For hooks, which a signal handler may call while its thread holds the lock. */
extern AR_THREAD_LOCAL bool ar_keys_held;

void ar_key_release(struct ar_device *device, uint32_t key);
/* The owner of the key's slot, whatever its low byte; NULL if there is none. */
void *ar_key_owner(struct ar_device *device, uint32_t key);
void ar_key_write(struct ar_device *device, const struct ar_mkey *mkey);
void ar_key_write_window(struct ar_device *device, const struct ar_mkey *mkey, uint32_t region_key);
void ar_key_close(struct ar_device *device, uint32_t key);
void ar_key_change_flags(struct ar_device *device, uint32_t key, uint32_t clear, uint32_t set);
/* Whether a region other than `key`'s, which may be 0, covers any of these bytes. Visits all. */
bool ar_keys_overlap(struct ar_device *device, uint32_t key, uintptr_t va, size_t length);
