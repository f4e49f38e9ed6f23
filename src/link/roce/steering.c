#include "link/roce/steering.h"

#include <linux/filter.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/random.h"
#include "base/sys.h"
#include "core/host/bus.h"
#include "link/roce/packet.h"

#define CALL_NS (200 * AR_MS) /* how long a stopped process can hold a roll call up */
#define LEAST_REST_NS (5 * AR_MS)
#define MOST_REST_NS (2 * AR_SECOND)

enum {
    FIRST_POSITIONS = 8,
    POSITION_OFFSET = AR_BTH_BYTES - 1,
    NONCE_OFFSET = POSITION_OFFSET - 2,
};

static const struct ar_address loopback = {
    .sgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
    .dgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
};

static uint32_t position_of(struct ar_steering *call, uint32_t block)
{
    uint32_t position = 0;

    while (position < call->called && call->blocks[position][block % AR_DEVICE_BLOCKS] != block)
        position++;
    return position;
}

/* One of its blocks, or 0 if it has not replied. */
static uint32_t block_at(const struct ar_steering *call, uint32_t position)
{
    uint32_t block = 0;

    for (uint32_t i = 0; i < AR_DEVICE_BLOCKS && !block; i++)
        block = call->blocks[position][i];
    return block;
}

/* False for a position past the end of the list, whose packet fell to an earlier socket. */
static bool is_genuine(struct ar_steering *call, uint32_t position)
{
    return block_at(call, position) && position_of(call, block_at(call, position)) == position;
}

static bool all_have_replied(struct ar_steering *call)
{
    uint32_t position = 0;

    while (position < call->called && is_genuine(call, position))
        position++;
    return position == AR_MAX_POSITIONS || (position < call->called && block_at(call, position));
}

static void call_up_to(struct ar_steering *call, uint32_t end)
{
    for (; call->called < end; call->called++) {
        const struct ar_packet packet = {
            .opcode = AR_ROLL_CALL_OPCODE,
            .dest_qpn = call->device->block << AR_BLOCK_BITS,
            .psn = (uint32_t)call->nonce << 8 | call->called,
        };
        uint8_t head[AR_MAX_HEAD_BYTES];
        const struct ar_frame frame = ar_packet_build(&packet, head);

        memset(call->blocks[call->called], 0, sizeof(call->blocks[0]));
        call->udp->send(call->udp, &loopback, &frame, 1);
    }
}

static void install_filter(struct ar_steering *call)
{
    enum {
        RANDOM_RULE = 7,
        FIXED_RULES = 10
    };
    /* Any process can serve QP 1. A random pick lets a retry get past one that is stopped. */
    struct sock_filter rules[FIXED_RULES + 2 * AR_DEVICE_BLOCKS * AR_MAX_POSITIONS + 1] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AR_ROLL_CALL_OPCODE, 0, 2),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, POSITION_OFFSET),
        BPF_STMT(BPF_RET | BPF_A, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM),
        [RANDOM_RULE] = BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_A, 0),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, (AR_BLOCK_COUNT - 1) << AR_BLOCK_BITS),
    };
    struct sock_fprog filter = {FIXED_RULES, rules};

    for (uint32_t position = 0; position < call->called; position++) {
        if (!is_genuine(call, position))
            continue;
        for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++) {
            const uint32_t first = (uint32_t)call->blocks[position][i] << AR_BLOCK_BITS;

            if (!first)
                continue;
            rules[filter.len++] =
                (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 0, 1);
            rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, position);
        }
        rules[RANDOM_RULE].k = position + 1;
    }
    /* Out of range: the kernel then picks by a hash, which keeps a peer's packets in order. */
    rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, UINT32_MAX);
    setsockopt(call->udp->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof(filter));
}

static void enter(struct ar_steering *call, enum ar_roll_call_phase phase, uint64_t until_ns)
{
    call->phase = phase;
    call->until_ns = until_ns;
}

