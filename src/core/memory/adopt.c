#include "core/memory/adopt.h"

#include <linux/falloc.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/fork_copy.h"
#include "base/guard.h"
#include "base/maps.h"
#include "base/memfd.h"
#include "base/options.h"
#include "base/pinned.h"
#include "base/sys.h"
#include "core/memory/keys.h"

enum {
    REGION_BYTES = 64 << 20, /* adoption commits the pages, and costs about 1.5 ms a MiB */
};

/* Far larger than any region: realloc may grow the mapping with mremap. It is all holes. */
#define FILE_BYTES (UINT64_C(1) << 42)

/* Stands for the key of a region that is deregistered, but whose pages are still shared. */
#define ORPHAN UINT32_MAX

static struct ar_adoptions *const all = &ar_process.adoptions;

/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes none */
#define for_each_adoption(slot) \
    for (struct ar_adoption *slot = all->slots; slot < all->slots + AR_MAX_ADOPTIONS; slot++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* With no device, any device's slot will do. Key 0 finds a free one. */
static struct ar_adoption *find(const struct ar_device *device, uint32_t key)
{
    for_each_adoption(adoption)
        if (adoption->key == key && (!device || adoption->device == device))
            return adoption;
    return NULL;
}

static bool touches(const struct ar_adoption *adoption, uintptr_t va, size_t length)
{
    return adoption->key && va < adoption->va + adoption->length &&
           (adoption->va < va || adoption->va - va < length);
}

static bool is_only_program_thread(void)
{
    return ar_status_field("Threads") == 1 + ar_process.progress.running;
}

/* The adopted region's key, or 0 if it belongs to another device. */
static uint32_t key_on(const struct ar_device *device, const struct ar_adoption *adoption)
{
    return device == adoption->device ? adoption->key : 0;
}

static bool overlaps_another_region(const struct ar_adoption *adoption)
{
    bool overlaps = false;

    ar_keys_lock();
    ar_for_each_device(device)
        overlaps |=
            ar_keys_overlap(device, key_on(device, adoption), adoption->va, adoption->length);
    ar_keys_unlock();
    return overlaps;
}

/* A handler that ran between the copy and the swap could lose its writes. */
static void block_signals(sigset_t *before)
{
    sigset_t every;

    sigfillset(&every);
    ar_sys_sigmask(SIG_SETMASK, &every, before);
}

static bool transfer(long call, int fd, uintptr_t memory, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        const long moved = syscall(call, fd, memory + done, length - done, offset + done);
        if (moved <= 0)
            return false;
        done += (size_t)moved;
    }
    return true;
}

struct inspection {
    const struct ar_adoption *adoption;
    bool plain;
    bool under_valgrind;
};

static bool inspect_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct inspection *inspection = argument;
    const uintptr_t stack = (uintptr_t)__builtin_frame_address(0);

    inspection->under_valgrind |= strstr(mapping->name, "/vgpreload_") != NULL;
    if (ar_range_within(inspection->adoption->va, inspection->adoption->length, mapping->start,
                        mapping->end - mapping->start))
        inspection->plain = !mapping->shared && !mapping->inode &&
                            mapping->protection == (PROT_READ | PROT_WRITE) &&
                            strncmp(mapping->name, "[stack", 6) != 0 &&
                            !(mapping->start <= stack && stack < mapping->end);
    return true;
}

static bool is_safe_to_swap(const struct ar_adoption *adoption)
{
    struct inspection inspection = {adoption, false, false};

    ar_maps_walk(inspect_mapping, &inspection);
    return inspection.plain && !inspection.under_valgrind && !ar_has_pinned_pages() &&
           !overlaps_another_region(adoption);
}

static bool swap_in(struct ar_adoption *adoption)
{
    struct stat status;
    sigset_t signals;

    adoption->fd = ar_own_fd(ar_memfd_create(AR_ADOPTED_NAME, FILE_BYTES));
    if (adoption->fd < 0)
        return false;
    block_signals(&signals);
    const bool swapped =
        fstat(adoption->fd, &status) == 0 &&
        transfer(SYS_pwrite64, adoption->fd, adoption->va, adoption->length, 0) &&
        ar_sys_mmap((void *)adoption->va, adoption->length, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED | MAP_POPULATE, adoption->fd, 0) != MAP_FAILED;
    ar_sys_sigmask(SIG_SETMASK, &signals, NULL);
    if (!swapped) {
        ar_sys_close(adoption->fd);
        return false;
    }
    adoption->inode = status.st_ino;
    ar_sys_madvise(adoption->va, adoption->length, MADV_DONTFORK);
    return true;
}

