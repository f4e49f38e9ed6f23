#include "core/memory/buf.h"

#include <stdlib.h>

#include "base/fork_copy.h"
#include "base/sys.h"
#include "core/process/process.h"

/* With the lock. Points at NULL if it is not there. */
static struct ar_buf **find(const struct ar_buf *buf)
{
    struct ar_buf **place = &ar_process.bufs;

    while (*place && *place != buf)
        place = &(*place)->next;
    return place;
}

bool ar_buf_is_ours(const struct ar_buf *buf)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    const bool found = *find(buf);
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
        return NULL;
    }
    ar_sys_madvise((uintptr_t)memory, size, MADV_DONTFORK);
    pthread_mutex_lock(&ar_process.bufs_lock);
    *buf = (struct ar_buf){ar_process.bufs, pd, memory, size, ar_process.generation};
    *handle = ar_process.bufs = buf;
    pthread_mutex_unlock(&ar_process.bufs_lock);
    return memory;
}

void ar_buf_free(struct ar_buf *buf)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    *find(buf) = buf->next;
    pthread_mutex_unlock(&ar_process.bufs_lock);
    munmap(buf->memory, buf->size);
    free(buf);
}

void ar_bufs_prepare_fork(void)
{
    pthread_mutex_lock(&ar_process.bufs_lock);
    for (const struct ar_buf *buf = ar_process.bufs; buf; buf = buf->next)
        if (buf->generation == ar_process.generation)
            ar_fork_copy_take((uintptr_t)buf->memory, ar_align_up(buf->size, ar_page_size()),
                              PROT_READ | PROT_WRITE);
}