static void begin_call(struct ar_steering *call, uint64_t now_ns)
{
    enter(call, AR_CALL_RUNNING, now_ns + CALL_NS);
    call->nonce = (uint16_t)ar_random();
    call->called = 0;
    call_up_to(call, FIRST_POSITIONS);
}

static void end_call(struct ar_steering *call, uint64_t now_ns)
{
    install_filter(call);
    /* Without a filter, one process got the whole roll call. Repeat it now that there is one. */
    if (position_of(call, call->device->block) == call->called && !call->repeated &&
        all_have_replied(call)) {
        call->repeated = true;
        begin_call(call, now_ns);
        return;
    }
    ar_sys_close(call->turn_fd);
    call->turn_fd = -1;
    call->repeated = false;
    enter(call, AR_CALL_RESTING, now_ns + call->rest_ns);
    call->awaited = false;
}

static void step(struct ar_task *task)
{
    struct ar_steering *call = ar_container_of(task, struct ar_steering, task);
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&call->lock);
    if (call->phase == AR_CALL_DUE) {
        call->turn_fd = ar_host_claim_name(call->device->config.host, "roll-call");
        if (call->turn_fd >= 0 || now_ns >= call->until_ns + CALL_NS)
            begin_call(call, now_ns);
    } else if (call->phase == AR_CALL_RUNNING &&
               (now_ns >= call->until_ns || all_have_replied(call))) {
        end_call(call, now_ns);
    }
    if (call->phase != AR_CALL_RESTING)
        ar_task_schedule(task, call->phase == AR_CALL_DUE ? now_ns + AR_MS : call->until_ns);
    pthread_mutex_unlock(&call->lock);
}

void ar_steering_take_reply(struct ar_steering *call, const struct ar_inbound *packet,
                            const struct ar_blocks *blocks)
{
    const uint8_t *data = packet->data;
    const uint32_t position = data[POSITION_OFFSET];

    pthread_mutex_lock(&call->lock);
    if (call->phase == AR_CALL_RUNNING && position < call->called &&
        (data[NONCE_OFFSET] << 8 | data[NONCE_OFFSET + 1]) == call->nonce &&
        ar_gid_equal(&packet->address->sgid, &loopback.sgid)) {
        for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++)
            call->blocks[position][i] = blocks->at[i];
        if (position + 1 == call->called && is_genuine(call, position))
            call_up_to(call, ar_min(2 * call->called, AR_MAX_POSITIONS));
        if (all_have_replied(call))
            ar_task_schedule(&call->task, 0);
    }
    pthread_mutex_unlock(&call->lock);
}

/* A roll call needs the loopback interface. Without one, strays are just handed over. */
static bool loopback_is_up(struct ar_steering *call)
{
    struct ifreq request = {.ifr_name = "lo"};

    return syscall(SYS_ioctl, call->udp->fd, SIOCGIFFLAGS, &request) == 0 &&
           request.ifr_flags & IFF_UP;
}

/* Strays have other causes too, so roll calls in quick succession back off exponentially. */
void ar_steering_recheck(struct ar_steering *call)
{
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&call->lock);
    if (call->phase == AR_CALL_RESTING && now_ns >= call->until_ns && loopback_is_up(call)) {
        call->rest_ns = now_ns > call->until_ns + call->rest_ns
                            ? LEAST_REST_NS
                            : ar_min(2 * call->rest_ns, MOST_REST_NS);
        enter(call, AR_CALL_DUE, now_ns);
        ar_task_schedule(&call->task, 0);
    }
    pthread_mutex_unlock(&call->lock);
}

void ar_steering_init(struct ar_steering *call, struct ar_device *device, struct ar_carrier *udp)
{
    *call = (struct ar_steering){.device = device, .udp = udp, .task.run = step, .turn_fd = -1};
}

void ar_steering_start(struct ar_steering *call)
{
    const uint64_t deadline_ns = ar_now_ns() + 2 * CALL_NS;

    call->awaited = loopback_is_up(call);
    ar_steering_recheck(call);
    while (call->awaited && ar_now_ns() < deadline_ns)
        ar_sys_sleep(100 * AR_US);
}