struct search {
    uint64_t inode;
    struct ar_mapping found;
    uintptr_t from;
    bool failed; /* /proc could not be read */
};

static bool find_shared_piece(const struct ar_mapping *mapping, void *argument)
{
    struct search *search = argument;

    if (mapping->start < search->from || !mapping->shared || mapping->inode != search->inode ||
        !strstr(mapping->name, AR_ADOPTED_NAME))
        return true;
    search->found = *mapping;
    return false;
}

static bool next_piece(struct search *search)
{
    search->from = search->found.end;
    search->failed = !ar_maps_walk_from(search->from, find_shared_piece, search);
    return search->found.end > search->from;
}

/* MAP_POPULATE reports no failure. Kernels before 5.14 cannot say, and refuse the question. */
static bool copy_on_write(const struct ar_mapping *piece, int fd)
{
    const size_t length = piece->end - piece->start;

    return ar_sys_mmap((void *)piece->start, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, fd, piece->offset) != MAP_FAILED &&
           (ar_sys_madvise(piece->start, length, MADV_POPULATE_WRITE) == 0 || errno == EINVAL);
}

/*
 * With no other thread running, this restores anonymous memory. Otherwise it maps the file
 * privately, which shows the right bytes at every instant, and populates that to copy them. False
 * if the piece still needs the file's bytes.
 */
static bool make_private(const struct ar_mapping *piece, int fd, bool alone)
{
    void *start = (void *)piece->start;
    const size_t length = piece->end - piece->start;
    const int writable = PROT_READ | PROT_WRITE;
    const int anonymous = MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS;
    const bool copied =
        (alone && ar_sys_mmap(start, length, writable, anonymous, -1, 0) != MAP_FAILED &&
         transfer(SYS_pread64, fd, piece->start, length, piece->offset)) ||
        copy_on_write(piece, fd);

    if (piece->protection != writable)
        syscall(SYS_mprotect, start, length, piece->protection);
    return copied;
}

/* The program may have freed or moved the memory, so look for mappings of the file. */
static bool make_all_private(const struct ar_adoption *adoption, bool alone)
{
    struct search search = {.inode = adoption->inode};
    bool copied = true;

    while (next_piece(&search))
        copied &= make_private(&search.found, adoption->fd, alone);
    return copied && !search.failed;
}

static void swap_out(struct ar_adoption *adoption, bool alone)
{
    bool peer_may_write = false;
    sigset_t signals;

    ar_keys_lock();
    if (adoption->key != ORPHAN)
        ar_key_change_flags(adoption->device, adoption->key, AR_KEY_MAPPABLE | AR_KEY_ADOPTED, 0);
    ar_keys_unlock();
    ar_for_each_device(device)
        if ((device->is_swapping = device->peer_access))
            peer_may_write |= device->peer_access->before_swap(device, key_on(device, adoption));
    block_signals(&signals);
    const bool copied = make_all_private(adoption, alone);
    ar_sys_sigmask(SIG_SETMASK, &signals, NULL);
    if (copied)
        syscall(SYS_fallocate, adoption->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0L,
                FILE_BYTES);
    if (peer_may_write || !copied)
        ar_process.adoption_left_bytes = true;
    ar_for_each_device(device)
        if (device->is_swapping)
            device->peer_access->after_swap(
                device, key_on(device, adoption),
                copied && device == adoption->device ? adoption->fd : -1, adoption->va);
    ar_sys_close(adoption->fd);
    adoption->key = 0;
    all->live_count--;
}

static void undo_range(uintptr_t va, size_t length)
{
    for_each_adoption(adoption)
        if (touches(adoption, va, length))
            swap_out(adoption, false);
}

void ar_adopt_prepare_fork(void)
{
    pthread_mutex_lock(&all->lock);
    if (!all->live_count || !ar_has_pinned_pages()) {
        undo_range(0, SIZE_MAX);
        return;
    }
    for_each_adoption(adoption)
        for (struct search search = {.inode = adoption->inode};
             adoption->key && next_piece(&search);)
            ar_fork_copy_take(search.found.start, search.found.end - search.found.start,
                              search.found.protection);
}

