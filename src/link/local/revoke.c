#include "link/local/revoke.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/memory/adopt.h"
#include "link/local/bell.h"
#include "link/local/pair_table.h"

/* After this long a peer counts as stopped: it may be frozen, in a signal handler, or invisible. */
#define STUCK_NS AR_SECOND
enum {
    ROUNDS_BEFORE_LOOKING = 260
};

struct scope {
    uint32_t key;      /* or 0 */
    uint32_t qpn;      /* or 0 */
    pid_t thread;      /* of the peer, if it is known */
    bool system_calls; /* through any key */
    bool swapping;
    bool may_give_up; /* on a peer that is stopped, and cannot be made harmless */
    bool gave_up;
    bool overtook; /* a peer may still write to the pages that are swapped out */
};

static bool is_in_scope(union ar_busy busy, const struct scope *scope)
{
    return busy.word && (busy.key == scope->key || busy.qpn == scope->qpn ||
                         (scope->system_calls && busy.way == AR_WAY_SYSTEM_CALL));
}

/* A peer that is marked as dead may have a thread in the kernel until its socket closes. */
static bool has_ended(const struct ar_peer *peer, union ar_busy busy)
{
    return peer->hung_up || (ar_peer_is_gone(peer) && (busy.way != AR_WAY_SYSTEM_CALL ||
                                                       ar_bus_has_ended(peer->connection)));
}

static bool is_busy(const struct ar_ring_pair *pair, const void *scope)
{
    const union ar_busy busy = {pair->theirs->busy};

    return is_in_scope(busy, scope) && !has_ended(pair->peer, busy);
}

/* A wait for userfaultfd is the only sleep inside a copy that /proc shows as state S. */
static bool awaits_userfault(pid_t pid, pid_t thread)
{
    char path[48];
    char place[64] = "";

    snprintf(path, sizeof(path), "/proc/%d/task/%d/wchan", pid, thread);
    ar_sys_read_file(path, place, sizeof(place) - 1);
    return strstr(place, "userfault");
}

static bool is_thread_still(pid_t pid, pid_t thread, bool may_sleep)
{
    const char state = ar_thread_state(pid, thread);

    return strchr("TtZX", state) || (may_sleep && state == 'S' && !awaits_userfault(pid, thread));
}

struct suspect {
    pid_t pid;
    bool may_sleep;
};

static bool is_task_still(char *name, void *argument)
{
    const struct suspect *suspect = argument;

    return is_thread_still(suspect->pid, (pid_t)strtol(name, NULL, 10), suspect->may_sleep);
}

/* Whether no thread in scope can be copying. No opendir: this can run in an allocator's madvise. */
static bool is_still(pid_t pid, const struct scope *scope, bool may_sleep)
{
    char path[32];

    if (scope->thread)
        return is_thread_still(pid, scope->thread, may_sleep);
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    return ar_folder_walk(path, is_task_still, &(struct suspect){pid, may_sleep});
}

/* True if the peer's access can no longer touch our memory. Harmless if the peer runs. */
static bool disarm(const struct ar_ring_pair *pair, union ar_busy busy, struct scope *scope,
                   bool stuck)
{
    struct ar_side *theirs = pair->theirs;

    if (busy.way == AR_WAY_SYSTEM_CALL) {
        /* Spoil its iovec in one store, as it may be running. The kernel then fails the call. */
        theirs->remote[0].iov_len = SIZE_MAX;
        ar_full_fence();
        return is_still(pair->peer->pid, scope, stuck);
    }
    if (scope->swapping) {
        theirs->overtaken = busy.key;
        /* The peer sees this as it leaves, or the swap sees all that it wrote. */
        ar_fence_peers(pair->peer->device);
        scope->overtook = true;
        return true;
    }
    /* In this order, since another thread may be in the middle of the swap. */
    return ar_adopt_undo(pair->peer->device, busy.key) || theirs->overtaken == busy.key;
}

