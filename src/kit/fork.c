#include "kit/fork.h"

#include <pthread.h>
#include <unistd.h>

#define MAX_DESCRIPTORS (1 << 22)
#define GATE_PATIENCE_NS (200 * AR_MS)
#define OPEN_GATE PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int watch_error;
static uint32_t forks; /* between the first process and this one */

/* Only a fork takes it for writing, so threads never wait for each other, nor starve the fork. */
static pthread_rwlock_t gate = OPEN_GATE;
static _Thread_local int cancel_state;
static _Thread_local bool holds_gate;
static _Thread_local pid_t forking_pid; /* from our first handler of a fork to our last */
/* Not on the heap, where ibv_fork_init() may keep a page from the child. */
static _Atomic uint64_t unshared[MAX_DESCRIPTORS / 64];
static _Atomic int words_used;

/*
 * A fork that takes long may be in a handler of the program's, and waiting for a lock that the
 * caller holds. Going on without the gate then risks at most that the child keeps a descriptor.
 */
void ar_fork_hold(void)
{
    const struct timespec deadline = ar_to_timespec(ar_now_ns() + GATE_PATIENCE_NS);

    /* A thread that was cancelled in accept or close would hold forks off for ever. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    holds_gate = !forking_pid && !pthread_rwlock_clockrdlock(&gate, CLOCK_MONOTONIC, &deadline);
}

void ar_fork_allow(void)
{
    if (holds_gate)
        pthread_rwlock_unlock(&gate);
    pthread_setcancelstate(cancel_state, NULL);
}

static void prepare(void)
{
    pthread_rwlock_wrlock(&gate);
    forking_pid = getpid();
}

static void resume_in_parent(void)
{
    forking_pid = 0;
    pthread_rwlock_unlock(&gate);
}

static void enter_child(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    for (int word = 0; word < words_used; word++) {
        for (uint64_t bits = atomic_exchange(&unshared[word], 0); bits; bits &= bits - 1)
            close(word * 64 + __builtin_ctzll(bits));
    }
    pthread_setcancelstate(state, NULL);
    forks++;
    forking_pid = 0;
    gate = (pthread_rwlock_t)OPEN_GATE; /* its owner and its waiters are the parent's threads */
}

static void install_handlers(void)
{
    watch_error = pthread_atfork(prepare, resume_in_parent, enter_child);
}

int ar_fork_watch(uint32_t *generation)
{
    pthread_once(&once, install_handlers);
    *generation = forks;
    return watch_error ? ar_fail_system(watch_error, "cannot watch for forks") : 0;
}

bool ar_fork_is_inherited(uint32_t generation)
{
    /* In a child, the program's own handler may run before ours. */
    return generation != forks || (forking_pid && forking_pid != getpid());
}

int ar_fork_check(uint32_t generation)
{
    if (ar_fork_is_inherited(generation))
        return ar_fail(EPERM, "the object belongs to the process that this one was forked from");
    return 0;
}

int ar_unshared_fd_add_and_allow(int fd)
{
    if (fd >= MAX_DESCRIPTORS) {
        close(fd);
        fd = -1;
        errno = EMFILE;
    }
    if (fd >= 0) {
        unshared[fd / 64] |= UINT64_C(1) << fd % 64;
        for (int used = words_used; used <= fd / 64;)
            atomic_compare_exchange_weak(&words_used, &used, fd / 64 + 1);
    }
    ar_fork_allow();
    return fd;
}

void ar_unshared_fd_close(int fd)
{
    ar_fork_hold();
    unshared[fd / 64] &= ~(UINT64_C(1) << fd % 64);
    close(fd);
    ar_fork_allow();
}
