#include "core/memory/backing.h"

#include <stdlib.h>

#include "base/fault.h"
#include "base/guard.h"
#include "base/maps.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/memory/adopt.h"
#include "core/memory/region.h"

enum {
    /* Each pin takes from the kernel's limit on mappings, which the program needs too. */
    MAX_PINS = 1024,
};

static struct ar_region_index *const all = &ar_process.region_index;

struct change {
    uintptr_t start;
    uintptr_t end;
    uint64_t serial;
    struct ar_interval *first; /* that overlaps it */
    bool has_shared;
    bool changed;
};

/*
 * Every mmap of the program takes this lock, so its holder blocks signals: a garbage collector may
 * suspend threads with one, and then map memory. The key lock nests inside it.
 */
static void lock_index(void)
{
    const uint64_t signals = AR_ASYNC_SIGNALS;
    uint64_t before;

    ar_sys_sigmask(SIG_BLOCK, &signals, &before);
    pthread_mutex_lock(&all->lock);
    all->saved_sigmask = before;
    for (size_t i = 0; i < AR_NEW_REGIONS; i++) {
        struct ar_backing *backing =
            all->new_regions[i] ? atomic_exchange(&all->new_regions[i], NULL) : NULL;

        if (backing)
            ar_intervals_insert(&all->regions, &backing->pages);
    }
}

static bool replace_new_region(struct ar_backing *from, struct ar_backing *to)
{
    for (size_t i = 0; i < AR_NEW_REGIONS; i++) {
        struct ar_backing *seen = from;

        if (all->new_regions[i] == from &&
            atomic_compare_exchange_strong(&all->new_regions[i], &seen, to))
            return true;
    }
    return false;
}

static void unlock_index(void)
{
    const uint64_t before = all->saved_sigmask;

    pthread_mutex_unlock(&all->lock);
    ar_sys_sigmask(SIG_SETMASK, &before, NULL);
}

static struct ar_backing *to_backing(struct ar_interval *pages)
{
    return ar_container_of(pages, struct ar_backing, pages);
}

static size_t bytes_of(const struct ar_backing *backing)
{
    return backing->pages.end - backing->pages.start;
}

static uint64_t *lost_bits(struct ar_backing *backing)
{
    return backing->lost ? backing->lost : &backing->lost_inline;
}

int ar_backing_prepare(struct ar_backing *backing, uintptr_t va, uint64_t length)
{
    *backing = (struct ar_backing){.pages = {.start = ar_align_down(va, ar_page_size()),
                                             .end = ar_align_up(va + length, ar_page_size())}};
    const size_t words = (bytes_of(backing) / ar_page_size() + 63) / 64;

    if (words > 1 && !(backing->lost = calloc(words, sizeof(*backing->lost))))
        return ar_refuse_for(ENOMEM, "cannot register memory");
    return 0;
}

void ar_backing_watch(struct ar_backing *backing, const struct ar_backing *prepared,
                      struct ar_device *device, uint32_t key)
{
    if (!all->owner)
        all->owner = getpid();
    *backing = *prepared;
    backing->device = device;
    backing->key = key;
    backing->serial = ++all->last_serial;
    all->count++;
    if (replace_new_region(NULL, backing))
        return;
    lock_index();
    ar_intervals_insert(&all->regions, &backing->pages);
    unlock_index();
}

static void forget_pin(struct ar_backing *backing)
{
    ar_intervals_remove(&all->pins, &backing->pin);
    backing->pin = (struct ar_interval){0};
    all->pin_count--;
}

void ar_backing_release(struct ar_backing *backing)
{
    if (backing->serial && !replace_new_region(backing, NULL)) {
        lock_index();
        ar_intervals_remove(&all->regions, &backing->pages);
        all->remapped_count -= backing->remapped;
        if (backing->pin.start) {
            syscall(SYS_munmap, backing->pin.start, bytes_of(backing));
            forget_pin(backing);
        }
        unlock_index();
    }
    all->count -= backing->serial != 0;
    free(backing->lost);
    *backing = (struct ar_backing){0};
}

