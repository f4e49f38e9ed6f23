#include "core/device/start.h"

#include <linux/membarrier.h>

#include "base/log.h"
#include "base/memfd.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/device/fabric_port.h"
#include "core/device/polling.h"
#include "core/device/port.h"
#include "core/host/bus.h"
#include "core/process/huge_pages.h"
#include "core/process/last_thread.h"

static void *create_shared(const char *name, size_t file_size, size_t size, int *fd)
{
    *fd = ar_own_fd(ar_memfd_create(name, file_size));

    void *memory = *fd < 0 ? NULL : ar_memfd_map(*fd, size, true);
    if (!memory)
        ar_sys_close(*fd);
    return memory;
}

/* Newton's iteration doubles the correct bits, and an odd number is its own inverse modulo 8. */
static uint32_t inverse_of_odd(uint32_t value)
{
    uint32_t inverse = value;

    for (int i = 0; i < 4; i++)
        inverse *= 2 - value * inverse;
    return inverse;
}

static void randomize(struct ar_device *device, struct ar_directory *directory)
{
    directory->instance = ar_random();
    directory->key_multiplier = (uint32_t)ar_random() | 1;
    directory->key_inverse = inverse_of_odd(directory->key_multiplier);
    directory->key_offset = (uint32_t)ar_random();
    device->keys.noise = ar_random();
    device->number_cursor = (uint32_t)ar_random();
    device->number_stride = (uint32_t)ar_random() | 1;
}

static int create_tables(struct ar_device *device)
{
    if (!device->engines)
        device->engines = ar_process_allocate(AR_ENGINE_SLOTS * sizeof(struct ar_engine *));
    if (!device->number_owners)
        device->number_owners = ar_process_allocate(AR_NUMBER_SLOTS * sizeof(void *));
    return device->engines && device->number_owners ? 0 : ENOMEM;
}

static bool map_seeds(struct ar_device *device)
{
    for (size_t i = 0; i < AR_KEY_GROWTHS; i++)
        if (!device->keys.seeds[i] &&
            !(device->keys.seeds[i] = ar_memfd_map(device->directory_fd, ar_page_size(), true)))
            return false;
    return true;
}

static int create_directory(struct ar_device *device)
{
    if (!device->doorbell)
        device->doorbell = create_shared("anyrdma-doorbell", sizeof(*device->doorbell),
                                         sizeof(*device->doorbell), &device->doorbell_fd);
    if (device->doorbell && !device->directory)
        device->directory = create_shared("anyrdma-directory", ar_directory_bytes(AR_KEY_GROWTHS),
                                          ar_directory_bytes(0), &device->directory_fd);

    struct ar_directory *directory = device->directory;
    if (!directory || !map_seeds(device))
        return ar_refuse_for(errno, "cannot create the device's shared memory");
    /* Peers can then map it only read-only. Kernels before 5.1 lack this seal. */
    fcntl(device->directory_fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    directory->fences_peers =
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
    randomize(device, directory);
    ar_key_view_init(&device->key_view, directory);
    return 0;
}

static bool serve_doorbell(struct ar_work_source *source)
{
    return ar_serve_requested(ar_container_of(source, struct ar_device, doorbell_source));
}

static void join_progress_thread(struct ar_device *device)
{
    device->doorbell_source = (struct ar_work_source){serve_doorbell, &device->doorbell->summary,
                                                      &device->doorbell->sleep_epoch, NULL};
    ar_progress_add_source(&device->doorbell_source);
    ar_progress_add_robust_futex(&device->directory->life);
    ar_huge_pages_start();
    /* An heir is started by a thread of ours. */
    if (!device->config.block)
        ar_last_thread_watch();
}

/* Each step that succeeds stays done, so that a later call goes on where this one failed. */
static int start(struct ar_device *device)
{
    int error = ar_host_join_fabric(device->config.host);

    if (!error && !device->key_view.mask)
        error = create_tables(device) ?: create_directory(device);
    if (error || (error = ar_progress_start()))
        return error;
    if (!device->doorbell_source.serve)
        join_progress_thread(device);
    if (!device->bus) {
        device->block = device->config.block;
        error = ar_bus_open(device->config.host, &device->bus, &device->block,
                            &device->limits.objects[AR_KIND_QP]);
    }
    if (error)
        return error;
    device->directory->blocks.at[device->block % AR_DEVICE_BLOCKS] = (uint16_t)device->block;
    if (ar_device_fabric(device))
        ar_device_fabric(device)->block_lids[device->block] = ar_device_fabric_lid(device);
    if ((error = ar_port_start(device)) || (error = device->config.add_parts(device)))
        return error;

    /* The one thread stays near the device that started first. */
    ar_for_each_device(other)
        if (other->started)
            return 0;

    struct ar_gid first = {0};
    ar_port_gid(device, 0, &first);
    ar_progress_place(first.interface);
    return 0;
}

int ar_device_start(struct ar_device *device)
{
    if (ar_likely(device->started))
        return 0;
    pthread_mutex_lock(&ar_process.starting);
    const int error = device->started ? 0 : start(device);
    device->started = !error;
    pthread_mutex_unlock(&ar_process.starting);
    return error;
}
