#include "link/local/split_help.h"

#include "base/sys.h"
#include "core/device/numbers.h"
#include "core/process/huge_pages.h"
#include "link/local/local_qp.h"
#include "link/local/split.h"

enum {
    STEPS_PER_POLL = 4,
};

#define NO_MASK UINT64_MAX /* no thread can block SIGKILL */

struct help {
    const struct ar_offer *offer;
    uint32_t serial;
};

static bool is_still_offered(void *argument)
{
    const struct help *help = argument;

    return (union ar_claims){help->offer->claims}.serial == help->serial;
}

/* Once this holds, it does until we leave the engine: the QP is in it, and a key waits for us. */
static bool may_help(const struct ar_ring_pair *pair, const struct ar_split_work *work)
{
    const struct ar_split_plan *plan = &work->plan;
    const struct ar_number_record *record = ar_own_record(pair->peer->device, plan->qpn);
    const uint32_t access = work->tail_bytes ? IBV_ACCESS_REMOTE_WRITE : 0;
    struct ar_mkey region;

    return record->number == plan->qpn && record->engine_id == ar_ring_pair_engine(pair)->id &&
           record->qp_access == plan->qp_access && record->resets == plan->resets &&
           ar_key_read(pair->peer->device->directory, plan->key, &region) &&
           region.version == plan->version &&
           (region.flags & (access | AR_KEY_WINDOW | AR_KEY_NULL | AR_KEY_REMAPPED)) == access &&
           work->length >= AR_SPLIT_BYTES / 2 && work->tail_bytes < 2 * AR_WORD &&
           ar_range_within(work->helper_va, (uint64_t)work->length + work->tail_bytes, region.va,
                           region.length) &&
           pair->peer->process_vm && !ar_ring_pair_shares_cpu(pair);
}

static bool copy_chunk(struct ar_ring_pair *pair, const struct ar_split_work *work,
                       union ar_claims claims)
{
    const uint32_t start = ar_chunk_start(work, claims.back);
    const uint32_t end = ar_chunk_start(work, claims.back + 1U);
    struct help help = {&pair->theirs->offer, claims.serial};
    struct ar_buffer local;
    const struct ar_vm_copy copy = {
        .pair = pair,
        .local = &local,
        .va = work->leader_va,
        .writes = !work->tail_bytes,
        .busy = {.qpn = AR_MULTICAST_QPN, .way = AR_WAY_SYSTEM_CALL, .key = AR_HELPING_KEY},
        .is_allowed = is_still_offered,
        .argument = &help};

    ar_buffer_set(&local, ar_span_of(0, work->helper_va, work->length));
    return start < end && ar_vm_copy(&copy, start, end - start, false);
}

/* If it faults, the leader takes the write for unconfirmed, and the record that it sends fails. */
static bool store_tail(const struct ar_ring_pair *pair, const struct ar_split_work *work,
                       const char *bytes)
{
    if (ar_copy_in((char *)(uintptr_t)work->helper_va + work->length, bytes, work->tail_bytes))
        return true;
    const struct ar_qp *qp = ar_qp_find(ar_ring_pair_engine(pair), work->plan.qpn);
    if (qp && ar_local_qp_of(qp))
        ar_local_qp_of(qp)->refuses_next = true;
    return false;
}

/* The leader waits for what we claim, so no handler of the program's may run meanwhile. */
static void prepare_to_claim(const struct ar_ring_pair *pair, uint64_t *mask)
{
    const uint64_t signals = AR_ASYNC_SIGNALS;

    if (ar_load_relaxed(&pair->mine->helper_thread) != ar_guard_self->id) {
        pair->mine->helper_pid = getpid();
        pair->mine->helper_thread = ar_guard_self->id;
    }
    if (!ar_guard_is_helper() && *mask == NO_MASK)
        ar_sys_sigmask(SIG_BLOCK, &signals, mask);
}

bool ar_split_help(struct ar_ring_pair *pair)
{
    struct ar_offer *offer = &pair->theirs->offer;
    union ar_report report = {ar_load_relaxed(&offer->report)};
    uint64_t mask = NO_MASK;
    bool helped = false;

    for (uint32_t step = 0; step < STEPS_PER_POLL; step++) {
        union ar_claims seen = {ar_load_acquire(&offer->claims)};
        union ar_claims claims = seen;
        struct ar_split_work work = offer->work;
        char tail[sizeof(offer->tail)];

        if (report.serial != seen.serial)
            report = (union ar_report){.serial = seen.serial};
        if (seen.front < seen.back) {
            claims.back--;
        } else if (seen.tail == AR_TAIL_OPEN &&
                   (uint32_t)report.chunks + seen.back == ar_chunk_count(work.length)) {
            claims.tail = AR_TAIL_TAKEN;
            memcpy(tail, offer->tail, sizeof(tail));
        } else {
            break;
        }
        /* Checks and uses go by these copies, which the claim below shows to be the offer's. */
        __asm__ volatile("" : "+m"(work), "+m"(tail));
        if (!may_help(pair, &work))
            break;
        prepare_to_claim(pair, &mask);
        if (!atomic_compare_exchange_strong(&offer->claims, &seen.word, claims.word))
            continue;
        /* What fails is never reported, so the leader stops waiting and does it again. */
        if (claims.tail ? !store_tail(pair, &work, tail) : !copy_chunk(pair, &work, claims))
            break;
        if (!report.chunks)
            ar_huge_pages_note(work.helper_va, work.length);
        report.chunks += !claims.tail;
        report.tail = claims.tail == AR_TAIL_TAKEN;
        ar_store_release(&offer->report, report.word);
        helped = true;
    }
    if (mask != NO_MASK)
        ar_sys_sigmask(SIG_SETMASK, &mask, NULL);
    pair->bulky |= helped;
    return helped;
}