/* Whether any page in [start, end) has the state `lost`. With `marks`, all become lost. */
static bool scan_pages(struct ar_backing *backing, uintptr_t start, uintptr_t end, bool lost,
                       bool marks)
{
    const size_t page = ar_page_size();
    const size_t last = (ar_min(end, backing->pages.end) - backing->pages.start + page - 1) / page;
    bool found = false;

    for (size_t at = (ar_max(start, backing->pages.start) - backing->pages.start) / page, count;
         at < last; at += count) {
        uint64_t *word = &lost_bits(backing)[at / 64];

        count = ar_min(last - at, 64 - at % 64);
        const uint64_t mask = UINT64_MAX >> (64 - count) << at % 64;
        found |= ((lost ? *word : ~*word) & mask) != 0;
        if (marks)
            *word |= mask;
    }
    return found;
}

uint64_t ar_backing_locate(struct ar_device *device, uint32_t key, uint64_t va, uint64_t length)
{
    ar_keys_lock();
    struct ar_mr *mr = ar_region_of_key(device, key);
    struct ar_backing *backing = mr ? &mr->backing : NULL;

    /* A window can have been bound elsewhere since its record was read. */
    if (!backing || (backing->remapped &&
                     (!ar_range_within(va, length, backing->pages.start, bytes_of(backing)) ||
                      scan_pages(backing, va, va + length, true, false))))
        va = 0;
    else if (backing->pin.start)
        va = backing->pin.start + (va - backing->pages.start);
    ar_keys_unlock();
    return va;
}

static void mark_remapped(struct ar_backing *backing, struct change *change)
{
    change->changed = true;
    if (backing->remapped)
        return;
    backing->remapped = true;
    all->remapped_count++;
    ar_key_change_flags(backing->device, backing->key, AR_KEY_ADOPTED, AR_KEY_REMAPPED);
}

static bool take_first(struct ar_interval *node, void *found)
{
    *(struct ar_interval **)found = node;
    return false;
}

/* False if the range touches nothing in `tree`. Otherwise it takes both locks. */
static bool begin_change(struct change *change, struct ar_interval **tree, uintptr_t start,
                         size_t length)
{
    *change = (struct change){.start = start, .end = ar_align_up(start + length, ar_page_size())};
    if (!all->count || change->end <= start || ar_keys_held || all->owner != getpid())
        return false;
    lock_index();
    if (ar_intervals_visit(*tree, start, change->end, take_first, &change->first)) {
        unlock_index();
        return false;
    }
    ar_keys_lock();
    return true;
}

/* Unlocks, and waits for the copies that found their addresses before the change. */
static void end_change(const struct change *change)
{
    const bool drains = change->changed || all->draining;

    all->draining += drains;
    all->changes += drains;
    ar_keys_unlock();
    unlock_index();
    if (!drains)
        return;
    ar_guard_synchronize_anywhere();
    /* A peer's mapping shows the old pages whatever we do, but its system calls go by address. */
    ar_for_each_device(device)
        if (device->peer_access)
            device->peer_access->revoke_system_calls(device);
    all->draining--;
}

static bool is_pinnable(const struct ar_mapping *mapping)
{
    return mapping->shared && !strstr(mapping->name, AR_ADOPTED_NAME);
}

struct duplication {
    const struct ar_backing *backing;
    char *pin;
    uintptr_t next;
};

static bool duplicate_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct duplication *work = argument;
    const struct ar_interval *pages = &work->backing->pages;

    /* With an old size of 0, mremap maps the same shared pages once more. */
    const size_t length = ar_min(mapping->end, pages->end) - work->next;
    if (mapping->start > work->next || !is_pinnable(mapping) ||
        syscall(SYS_mremap, work->next, 0L, length, MREMAP_MAYMOVE | MREMAP_FIXED,
                work->pin + (work->next - pages->start)) == -1)
        return false;
    work->next += length;
    return work->next < pages->end;
}

static bool lose_in_region(struct ar_interval *pages, void *argument)
{
    struct change *change = argument;
    struct ar_backing *backing = to_backing(pages);

    if (!backing->pin.start && backing->serial <= change->serial &&
        scan_pages(backing, change->start, change->end, false, true))
        mark_remapped(backing, change);
    return true;
}

