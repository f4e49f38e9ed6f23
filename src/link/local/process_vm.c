#include "link/local/process_vm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum {
    BOUNCE_BYTES = 64 << 10,
    ALIAS_BYTES = 4096, /* see ar_string_copy_keeps_words() */
};

/* On x86, Linux copies a short piece byte by byte, except from 6.4 on with fast short strings. */
static bool kernel_copies_four_at_once(void)
{
#if defined(__x86_64__)
    const unsigned int fast_short_rep_mov = 1 << 4; /* FSRM, in EDX */
    unsigned int features[4] = {0};
    struct utsname system;

    __get_cpuid_count(7, 0, &features[0], &features[1], &features[2], &features[3]);
    return (features[3] & fast_short_rep_mov) && uname(&system) == 0 &&
           strverscmp(system.release, "6.4") >= 0;
#else
    return true;
#endif
}

/* The length of the iovec at `va`. Splitting between words keeps the kernel from tearing one. */
static uint32_t element_bytes(uint64_t va, uint32_t length, bool ends)
{
    if (va % 4)
        return (uint32_t)ar_min(length, 4 - va % 4);
    if (va % AR_WORD || length < AR_WORD)
        return (uint32_t)ar_min(length, 4);
    return (uint32_t)ar_align_down(length, AR_WORD) - (ends && length >= 2 * AR_WORD ? AR_WORD : 0);
}

bool ar_vm_keeps_words(uint64_t va, uint32_t length)
{
    static _Atomic int is_safe; /* 1 or -1; 0 until it is known */
    bool has_short_word = false;

    for (uint32_t bytes; length; va += bytes, length -= bytes) {
        bytes = element_bytes(va, length, false);
        has_short_word |= bytes == 4;
    }
    if (has_short_word && !is_safe)
        is_safe = kernel_copies_four_at_once() ? 1 : -1;
    return !has_short_word || is_safe > 0;
}

/* The kernel finishes one element before it begins the next. */
static size_t describe_remote(struct iovec *elements, uint64_t va, uint32_t length, bool ends)
{
    size_t count = 0;

    for (uint32_t bytes; length; va += bytes, length -= bytes) {
        bytes = element_bytes(va, length, ends);
        bytes -= ends && bytes == length && bytes > 1 && bytes < 4; /* the last byte, alone */
        elements[count++] = (struct iovec){(void *)(uintptr_t)va, bytes};
    }
    return count;
}

static bool call_kernel(const struct ar_vm_copy *copy, const struct iovec *local,
                        size_t local_count, uint64_t va, uint32_t length, bool ends)
{
    struct ar_ring_pair *pair = copy->pair;
    struct ar_peer *peer = pair->peer;
    const size_t count = describe_remote(pair->mine->remote, va, length, ends);
    long copied = 0;

    ar_ring_pair_go_direct(pair);
    /* Pairs with the owner's fence: it sees `busy`, or we see what it has revoked. */
    pair->mine->busy = copy->busy.word;
    if (!peer->directory->frozen && !ar_peer_has_died(peer) && copy->is_allowed(copy->argument))
        copied = syscall(copy->writes ? SYS_process_vm_writev : SYS_process_vm_readv, peer->pid,
                         local, local_count, pair->mine->remote, count, 0L);
    ar_store_release(&pair->mine->busy, 0);
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) {
        peer->process_vm = false;
        pair->mine->pulls = false;
    }
    return copied == (long)length;
}

/* Returns the number of elements, or 0 if the kernel would tear words between these addresses. */
static size_t describe_local(const struct ar_vm_copy *copy, uint32_t offset, uint32_t length,
                             struct iovec *elements)
{
    uint64_t va = copy->va + offset;
    size_t count = 0;

    for (const struct ar_span *span = copy->local->spans; length; span++) {
        if (offset >= span->length) {
            offset -= span->length;
            continue;
        }
        const uintptr_t local = (uintptr_t)span->data + offset;
        const uint32_t bytes = (uint32_t)ar_min(length, span->length - offset);
        if ((span->special & (AR_KEY_NULL | AR_KEY_REMAPPED)) || (count && va % AR_WORD) ||
            !ar_string_copy_keeps_words(copy->writes ? va : local, copy->writes ? local : va))
            return 0;
        elements[count++] = (struct iovec){(void *)local, bytes};
        va += bytes;
        length -= bytes;
        offset = 0;
    }
    return count;
}

/* Through a buffer that is aligned like the peer's bytes, and half a page away from them. */
AR_NOINLINE static bool bounce(const struct ar_vm_copy *copy, uint32_t offset, uint32_t length,
                               bool ends)
{
    struct ar_ring_pair *pair = copy->pair;

    if (!pair->bounce && !(pair->bounce = malloc(BOUNCE_BYTES + ALIAS_BYTES)))
        return false;
    for (uint32_t bytes; length; offset += bytes, length -= bytes) {
        const uint64_t va = copy->va + offset;
        char *staged =
            pair->bounce + (va + ALIAS_BYTES / 2 - (uintptr_t)pair->bounce) % ALIAS_BYTES;

        bytes = (uint32_t)ar_min(length, BOUNCE_BYTES - va % AR_WORD);
        /* Keep the last word in the final call, or a retry after a failure could store it twice. */
        if (bytes < length && length - bytes < AR_WORD)
            bytes -= AR_WORD;
        if ((copy->writes && !ar_buffer_gather(copy->local, offset, staged, bytes)) ||
            !call_kernel(copy, &(struct iovec){staged, bytes}, 1, va, bytes,
                         ends && bytes == length) ||
            (!copy->writes && !ar_buffer_scatter(copy->local, offset, staged, bytes)))
            return false;
    }
    return true;
}

bool ar_vm_copy(const struct ar_vm_copy *copy, uint32_t offset, uint32_t length, bool ends)
{
    struct iovec local[AR_MAX_SGE];
    const size_t count = describe_local(copy, offset, length, local);

    return count ? call_kernel(copy, local, count, copy->va + offset, length, ends)
                 : bounce(copy, offset, length, ends);
}
