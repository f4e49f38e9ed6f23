#include "core/keys.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/random.h"

/* A slot rests this many releases before its reuse, so that a stale key stays invalid. */
enum {
    RESTING_SLOTS = 256
};

struct slot {
    void *owner;
    uint32_t key; /* the last one issued */
    uint32_t next_free;
};

AR_THREAD_LOCAL bool ar_keys_held;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct slot *slots;
    uint32_t used; /* slots from here on were never issued */
    uint32_t free_count;
    uint32_t first_free;
    uint32_t last_free;
    uint64_t noise;
} table;

void ar_keys_lock(void)
{
    ar_keys_held = true;
    atomic_signal_fence(memory_order_seq_cst);
    pthread_mutex_lock(&lock);
}

void ar_keys_unlock(void)
{
    pthread_mutex_unlock(&lock);
    atomic_signal_fence(memory_order_seq_cst);
    ar_keys_held = false;
}

void ar_keys_forget(void)
{
    pthread_mutex_init(&lock, NULL);
    free(table.slots);
    memset(&table, 0, sizeof(table));
}

static uint32_t slot_of(uint32_t key)
{
    return ar_key_slot(ar_published.directory, key);
}

static uint32_t make_key(uint32_t slot)
{
    const struct ar_directory *directory = ar_published.directory;
    const uint32_t index =
        (slot * directory->key_multiplier + directory->key_offset) % AR_KEY_SLOTS;
    uint32_t key;

    /* Twelve bits are free. The upper 24 are never all 0, so no key of a window can be 0. */
    do {
        table.noise = table.noise * 6364136223846793005U + 1442695040888963407U;
        key = ((uint32_t)(table.noise >> 32) & 0xf00000ffU) | index << 8;
    } while (key >> 8 == 0 || key == UINT32_MAX || key == table.slots[slot].key);
    return key;
}

/* An allocator may call mmap, whose hook takes the lock. */
static bool create_table(void)
{
    ar_keys_unlock();
    struct slot *slots = calloc(AR_KEY_SLOTS, sizeof(*slots));
    ar_keys_lock();
    if (!table.slots) {
        table.slots = slots;
        table.noise = ar_random();
    } else {
        ar_keys_unlock();
        free(slots);
        ar_keys_lock();
    }
    return table.slots;
}

uint32_t ar_key_reserve(void *owner)
{
    uint32_t slot;

    if (!table.slots && !create_table())
        return 0;
    if (table.free_count > (table.used < AR_KEY_SLOTS ? RESTING_SLOTS : 0)) {
        slot = table.first_free;
        table.first_free = table.slots[slot].next_free;
        table.free_count--;
    } else if (table.used < AR_KEY_SLOTS) {
        slot = table.used++;
    } else {
        return 0;
    }
    table.slots[slot].owner = owner;
    table.slots[slot].key = make_key(slot);
    return table.slots[slot].key;
}

void ar_key_release(uint32_t key)
{
    const uint32_t slot = slot_of(key);

    table.slots[slot].owner = NULL;
    if (table.free_count++)
        table.slots[table.last_free].next_free = slot;
    else
        table.first_free = slot;
    table.last_free = slot;
}

void *ar_key_owner(uint32_t key)
{
    const struct slot *slot = table.slots ? &table.slots[slot_of(key)] : NULL;

    return slot && slot->key >> 8 == key >> 8 ? slot->owner : NULL;
}

/* The stores of a change release, which keeps them after the version has turned odd. */
static struct ar_key_record *step_version(uint32_t key)
{
    struct ar_key_record *record = &ar_published.directory->keys[slot_of(key)];

    ar_store_release(&record->version, ar_load_relaxed(&record->version) + 1);
    return record;
}

