#include "base/fork.h"

#include "base/compiler.h"

uint32_t ar_fork_generation = 1;

/* Only ever grows at its front, so a fork can walk it while another thread registers. */
static struct ar_fork_hook *_Atomic hooks;
static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
/* For each rank, the list as it stood when that rank's locks were taken. */
static struct ar_fork_hook *prepared[AR_FORK_LEAF + 1];

static void before_fork(void)
{
    pthread_mutex_lock(&forking);
    for (enum ar_fork_rank rank = 0; rank <= AR_FORK_LEAF; rank++) {
        prepared[rank] = hooks;
        for (const struct ar_fork_hook *hook = prepared[rank]; hook; hook = hook->next) {
            if (hook->rank == rank && hook->lock)
                pthread_mutex_lock(hook->lock);
            if (hook->rank == rank && hook->prepare)
                hook->prepare();
        }
    }
    pthread_mutex_lock(&registering);
}

static void release_locks(void)
{
    pthread_mutex_unlock(&registering);
    for (enum ar_fork_rank rank = 0; rank <= AR_FORK_LEAF; rank++)
        for (const struct ar_fork_hook *hook = prepared[rank]; hook; hook = hook->next)
            if (hook->rank == rank && hook->lock)
                pthread_mutex_unlock(hook->lock);
    pthread_mutex_unlock(&forking);
}

static void in_parent(void)
{
    for (const struct ar_fork_hook *hook = hooks; hook; hook = hook->next)
        if (hook->parent)
            hook->parent();
    release_locks();
}

static void in_child(void)
{
    ar_fork_generation++;
    release_locks();
    /* A hook that registered during the fork was not locked by us, but may have been by others. */
    for (const struct ar_fork_hook *hook = hooks; hook; hook = hook->next)
        if (hook->lock)
            pthread_mutex_init(hook->lock, NULL);
    for (int rank = AR_FORK_LEAF; rank >= 0; rank--)
        for (const struct ar_fork_hook *hook = hooks; hook; hook = hook->next)
            if ((int)hook->rank == rank && hook->child)
                hook->child();
}

static void install_handlers(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void ar_fork_register(struct ar_fork_hook *hook)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&registering);
    const struct ar_fork_hook *known = hooks;
    while (known && known != hook)
        known = known->next;
    if (!known) {
        hook->next = hooks;
        hooks = hook;
    }
    pthread_mutex_unlock(&registering);
}
