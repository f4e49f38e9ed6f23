#include "probe/faults.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "core/progress.h"
#include "probe/outage.h"

_Static_assert(AR_FAULT_KIND_COUNT <= 64, "a kind is a bit of a word");

struct fault {
    struct ar_fault_spec spec;
    uint64_t start_ns;
    uint64_t occasions;
    uint64_t strikes;
    bool waits_for_start; /* strikes once at start_ns, and counts no occasions */
};

static void run_timed(struct ar_task *task);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fault faults[AR_MAX_FAULTS];
static size_t fault_count;
static _Atomic uint64_t armed_kinds;
static struct ar_task timer = {.run = run_timed};

/* An outage needs no occasion. */
static bool is_timed(const struct ar_fault_spec *spec)
{
    return spec->kind >= AR_FAULT_PORT_DOWN && spec->kind <= AR_FAULT_DEVICE_FATAL &&
           !ar_fault_has_pattern(spec);
}

static bool take_due(struct ar_fault_spec *spec)
{
    const uint64_t now_ns = ar_now_ns();
    struct fault *first = NULL;

    pthread_mutex_lock(&lock);
    for (struct fault *fault = faults; fault < faults + fault_count; fault++)
        if (fault->waits_for_start && (!first || fault->start_ns < first->start_ns))
            first = fault;

    const bool due = first && first->start_ns <= now_ns;
    if (due) {
        *spec = first->spec;
        fault_count--;
        memmove(first, first + 1, (size_t)(faults + fault_count - first) * sizeof(*first));
    } else if (first) {
        ar_task_schedule(&timer, first->start_ns);
    }
    pthread_mutex_unlock(&lock);
    return due;
}

static void run_timed(struct ar_task *task)
{
    struct ar_fault_spec spec;

    (void)task;
    while (take_due(&spec)) {
        ar_log(AR_LOG_WARNING, "fault: %s", ar_fault_name(spec.kind));
        if (spec.kind == AR_FAULT_QP_FATAL)
            ar_outage_fail_qps((uint32_t)spec.qpn);
        else
            ar_outage_begin(&spec);
    }
}

static bool has_room(const struct ar_fault_list *list)
{
    size_t count = fault_count;

    for (size_t i = 0; i < list->count && count <= AR_MAX_FAULTS; i++)
        count = list->specs[i].kind == AR_FAULT_CLEAR ? 0 : count + 1;
    return count <= AR_MAX_FAULTS;
}

bool ar_faults_add(struct ar_fault_list *list)
{
    const uint64_t now_ns = ar_now_ns();

    pthread_mutex_lock(&lock);
    const bool fits = has_room(list);
    for (const struct ar_fault_spec *spec = list->specs; fits && spec < list->specs + list->count;
         spec++) {
        if (spec->kind == AR_FAULT_CLEAR) {
            fault_count = 0;
            armed_kinds = 0;
            continue;
        }
        faults[fault_count++] = (struct fault){
            .spec = *spec, .start_ns = now_ns + spec->after_ns, .waits_for_start = is_timed(spec)};
        armed_kinds |= UINT64_C(1) << spec->kind;
    }
    pthread_mutex_unlock(&lock);
    if (fits)
        run_timed(&timer);
    else
        snprintf(list->problem, sizeof(list->problem),
                 "a process can have %d faults; 'clear' removes those that it has", AR_MAX_FAULTS);
    return fits;
}

/* A function of the seed and the occasion alone, so that timing cannot change a run. */
static uint64_t draw(const struct fault *fault)
{
    uint64_t value = fault->occasions;

    for (int round = 0; round < 3; round++) {
        value = (value + fault->spec.seed + fault->spec.kind) * 0x9e3779b97f4a7c15;
        value ^= value >> 29;
    }
    return value % AR_FAULT_CERTAIN;
}

static bool is_chosen(const struct fault *fault)
{
    const struct ar_fault_spec *spec = &fault->spec;

    if (spec->count && fault->strikes == spec->count)
        return false;
    if (spec->every)
        return fault->occasions >= spec->nth && (fault->occasions - spec->nth) % spec->every == 0;
    if (spec->nth)
        return fault->occasions == spec->nth;
    return !spec->chance || draw(fault) < spec->chance;
}

bool ar_fault_strikes(enum ar_fault_kind kind, uint32_t qpn, struct ar_fault_spec *spec)
{
    uint64_t occasion = 0;

    if (!(ar_load_relaxed(&armed_kinds) >> kind & 1))
        return false;
    pthread_mutex_lock(&lock);
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (fault->spec.kind != kind || fault->waits_for_start ||
            (fault->spec.qpn && fault->spec.qpn != qpn) ||
            (fault->spec.after_ns && ar_now_ns() < fault->start_ns))
            continue;
        fault->occasions++;
        if (!occasion && is_chosen(fault)) {
            fault->strikes++;
            occasion = fault->occasions;
            *spec = fault->spec;
        }
    }
    pthread_mutex_unlock(&lock);
    /* Those that a reliable connection survives come in thousands. */
    if (occasion)
        ar_log(kind >= AR_FAULT_DELAY && kind <= AR_FAULT_REORDER ? AR_LOG_INFO : AR_LOG_WARNING,
               "fault: %s strikes at number %" PRIu64, ar_fault_name(kind), occasion);
    return occasion;
}

/* A program can always take down what it built on a device that has died. */
static bool works_on_dead_device(enum ar_fault_kind kind)
{
    return kind >= AR_FAULT_POST_SEND || kind == AR_FAULT_DEALLOC_PD || kind == AR_FAULT_DEREG_MR ||
           kind == AR_FAULT_DESTROY_AH || kind == AR_FAULT_DESTROY_CQ ||
           kind == AR_FAULT_DESTROY_SRQ || kind == AR_FAULT_DESTROY_QP;
}

int ar_fault_call(enum ar_fault_kind kind)
{
    struct ar_fault_spec spec;

    if (ar_outage_is_fatal() && !works_on_dead_device(kind))
        return errno =
                   ar_refuse(EIO, "ibv_%s: the device has had a fatal error", ar_fault_name(kind));
    return ar_fault_strikes(kind, 0, &spec) ? errno = (int)spec.error : 0;
}

void ar_faults_forget(void)
{
    pthread_mutex_init(&lock, NULL);
    fault_count = 0;
    armed_kinds = 0;
}
