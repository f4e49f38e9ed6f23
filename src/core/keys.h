/* Memory keys: the table of regions and windows, and the checks that every access passes. */
#pragma once

#include <infiniband/verbs.h>

#include "core/directory.h"

/* A private, consistent copy of a key's record. */
struct ar_grant {
    uint32_t version;
    uint32_t key;
    uint32_t pd_id;
    uint32_t flags;
    uint64_t iova;
    uint64_t length;
    uint64_t host;
    uint32_t qpn;
};

static inline uint32_t ar_key_slot(const struct ar_directory *directory, uint32_t key)
{
    return ((key >> 8) - directory->key_offset) * directory->key_inverse % AR_KEY_SLOTS;
}

static inline const struct ar_key_record *ar_key_record(const struct ar_directory *directory,
                                                        uint32_t key)
{
    return &directory->keys[ar_key_slot(directory, key)];
}

/* False if the key is not valid, or is being changed. The directory may be a peer's. */
static inline bool ar_key_read(const struct ar_directory *directory, uint32_t key,
                               struct ar_grant *grant)
{
    const struct ar_key_record *record = ar_key_record(directory, key);

    /* Acquiring loads keep the second look at the version last. */
    grant->version = ar_load_acquire(&record->version);
    grant->key = ar_load_acquire(&record->key);
    grant->pd_id = ar_load_acquire(&record->pd_id);
    grant->flags = ar_load_acquire(&record->flags);
    grant->iova = ar_load_acquire(&record->iova);
    grant->length = ar_load_acquire(&record->length);
    grant->host = ar_load_acquire(&record->host);
    grant->qpn = ar_load_acquire(&record->qpn);
    return key && grant->key == key && !(grant->version & 1) &&
           ar_load_relaxed(&record->version) == grant->version;
}

/* For a key of this process: false only if it is not valid. Not under the key lock. */
bool ar_key_read_own(uint32_t key, struct ar_grant *grant);

static inline bool ar_grant_allows(const struct ar_grant *grant, uint32_t pd_id, uint32_t access,
                                   uint64_t address, uint64_t length)
{
    return grant->pd_id == pd_id && (grant->flags & access) == access &&
           ar_range_within(address, length, grant->iova, grant->length);
}

#define AR_UNREACHABLE "was unmapped, freed, protected or truncated after it was registered"

/* Says why a key of this process does not allow an access. `role` is "lkey" or "rkey". */
void ar_key_explain(uint32_t qpn, const char *role, uint32_t key, uint32_t pd_id, uint32_t access,
                    uint64_t address, uint64_t length);

/* Everything below needs this lock, inside which no other may be taken, and nothing allocated. */
void ar_keys_lock(void);
void ar_keys_unlock(void);

/* For hooks, which a signal handler may call while its thread holds the lock. */
extern AR_THREAD_LOCAL bool ar_keys_held;

/* Returns a key that grants nothing yet, or 0 if the table is full. */
uint32_t ar_key_reserve(void *owner);
void ar_key_release(uint32_t key);
/* The owner of the key's slot, whatever its low byte; NULL if there is none. */
void *ar_key_owner(uint32_t key);
void ar_key_write(const struct ar_grant *grant);
void ar_key_close(uint32_t key);
void ar_key_change_flags(uint32_t key, uint32_t clear, uint32_t set);
/* Whether a region other than `key`'s covers any of these bytes. Visits every key. */
bool ar_keys_overlap(uint32_t key, uintptr_t host, size_t length);

void ar_keys_forget(void);
