/* The verbs that list and open devices. Ours come first, and the system's stay visible. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "core/device/object.h"
#include "core/device/start.h"
#include "preload/runtime/start.h"
#include "preload/runtime/wrapper.h"
#include "preload/signal_hooks.h"
#include "preload/unknown_verbs.h"

AR_HOOK(void, ibv_free_device_list, struct ibv_device **list)
{
    /* After its closing NULL, a list of ours has the system's list. */
    if (list && ar_is_our_device(list[0])) {
        struct ibv_device **ours = list;

        while (*list)
            list++;
        list = (struct ibv_device **)list[1];
        free(ours);
    }
    if (list)
        AR_REAL(ibv_free_device_list)(list);
}

/* Without RDMA in the kernel, the system's function fails. That is an empty list. */
static struct ibv_device **list_devices(struct ibv_device **(*list_real)(int *), int *count)
{
    int real_count = 0;
    int used = 0;

    ar_preload_device(0);
    ar_preload_is_hidden = true;
    struct ibv_device **real = list_real ? list_real(&real_count) : NULL;
    ar_preload_is_hidden = false;
    if (!real)
        real_count = 0;

    /* The system's list comes after the closing NULL, to be freed with ours. */
    struct ibv_device **list =
        calloc(AR_MAX_DEVICES + (size_t)real_count + 2, sizeof(struct ibv_device *));
    if (!list) {
        hook_ibv_free_device_list(real);
        errno = ENOMEM;
        return NULL;
    }
    for (uint32_t i = 0; ar_preload_device(i); i++)
        if (ar_preload_is_present(ar_preload_device(i)))
            list[used++] = &ar_preload_device(i)->ibv;
    for (int i = 0; i < real_count; i++)
        list[used++] = real[i];
    list[used + 1] = (struct ibv_device *)real;
    if (count)
        *count = used;
    if (!real || ar_is_our_device(list[0]))
        return list;
    free(list);
    return real;
}

AR_HOOK(struct ibv_device **, ibv_get_device_list, int *count)
{
    const int saved_errno = errno;
    struct ibv_device **list = AR_UNCANCELLED(list_devices(AR_REAL(ibv_get_device_list), count));

    if (list)
        errno = saved_errno;
    return list;
}

/* Our devices need no preparation for fork, so only another device can make it matter. */
AR_HOOK(enum ibv_fork_status, ibv_is_fork_initialized, void)
{
    int count = 0;
    struct ibv_device **list = hook_ibv_get_device_list(&count);
    const bool has_other = count && !ar_is_our_device(list[count - 1]);

    hook_ibv_free_device_list(list);
    return has_other ? AR_REAL(ibv_is_fork_initialized)() : IBV_FORK_UNNEEDED;
}

/* Only a kernel device's cmd_fd is a character device. */
AR_HOOK(struct ibv_context *, ibv_import_device, int cmd_fd)
{
    __auto_type real = AR_REAL(ibv_import_device);
    struct stat status;

    if (real && (fstat(cmd_fd, &status) || S_ISCHR(status.st_mode)))
        return real(cmd_fd);
    errno = ar_decline(EOPNOTSUPP, "ibv_import_device is not supported");
    return NULL;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    /* At every open: a library may have set a SIGSEGV handler without passing our hooks. */
    ar_catch_faults();
    /* Before the table is read, since starting may stack the probe's layers on it. */
    if (ar_result(ar_device_start(ar_to_device(device))))
        return NULL;
    struct ibv_context *context = ar_to_device(device)->verbs->open_device(device);
    if (context)
        ar_container_of(context, struct verbs_context, context)->priv = ar_unknown_verbs();
    return context;
}

/* clang-format off */
AR_VERB(struct ibv_context *, ibv_open_device, (struct ibv_device *device), (device),
        ar_is_our_device(device), open_device(device))
AR_VERB(__be64, ibv_get_device_guid, (struct ibv_device *device), (device),
        ar_is_our_device(device), ar_device_guid(ar_to_device(device)))
AR_VERB(int, ibv_get_device_index, (struct ibv_device *device), (device),
        ar_is_our_device(device), ar_device_index(ar_to_device(device)))
/* clang-format on */
