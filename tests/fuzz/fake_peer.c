#include "fake_peer.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/memfd.h"
#include "base/random.h"
#include "base/tuning.h"
#include "core/host/bus_contact.h"
#include "core/host/kernel.h"
#include "core/setup.h"
#include "fuzzer.h"
#include "link/local/control.h"
#include "link/local/local.h"
#include "link/local/meeting.h"
#include "link/local/turn.h"

enum {
    REGION_HOST = 1 << 20,
};

struct fake_peer fake = {.now_ns = AR_SECOND};

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, time);
    *time = ar_to_timespec(fake.now_ns);
    return 0;
}

static void *map_zeros(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    FUZZ_CHECK(memory != MAP_FAILED);
    return memory;
}

static int assign_block(struct ar_host *host, uint32_t *block, uint32_t *max_qps)
{
    (void)host;
    *max_qps = (uint32_t)ar_min(*max_qps, AR_NUMBER_SLOTS);
    *block = FAKE_OWN_BLOCK;
    return 0;
}

static int add_peer(struct ar_device *device)
{
    static struct ar_bus_contact contact = {.is_dead = true};
    static struct ar_bus_connection connection = {.contact = &contact};
    struct ar_directory *directory = map_zeros(ar_directory_bytes(0));

    /* Or each input would interrupt the host's other users of the device. */
    device->directory->fences_peers = false;
    directory->key_inverse = 1;
    fake.peer = (struct ar_peer){.directory = directory,
                                 .doorbell = map_zeros(sizeof(struct ar_doorbell)),
                                 .instance = 1,
                                 .block = FAKE_BLOCK,
                                 .needs_fence = true,
                                 .device = device,
                                 .connection = &connection,
                                 .ready = true,
                                 .is_introduced = true,
                                 .pairs = AR_LIST_INIT(fake.peer.pairs),
                                 .turn_node = AR_LIST_INIT(fake.peer.turn_node),
                                 .errands = AR_LIST_INIT(fake.peer.errands)};
    ar_key_view_init(&fake.peer.key_view, directory);
    fake.numbers = directory->numbers;
    fake.key = (struct ar_key_record *)ar_key_record(&fake.peer.key_view, FAKE_KEY);
    fake.region_fd = ar_memfd_create("region", FAKE_REGION_BYTES);
    FUZZ_CHECK(fake.region_fd >= 0);
    return ar_local_link_add(device);
}

/* On a host of its own, where its block is always the same. */
void fake_device_init(void)
{
    static char prefix[64];
    static struct ar_host_ops ops;
    static struct ar_host host = {.ops = &ops, .socket_prefix = prefix};

    snprintf(prefix, sizeof(prefix), "anyrdma-fuzz/%" PRIx64 "/", ar_random());
    ops = ar_kernel_host_ops;
    ops.assign_block = assign_block;
    ar_device_init(&fake.device, &(struct ar_device_config){.identity = ar_own_identity(),
                                                            .host = &host,
                                                            .add_parts = add_peer});
}

void fake_peer_start(void)
{
    fake.peer.hung_up = false;
    fake.question = (struct ar_message){0};
    for (uint32_t i = 0; i < FAKE_NUMBERS; i++)
        fake.numbers[i] =
            (struct ar_number_record){.number = FAKE_FIRST_QPN + i, .engine_id = FAKE_ENGINE};
    *fake.key = (struct ar_key_record){
        .key = FAKE_KEY,
        .flags = AR_KEY_MAPPABLE | AR_KEY_ADOPTED | IBV_ACCESS_LOCAL_WRITE |
                 IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
        .length = FAKE_REGION_BYTES,
        .va = REGION_HOST,
    };
}

void fake_peer_hang_up(void)
{
    fake.peer.hung_up = true;
    ar_ring_pairs_close_peer(&fake.peer);
}

/* The linker puts these in place of the real ones, which would use the bus. */
#define STANDS_IN(name) __typeof__(ar_peer_##name) fake_##name __asm__("__wrap_ar_peer_" #name)
STANDS_IN(find);
STANDS_IN(release);
STANDS_IN(send);
STANDS_IN(lend);
STANDS_IN(send_at_once);
STANDS_IN(wake);
STANDS_IN(is_stalled);

struct ar_peer *fake_find(struct ar_device *device, uint32_t block)
{
    (void)device;
    errno = ECONNREFUSED;
    if (block != FAKE_BLOCK || fake.peer.hung_up)
        return NULL;
    fake.peer.references++;
    return &fake.peer;
}

void fake_release(struct ar_peer *peer)
{
    FUZZ_CHECK(!peer || peer->references-- > 0);
}

/* A question for pages is kept with its honest answer filled in. */
bool fake_send(const struct ar_peer *peer, struct ar_message *message)
{
    struct stat status;

    if (message->type == AR_MESSAGE_ASK) {
        FUZZ_CHECK(fstat(fake.region_fd, &status) == 0);
        fake.question = *message;
        fake.question.pages.piece.inode = status.st_ino;
        fake.question.pages.piece.va = REGION_HOST;
        fake.question.pages.piece.length = FAKE_REGION_BYTES;
    }
    return !peer->hung_up;
}

int fake_lend(struct ar_peer *peer, struct ar_message *message, const int fds[AR_MAX_ATTACHED])
{
    (void)fds;
    return fake_send(peer, message) ? 0 : EPIPE;
}

int fake_send_at_once(const struct ar_peer *peer, struct ar_message *message, size_t size,
                      const int fds[AR_MAX_ATTACHED])
{
    (void)size;
    (void)fds;
    return fake_send(peer, message) ? 0 : EPIPE;
}

void fake_wake(struct ar_peer *peer, uint32_t sleep_epoch)
{
    (void)peer;
    (void)sleep_epoch;
}

bool fake_is_stalled(const struct ar_peer *peer, uint64_t waited_ns)
{
    (void)peer;
    return waited_ns >= AR_STOP_CHECK_NS;
}
