#include "cm/protocol/table.h"

#include <stdlib.h>

static size_t bucket_count(const struct ar_cm_table *table)
{
    return (size_t)1 << (AR_CM_TABLE_BITS + table->doublings);
}

static void insert(struct ar_cm_table *table, struct ar_cm_entry *entry, uint64_t key)
{
    struct ar_cm_entry **bucket = ar_cm_table_bucket(table, key);

    *entry = (struct ar_cm_entry){.key = key, .next = *bucket, .link = bucket};
    if (entry->next)
        entry->next->link = &entry->next;
    *bucket = entry;
}

/* An entry leaves without its table's knowledge, so they must be counted. */
static void grow_if_crowded(struct ar_cm_table *table)
{
    struct ar_cm_entry **old = table->grown ?: table->buckets;
    const size_t buckets = bucket_count(table);
    size_t count = 0;

    for (size_t i = 0; i < buckets; i++)
        for (const struct ar_cm_entry *entry = old[i]; entry; entry = entry->next)
            count++;

    struct ar_cm_entry **grown = count > buckets ? calloc(4 * buckets, sizeof(void *)) : NULL;
    if (!grown)
        return;
    table->grown = grown;
    table->doublings += 2;
    for (size_t i = 0; i < buckets; i++) {
        while (old[i]) {
            struct ar_cm_entry *entry = old[i];

            ar_cm_table_remove(entry);
            insert(table, entry, entry->key);
        }
    }
    if (old != table->buckets)
        free((void *)old);
}

void ar_cm_table_add(struct ar_cm_table *table, struct ar_cm_entry *entry, uint64_t key)
{
    if (++table->additions > bucket_count(table)) {
        table->additions = 0;
        grow_if_crowded(table);
    }
    insert(table, entry, key);
}
