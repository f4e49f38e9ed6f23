#include "core/device/device.h"

#include <endian.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/device/object.h"

static uint64_t hash_text(uint64_t hash, const char *text)
{
    while (*text)
        hash = (hash ^ (uint8_t)*text++) * 0x100000001b3; /* FNV-1a */
    return hash;
}

/* The first byte marks an EUI-64 as locally administered. */
__be64 ar_device_guid(struct ar_device *device)
{
    if (!device->guid) {
        char name[256] = "";
        struct stat namespace = {0};

        gethostname(name, sizeof(name) - 1);
        /* A fabric's hosts have different names, and keep them when they restart. */
        if (!device->config.host->fabric_folder)
            stat("/proc/thread-self/ns/net", &namespace);
        const uint64_t host = hash_text(hash_text(0xcbf29ce484222325 ^ namespace.st_ino, name),
                                        device->config.host->socket_prefix);
        const uint64_t own =
            hash_text(host, device->ibv.name) * AR_MAX_DEVICES + device->config.index;
        const int own_bits = 8 * AR_GUID_DEVICE_BYTES;

        device->guid =
            UINT64_C(0x02) << 56 | host >> (8 + own_bits) << own_bits | own % (1U << own_bits);
    }
    return htobe64(device->guid);
}

void ar_device_raise_event(struct ar_device *device, enum ibv_event_type type)
{
    pthread_mutex_lock(&device->lock);
    ar_list_for_each(struct ar_context, context, &device->contexts, node)
        ar_event_queue_push(&context->events, NULL,
                            (struct ibv_async_event){{.port_num = AR_PORT}, type});
    pthread_mutex_unlock(&device->lock);
}