static char *map_again(const struct ar_backing *backing, struct change *change)
{
    const size_t length = bytes_of(backing);
    struct duplication work = {
        backing, ar_sys_mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        backing->pages.start};

    if (work.pin == MAP_FAILED)
        return NULL;
    /* As for any new mapping: memory that was freed while registered may have been here. */
    struct change landing = {(uintptr_t)work.pin, (uintptr_t)work.pin + length,
                             .serial = UINT64_MAX};
    ar_intervals_visit(all->regions, landing.start, landing.end, lose_in_region, &landing);
    change->changed |= landing.changed;
    ar_maps_walk_from(work.next, duplicate_mapping, &work);
    if (work.next < backing->pages.end || backing->remapped) {
        syscall(SYS_munmap, work.pin, length);
        return NULL;
    }
    ar_sys_madvise((uintptr_t)work.pin, length, MADV_DONTFORK);
    ar_sys_madvise((uintptr_t)work.pin, length, MADV_DONTDUMP);
    return work.pin;
}

static bool is_settled(struct ar_interval *pages, void *unused)
{
    (void)unused;
    return to_backing(pages)->remapped || to_backing(pages)->is_private;
}

static bool pin_region(struct ar_interval *pages, void *argument)
{
    struct change *change = argument;
    struct ar_backing *backing = to_backing(pages);

    if (is_settled(pages, NULL) || all->pin_count == MAX_PINS)
        return true;
    const uintptr_t pin = change->has_shared ? (uintptr_t)map_again(backing, change) : 0;
    backing->is_private = !pin;
    if (pin) {
        backing->pin = (struct ar_interval){.start = pin, .end = pin + bytes_of(backing)};
        ar_intervals_insert(&all->pins, &backing->pin);
        all->pin_count++;
        mark_remapped(backing, change);
    }
    return true;
}

static bool look_for_shared(const struct ar_mapping *mapping, void *argument)
{
    struct change *change = argument;

    change->has_shared =
        mapping->start < change->end && mapping->end > change->start && is_pinnable(mapping);
    return !change->has_shared && mapping->end < change->end;
}

void ar_backing_pin(uintptr_t start, size_t length)
{
    const int saved_errno = errno;
    struct change change;

    if (!begin_change(&change, &all->regions, start, length))
        return;
    if (!ar_intervals_visit(all->regions, start, change.end, is_settled, NULL)) {
        ar_maps_walk_from(start, look_for_shared, &change);
        ar_intervals_visit(all->regions, start, change.end, pin_region, &change);
    }
    end_change(&change);
    errno = saved_errno;
}

void ar_backing_unpin(uintptr_t start, size_t length)
{
    const int saved_errno = errno;
    struct change change;

    while (all->pin_count && begin_change(&change, &all->pins, start, length)) {
        struct ar_backing *backing = ar_container_of(change.first, struct ar_backing, pin);
        const struct ar_interval pin = backing->pin;

        forget_pin(backing);
        scan_pages(backing, backing->pages.start, backing->pages.end, false, true);
        change.changed = true;
        end_change(&change);
        /* The program unmaps the rest. If we did, it could hit a new mapping made there since. */
        if (pin.start < start)
            syscall(SYS_munmap, pin.start, start - pin.start);
        if (change.end < pin.end)
            syscall(SYS_munmap, change.end, pin.end - change.end);
    }
    errno = saved_errno;
}

struct tour {
    uint64_t serial;
    void (*visit)(struct ar_backing *backing, void *argument);
    void *argument;
};

static bool visit_region(struct ar_interval *pages, void *argument)
{
    const struct tour *tour = argument;

    if (to_backing(pages)->serial <= tour->serial)
        tour->visit(to_backing(pages), tour->argument);
    return true;
}

void ar_backing_visit(uintptr_t start, size_t length, uint64_t serial,
                      void (*visit)(struct ar_backing *backing, void *argument), void *argument)
{
    const int saved_errno = errno;
    struct change change;

    if (!begin_change(&change, &all->regions, start, length))
        return;
    ar_intervals_visit(all->regions, start, change.end, visit_region,
                       &(struct tour){serial, visit, argument});
    ar_keys_unlock();
    unlock_index();
    errno = saved_errno;
}

uint64_t ar_backing_serial(void)
{
    return all->last_serial;
}

bool ar_backing_lose(uintptr_t start, size_t length, uint64_t serial)
{
    const int saved_errno = errno;
    struct change change;

    if (!begin_change(&change, &all->regions, start, length))
        return false;
    change.serial = serial;
    ar_intervals_visit(all->regions, start, change.end, lose_in_region, &change);
    end_change(&change);
    errno = saved_errno;
    return change.changed;
}
