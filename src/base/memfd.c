#include "base/memfd.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/sys.h"

int ar_memfd_create(const char *name, uint64_t size)
{
    struct rlimit limit;

    /* Growing a file past this limit would raise SIGXFSZ in the host program. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
        errno = EFBIG;
        return -1;
    }
    const int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)) {
        ar_sys_close(fd);
        return -1;
    }
    return fd;
}

AR_THREAD_LOCAL volatile bool ar_mapping_for_device;

static void *map(void *address, size_t size, int protection, int flags, int fd, uint64_t offset)
{
    ar_mapping_for_device = true;
    void *memory = mmap(address, size, protection, flags, fd, (off_t)offset);
    ar_mapping_for_device = false;
    /* Only the limit on locked memory gives EAGAIN, which callers take for a full socket. */
    if (memory == MAP_FAILED && errno == EAGAIN)
        errno = ENOMEM;
    return memory == MAP_FAILED ? NULL : memory;
}

void *ar_map_shared(void *address, size_t size, bool writable, int flags, int fd, uint64_t offset)
{
    const int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    /* After mlockall(MCL_FUTURE), the kernel fills every new mapping that can be accessed. */
    void *memory = map(address, size, flags & MAP_POPULATE ? protection : PROT_NONE,
                       MAP_SHARED | flags, fd, offset);

    if (!memory)
        return NULL;
    syscall(SYS_munlock, memory, size);
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTFORK);
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTDUMP);
    if (syscall(SYS_mprotect, memory, size, (long)protection) == 0)
        return memory;

    const int error = errno;
    if (!(flags & MAP_FIXED))
        munmap(memory, size);
    errno = error;
    return NULL;
}

bool ar_memfd_holds(int fd, uint64_t size)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    if (seals >= 0 && seals & F_SEAL_SHRINK && !fstat(fd, &status) &&
        (uint64_t)status.st_size >= size)
        return true;
    errno = EPROTO;
    return false;
}

void *ar_memfd_map(int fd, size_t size, bool writable)
{
    return ar_memfd_holds(fd, size) ? ar_map_shared(NULL, size, writable, 0, fd, 0) : NULL;
}

static void *reserve(size_t size)
{
    return map(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *ar_map_more(void *mapping, size_t old_size, size_t size)
{
    /* The hook of mmap must see the place, in case it was registered memory. */
    void *place = reserve(size);

    if (place && syscall(SYS_mremap, mapping, old_size, size, (long)(MREMAP_MAYMOVE | MREMAP_FIXED),
                         place) == -1) {
        const int error = errno;

        munmap(place, size);
        errno = error;
        return NULL;
    }
    return place;
}

bool ar_has_address_space(size_t size)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return true;

    void *place = reserve(size);
    return place && munmap(place, size) == 0;
}
