#include "probe/strict/hold.h"

#include "base/maps.h"
#include "base/sys.h"
#include "core/queue/sq.h"
#include "probe/state.h"

/* Enough for the poster to return and touch the buffer. */
#define SHORT_NS (20 * AR_US)
/* Some are held longer, but no longer than a busy machine might delay them anyway ... */
#define LONG_NS AR_MS
/* ... unless their poster is still running, or is waiting for a CPU to run on. */
#define LONGEST_NS (32 * AR_MS)
#define EXIT_NS (200 * AR_MS)

enum {
    LONG_AT_FIRST = 8, /* posts from each call stack */
    LONG_EVERY = 256,
    OWN_QPS = 16,
};

/* The QPs on which this thread has posted since it last waited. Any more end by their timers. */
static AR_THREAD_LOCAL struct {
    uint32_t count;
    uint32_t generation;
    struct {
        struct ar_device *device;
        uint32_t number;
    } qps[OWN_QPS];
} own;

static struct ar_probe_state *process_state(void)
{
    return ar_probe_state_of(ar_process.devices);
}

static void remember(const struct ar_qp *qp)
{
    uint32_t at = 0;

    if (own.generation != ar_process.generation)
        own.count = 0;
    own.generation = ar_process.generation;
    while (at < own.count && (own.qps[at].number != qp->number || own.qps[at].device != qp->device))
        at++;
    if (at < own.count || at == OWN_QPS)
        return;
    own.qps[at].device = qp->device;
    own.qps[at].number = qp->number;
    own.count++;
}

void ar_strict_hold_begin(struct ar_probed_qp *probed, struct ar_probed_request *request)
{
    const uint32_t posts = request->stack ? request->stack->posts++ : 0;

    if (!request->stack)
        return;
    request->held_until_ns = ar_now_ns() + LONG_NS;
    if (posts < LONG_AT_FIRST || posts % LONG_EVERY == 0)
        request->poster = (pid_t)syscall(SYS_gettid);
    remember(probed->qp);
}

void ar_strict_hold_start_clock(struct ar_probed_qp *probed)
{
    struct ar_qp *qp = probed->qp;
    const uint64_t now_ns = ar_now_ns();
    uint32_t *index = &probed->strict.unclocked;

    if (ar_position_before(*index, qp->sq.next))
        *index = qp->sq.next;
    for (; *index != qp->sq.posted; ++*index) {
        struct ar_probed_request *request = ar_probed_request_at(probed, *index);

        if (!request->held_until_ns)
            continue;
        request->held_since_ns = now_ns;
        request->held_until_ns = now_ns + SHORT_NS;
        if (*index == qp->sq.next)
            ar_timer_set(ar_qp_engine(qp), &probed->timer, request->held_until_ns);
    }
}

static bool lasts_longer(const struct ar_probed_request *request, uint64_t now_ns)
{
    const uint64_t age_ns = now_ns - request->held_since_ns;

    if (!request->held_since_ns)
        return !process_state()->is_exiting;
    return request->poster && !process_state()->is_exiting &&
           (age_ns < LONG_NS ||
            (age_ns < LONGEST_NS && ar_thread_state(getpid(), request->poster) == 'R'));
}

uint64_t ar_strict_hold_until(struct ar_probed_qp *probed)
{
    const uint32_t index = probed->qp->sq.next;
    struct ar_probed_request *request = ar_probed_request_at(probed, index);
    const uint64_t now_ns = request->held_until_ns ? ar_now_ns() : 0;

    if (now_ns && now_ns >= request->held_until_ns)
        request->held_until_ns = lasts_longer(request, now_ns) ? now_ns + LONG_NS : 0;
    if (ar_position_before(index, probed->strict.released_end))
        request->held_until_ns = 0;
    if (request->held_until_ns && !probed->strict.is_holding) {
        probed->strict.is_holding = true;
        process_state()->holding_qps++;
    }
    return request->held_until_ns;
}

void ar_strict_hold_end(struct ar_probed_qp *probed)
{
    process_state()->holding_qps -= probed->strict.is_holding;
    probed->strict.is_holding = false;
}

/* Leaves the QP's engine. */
static bool release(struct ar_qp *qp)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);
    struct ar_engine *engine = ar_qp_engine(qp);
    const bool was_holding = probed && probed->strict.is_holding;

    if (probed)
        probed->strict.released_end = qp->sq.posted;
    if (was_holding)
        ar_sq_transmit(qp);
    ar_engine_leave(engine);
    return was_holding;
}

bool ar_strict_release_own(void)
{
    bool has_released = false;

    /* In the order of their posting. */
    for (uint32_t at = 0; at < own.count && own.generation == ar_process.generation; at++) {
        struct ar_qp *qp = ar_qp_enter_number(own.qps[at].device, own.qps[at].number);

        has_released |= qp && release(qp);
    }
    own.count = 0;
    return has_released;
}

void ar_strict_release_qp(struct ar_qp *qp)
{
    if (qp->type != IBV_QPT_XRC_RECV && ar_engine_enter(&qp->member))
        release(qp);
}

/* By their timers, since a signal handler may exit from inside an engine. */
void ar_strict_await_held(void)
{
    struct ar_probe_state *state = process_state();
    const uint64_t limit_ns = ar_now_ns() + EXIT_NS;

    state->is_exiting = true;
    for (bool was_holding = state->holding_qps; was_holding && ar_now_ns() < limit_ns;) {
        was_holding = state->holding_qps;
        ar_sys_sleep(LONG_NS);
    }
}
