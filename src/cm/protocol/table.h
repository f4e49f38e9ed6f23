/*
 * A hash table whose entries live inside their owners. Keys may repeat. All zeros is empty. It
 * grows with its entries; without memory it only gets slower.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#define AR_CM_TABLE_BITS 11

struct ar_cm_entry {
    uint64_t key;
    struct ar_cm_entry *next;
    struct ar_cm_entry **link; /* what points here; NULL while in no table */
};

struct ar_cm_table {
    struct ar_cm_entry **grown; /* in place of `buckets`; or NULL */
    uint32_t doublings;
    uint32_t additions; /* since the entries were last counted */
    struct ar_cm_entry *buckets[1 << AR_CM_TABLE_BITS];
};

/* The upper bits of the result depend on all of `value`. */
static inline uint64_t ar_cm_hash(uint64_t value)
{
    return value * UINT64_C(0x9e3779b97f4a7c15);
}

/* A secret `seed` keeps others from choosing keys that collide. */
static inline uint64_t ar_cm_key(uint64_t seed, const union ibv_gid *gid, uint64_t number)
{
    const uint64_t parts[] = {gid->global.subnet_prefix, gid->global.interface_id, number};

    for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++) {
        seed = ar_cm_hash(seed ^ parts[i]);
        seed ^= seed >> 32;
    }
    return seed;
}

static inline struct ar_cm_entry **ar_cm_table_bucket(struct ar_cm_table *table, uint64_t key)
{
    return &(table->grown
                 ?: table->buckets)[ar_cm_hash(key) >> (64 - AR_CM_TABLE_BITS - table->doublings)];
}

void ar_cm_table_add(struct ar_cm_table *table, struct ar_cm_entry *entry, uint64_t key);

/* Harmless on an entry that is in no table. */
static inline void ar_cm_table_remove(struct ar_cm_entry *entry)
{
    if (!entry->link)
        return;
    *entry->link = entry->next;
    if (entry->next)
        entry->next->link = entry->link;
    entry->link = NULL;
}

static inline struct ar_cm_entry *ar_cm_table_skip_to(struct ar_cm_entry *entry, uint64_t key)
{
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

static inline struct ar_cm_entry *ar_cm_table_find(struct ar_cm_table *table, uint64_t key)
{
    return ar_cm_table_skip_to(*ar_cm_table_bucket(table, key), key);
}

/* The next entry with the same key. */
static inline struct ar_cm_entry *ar_cm_table_next(const struct ar_cm_entry *entry)
{
    return ar_cm_table_skip_to(entry->next, entry->key);
}

/* Declares `item`, and visits each one with the key. The body must not change the table. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name take none */
#define ar_cm_table_for_each(type, item, table, key, member)                                   \
    for (type *item = ar_cm_table_owner(ar_cm_table_find(table, key), offsetof(type, member)); \
         item; item = ar_cm_table_owner(ar_cm_table_next(&item->member), offsetof(type, member)))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *ar_cm_table_owner(struct ar_cm_entry *entry, size_t offset)
{
    return entry ? (char *)entry - offset : NULL;
}
