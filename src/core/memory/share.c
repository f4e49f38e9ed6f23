#include "core/memory/share.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/descriptors.h"
#include "base/maps.h"
#include "base/sys.h"
#include "core/memory/adopt.h"

enum {
    MAX_PIECES = 1024, /* each becomes a mapping of the peer's */
};

struct search {
    struct ar_piece *piece;
    uintptr_t next;
    uintptr_t end;
    uint32_t count;
    char name[PATH_MAX];
};

static bool visit_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct search *search = argument;
    struct ar_piece *piece = search->piece;

    /* Pages adopted for another region become private again whenever that one ends. */
    if (mapping->start > search->next || !mapping->shared ||
        strstr(mapping->name, AR_ADOPTED_NAME) || search->count == MAX_PIECES)
        return false;
    search->next = ar_min(mapping->end, search->end);
    if (search->count++ == 0) {
        piece->length = search->next - piece->va;
        piece->offset = mapping->offset + (piece->va - mapping->start);
        piece->inode = mapping->inode;
        snprintf(search->name, sizeof(search->name), "%s", mapping->name);
    }
    return search->next < search->end;
}

static bool is_the_file(int fd, const void *argument)
{
    const struct search *search = argument;
    struct stat status;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode) || status.st_ino != search->piece->inode)
        return false;
    /* Inodes repeat across file systems, and overlays hide the device number: compare names. */
    return ar_descriptor_has_name(fd, search->name);
}

/* Many regions tend to lie in one file, so its descriptor is tried before all are searched. */
static int find_descriptor(const struct search *search)
{
    static _Atomic int last_found = -1;
    int fd = last_found;

    if (!is_the_file(fd, search))
        last_found = fd = ar_descriptor_find(is_the_file, search);
    return fd;
}

/* A deleted file is found among the descriptors: the program's, or one the mmap hook kept. */
static int open_file(const struct search *search)
{
    int fd = ar_sys_open(search->name, O_PATH);

    if (fd < 0 || !is_the_file(fd, search)) {
        ar_sys_close(fd);
        fd = ar_descriptor_reopen(find_descriptor(search), O_PATH);
    }
    if (fd < 0 || is_the_file(fd, search))
        return fd;
    ar_sys_close(fd);
    return -1;
}

uint64_t ar_ipc_namespace(void)
{
    struct stat status;

    return stat("/proc/thread-self/ns/ipc", &status) ? 0 : status.st_ino;
}

static bool find_adopted(struct ar_device *device, const struct ar_mkey *region,
                         struct ar_piece *piece, uintptr_t end, int *fd)
{
    struct stat status;

    *fd = ar_adopt_open(device, region->key);
    piece->va = ar_align_up(region->va, ar_page_size());
    piece->length = end - piece->va;
    if (*fd >= 0 && fstat(*fd, &status) == 0)
        piece->inode = status.st_ino;
    return *fd >= 0;
}

bool ar_share_find(struct ar_device *device, const struct ar_mkey *region, uint64_t va,
                   struct ar_piece *piece, int *fd)
{
    struct search search = {.piece = piece,
                            .next = va,
                            .end = ar_align_down(region->va + region->length, ar_page_size())};

    *piece = (struct ar_piece){.va = va};
    *fd = -1;
    if (region->flags & AR_KEY_ADOPTED)
        return find_adopted(device, region, piece, search.end, fd);
    if (va % ar_page_size() || va < region->va || va >= search.end)
        return false;
    ar_maps_walk_from(va, visit_mapping, &search);
    if (search.next < search.end)
        return false;
    if (ar_is_segment_name(search.name)) {
        piece->ipc_namespace = ar_ipc_namespace();
        return piece->ipc_namespace != 0;
    }
    *fd = open_file(&search);
    return *fd >= 0;
}
