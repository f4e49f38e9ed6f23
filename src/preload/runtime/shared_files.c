#include "preload/runtime/shared_files.h"

#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/descriptors.h"
#include "base/memfd.h"
#include "base/options.h"
#include "base/sys.h"

enum {
    MAX_MAPPINGS = 256,
    LIMIT_SHARE = 16, /* at most one in so many of the process's descriptors */
    /* Above the descriptors that programs pick, but low: growing the table takes milliseconds. */
    LOWEST_NUMBER = 48,
};

/* Mappings of one file have one descriptor. The range is read without the lock. */
struct mapping {
    _Atomic uintptr_t start;
    _Atomic uintptr_t end; /* 0 while the slot is free */
    int fd;
    dev_t device;
    ino_t inode;
};

_Atomic uint32_t ar_shared_file_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mapping mappings[MAX_MAPPINGS];
static _Atomic size_t slots_used;
static _Atomic bool started;

/* NULL unless the program started with libibverbs. Asking the loader would take its lock. */
extern void libibverbs_marker(void) __asm__("ibv_node_type_str") __attribute__((weak));

/* Reset in the child, not held across fork: an allocator may take it under its own lock. */
static void renew_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

void ar_shared_files_start(void)
{
    if (!atomic_exchange(&started, true))
        pthread_atfork(NULL, NULL, renew_lock);
}

bool ar_shared_files_wanted(void)
{
    /* Shells and other programs that only inherit the library are left as they are. */
    if (ar_mapping_for_device || !(started || libibverbs_marker))
        return false;
    ar_shared_files_start();
    return ar_options()->zerocopy != AR_OFF;
}

static bool has_room(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           ar_shared_file_count < ar_min(limit.rlim_cur / LIMIT_SHARE, MAX_MAPPINGS);
}

static size_t granule_of(int fd)
{
    return ar_descriptor_page_size(fd) ?: ar_page_size();
}

int ar_shared_file_create(size_t length, int flags)
{
    const unsigned int page_size_bits = (unsigned int)flags >> MAP_HUGE_SHIFT << MAP_HUGE_SHIFT;
    struct rlimit limit;

    if (!has_room() || getrlimit(RLIMIT_FSIZE, &limit))
        return -1;
    const int fd =
        memfd_create("anyrdma-anonymous",
                     MFD_CLOEXEC | (flags & MAP_HUGETLB ? MFD_HUGETLB | page_size_bits : 0));
    const uint64_t size = fd < 0 ? 0 : ar_align_up(length, granule_of(fd));
    /* Growing a file past the limit would raise SIGXFSZ. */
    if (size && size <= limit.rlim_cur && ftruncate(fd, (off_t)size) == 0)
        return fd;
    ar_sys_close(fd);
    return -1;
}

/* The program may have closed the descriptor, and another may have its number. */
static bool is_still_open(const struct mapping *mapping)
{
    return ar_descriptor_is_file(mapping->fd, mapping->device, mapping->inode) &&
           (fcntl(mapping->fd, F_GETFL) & O_PATH);
}

static struct mapping *find_file(dev_t device, ino_t inode)
{
    for (struct mapping *mapping = mappings; mapping < mappings + slots_used; mapping++)
        if (mapping->end && mapping->device == device && mapping->inode == inode)
            return mapping;
    return NULL;
}

static bool add(const struct mapping *file, uintptr_t start, uintptr_t end)
{
    struct mapping *place = mappings;

    while (place < mappings + slots_used && place->end)
        place++;
    if (place == mappings + MAX_MAPPINGS)
        return false;
    place->fd = file->fd;
    place->device = file->device;
    place->inode = file->inode;
    place->start = start;
    place->end = end;
    slots_used += place == mappings + slots_used;
    ar_shared_file_count++;
    return true;
}

static void keep(int fd, const struct stat *status, uintptr_t start, uintptr_t end)
{
    const struct mapping *known = find_file(status->st_dev, status->st_ino);

    if (known) {
        add(known, start, end);
        return;
    }
    const int path = ar_descriptor_reopen(fd, O_PATH);
    const struct mapping file = {.fd = fcntl(path, F_DUPFD_CLOEXEC, LOWEST_NUMBER),
                                 .device = status->st_dev,
                                 .inode = status->st_ino};
    ar_sys_close(path);
    if (file.fd >= 0 && !add(&file, start, end))
        ar_sys_close(file.fd);
}

void ar_shared_file_mapped(uintptr_t start, size_t length, int fd)
{
    const int saved_errno = errno;
    struct stat status;

    /* Only unlinked files, and those in memory (they can be sealed), which are soon unlinked. */
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (!status.st_nlink || fcntl(fd, F_GET_SEALS) >= 0)) {
        pthread_mutex_lock(&lock);
        if (has_room())
            keep(fd, &status, start, start + ar_align_up(length, granule_of(fd)));
        pthread_mutex_unlock(&lock);
    }
    errno = saved_errno;
}

static struct mapping *find_overlap(uintptr_t start, uintptr_t end)
{
    for (struct mapping *mapping = mappings; mapping < mappings + slots_used; mapping++)
        if (start < mapping->end && mapping->start < end)
            return mapping;
    return NULL;
}

static void cut_out(struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    if (mapping->start < start) {
        if (end < mapping->end)
            add(mapping, end, mapping->end);
        mapping->end = start;
    } else if (end < mapping->end) {
        mapping->start = end;
    } else {
        mapping->end = 0;
        ar_shared_file_count--;
        if (!find_file(mapping->device, mapping->inode) && is_still_open(mapping))
            ar_sys_close(mapping->fd);
    }
}

void ar_shared_files_unmapped(uintptr_t start, size_t length)
{
    const uintptr_t end = ar_align_up(start + length, ar_page_size());
    const int saved_errno = errno;

    if (end <= start || !find_overlap(start, end))
        return;
    pthread_mutex_lock(&lock);
    for (struct mapping *mapping; (mapping = find_overlap(start, end));)
        cut_out(mapping, start, end);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void ar_shared_file_copied(uintptr_t from, uintptr_t start, size_t length)
{
    if (!find_overlap(from, from + 1))
        return;
    pthread_mutex_lock(&lock);
    struct mapping *mapping = find_overlap(from, from + 1);
    const uintptr_t end = ar_align_up(start + length, ar_page_size());
    if (mapping && from == start)
        mapping->end = ar_max(mapping->end, end);
    else if (mapping)
        add(mapping, start, end);
    pthread_mutex_unlock(&lock);
}
