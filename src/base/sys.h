/*
 * System calls made directly. libc's wrappers are cancellation points, which must not fire while
 * a lock is held, and other preloaded code (our own hooks, UCX's memory events) intercepts them.
 * Each returns what libc's would, and sets errno likewise.
 */
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/owned_fd.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

static inline int ar_sys_open(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

/* Ignores -1, and keeps errno unless the close itself fails, so it suits an error path. */
static inline void ar_sys_close(int fd)
{
    ar_owned_fd_remove(fd);
#ifdef __SANITIZE_THREAD__
    /* Otherwise it reports the reuse of the number as a race. */
    extern void __sanitizer_syscall_pre_impl_close(long fd);
    if (fd >= 0)
        __sanitizer_syscall_pre_impl_close(fd);
#endif
    if (fd >= 0)
        syscall(SYS_close, fd);
}

static inline ssize_t ar_sys_read(int fd, void *buffer, size_t length)
{
    return syscall(SYS_read, fd, buffer, length);
}

/* Reads the start of a file, such as a value in /proc. On failure the buffer stays as it was. */
static inline void ar_sys_read_file(const char *path, void *buffer, size_t length)
{
    const int fd = ar_sys_open(path, O_RDONLY);

    if (fd >= 0)
        ar_sys_read(fd, buffer, length);
    ar_sys_close(fd);
}

/* Of one descriptor: the events that it has, 0 if none came in time, or -1. */
static inline int ar_sys_poll(int fd, short events, uint64_t timeout_ns)
{
    struct pollfd descriptor = {.fd = fd, .events = events};
    struct timespec timeout = ar_to_timespec(timeout_ns);

    return syscall(SYS_ppoll, &descriptor, 1L, &timeout, NULL, 0L) < 0 ? -1 : descriptor.revents;
}

static inline ssize_t ar_sys_write(int fd, const void *buffer, size_t length)
{
    return syscall(SYS_write, fd, buffer, length);
}

static inline ssize_t ar_sys_sendmsg(int fd, const struct msghdr *message, int flags)
{
    return syscall(SYS_sendmsg, fd, message, flags);
}

static inline int ar_sys_connect(int fd, const void *address, socklen_t length)
{
    return (int)syscall(SYS_connect, fd, address, length);
}

static inline void *ar_sys_mmap(void *address, size_t length, int protection, int flags, int fd,
                                uint64_t offset)
{
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

static inline int ar_sys_madvise(uintptr_t address, size_t length, int advice)
{
    return (int)syscall(SYS_madvise, address, length, advice);
}

/* Either mask is a sigset_t, or its first 64 bits. */
static inline void ar_sys_sigmask(int how, const void *mask, void *before)
{
    syscall(SYS_rt_sigprocmask, how, mask, before, sizeof(uint64_t));
}

/* A signal may end the sleep early. */
static inline void ar_sys_sleep(uint64_t ns)
{
    const struct timespec duration = ar_to_timespec(ns);

    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &duration, NULL);
}

/* Sleeps while the word has this value, at most for `timeout` unless that is NULL. */
static inline void ar_sys_futex_wait(const _Atomic uint32_t *word, uint32_t value,
                                     const struct timespec *timeout)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout);
}

static inline void ar_sys_futex_wake(const _Atomic uint32_t *word, int threads)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads);
}

static inline size_t ar_page_size(void)
{
    return (size_t)getpagesize();
}
