#include "pages.h"

#include <sys/shm.h>
#include <sys/sysmacros.h>

#include "harness.h"

#define FOREIGN 0xa5

uint8_t *lonely_address(size_t size)
{
    const size_t gap = 8192 * MIB;
    static uint8_t *next;

    /* The kernel fills a gap from one of its ends. */
    if (!next) {
        uint8_t *start = mmap(NULL, gap, PROT_NONE, PRIVATE_PAGES | MAP_NORESERVE, -1, 0);

        CHECK(start != MAP_FAILED);
        CHECK_OK(munmap(start, gap));
        next = (uint8_t *)ar_align_up((uintptr_t)start + gap / 2, 2 * MIB);
    }
    uint8_t *place = next;
    next += ar_align_up(size, 2 * MIB) + 2 * MIB;
    return place;
}

uint8_t *map_lonely_pages(size_t size)
{
    uint8_t *place = lonely_address(size);

    CHECK(mmap(place, size, READ_WRITE, PRIVATE_PAGES, -1, 0) == place);
    return place;
}

void paint_foreign(uint8_t *bytes, size_t size)
{
    memset(bytes, FOREIGN, size);
}

bool is_all_foreign(const uint8_t *bytes, size_t size)
{
    return bytes[0] == FOREIGN && memcmp(bytes, bytes + 1, size - 1) == 0;
}

bool has_foreign_word(const uint8_t *bytes, size_t size)
{
    uint8_t word[8];

    paint_foreign(word, sizeof(word));
    return memmem(bytes, size, word, sizeof(word));
}

void map_foreign(uint8_t *place, size_t size, int flag)
{
    CHECK(mmap(place, size, READ_WRITE, PRIVATE_PAGES | flag, -1, 0) == place);
    paint_foreign(place, size);
}

int new_memory_file(size_t size)
{
    const int fd = memfd_create("verbs-test", MFD_CLOEXEC);

    CHECK(fd >= 0);
    CHECK_OK(ftruncate(fd, (off_t)size));
    return fd;
}

size_t huge_page_size(void)
{
    if (access("/proc/sys/vm/nr_hugepages", F_OK))
        skip("this kernel has no huge pages");
    return proc_field("/proc/meminfo", "Hugepagesize:", 10) * KIB;
}

static uint8_t *attach_segment(size_t size, uint8_t *place, uint8_t **view)
{
    const int id = shmget(IPC_PRIVATE, size, 0600);

    if (id < 0)
        skip("no SysV segment can be had");
    uint8_t *bytes = shmat(id, place, place ? SHM_REMAP : 0);
    CHECK_OK(shmctl(id, IPC_RMID, NULL));
    CHECK(bytes != MAP_FAILED);
    if (view)
        CHECK((*view = shmat(id, NULL, 0)) != MAP_FAILED);
    return bytes;
}

static int new_unlinked_file(size_t size)
{
    char name[64];

    snprintf(name, sizeof(name), "/verbs-test-%d-%ju", gettid(), (uintmax_t)ar_now_ns());
    const int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        skip("there is no /dev/shm to write to");
    CHECK_OK(shm_unlink(name));
    CHECK_OK(ftruncate(fd, (off_t)size));
    return fd;
}

uint8_t *map_shared(enum sharing kind, size_t size, uint8_t *place, uint8_t **view)
{
    int flags = MAP_SHARED | (place ? MAP_FIXED : 0);
    int fd = -1;

    if (kind == SHARED_SYSV)
        return attach_segment(size, place, view);
    if (kind == SHARED_CLOSED_MEMFD)
        fd = new_memory_file(size);
    else if (kind == SHARED_UNLINKED_FILE)
        fd = new_unlinked_file(size);
    else
        flags |= MAP_ANONYMOUS | (kind == SHARED_HUGE ? MAP_HUGETLB : 0);

    uint8_t *bytes = mmap(place, size, READ_WRITE, flags, fd, 0);
    if (bytes == MAP_FAILED && kind == SHARED_HUGE)
        skip("no huge pages can be had");
    CHECK(bytes != MAP_FAILED);
    if (view) {
        *view = fd < 0 ? mremap(bytes, 0, size, MREMAP_MAYMOVE)
                       : mmap(NULL, size, READ_WRITE, MAP_SHARED, fd, 0);
        CHECK(*view != MAP_FAILED);
    }
    if (fd >= 0)
        close(fd);
    return bytes;
}

static FILE *open_maps(pid_t process)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/maps", process);
    FILE *maps = fopen(path, "re");
    CHECK(maps);
    return maps;
}

static bool next_mapping(FILE *maps, struct mapping *mapping)
{
    char line[4400];
    char *rest = line;

    if (!fgets(line, sizeof(line), maps))
        return false;
    *mapping = (struct mapping){.start = strtoull(rest, &rest, 16)};
    mapping->end = strtoull(rest + 1, &rest, 16);
    memcpy(mapping->rights, rest + 1, 4);
    strtoull(rest + 5, &rest, 16); /* the offset */

    const unsigned long major_number = strtoul(rest, &rest, 16);
    mapping->device = makedev(major_number, strtoul(rest + 1, &rest, 16));
    mapping->inode = strtoull(rest, &rest, 10);
    rest += strspn(rest, " ");
    memcpy(mapping->name, rest, ar_min(strcspn(rest, "\n"), sizeof(mapping->name) - 1));
    return true;
}

struct mapping mapping_at(const void *address)
{
    FILE *maps = open_maps(getpid());
    struct mapping mapping;

    do
        CHECK(next_mapping(maps, &mapping));
    while (mapping.end <= (uintptr_t)address);
    fclose(maps);
    CHECK(mapping.start <= (uintptr_t)address);
    return mapping;
}

bool maps_same_file(pid_t process, const struct mapping *mapping)
{
    FILE *maps = open_maps(process);
    struct mapping other;
    bool found = false;

    /* The name tells a SysV segment from a memfd with the same number. */
    while (!found && next_mapping(maps, &other)) {
        found = other.device == mapping->device && other.inode == mapping->inode &&
                strcmp(other.name, mapping->name) == 0;
    }
    fclose(maps);
    return found;
}
