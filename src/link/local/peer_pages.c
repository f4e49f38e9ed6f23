#include "link/local/peer_pages.h"

#include <limits.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "base/descriptors.h"
#include "base/maps.h"
#include "base/memfd.h"
#include "base/sys.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
};

/* Address space for all pieces, aligned like the owner's, since huge pages fit nowhere else. */
static bool reserve(struct ar_peer_pages *pages, size_t granule)
{
    struct ar_pages *wanted = &pages->wanted;
    const size_t alignment =
        wanted->length < HUGE_PAGE_BYTES ? granule : ar_max(granule, HUGE_PAGE_BYTES);
    const uint64_t first = ar_align_down(wanted->va, alignment);
    const size_t bytes = ar_align_up(wanted->va + wanted->length, alignment) - first + alignment;
    char *area = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (area == MAP_FAILED)
        return false;
    ar_sys_madvise((uintptr_t)area, bytes, MADV_DONTFORK);
    pages->area = area;
    pages->area_bytes = bytes;
    wanted->local = (char *)ar_align_up((uintptr_t)area, alignment) + (wanted->va - first);
    return true;
}

static bool is_record_lock(char *line, void *found)
{
    *(bool *)found = strncmp(line, "lock:", 5) == 0 && strstr(line, " POSIX ");
    return !*(bool *)found;
}

static bool holds_record_lock(int fd, const void *argument)
{
    const struct stat *file = argument;
    bool found = false;

    if (ar_descriptor_is_file(fd, file->st_dev, file->st_ino))
        ar_descriptor_walk_info(fd, is_record_lock, &found);
    return found;
}

static bool map_file(struct ar_peer_pages *pages, const struct ar_piece *piece, int granted,
                     bool populates)
{
    const size_t granule = ar_descriptor_page_size(granted);
    struct stat status;

    if (fstat(granted, &status) || !granule || !S_ISREG(status.st_mode) ||
        status.st_ino != piece->inode)
        return false;
    if (!ar_range_within(piece->offset, piece->length, 0,
                         ar_align_up((uint64_t)status.st_size, granule)) ||
        (!pages->area && !reserve(pages, granule)))
        return false;

    const size_t lead = piece->offset % granule;
    const size_t bytes = ar_align_up(lead + piece->length, granule);
    char *place = pages->wanted.local + pages->mapped - lead;
    if (!ar_range_within((uintptr_t)place, bytes, (uintptr_t)pages->area, pages->area_bytes) ||
        (uintptr_t)place % granule)
        return false;

    /* Closing a descriptor of our own would drop this program's record locks on the file. */
    const int borrowed =
        fcntl(granted, F_GETFL) & O_PATH ? ar_descriptor_find(holds_record_lock, &status) : granted;
    const int fd = borrowed >= 0
                       ? borrowed
                       : ar_descriptor_reopen(granted, pages->writable ? O_RDWR : O_RDONLY);
    const bool mapped =
        fd >= 0 && ar_map_shared(place, bytes, pages->writable,
                                 MAP_FIXED | MAP_NORESERVE | (populates ? MAP_POPULATE : 0), fd,
                                 piece->offset - lead);
    if (borrowed < 0)
        ar_sys_close(fd);
    /* Another thread of the program may have given the number to another file meanwhile. */
    return mapped &&
           (borrowed < 0 || ar_descriptor_is_file(borrowed, status.st_dev, status.st_ino));
}

/* With an old size of 0, mremap maps the same pages once more. It refuses huge pages. */
static bool copy_into_place(struct ar_peer_pages *pages, char *start, size_t length)
{
    return (pages->area || reserve(pages, ar_page_size())) &&
           syscall(SYS_mremap, start, 0L, length, MREMAP_MAYMOVE | MREMAP_FIXED,
                   pages->wanted.local + pages->mapped) != -1;
}

static bool measure_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct ar_pages *segment = argument;

    if (mapping->start == (uintptr_t)segment->local)
        segment->length = mapping->end - mapping->start;
    return mapping->end <= (uintptr_t)segment->local;
}

/* Linux lets a segment be attached even after its removal, while anybody has it attached. */
static bool attach_segment(struct ar_peer_pages *pages, const struct ar_piece *piece)
{
    if (piece->ipc_namespace != ar_ipc_namespace() || piece->inode > INT_MAX)
        return false;
    struct ar_pages segment = {shmat((int)piece->inode, NULL, pages->writable ? 0 : SHM_RDONLY), 0,
                               0};
    if (segment.local == MAP_FAILED)
        return false;
    /* IPC_STAT would not round the size up to huge pages. */
    ar_maps_walk(measure_mapping, &segment);
    ar_sys_madvise((uintptr_t)segment.local, segment.length, MADV_DONTFORK);
    const bool fits = ar_range_within(piece->offset, piece->length, 0, segment.length);
    if (!fits || piece->length < pages->wanted.length) {
        const bool copied =
            fits && copy_into_place(pages, segment.local + piece->offset, piece->length);

        munmap(segment.local, segment.length);
        return copied;
    }
    pages->area = segment.local;
    pages->area_bytes = segment.length;
    pages->wanted.local = segment.local + piece->offset;
    return true;
}

bool ar_peer_pages_add(struct ar_peer_pages *pages, const struct ar_piece *piece, int fd,
                       bool populates)
{
    if (piece->va != pages->wanted.va + pages->mapped || !piece->length ||
        piece->length > pages->wanted.length - pages->mapped ||
        (piece->length | piece->offset) % ar_page_size() ||
        !(piece->ipc_namespace ? attach_segment(pages, piece)
                               : map_file(pages, piece, fd, populates)))
        return false;
    pages->mapped += piece->length;
    return true;
}

void ar_peer_pages_unmap(struct ar_peer_pages *pages)
{
    if (pages->area)
        munmap(pages->area, pages->area_bytes);
    *pages = (struct ar_peer_pages){0};
}
