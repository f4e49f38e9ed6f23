#include "probe/stack/stack.h"

#include <errno.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>

#include "base/guard.h"

enum {
    OWN_FRAMES = 16, /* at most, between the program and here */
    BUCKETS = 4096,
    MOST_STACKS = 1 << 18,
};

/* The linker's: the start of this library, and the end of its code. */
extern const char __ehdr_start[] __attribute__((visibility("hidden"))); /* NOLINT */
extern const char __etext[] __attribute__((visibility("hidden")));      /* NOLINT */

/* Only ever added to, and so in need of no lock, not even across fork. */
static struct ar_stack *_Atomic buckets[BUCKETS];
static _Atomic uint32_t stack_count;

void ar_stacks_start(void)
{
    void *frame;

    backtrace(&frame, 1);
}

static bool is_own(const char *address)
{
    return address >= __ehdr_start && address < __etext;
}

static struct ar_stack *intern(void *const *frames, uint32_t depth)
{
    const size_t bytes = depth * sizeof(*frames);
    struct ar_stack *added = NULL;
    uint64_t hash = 0;

    for (uint32_t i = 0; i < depth; i++)
        hash = (hash + (uintptr_t)frames[i]) * 0x9e3779b97f4a7c15;

    struct ar_stack *_Atomic *bucket = &buckets[(hash >> 32) % BUCKETS];
    struct ar_stack *first = *bucket;
    do {
        for (struct ar_stack *stack = first; stack; stack = stack->next) {
            if (stack->depth == depth && memcmp(stack->frames, frames, bytes) == 0) {
                free(added);
                return stack;
            }
        }
        if (!added && (stack_count >= MOST_STACKS || !(added = calloc(1, sizeof(*added) + bytes))))
            return NULL;
        added->next = first;
        added->depth = depth;
        memcpy(added->frames, frames, bytes);
    } while (!atomic_compare_exchange_strong(bucket, &first, added));
    stack_count++;
    return added;
}

struct ar_stack *ar_stack_here(void)
{
    const int saved_errno = errno;
    void *frames[OWN_FRAMES + AR_STACK_DEPTH];
    const int count = ar_guard_is_helper() ? 0 : backtrace(frames, ar_countof(frames));
    int first = 0;

    /* A sanitizer's backtrace() has a frame of its own. */
    while (first < count && !is_own(frames[first]))
        first++;
    while (first < count && is_own(frames[first]))
        first++;

    struct ar_stack *stack =
        first < count ? intern(frames + first, (uint32_t)ar_min(count - first, AR_STACK_DEPTH))
                      : NULL;
    errno = saved_errno;
    return stack;
}
