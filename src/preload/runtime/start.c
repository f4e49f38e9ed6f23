#include "preload/runtime/start.h"

#include "base/inherited_fd.h"
#include "base/options.h"
#include "cm/cm.h"
#include "core/host/kernel.h"
#include "link/fabric/layer.h"
#include "link/local/local.h"
#include "link/roce/roce.h"
#include "link/roce/shared_port.h"
#include "preload/runtime/hook.h"
#include "preload/runtime/shared_files.h"
#include "probe/device_list.h"
#include "probe/layers/connections.h"
#include "probe/layers/packets.h"
#include "probe/layers/probe.h"
#include "probe/stack/symbols.h"
#include "probe/strict/findings.h"
#include "proxy/client/client.h"

AR_THREAD_LOCAL bool ar_preload_is_hidden;
_Atomic bool ar_preload_watches_heap;

static int add_wire(struct ar_device *device)
{
    const bool has_proxy = ar_options()->proxy;
    struct ar_carrier *carrier;
    int error = (has_proxy ? ar_proxy_client_open_carrier : ar_shared_port_open)(device, &carrier);

    if (!error)
        error = (carrier = ar_probe_wrap_carrier(device, carrier))
                    ? ar_roce_link_add(device, carrier)
                    : ENOMEM;
    if (!error && has_proxy)
        ar_proxy_client_start(device);
    return error;
}

static int add_parts(struct ar_device *device)
{
    int error = ar_probe_prepare(device) ?: ar_local_link_add(device) ?: ar_cm_add(device, &ar_probe_cm_hooks);

    if (!error && device->config.has_wire)
        error = add_wire(device);
    if (!error && ar_device_fabric(device))
        error = ar_fabric_layer_add(device);
    if (!error)
        ar_probe_start(device);
    return error;
}

static struct ar_device_list list;
static struct offered {
    struct ar_device device;
    struct ar_probe probe;
} offered[AR_MAX_DEVICES];

static int refuse_options(struct ar_device *device)
{
    (void)device;
    return ar_refuse(EINVAL, "the device stays closed: %s", list.problem);
}

/* One that replaces free() alone would have its blocks measured by libc. */
static bool allocator_tells_sizes(void)
{
    return ar_symbols_locate((uintptr_t)ar_hook_find_next("free") + 1).file ==
           ar_symbols_locate((uintptr_t)ar_hook_find_next("malloc_usable_size") + 1).file;
}

/* Next to nothing runs when the library is loaded: most programs that inherit it never use RDMA. */
static void create_devices(void)
{
    static struct ar_host host;
    const struct ar_options *options = ar_options();
    const bool is_valid = ar_device_list_make(options, &list);
    const bool wire_only = options->link == AR_LINK_WIRE || options->proxy;

    /* Another library's constructor may call us before ours has run. */
    ar_inherited_fds_read();
    ar_shared_files_start();
    host.ops = options->proxy ? &ar_proxy_host_ops : &ar_kernel_host_ops;
    host.socket_prefix = AR_SOCKET_PREFIX;
    host.fabric_folder = is_valid ? options->fabric : NULL;
    for (uint32_t i = 0; i < list.count; i++) {
        const struct ar_device_config config = {
            .index = i,
            .identity = list.at[i].identity,
            .host = &host,
            .interface = *list.at[i].interface ? list.at[i].interface : NULL,
            .outer_addresses = list.has_all_interfaces ? AR_OUTER_FOR_ALL
                               : options->net          ? AR_OUTER_FOR_NONE
                                                       : AR_OUTER_FOR_FIRST,
            .has_wire = options->net || wire_only,
            .wire_only = wire_only,
            .add_parts = is_valid ? add_parts : refuse_options,
        };

        ar_device_init(&offered[i].device, &config);
    }
    for (uint32_t i = 0; i < list.count; i++)
        ar_probe_init(&offered[i].probe, &offered[i].device);
    ar_preload_watches_heap = ar_strict_wants(AR_CHECK_FREED) && allocator_tells_sizes();
}

struct ar_device *ar_preload_device(uint32_t index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_devices);
    return index < list.count ? &offered[index].device : NULL;
}
