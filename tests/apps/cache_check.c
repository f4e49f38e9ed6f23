/* A registration cache and the device watch the same calls, and each must see them all. */
#include "cache_check.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "harness/check.h"
#include "host/late_write.h"

#define SIZE ((size_t)1 << 20)

static void *map(void *place, int flags)
{
    void *pages = mmap(place, SIZE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

    CHECK(pages != MAP_FAILED && (!place || pages == place));
    return pages;
}

static void unmap(void *pages)
{
    CHECK(!munmap(pages, SIZE));
}

static void move(void *pages)
{
    /* UCX cannot pass MREMAP_FIXED on. So the pages must grow, with something in their way. */
    (void)!mmap((char *)pages + SIZE, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    const void *place = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE);
    CHECK(place != MAP_FAILED && place != pages);
}

static void cover(void *pages)
{
    map(pages, MAP_PRIVATE | MAP_FIXED);
}

static void detach(void *pages)
{
    CHECK(!shmdt(pages));
}

static void *attach(void)
{
    const int id = shmget(IPC_PRIVATE, SIZE, 0600);
    void *pages = shmat(id, NULL, 0);

    CHECK(!shmctl(id, IPC_RMID, NULL) && pages != MAP_FAILED);
    return pages;
}

static void report(const char *name, void *pages, void (*take_away)(void *))
{
    const uint64_t key = cached_key(pages, SIZE);

    /* Without this, a library that caches nothing would pass. */
    CHECK(cached_key(pages, SIZE) == key);
    take_away(pages);
    if (take_away != cover)
        map(pages, MAP_PRIVATE);
    printf("%s: %s\n", name, cached_key(pages, SIZE) == key ? "missed" : "seen");
}

int main(void)
{
    open_cache();
    report("munmap", map(NULL, MAP_PRIVATE), unmap);
    report("munmap of shared memory", map(NULL, MAP_SHARED), unmap);
    report("mremap", map(NULL, MAP_PRIVATE), move);
    report("mmap", map(NULL, MAP_PRIVATE), cover);
    report("shmdt", attach(), detach);
    write_to_replaced_memory();
    write_to_protected_memory();
    puts("the device: seen");
    return 0;
}
