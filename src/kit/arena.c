#include "kit/arena.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kit/fork.h"

void ar_arena_finish(struct ar_arena *arena)
{
    if (arena->fd >= 0)
        ar_unshared_fd_close(arena->fd);
}

/* False if the memfd cannot grow. Private memory then serves: it is only slower. */
static bool extend_file(struct ar_arena *arena, size_t size)
{
    struct rlimit limit;

    /* Past the limit, ftruncate would raise SIGXFSZ. */
    if (!arena->shareable || getrlimit(RLIMIT_FSIZE, &limit) || arena->end + size > limit.rlim_cur)
        return false;
    if (arena->fd < 0) {
        arena->fd = ar_unshared_fd(memfd_create("anyrdma-kit", MFD_CLOEXEC | MFD_ALLOW_SEALING));
        if (arena->fd < 0)
            return false;
        /* Whoever else maps the file then knows that its pages cannot vanish. */
        fcntl(arena->fd, F_ADD_SEALS, F_SEAL_SHRINK);
    }
    if (ftruncate(arena->fd, (off_t)(arena->end + size)))
        return false;
    arena->end += size;
    return true;
}

/*
 * Private pages are kept from a child too: before Linux 5.12, the parent's next write would move it
 * off the page that the adapter has.
 */
static void *map(struct ar_arena *arena, size_t size)
{
    const off_t offset = (off_t)arena->end;
    const bool shared = extend_file(arena, size);

    ar_fork_hold();

    void *data = shared
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, offset)
                     : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (data != MAP_FAILED && madvise(data, size, MADV_DONTFORK)) {
        munmap(data, size);
        data = MAP_FAILED;
    }
    ar_fork_allow();
    return data;
}

static int set_up_region(struct ar_arena *arena, struct ar_region *region)
{
    region->data = map(arena, region->size);
    if (region->data == MAP_FAILED)
        return ar_fail_system(errno, "cannot map %zu bytes", region->size);
    if (arena->numa_node >= 0 &&
        ar_numa_bind(region->data, region->size, arena->numa_node, arena->numa_strict) &&
        arena->numa_strict)
        return ar_fail_system(errno, "cannot place memory on NUMA node %d", arena->numa_node);
    errno = 0;
    region->mr =
        ibv_reg_mr(arena->pd, region->data, region->size, arena->access | IBV_ACCESS_LOCAL_WRITE);
    if (!region->mr)
        return ar_fail_system(errno, "cannot register %zu bytes%s", region->size,
                              errno == ENOMEM ? " (is `ulimit -l` too low?)" : "");
    return 0;
}

int ar_arena_allocate(struct ar_arena *arena, size_t size, struct ar_region **region)
{
    struct ar_region *made = calloc(1, sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a region");
    made->size = ar_align_up(size, (uint64_t)getpagesize());

    const int status = set_up_region(arena, made);

    if (status)
        ar_region_free(made);
    else
        *region = made;
    return status;
}

void ar_region_free(struct ar_region *region)
{
    if (region->mr)
        ibv_dereg_mr(region->mr);
    if (region->data != MAP_FAILED) {
        /* The file would keep the pages. On private memory this fails, harmlessly. */
        madvise(region->data, region->size, MADV_REMOVE);
        munmap(region->data, region->size);
    }
    free(region);
}

int ar_device_numa_node(const struct ibv_device *device)
{
    char path[sizeof(device->ibdev_path) + 32];
    char text[16] = "";

    snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);

    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -1;

    const long node = read(fd, text, sizeof(text) - 1) > 0 ? strtol(text, NULL, 10) : -1;

    close(fd);
    return node >= 0 && node < AR_MAX_NUMA_NODES ? (int)node : -1;
}
