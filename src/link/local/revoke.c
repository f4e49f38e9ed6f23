/*
 * The owner's side of direct access: after closing a key or a QP, wait until no peer is still
 * copying. A peer that is stopped in the middle may stay so for ever, so its access is made
 * harmless instead. That is impossible only for memory that was shared to begin with.
 */
#include <dirent.h>
#include <stdio.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/adopt.h"
#include "link/local/direct.h"

/* A peer whose state we cannot see counts as stopped after this long. */
#define UNSEEN_NS AR_SECOND
enum {
    ROUNDS_BEFORE_LOOKING = 260
};

struct scope {
    uint32_t key; /* or 0 */
    uint32_t qpn; /* or 0 */
    bool swapping;
};

static bool is_in_scope(union ar_busy busy, const struct scope *scope)
{
    return busy.word && (busy.key == scope->key || busy.qpn == scope->qpn ||
                         (scope->swapping && busy.way == AR_WAY_SYSTEM_CALL));
}

static bool goes_direct(const struct ar_channel *channel, const void *unused)
{
    (void)unused;
    return channel->theirs->goes_direct;
}

static bool is_busy(const struct ar_channel *channel, const void *scope)
{
    return is_in_scope((union ar_busy){channel->theirs->busy}, scope) &&
           !ar_peer_is_gone(channel->peer);
}

static bool note_if_running(char *line, void *running)
{
    const char *name_end = strrchr(line, ')');

    if (name_end && name_end[1] && !strchr("TtZX", name_end[2]))
        *(bool *)running = true;
    return false;
}

/* Without opendir, since this can run inside an allocator's call of madvise. */
static bool are_all_threads_stopped(pid_t pid)
{
    _Alignas(struct dirent64) char entries[2048];
    char path[320];
    bool running = false;
    long size;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    const int folder = ar_sys_open(path, O_RDONLY | O_DIRECTORY);
    while (!running && (size = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0) {
        for (long at = 0; at < size && !running;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);

            snprintf(path, sizeof(path), "/proc/%d/task/%s/stat", pid, entry->d_name);
            if (entry->d_name[0] != '.')
                ar_lines_walk(path, note_if_running, &running);
            at += entry->d_reclen;
        }
    }
    ar_sys_close(folder);
    return folder >= 0 && !running;
}

/* For a peer that is stopped. True if its access can no longer touch our memory. */
static bool disarm(const struct ar_channel *channel, union ar_busy busy, const struct scope *scope)
{
    struct ar_side *theirs = channel->theirs;

    if (busy.way == AR_WAY_SYSTEM_CALL) {
        theirs->remote[1].iov_len = 0;
        theirs->remote[0].iov_len = 0;
        ar_full_fence();
        return are_all_threads_stopped(channel->peer->pid);
    }
    if (scope->swapping) {
        theirs->overtaken = true;
        return true;
    }
    return theirs->overtaken || ar_adopt_undo(busy.key, false);
}

static void await_peer(const struct ar_channel *channel, const struct scope *scope)
{
    const struct ar_peer *peer = channel->peer;
    const uint64_t start_ns = ar_now_ns();

    for (uint32_t round = 0; is_busy(channel, scope); ar_backoff(&round)) {
        if (round < ROUNDS_BEFORE_LOOKING || peer->is_self)
            continue;
        const bool stopped = are_all_threads_stopped(peer->pid);
        const union ar_busy busy = {channel->theirs->busy};
        /* A frozen cgroup, or another PID namespace. Swapping pages is safe even if it runs. */
        const bool stuck = busy.way != AR_WAY_SYSTEM_CALL && ar_now_ns() - start_ns > UNSEEN_NS;

        if ((stopped || stuck) && is_in_scope(busy, scope) && disarm(channel, busy, scope))
            return;
        if (stopped)
            ar_sys_sleep(AR_MS);
    }
}

static void revoke_scope(const struct scope *scope, bool mappable)
{
    ar_full_fence();
    struct ar_channel *channel = ar_registry_find(0, goes_direct, NULL);
    if (!channel)
        return;
    ar_channel_release(channel);
    /* Pairs with the light fence after a peer raises its flag. */
    if (mappable)
        ar_fence_peers();
    for (uint64_t after = 0; (channel = ar_registry_find(after, is_busy, scope));) {
        await_peer(channel, scope);
        after = channel->serial;
        ar_channel_release(channel);
    }
}

void ar_revoke_qp(uint32_t qpn)
{
    revoke_scope(&(struct scope){.qpn = qpn}, true);
}

void ar_revoke_key(uint32_t key)
{
    revoke_scope(&(struct scope){.key = key},
                 ar_key_record(ar_published.directory, key)->flags & AR_KEY_MAPPABLE);
}

/* A system call through any key may have pinned the pages that are about to be replaced. */
void ar_revoke_before_swap(uint32_t key)
{
    ar_published.directory->frozen++;
    revoke_scope(&(struct scope){.key = key, .swapping = true}, true);
}

void ar_revoke_after_swap(uint32_t key, int fd, uintptr_t host)
{
    const struct scope scope = {.key = key};
    const uint64_t poison = ar_published.directory->instance;
    struct ar_channel *channel;

    /* An atomic must run once. The poison tells a stopped one that it came after the swap. */
    for (uint64_t after = 0; (channel = ar_registry_find(after, is_busy, &scope));) {
        if ((union ar_busy){channel->theirs->busy}.way == AR_WAY_MAPPED_ATOMIC)
            syscall(SYS_pwrite64, fd, &poison, sizeof(poison), channel->theirs->atomic_host - host);
        after = channel->serial;
        ar_channel_release(channel);
    }
    ar_published.directory->frozen--;
}
