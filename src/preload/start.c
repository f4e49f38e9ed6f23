#include "preload/start.h"

#include "base/options.h"
#include "cm/cm.h"
#include "core/host/kernel.h"
#include "link/local/local.h"
#include "link/roce/roce.h"
#include "link/roce/shared_port.h"
#include "preload/shared_files.h"
#include "probe/connections.h"
#include "probe/packets.h"
#include "probe/probe.h"
#include "proxy/client/client.h"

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
    if (!error)
        ar_probe_start(device);
    return error;
}

/* Nothing runs when the library is loaded: most programs that inherit it never use RDMA. */
static void create_device(void)
{
    static struct ar_host host;
    static struct ar_device device;
    static struct ar_probe probe;
    const struct ar_options *options = ar_options();
    const struct ar_device_config config = {
        .host = &host,
        .interface =
            options->net && strcmp(options->net, AR_ALL_INTERFACES) != 0 ? options->net : NULL,
        .is_infiniband = options->link_layer == AR_LINK_LAYER_IB,
        .has_wire = options->net || options->proxy,
        .wire_only = options->link == AR_LINK_WIRE || options->proxy,
        .add_parts = add_parts,
    };

    ar_shared_files_start();
    host.ops = options->proxy ? &ar_proxy_host_ops : &ar_kernel_host_ops;
    host.socket_prefix = AR_SOCKET_PREFIX;
    ar_device_init(&device, &config);
    ar_probe_init(&probe, &device);
}

struct ar_device *ar_preload_device(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, create_device);
    return ar_process.devices;
}