static void await_peer(const struct ar_ring_pair *pair, struct scope *scope)
{
    const struct ar_peer *peer = pair->peer;
    const uint64_t start_ns = ar_now_ns();
    bool explained = false;

    for (uint32_t round = 0; is_busy(pair, scope); ar_backoff(&round)) {
        if (round < ROUNDS_BEFORE_LOOKING || peer->is_self)
            continue;
        const bool stuck = ar_now_ns() - start_ns > STUCK_NS;
        if (stuck && ar_peer_is_gone(peer))
            return; /* a forked child keeps its socket open */
        if (!stuck && !is_still(peer->pid, scope, false))
            continue;
        const union ar_busy busy = {pair->theirs->busy};
        if (!is_in_scope(busy, scope) || disarm(pair, busy, scope, stuck))
            return;
        if ((scope->gave_up = scope->may_give_up))
            return;
        if (stuck && !explained)
            ar_explain("waiting for process %d, which halted in the middle of a copy", peer->pid);
        explained = stuck;
        ar_sys_sleep(AR_MS);
    }
}

static void revoke_scope(const struct ar_device *device, struct scope *scope, bool mappable)
{
    struct ar_ring_pair *pair;

    ar_full_fence();
    if (!ar_pair_table_has_direct(device))
        return;
    /* Pairs with ar_mapped_enter(). */
    if (mappable)
        ar_fence_peers(device);
    for (uint64_t after = 0; (pair = ar_pair_table_find_direct(device, after, is_busy, scope));) {
        await_peer(pair, scope);
        after = pair->direct_serial;
        ar_ring_pair_release_later(pair);
    }
}

/* Only the ring pairs of its own engine lead to a QP. */
bool ar_try_revoke_qp(const struct ar_qp *qp)
{
    const struct ar_engine *engine = ar_qp_engine(qp);
    struct scope scope = {.qpn = qp->number, .may_give_up = true};

    ar_full_fence();
    const uint64_t bits = qp->device->doorbell->direct_bits[ar_number_slot(qp->number)];
    if (!bits)
        return true;
    /* Pairs with ar_mapped_enter(). */
    ar_fence_peers(qp->device);
    if (ar_engine_has_pair(engine, bits, is_busy, &scope))
        revoke_scope(qp->device, &scope, false);
    return !scope.gave_up;
}

void ar_revoke_qp(struct ar_device *device, uint32_t qpn)
{
    revoke_scope(device, &(struct scope){.qpn = qpn}, true);
}

void ar_revoke_key(struct ar_device *device, uint32_t key)
{
    ar_full_fence();
    if (ar_key_was_seen(device, key))
        revoke_scope(device, &(struct scope){.key = key},
                     ar_key_record(&device->key_view, key)->flags & AR_KEY_MAPPABLE);
}

void ar_revoke_system_calls(struct ar_device *device)
{
    /* Hold off new calls, or a peer that streams through another key might never be seen idle. */
    device->directory->frozen++;
    revoke_scope(device, &(struct scope){.system_calls = true}, false);
    device->directory->frozen--;
}

void ar_revoke_help(const struct ar_ring_pair *pair)
{
    /* A thread id from another PID namespace means nothing here. */
    const bool knows_thread = pair->theirs->helper_pid == pair->peer->pid;

    await_peer(pair, &(struct scope){.key = AR_HELPING_KEY,
                                     .thread = knows_thread ? pair->theirs->helper_thread : 0});
}

/* A system call through any key may have pinned the pages that are about to be replaced. */
bool ar_revoke_before_swap(struct ar_device *device, uint32_t key)
{
    struct scope scope = {.key = key, .system_calls = true, .swapping = true};

    device->directory->frozen++;
    revoke_scope(device, &scope, true);
    return scope.overtook;
}

void ar_revoke_after_swap(struct ar_device *device, uint32_t key, int fd, uintptr_t va)
{
    const struct scope scope = {.key = key};
    const uint64_t poison = device->directory->instance;
    struct ar_ring_pair *pair;

    /* An atomic must run exactly once. One that finds the poison in the old page is repeated. */
    for (uint64_t after = 0;
         fd >= 0 && (pair = ar_pair_table_find_direct(device, after, is_busy, &scope));) {
        if ((union ar_busy){pair->theirs->busy}.way == AR_WAY_MAPPED_ATOMIC)
            syscall(SYS_pwrite64, fd, &poison, sizeof(poison), pair->theirs->atomic_va - va);
        after = pair->direct_serial;
        ar_ring_pair_release_later(pair);
    }
    device->directory->frozen--;
}
