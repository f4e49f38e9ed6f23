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

void *ar_map_shared(void *address, size_t size, bool writable, int flags, int fd, uint64_t offset)
{
    ar_mapping_for_device = true;
    void *memory = mmap(address, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | flags,
                        fd, (off_t)offset);
    ar_mapping_for_device = false;
    if (memory == MAP_FAILED)
        return NULL;
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTFORK);
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTDUMP);
    return memory;
}

void *ar_memfd_map(int fd, size_t size, bool writable)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
        (uint64_t)status.st_size < size) {
        errno = EPROTO;
        return NULL;
    }
    return ar_map_shared(NULL, size, writable, 0, fd, 0);
}
