/* Compiler hints and small arithmetic that every folder uses. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AR_CACHE_LINE 64
#define AR_COLD __attribute__((cold, noinline))
#define AR_NOINLINE __attribute__((noinline))
#define AR_INLINE static inline __attribute__((always_inline))
#define AR_PRINTF(string, first) __attribute__((format(printf, string, first)))
/* The library is loaded at start-up, so its thread-local data needs no lookup call. */
#define AR_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define ar_likely(...) __builtin_expect(!!(__VA_ARGS__), 1)
#define ar_unlikely(...) __builtin_expect(!!(__VA_ARGS__), 0)
#define ar_countof(array) (sizeof(array) / sizeof((array)[0]))
#define ar_container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define ar_load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define ar_load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define ar_store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define ar_store_release(object, value) atomic_store_explicit(object, value, memory_order_release)

/*
 * Reads an atomic that cannot be changing, such as one that only this thread writes. Unlike an
 * atomic load, the compiler may fold it into another instruction.
 */
#define ar_load_stable(object) (*(const __typeof__(((void)0, *(object))) *)(object))

/*
 * Reads a field by itself. A compiler may load two neighbours at once; if they were just stored
 * one by one, that load waits for every earlier store, and so for lines from another core.
 */
#define ar_load_narrow(field) (*(const volatile __typeof__(field) *)&(field))

/* Keeps a pointer in a register, where the compiler would work it out again for each use. */
#define ar_pin(pointer) __asm__("" : "+r"(pointer))

/* For a function that looks at what another thread is changing, and uses it only as a hint. */
#define AR_RACY __attribute__((noinline, no_sanitize("thread")))

/*
 * Adds to a value that one thread writes and others only read. Compilers make three instructions
 * of an atomic load and store, where x86 has one.
 */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__clang__)
#define ar_add_relaxed(object, amount) \
    __asm__("add%z0 %1, %0" : "+m"(*(object)) : "er"((__typeof__(*(object) + 0))(amount)))
#define ar_add_release(object, amount)                  \
    __asm__("add%z0 %1, %0"                             \
            : "+m"(*(object))                           \
            : "er"((__typeof__(*(object) + 0))(amount)) \
            : "memory")
#else
#define ar_add_relaxed(object, amount) ar_store_relaxed(object, ar_load_relaxed(object) + (amount))
#define ar_add_release(object, amount) ar_store_release(object, ar_load_relaxed(object) + (amount))
#endif

static inline uint64_t ar_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t ar_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* `alignment` is a power of two. */
static inline uint64_t ar_align_down(uint64_t value, uint64_t alignment)
{
    return value & ~(alignment - 1);
}

static inline uint64_t ar_align_up(uint64_t value, uint64_t alignment)
{
    return ar_align_down(value + alignment - 1, alignment);
}

/* The least power of two that is not below `value`, which is at most 2^31. */
static inline uint32_t ar_ceil_pow2(uint32_t value)
{
    return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

/* Whether [start, start + length) lies inside [base, base + size), without overflow. */
static inline bool ar_range_within(uint64_t start, uint64_t length, uint64_t base, uint64_t size)
{
    uint64_t room;

    return ar_likely(!__builtin_sub_overflow(size, length, &room)) &&
           ar_likely(start - base <= room);
}

/* For positions in a ring or a queue, which wrap around. */
static inline bool ar_position_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline void ar_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Keeps earlier stores before later loads. In assembly, since ThreadSanitizer rejects fences. */
static inline void ar_full_fence(void)
{
#if defined(__x86_64__)
    __asm__ volatile("lock orl $0, -4(%%rsp)" ::: "memory", "cc");
#elif defined(__aarch64__)
    __asm__ volatile("dmb ish" ::: "memory");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

static inline void ar_prefetch_for_writing(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address)); /* the builtin needs a newer -march */
#else
    __builtin_prefetch(address, 1);
#endif
}