static void undo_orphans(void)
{
    for (struct ar_adoption *orphan; (orphan = find(NULL, ORPHAN)) && !ar_has_pinned_pages();)
        swap_out(orphan, false);
}

bool ar_adopt(struct ar_device *device, uint32_t key, uintptr_t va, size_t length)
{
    struct ar_adoption adoption = {
        .key = key, .device = device, .va = ar_align_up(va, ar_page_size())};

    adoption.length = ar_align_down(va + length, ar_page_size()) - adoption.va;
    if (ar_options()->zerocopy != AR_ALWAYS || adoption.length > REGION_BYTES)
        return false;
    ar_process.has_adopted = true;
    all->owner = getpid();
    /* The pages may hold the device's own objects, if the program registers whole pages of heap. */
    ar_progress_pause();
    pthread_mutex_lock(&all->lock);
    undo_orphans();
    struct ar_adoption *slot = find(NULL, 0);
    const bool adopted = slot && is_safe_to_swap(&adoption) && swap_in(&adoption);
    if (adopted) {
        slot->fd = adoption.fd;
        slot->device = device;
        slot->inode = adoption.inode;
        slot->va = adoption.va;
        slot->length = adoption.length;
        slot->key = key;
        all->live_count++;
        ar_counter_add(device, AR_COUNT_ADOPTED_REGIONS, 1);
    }
    pthread_mutex_unlock(&all->lock);
    ar_progress_resume();
    return adopted;
}

int ar_adopt_open(struct ar_device *device, uint32_t key)
{
    pthread_mutex_lock(&all->lock);
    const struct ar_adoption *adoption = find(device, key);
    const int fd = adoption ? fcntl(adoption->fd, F_DUPFD_CLOEXEC, 0) : -1;
    pthread_mutex_unlock(&all->lock);
    return fd;
}

bool ar_adopt_undo(struct ar_device *device, uint32_t key)
{
    pthread_mutex_lock(&all->lock);
    struct ar_adoption *adoption = key == ORPHAN ? NULL : find(device, key);
    if (adoption)
        swap_out(adoption, false);
    pthread_mutex_unlock(&all->lock);
    return adoption != NULL;
}

bool ar_adopt_end(struct ar_device *device, uint32_t key)
{
    if (!all->live_count || !find(device, key))
        return false;
    const bool pinned = ar_has_pinned_pages();
    const bool alone = !pinned && is_only_program_thread();

    if (alone)
        ar_progress_pause();
    pthread_mutex_lock(&all->lock);
    struct ar_adoption *adoption = find(device, key);
    if (adoption && pinned)
        adoption->key = ORPHAN;
    else if (adoption)
        swap_out(adoption, alone);
    pthread_mutex_unlock(&all->lock);
    if (alone)
        ar_progress_resume();
    return adoption && !pinned;
}

static bool touches_any(uintptr_t va, size_t length)
{
    for_each_adoption(adoption)
        if (touches(adoption, va, length))
            return all->owner == getpid();
    return false;
}

/*
 * Never blocks on the lock: fork holds it while it waits for an allocator's lock, which the caller
 * may hold. By then fork has undone every adoption, which ends the loop.
 */
void ar_adopt_undo_range(uintptr_t va, size_t length)
{
    const int saved_errno = errno;

    for (uint32_t round = 0; all->live_count && touches_any(va, length); ar_backoff(&round)) {
        if (pthread_mutex_trylock(&all->lock) == 0) {
            undo_range(va, length);
            pthread_mutex_unlock(&all->lock);
        }
    }
    errno = saved_errno;
}

struct discarding {
    uintptr_t start;
    uintptr_t end;
    bool done_any;
};

static bool discard_piece(const struct ar_mapping *mapping, void *argument)
{
    struct discarding *range = argument;
    const uintptr_t start = ar_max(mapping->start, range->start);
    const uintptr_t end = ar_min(mapping->end, range->end);

    if (start < end && !mapping->shared && strstr(mapping->name, AR_ADOPTED_NAME))
        range->done_any |=
            ar_sys_mmap((void *)start, end - start, mapping->protection,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    return mapping->end < range->end;
}

bool ar_adopt_discard(uintptr_t va, size_t length)
{
    struct discarding range = {va, ar_align_up(va + length, ar_page_size()), false};
    const int error = errno;

    if (va % ar_page_size() == 0)
        ar_maps_walk_from(va, discard_piece, &range);
    errno = error;
    return range.done_any;
}
