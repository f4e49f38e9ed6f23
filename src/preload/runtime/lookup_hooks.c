/*
 * What dlsym and dlvsym return depends on their caller's address, so any other lookup must reach
 * libc by a jump, not a call. This file is therefore always optimised and never instrumented.
 */
#include "preload/runtime/lookup_hooks.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "preload/runtime/hook.h"

static bool starts_with(const char *name, const char *prefix)
{
    while (*prefix && *prefix == *name)
        prefix++, name++;
    return !*prefix;
}

/* NULL unless some functions of that library have wrappers. */
static const char *library_of(const char *name)
{
    static const struct {
        const char *prefix;
        const char *library;
    } libraries[] = {
        {"ibv_", "libibverbs.so.1"}, {"verbs_", "libibverbs.so.1"}, {"efadv_", "libefa.so.1"},
        {"manadv_", "libmana.so.1"}, {"mlx4dv_", "libmlx4.so.1"},   {"mlx5dv_", "libmlx5.so.1"},
    };

    for (size_t i = 0; name && i < ar_countof(libraries); i++)
        if (starts_with(name + (name[0] == '_'), libraries[i].prefix))
            return libraries[i].library;
    return NULL;
}

static void *wrapper_named(const char *name)
{
    return library_of(name) ? ar_hook_find_own(name) : NULL;
}

static bool is_mapping_call(const char *name)
{
    static const char *const calls[] = {"mmap",     "munmap", "mremap", "madvise",
                                        "mprotect", "shmat",  "shmdt"};

    for (size_t i = 0; name && i < ar_countof(calls); i++)
        if (ar_hook_same_name(name, calls[i]))
            return true;
    return false;
}

/* In this mode UCX patches each library's GOT and calls what dlsym gave it, so give it our hook. */
static bool is_ucx_redirecting(const void *caller)
{
    const char *mode = getenv("UCX_MEM_MMAP_HOOK_MODE");
    Dl_info library;

    return mode && ar_hook_same_name(mode, "reloc") && dladdr(caller, &library) &&
           strstr(library.dli_fname, "libucm.so");
}

/*
 * Registration caches (UCX, libfabric, Open MPI) patch the code of these calls. They look one up
 * with RTLD_NEXT and, if that fails, with RTLD_DEFAULT, which finds our hook. Patching the hook
 * would hide unmappings from us, and libc's own from them. So that second lookup gets libc's.
 */
AR_NOINLINE static void *function_for_cache(void *handle, const char *name, const void *caller)
{
    static AR_THREAD_LOCAL void *sought;
    void *const before = sought;
    const bool is_global = handle == RTLD_NEXT || handle == RTLD_DEFAULT;
    void *hook = is_global && is_mapping_call(name) ? ar_hook_find_own(name) : NULL;

    sought = handle == RTLD_NEXT ? hook : NULL;
    if (hook && is_ucx_redirecting(caller))
        return hook;
    return handle == RTLD_DEFAULT && hook && hook == before ? ar_hook_find_next(name) : NULL;
}

AR_HOOK(void *, dlsym, void *handle, const char *name)
{
    /* These two handles find the wrappers by the normal search order. */
    void *wrapper = handle == RTLD_DEFAULT || handle == RTLD_NEXT ? NULL : wrapper_named(name);
    void *for_cache = function_for_cache(handle, name, __builtin_return_address(0));

    /* The real call is made to clear the dlerror() of the failed RTLD_NEXT lookup. */
    if (for_cache && AR_NEXT(dlsym)(RTLD_DEFAULT, name))
        return for_cache;
    if (wrapper && AR_NEXT(dlsym)(handle, name))
        return wrapper;
    return AR_NEXT(dlsym)(handle, name);
}

AR_HOOK(void *, dlvsym, void *handle, const char *name, const char *version)
{
    void *wrapper = wrapper_named(name);
    const void *found = wrapper ? AR_NEXT(dlvsym)(handle, name, version) : NULL;

    /* Version 1.0 of most verbs has other structs than the wrappers expect. */
    if (found &&
        (!ar_hook_same_name(version, "IBVERBS_1.0") || found == ar_wrapper_find_real(name)))
        return wrapper;
    return AR_NEXT(dlvsym)(handle, name, version);
}

void *ar_wrapper_find_real(const char *name)
{
    /* RTLD_NEXT would miss a library that was opened locally. The handle keeps it loaded. */
    void *library = dlopen(library_of(name), RTLD_LAZY | RTLD_NOLOAD);
    void *found = AR_NEXT(dlsym)(library ? library : RTLD_NEXT, name);

    if (!found)
        dlerror();
    return found;
}
