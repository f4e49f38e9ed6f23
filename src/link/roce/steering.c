/*
 * A filter on the shared port picks a socket by its position in the kernel's list. Nothing tells
 * a process its position, and it changes as others leave. So we hold a roll call: the filter sends
 * packet N of it to position N, and whoever gets that hands it over to us like any other stray.
 * A position past the end falls to some process that has already answered. From the answers we
 * write a new filter, which replaces the old one for the whole port.
 */
#include "link/roce/steering.h"

#include <linux/filter.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/random.h"
#include "base/sys.h"
#include "core/directory.h"
#include "core/progress.h"
#include "link/roce/handover.h"
#include "link/roce/packet.h"

#define CALL_NS (200 * AR_MS) /* how long a stopped process can hold a roll call up */
#define LEAST_REST_NS (5 * AR_MS)
#define MOST_REST_NS (2 * AR_SECOND)

enum {
    MAX_POSITIONS = 256, /* further processes get their packets handed over */
    FIRST_POSITIONS = 8,
    NOBODY = AR_BLOCK_COUNT,
    POSITION_OFFSET = AR_BTH_BYTES - 1,
    NONCE_OFFSET = POSITION_OFFSET - 2,
};

enum phase {
    RESTING,
    DUE,
    CALLING,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct roll_call {
    struct ar_carrier *udp;
    struct ar_task task;
    enum phase phase;
    int turn_fd; /* held so that an older call cannot overwrite a newer one's filter */
    uint16_t nonce;
    uint32_t called;
    uint16_t blocks[MAX_POSITIONS];
    uint64_t until_ns; /* the end of the phase */
    uint64_t rest_ns;
    bool repeated;
} call;
static _Atomic bool awaited;

static const struct ar_address loopback = {
    .sgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
    .dgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
};

static uint32_t position_of(uint32_t block)
{
    uint32_t position = 0;

    while (position < call.called && call.blocks[position] != block)
        position++;
    return position;
}

static bool is_genuine(uint32_t position)
{
    return call.blocks[position] != NOBODY && position_of(call.blocks[position]) == position;
}

static bool all_have_answered(void)
{
    uint32_t position = 0;

    while (position < call.called && is_genuine(position))
        position++;
    return position == MAX_POSITIONS || (position < call.called && call.blocks[position] != NOBODY);
}

static void call_up_to(uint32_t end)
{
    for (; call.called < end; call.called++) {
        const struct ar_packet packet = {
            .opcode = AR_ROLL_CALL_OPCODE,
            .dest_qpn = ar_published.block << AR_BLOCK_BITS,
            .psn = (uint32_t)call.nonce << 8 | call.called,
        };
        uint8_t head[AR_MAX_HEAD_BYTES];
        const struct ar_frame frame = ar_packet_build(&packet, head);

        call.blocks[call.called] = NOBODY;
        call.udp->send(call.udp, &loopback, &frame, 1);
    }
}

static void install_filter(void)
{
    enum {
        RANDOM_RULE = 7,
        FIXED_RULES = 10
    };
    /* QP 1 is everyone's. Chance lets a retry get past a process that is stopped. */
    struct sock_filter rules[FIXED_RULES + 2 * MAX_POSITIONS + 1] = {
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

    for (uint32_t position = 0; position < call.called; position++) {
        if (!is_genuine(position))
            continue;
        rules[filter.len++] = (struct sock_filter)BPF_JUMP(
            BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)call.blocks[position] << AR_BLOCK_BITS, 0, 1);
        rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, position);
        rules[RANDOM_RULE].k = position + 1;
    }
    /* Out of range: the kernel then picks by a hash, which keeps a peer's packets in order. */
    rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, UINT32_MAX);
    setsockopt(call.udp->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof(filter));
}

static void enter(enum phase phase, uint64_t until_ns)
{
    call.phase = phase;
    call.until_ns = until_ns;
}

static void begin_call(uint64_t now_ns)
{
    enter(CALLING, now_ns + CALL_NS);
    call.nonce = (uint16_t)ar_random();
    call.called = 0;
    call_up_to(FIRST_POSITIONS);
}

static void end_call(uint64_t now_ns)
{
    install_filter();
    /* With no filter in place, one process got the whole call. Now there is one. */
    if (position_of(ar_published.block) == call.called && !call.repeated && all_have_answered()) {
        call.repeated = true;
        begin_call(now_ns);
        return;
    }
    ar_sys_close(call.turn_fd);
    call.turn_fd = -1;
    call.repeated = false;
    enter(RESTING, now_ns + call.rest_ns);
    awaited = false;
}

static void step(struct ar_task *task)
{
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&lock);
    if (call.phase == DUE) {
        call.turn_fd = ar_handover_claim("roll-call");
        if (call.turn_fd >= 0 || now_ns >= call.until_ns + CALL_NS)
            begin_call(now_ns);
    } else if (call.phase == CALLING && (now_ns >= call.until_ns || all_have_answered())) {
        end_call(now_ns);
    }
    if (call.phase != RESTING)
        ar_task_schedule(task, call.phase == DUE ? now_ns + AR_MS : call.until_ns);
    pthread_mutex_unlock(&lock);
}

void ar_steering_hear(const struct ar_inbound *packet, uint32_t block)
{
    const uint8_t *data = packet->data;
    const uint32_t position = data[POSITION_OFFSET];

    pthread_mutex_lock(&lock);
    if (call.phase == CALLING && position < call.called &&
        (data[NONCE_OFFSET] << 8 | data[NONCE_OFFSET + 1]) == call.nonce &&
        ar_gid_equal(&packet->address->sgid, &loopback.sgid)) {
        call.blocks[position] = block;
        if (position + 1 == call.called && is_genuine(position))
            call_up_to(ar_min(2 * call.called, MAX_POSITIONS));
        if (all_have_answered())
            ar_task_schedule(&call.task, 0);
    }
    pthread_mutex_unlock(&lock);
}

/* Without it there can be no roll call, and strays are just handed over. */
static bool loopback_is_up(void)
{
    struct ifreq request = {.ifr_name = "lo"};

    return syscall(SYS_ioctl, call.udp->fd, SIOCGIFFLAGS, &request) == 0 &&
           request.ifr_flags & IFF_UP;
}

/* Strays have other causes too, so calls that follow each other closely come ever more rarely. */
void ar_steering_doubt(void)
{
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&lock);
    if (call.phase == RESTING && now_ns >= call.until_ns && loopback_is_up()) {
        call.rest_ns = now_ns > call.until_ns + call.rest_ns
                           ? LEAST_REST_NS
                           : ar_min(2 * call.rest_ns, MOST_REST_NS);
        enter(DUE, now_ns);
        ar_task_schedule(&call.task, 0);
    }
    pthread_mutex_unlock(&lock);
}

void ar_steering_start(struct ar_carrier *udp)
{
    call = (struct roll_call){.udp = udp, .task.run = step, .turn_fd = -1};
    awaited = loopback_is_up();
    ar_steering_doubt();
}

void ar_steering_await(void)
{
    const uint64_t deadline_ns = ar_now_ns() + 2 * CALL_NS;

    while (awaited && ar_now_ns() < deadline_ns)
        ar_sys_sleep(100 * AR_US);
}

void ar_steering_forget(void)
{
    if (call.udp)
        ar_sys_close(call.turn_fd);
    call = (struct roll_call){0};
    awaited = false;
    pthread_mutex_init(&lock, NULL);
}
