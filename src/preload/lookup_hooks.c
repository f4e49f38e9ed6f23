/*
 * dlsym and dlvsym, for programs that open libibverbs themselves and would get past the wrappers.
 *
 * What these two return depends on the address that they are called from, so any other lookup must
 * reach libc by a jump, not a call. This file is therefore always optimised and never instrumented.
 */
#include <dlfcn.h>

#include "preload/hook.h"
#include "preload/wrapper.h"

static void *wrapper_named(const char *name)
{
    if (!name)
        return NULL;

    const char *stem = name + (name[0] == '_');
    const bool is_verb = stem[0] == 'i' && stem[1] == 'b' && stem[2] == 'v' && stem[3] == '_';
    return is_verb ? ar_hook_find_own(name) : NULL;
}

AR_HOOK(void *, dlsym, void *handle, const char *name)
{
    /* A search by these two handles meets the wrappers in their proper place. */
    void *wrapper = handle == RTLD_DEFAULT || handle == RTLD_NEXT ? NULL : wrapper_named(name);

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
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *found = AR_NEXT(dlsym)(library ? library : RTLD_NEXT, name);

    if (!found)
        dlerror();
    return found;
}
