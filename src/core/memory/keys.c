#include "core/memory/keys.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memfd.h"
#include "base/shortage.h"
#include "base/sys.h"

/* A freed slot is reused only after this many others, so that a stale key stays invalid. */
enum {
    RESTING_SLOTS = 256
};

struct ar_key_entry {
    void *owner;
    uint32_t key; /* the last one issued */
    uint32_t next_free;
};

AR_THREAD_LOCAL bool ar_keys_held;

void ar_keys_lock(void)
{
    ar_keys_held = true;
    atomic_signal_fence(memory_order_seq_cst);
    pthread_mutex_lock(&ar_process.keys_lock);
}

void ar_keys_unlock(void)
{
    pthread_mutex_unlock(&ar_process.keys_lock);
    atomic_signal_fence(memory_order_seq_cst);
    ar_keys_held = false;
}

static uint32_t make_key(struct ar_device *device, uint32_t slot)
{
    const struct ar_directory *directory = device->directory;
    const uint32_t index =
        (slot * directory->key_multiplier + directory->key_offset) % AR_KEY_SLOTS;
    uint32_t key;

    /*
     * The 12 bits around the index are random. The upper 24 are never all 0, since a bind may set
     * the low byte to 0.
     */
    do {
        device->keys.noise = device->keys.noise * 6364136223846793005U + 1442695040888963407U;
        key = ((uint32_t)(device->keys.noise >> 32) & 0xf00000ffU) | index << 8;
    } while (key >> 8 == 0 || key == UINT32_MAX || key == device->keys.slots[slot].key);
    return key;
}

static uint32_t take_slot(struct ar_device *device, void *owner)
{
    uint32_t slot;

    if (device->keys.free_count > (device->keys.used < AR_KEY_SLOTS ? RESTING_SLOTS : 0)) {
        slot = device->keys.first_free;
        device->keys.first_free = device->keys.slots[slot].next_free;
        device->keys.free_count--;
    } else if (device->keys.used < device->keys.capacity) {
        slot = device->keys.used++;
    } else {
        return 0;
    }
    if (device->doorbell->seen_keys[slot / 64] >> slot % 64 & 1)
        device->doorbell->seen_keys[slot / 64] &= ~(UINT64_C(1) << slot % 64);
    device->keys.slots[slot].owner = owner;
    device->keys.slots[slot].key = make_key(device, slot);
    return device->keys.slots[slot].key;
}

/* Under ar_process.starting, as nothing may be allocated under the keys' lock. */
static bool grow(struct ar_device *device)
{
    struct ar_key_table *table = &device->keys;
    const uint32_t growths = device->directory->key_growths + (table->capacity > 0);

    if (growths > AR_KEY_GROWTHS)
        return false;

    const uint32_t capacity = ar_key_capacity(growths);
    struct ar_directory *longer =
        device->key_view.mask < capacity - 1
            ? ar_map_more(table->seeds[growths - 1], ar_page_size(), ar_directory_bytes(growths))
            : NULL;
    if (longer)
        ar_key_view_grow(&device->key_view, longer, growths);

    struct ar_key_entry *slots = device->key_view.mask == capacity - 1
                                     ? ar_process_allocate(capacity * sizeof(*slots))
                                     : NULL;
    if (!slots)
        return ar_refuse(false, "cannot enlarge the table of keys: %s", ar_shortage(ENOMEM).text);
    ar_keys_lock();
    if (table->used)
        memcpy(slots, table->slots, table->used * sizeof(*slots));
    table->slots = slots;
    table->capacity = capacity;
    device->directory->key_growths = growths;
    ar_keys_unlock();
    return true;
}

uint32_t ar_key_reserve(struct ar_device *device, void *owner)
{
    for (;;) {
        ar_keys_lock();
        const uint32_t key = take_slot(device, owner);
        const uint32_t capacity = device->keys.capacity;
        ar_keys_unlock();
        if (ar_likely(key))
            return key;
        pthread_mutex_lock(&ar_process.starting);
        const bool has_grown = device->keys.capacity != capacity || grow(device);
        pthread_mutex_unlock(&ar_process.starting);
        if (!has_grown)
            return 0;
    }
}

void ar_key_release(struct ar_device *device, uint32_t key)
{
    const uint32_t slot = ar_key_slot(&device->key_view, key);

    device->keys.slots[slot].owner = NULL;
    if (device->keys.free_count++)
        device->keys.slots[device->keys.last_free].next_free = slot;
    else
        device->keys.first_free = slot;
    device->keys.last_free = slot;
}

void *ar_key_owner(struct ar_device *device, uint32_t key)
{
    const uint32_t index = ar_key_slot(&device->key_view, key);
    const struct ar_key_entry *slot = index < device->keys.used ? &device->keys.slots[index] : NULL;

    return slot && slot->key >> 8 == key >> 8 ? slot->owner : NULL;
}

/* Starts or ends a seqlock write. The stores between release, so they follow the odd version. */
static struct ar_key_record *step_version(const struct ar_device *device, uint32_t key)
{
    struct ar_key_record *record = &device->key_view.records[ar_key_slot(&device->key_view, key)];

    ar_store_release(&record->version, ar_load_relaxed(&record->version) + 1);
    return record;
}

