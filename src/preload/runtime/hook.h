/* Interposing on a function of libc, and finding the definition that ours hides. */
#pragma once

#include "base/compiler.h"

/*
 * An export carries no version, so that it matches whichever version a program was linked with.
 * Where the versions of a function behave differently, versions.map.in lists it.
 */
#define AR_EXPORT __attribute__((visibility("default")))

/*
 * Starts the definition of the exported function `name`. In C it is hook_NAME, so that what libc's
 * headers say about the name (macros, inline checks, "never NULL") does not apply.
 */
#define AR_HOOK(type, name, ...)                            \
    AR_EXPORT type hook_##name(__VA_ARGS__) __asm__(#name); \
    type hook_##name(__VA_ARGS__)

/* Exports a hook under a second name, such as open64, which on a 64-bit machine is open. */
#define AR_HOOK_ALIAS(other, name) \
    AR_EXPORT __typeof__(hook_##name) hook_##other __asm__(#other) __attribute__((alias(#name)))

/* Caches find("NAME"), and casts it to the type of the hook. */
#define AR_CACHED(name, find)                              \
    ({                                                     \
        static void *_Atomic cache;                        \
        if (ar_unlikely(!ar_load_relaxed(&cache)))         \
            ar_store_relaxed(&cache, find(#name));         \
        (__typeof__(&hook_##name))ar_load_relaxed(&cache); \
    })

/* The function that the hook `name` hides. */
#define AR_NEXT(name) AR_CACHED(name, ar_hook_find_next)

#define AR_SPLICE(...) __VA_ARGS__

/* A whole hook that makes the real call, and returns after(ITS_RESULT, ...). */
#define AR_HOOK_AFTER(type, name, parameters, arguments, after, ...) \
    AR_HOOK(type, name, AR_SPLICE parameters)                        \
    {                                                                \
        return after(AR_NEXT(name) arguments, __VA_ARGS__);          \
    }

/*
 * Like dlsym(RTLD_NEXT), but calls nothing and takes no lock, so it is safe in a signal handler and
 * while an allocator or a sanitizer starts up. A function that libc lacks fails with ENOSYS.
 */
void *ar_hook_find_next(const char *name);
/* The same for the version that programs linked with an older libc use. */
void *ar_hook_find_next_old(const char *name);

/* strcmp() == 0, for code that may run before a sanitizer's strcmp works. */
bool ar_hook_same_name(const char *a, const char *b);

/* The function that this library exports under a name, or NULL. */
void *ar_hook_find_own(const char *name);
