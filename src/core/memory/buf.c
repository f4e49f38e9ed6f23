#include "core/memory/buf.h"

#include <stdlib.h>

#include "base/fork_copy.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/process/process.h"

static bool stop(struct ar_interval *handle, void *unused)
{
    (void)handle;
    (void)unused;
    return false;
}

bool ar_buf_is_ours(const struct ar_buf *buf)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    const bool found =
        !ar_intervals_visit(ar_process.bufs, (uintptr_t)buf, (uintptr_t)buf + 1, stop, NULL);
    pthread_mutex_unlock(&ar_process.bufs_lock);
    return found;
}

void *ar_buf_alloc(const struct ibv_pd *pd, size_t size, struct ar_buf **handle)
{
    struct ar_buf *buf = malloc(sizeof(*buf));
    void *memory = buf ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                       : MAP_FAILED;

    if (memory == MAP_FAILED) {
        free(buf);
        errno = ar_refuse_for(errno, "cannot allocate a buffer of %zu bytes", size);
        return NULL;
    }
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTFORK);
    pthread_mutex_lock(&ar_process.bufs_lock);
    *buf = (struct ar_buf){{.start = (uintptr_t)buf, .end = (uintptr_t)buf + 1},
                           pd,
                           memory,
                           size,
                           ar_process.generation};
    ar_intervals_insert(&ar_process.bufs, &buf->handle);
    *handle = buf;
    pthread_mutex_unlock(&ar_process.bufs_lock);
    return memory;
}

void ar_buf_free(struct ar_buf *buf)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    ar_intervals_remove(&ar_process.bufs, &buf->handle);
    pthread_mutex_unlock(&ar_process.bufs_lock);
    munmap(buf->memory, buf->size);
    free(buf);
}

static bool copy_for_child(struct ar_interval *handle, void *unused)
{
    const struct ar_buf *buf = ar_container_of(handle, struct ar_buf, handle);

    (void)unused;
    if (buf->generation == ar_process.generation)
        ar_fork_copy_take((uintptr_t)buf->memory, ar_align_up(buf->size, ar_page_size()),
                          PROT_READ | PROT_WRITE);
    return true;
}

void ar_bufs_prepare_fork(void)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    ar_intervals_visit(ar_process.bufs, 0, UINTPTR_MAX, copy_for_child, NULL);
}
