#include "link/local/ring_area.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/memfd.h"
#include "base/sys.h"

static size_t slot_bytes(void)
{
    return ar_align_up(sizeof(struct ar_ring_pair_memory), ar_page_size());
}

struct ar_ring_area *ar_ring_area_map(int fd, uint32_t slots)
{
    struct ar_ring_area *area = malloc(sizeof(*area));
    char *memory = area ? ar_memfd_map(fd, slots * slot_bytes(), true) : NULL;

    if (!memory) {
        free(area);
        return NULL;
    }
    *area = (struct ar_ring_area){.memory = memory, .slots = slots, .references = 1};
    return area;
}

struct ar_ring_area *ar_ring_area_create(const struct ar_peer *peer, uint32_t slots, int *fd)
{
    *fd = ar_peer_create_memfd(peer, "anyrdma-ring-pair", slots * slot_bytes());
    return *fd < 0 ? NULL : ar_ring_area_map(*fd, slots);
}

void ar_ring_area_release(struct ar_ring_area *area)
{
    if (!area || --area->references)
        return;
    munmap(area->memory, area->slots * slot_bytes());
    free(area);
}

struct ar_ring_pair_memory *ar_ring_area_slot(const struct ar_ring_area *area, uint32_t slot)
{
    return (void *)(area->memory + slot * slot_bytes());
}

void ar_ring_area_leave(const struct ar_ring_area *area, struct ar_ring_pair_memory *memory)
{
    if (area->slots > 1 && atomic_exchange(&memory->was_left, true))
        ar_sys_madvise((uintptr_t)memory, slot_bytes(), MADV_REMOVE);
}