void ar_key_write(const struct ar_grant *grant)
{
    struct ar_key_record *record = step_version(grant->key);

    ar_store_release(&record->pd_id, grant->pd_id);
    ar_store_release(&record->flags, grant->flags);
    ar_store_release(&record->iova, grant->iova);
    ar_store_release(&record->length, grant->length);
    ar_store_release(&record->host, grant->host);
    ar_store_release(&record->qpn, grant->qpn);
    ar_store_release(&record->key, grant->key);
    step_version(grant->key);
}

void ar_key_close(uint32_t key)
{
    ar_store_release(&step_version(key)->key, 0);
    step_version(key);
}

void ar_key_change_flags(uint32_t key, uint32_t clear, uint32_t set)
{
    struct ar_key_record *record = step_version(key);

    ar_store_release(&record->flags, (ar_load_relaxed(&record->flags) & ~clear) | set);
    step_version(key);
}

bool ar_key_read_own(uint32_t key, struct ar_grant *grant)
{
    if (ar_likely(ar_key_read(ar_published.directory, key, grant)))
        return true;
    /* It may only have been in the middle of a change. */
    ar_keys_lock();
    const bool valid = ar_key_read(ar_published.directory, key, grant);
    ar_keys_unlock();
    return valid;
}

bool ar_keys_overlap(uint32_t key, uintptr_t host, size_t length)
{
    for (uint32_t slot = 0; slot < table.used; slot++) {
        struct ar_grant other;

        if (slot != slot_of(key) &&
            ar_key_read(ar_published.directory, ar_published.directory->keys[slot].key, &other) &&
            !(other.flags & AR_KEY_NULL) && other.host < host + length &&
            (host < other.host || host - other.host < other.length))
            return true;
    }
    return false;
}

static const char *access_name(uint32_t access)
{
    if (access & IBV_ACCESS_LOCAL_WRITE)
        return "IBV_ACCESS_LOCAL_WRITE";
    if (access & IBV_ACCESS_REMOTE_WRITE)
        return "IBV_ACCESS_REMOTE_WRITE";
    if (access & IBV_ACCESS_REMOTE_READ)
        return "IBV_ACCESS_REMOTE_READ";
    return access & IBV_ACCESS_REMOTE_ATOMIC ? "IBV_ACCESS_REMOTE_ATOMIC" : "IBV_ACCESS_FLUSH_*";
}

void ar_key_explain(uint32_t qpn, const char *role, uint32_t key, uint32_t pd_id, uint32_t access,
                    uint64_t address, uint64_t length)
{
    struct ar_grant grant;

    if (!ar_key_read_own(key, &grant))
        ar_explain("QP %#x: %s %#x is not a valid key of this process", qpn, role, key);
    else if (grant.pd_id != pd_id)
        ar_explain("QP %#x: %s %#x belongs to PD %u, but the queue to PD %u", qpn, role, key,
                   grant.pd_id, pd_id);
    else if ((grant.flags & access) != access)
        ar_explain("QP %#x: %s %#x lacks %s", qpn, role, key, access_name(access & ~grant.flags));
    else if (!ar_range_within(address, length, grant.iova, grant.length))
        ar_explain("QP %#x: %" PRIu64 " bytes at %#" PRIx64 " are outside %s %#x, which covers "
                   "%" PRIu64 " bytes at %#" PRIx64,
                   qpn, length, address, role, key, grant.length, grant.iova);
    else if (grant.qpn && grant.qpn != qpn)
        ar_explain("QP %#x: %s %#x is a window bound to QP %#x", qpn, role, key, grant.qpn);
    else if (grant.flags & IBV_ACCESS_ON_DEMAND)
        ar_explain("QP %#x: %" PRIu64 " bytes at %#" PRIx64 " of on-demand %s %#x are not mapped",
                   qpn, length, address, role, key);
    else if ((grant.flags & AR_KEY_WINDOW) && role[0] == 'l')
        ar_explain("QP %#x: key %#x is a window, which cannot serve as an lkey", qpn, key);
    else
        ar_explain("QP %#x: a page of the %" PRIu64 " bytes at %#" PRIx64
                   " (%s %#x) " AR_UNREACHABLE,
                   qpn, length, address, role, key);
}