static void update_local_tags(struct ar_key_record *record)
{
    const uint32_t unusual =
        IBV_ACCESS_ON_DEMAND | AR_KEY_NULL | AR_KEY_WINDOW | AR_KEY_REMAPPED | AR_KEY_WATCHED;
    const uint64_t tag =
        record->key && !(record->flags & unusual) ? ar_key_tag(record->key, record->pd_id) : 0;

    ar_store_release(&record->local_tags[false], tag);
    ar_store_release(&record->local_tags[true], record->flags & IBV_ACCESS_LOCAL_WRITE ? tag : 0);
}

void ar_key_write(struct ar_device *device, const struct ar_mkey *mkey)
{
    struct ar_key_record *record = step_version(device, mkey->key);

    ar_store_release(&record->pd_id, mkey->pd_id);
    ar_store_release(&record->flags, mkey->flags);
    ar_store_release(&record->iova, mkey->iova);
    ar_store_release(&record->length, mkey->length);
    ar_store_release(&record->va, mkey->va);
    ar_store_release(&record->qpn, mkey->qpn);
    ar_store_release(&record->key, mkey->key);
    update_local_tags(record);
    step_version(device, mkey->key);
}

void ar_key_write_window(struct ar_device *device, const struct ar_mkey *mkey, uint32_t region_key)
{
    ar_store_release(
        &device->key_view.records[ar_key_slot(&device->key_view, mkey->key)].region_key,
        region_key);
    ar_key_write(device, mkey);
}

void ar_key_close(struct ar_device *device, uint32_t key)
{
    struct ar_key_record *record = step_version(device, key);

    ar_store_release(&record->key, 0);
    update_local_tags(record);
    step_version(device, key);
}

void ar_key_change_flags(struct ar_device *device, uint32_t key, uint32_t clear, uint32_t set)
{
    struct ar_key_record *record = step_version(device, key);

    ar_store_release(&record->flags, (ar_load_relaxed(&record->flags) & ~clear) | set);
    update_local_tags(record);
    step_version(device, key);
}

bool ar_key_read_own(const struct ar_device *device, uint32_t key, struct ar_mkey *mkey)
{
    if (ar_likely(ar_key_read(&device->key_view, key, mkey)))
        return true;
    /* It may only have been in the middle of a change. */
    ar_keys_lock();
    const bool valid = ar_key_read(&device->key_view, key, mkey);
    ar_keys_unlock();
    return valid;
}

bool ar_keys_overlap(struct ar_device *device, uint32_t key, uintptr_t va, size_t length)
{
    for (uint32_t slot = 0; slot < device->keys.used; slot++) {
        struct ar_mkey other;

        if ((!key || slot != ar_key_slot(&device->key_view, key)) &&
            ar_key_read(&device->key_view, device->key_view.records[slot].key, &other) &&
            !(other.flags & AR_KEY_NULL) && other.va < va + length &&
            (va < other.va || va - other.va < other.length))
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

static void explain_unknown(const struct ar_device *device, uint32_t qpn, const char *role,
                            uint32_t key)
{
    struct ar_mkey mkey;

    ar_host_for_each_device(device->config.host, other) {
        if (other != device && other->started && ar_key_read_own(other, key, &mkey)) {
            ar_explain("QP %#x: %s %#x is a key of %s, but the QP is on %s", qpn, role, key,
                       other->ibv.name, device->ibv.name);
            return;
        }
    }
    ar_explain("QP %#x: %s %#x is not a valid key of this process", qpn, role, key);
}

void ar_key_explain(const struct ar_device *device, uint32_t qpn, const char *role, uint32_t key,
                    uint32_t pd_id, uint32_t access, uint64_t address, uint64_t length)
{
    struct ar_mkey mkey;

    if (!ar_key_read_own(device, key, &mkey))
        explain_unknown(device, qpn, role, key);
    else if (mkey.pd_id != pd_id)
        ar_explain("QP %#x: %s %#x belongs to PD %u, but the queue to PD %u", qpn, role, key,
                   mkey.pd_id, pd_id);
    else if ((mkey.flags & access) != access)
        ar_explain("QP %#x: %s %#x lacks %s", qpn, role, key, access_name(access & ~mkey.flags));
    else if (!ar_range_within(address, length, mkey.iova, mkey.length))
        ar_explain("QP %#x: %" PRIu64 " bytes at %#" PRIx64 " are outside %s %#x, which covers "
                   "%" PRIu64 " bytes at %#" PRIx64,
                   qpn, length, address, role, key, mkey.length, mkey.iova);
    else if (mkey.qpn && mkey.qpn != qpn)
        ar_explain("QP %#x: %s %#x is a window bound to QP %#x", qpn, role, key, mkey.qpn);
    else if (mkey.flags & IBV_ACCESS_ON_DEMAND)
        ar_explain("QP %#x: %" PRIu64 " bytes at %#" PRIx64 " of on-demand %s %#x are not mapped",
                   qpn, length, address, role, key);
    else if ((mkey.flags & AR_KEY_WINDOW) && role[0] == 'l')
        ar_explain("QP %#x: key %#x is a window, which cannot serve as an lkey", qpn, key);
    else
        ar_explain("QP %#x: a page of the %" PRIu64 " bytes at %#" PRIx64
                   " (%s %#x) " AR_UNREACHABLE,
                   qpn, length, address, role, key);
}
