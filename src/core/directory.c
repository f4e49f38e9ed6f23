#include "core/directory.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <string.h>

#include "base/log.h"
#include "base/memfd.h"
#include "base/random.h"
#include "base/sys.h"
#include "core/object.h"

struct ar_published ar_published = {.directory_fd = -1, .doorbell_fd = -1};
void *ar_number_owners[AR_BLOCK_NUMBERS];

/* Numbers follow a random cycle through the block, so that one is reused as late as possible. */
static uint32_t number_cursor;
static uint32_t number_stride;

static void *create_shared(const char *name, size_t size, int *fd)
{
    *fd = ar_keep_fd(ar_memfd_create(name, size));
    return *fd < 0 ? NULL : ar_memfd_map(*fd, size, true);
}

/* Newton's iteration doubles the correct bits, and an odd number is its own inverse modulo 8. */
static uint32_t inverse_of_odd(uint32_t value)
{
    uint32_t inverse = value;

    for (int i = 0; i < 4; i++)
        inverse *= 2 - value * inverse;
    return inverse;
}

static void describe_process(struct ar_directory *directory)
{
    directory->instance = ar_random();
    directory->key_multiplier = (uint32_t)ar_random() | 1;
    directory->key_inverse = inverse_of_odd(directory->key_multiplier);
    directory->key_offset = (uint32_t)ar_random();
    directory->fences_peers =
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
    number_cursor = (uint32_t)ar_random();
    number_stride = (uint32_t)ar_random() | 1;
}

int ar_directory_start(void)
{
    struct ar_published *own = &ar_published;

    if (own->directory)
        return 0;
    own->doorbell = create_shared("anyrdma-doorbell", sizeof(*own->doorbell), &own->doorbell_fd);
    if (own->doorbell)
        own->directory =
            create_shared("anyrdma-directory", sizeof(*own->directory), &own->directory_fd);
    if (!own->directory) {
        const int error = errno;
        ar_explain("cannot create the device's shared memory: %m%s",
                   error == EFBIG ? " (raise `ulimit -f`)" : "");
        if (own->doorbell)
            munmap(own->doorbell, sizeof(*own->doorbell));
        ar_directory_forget();
        return error;
    }
    /* Our own mapping stays writable. Kernels before 5.1 lack this seal. */
    fcntl(own->directory_fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    describe_process(own->directory);
    return 0;
}

void ar_directory_forget(void)
{
    ar_sys_close(ar_published.directory_fd);
    ar_sys_close(ar_published.doorbell_fd);
    if (ar_published.directory)
        memset(ar_number_owners, 0, sizeof(ar_number_owners));
    ar_published = (struct ar_published){.directory_fd = -1, .doorbell_fd = -1};
}

uint32_t ar_number_reserve(void *owner)
{
    uint32_t number = 0;

    ar_device_lock();
    for (uint32_t tries = 0; tries < AR_BLOCK_NUMBERS && !number; tries++) {
        number_cursor = ar_number_slot(number_cursor + number_stride);
        if (!ar_number_owners[number_cursor]) {
            ar_number_owners[number_cursor] = owner;
            number = ar_published.block << AR_BLOCK_BITS | number_cursor;
        }
    }
    ar_device_unlock();
    return number;
}

void ar_number_release(uint32_t number)
{
    struct ar_number_record *record = ar_own_record(number);

    record->gate = 0;
    record->number = 0;
    record->engine_id = 0;
    ar_device_lock();
    ar_number_owners[ar_number_slot(number)] = NULL;
    ar_device_unlock();
}
