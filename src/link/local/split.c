#include "link/local/split.h"

#include "base/sys.h"
#include "core/device/numbers.h"
#include "core/process/huge_pages.h"
#include "link/local/bell.h"
#include "link/local/local_qp.h"
#include "link/local/revoke.h"

enum {
    CHUNK_BYTES = 512 << 10,
    BOUNDARY_BYTES = 4096, /* chunks meet at the helper's pages, so that none is pinned twice */
    MOST_LEAD_PAGES = 4,
    STEPS_PER_POLL = 4, /* chunks that the helper copies before it serves its rings again */
};

#define NO_MASK UINT64_MAX /* no thread can block SIGKILL */

static uint32_t chunk_count(uint32_t length)
{
    return (uint32_t)ar_max(2, ((uint64_t)length + CHUNK_BYTES - 1) / CHUNK_BYTES);
}

static uint32_t chunk_start(const struct ar_split_work *work, uint32_t chunk)
{
    const uint32_t length = work->length;
    const uint32_t count = chunk_count(length);
    const uint64_t lead =
        count == 2 ? ar_min((uint64_t)work->lead_pages * BOUNDARY_BYTES, length / 4) : 0;
    const uint64_t start = work->helper_va + (uint64_t)length * chunk / count + lead;

    if (chunk == 0 || chunk >= count)
        return chunk ? length : 0;
    return (uint32_t)(ar_align_down(start + BOUNDARY_BYTES / 2, BOUNDARY_BYTES) - work->helper_va);
}

bool ar_split_suits(const struct ar_vm_copy *copy, uint32_t length)
{
    const uintptr_t local = (uintptr_t)copy->local->spans[0].data;

    /* A helper that went through a buffer could store its bytes after we have given up on it. */
    return length >= AR_SPLIT_BYTES && ar_buffer_is_simple(copy->local) &&
           !copy->pair->peer->is_self &&
           ar_string_copy_keeps_words(copy->writes ? copy->va : local,
                                      copy->writes ? local : copy->va);
}

/* Whether a thread of the peer's may be looking. Wakes one for a stream, but not for one copy. */
static bool finds_helper(struct ar_ring_pair *pair, uint32_t length, uint64_t now_ns)
{
    struct ar_split_history *history = &pair->splits;

    history->burst_bytes =
        length + (now_ns - history->last_end_ns < AR_BURST_GAP_NS ? history->burst_bytes : 0);
    if (now_ns < history->alone_until_ns || !ar_load_relaxed(&pair->theirs->pulls))
        return false;
    if (ar_ring_pair_is_served(pair))
        return true;
    if (history->burst_bytes < AR_BURST_BYTES ||
        now_ns - history->woken_ns < AR_HELPER_WAKE_PERIOD_NS)
        return false;
    history->woken_ns = now_ns;
    return true;
}

struct lead {
    const struct ar_vm_copy *copy;
    struct ar_offer *offer;
    union ar_claims claims; /* a private copy: the peer can write anything to the shared one */
    uint32_t count;
    uint64_t start_ns;
};

static void publish(const struct lead *lead, const struct ar_split_work *work)
{
    struct ar_ring_pair *pair = lead->copy->pair;

    ar_ring_pair_publish_cpu(pair);
    lead->offer->work = *work;
    /* Pairs with the helper's load of the claims. */
    ar_store_release(&lead->offer->claims, lead->claims.word);
    ar_ring_pair_notify(pair, false);
}

/*
 * Takes the next chunk from the front, or after a failure every one. False if none is left: the
 * tail of a write is then open to a helper that has taken any.
 */
static bool claim_front(struct lead *lead, bool failed)
{
    union ar_claims *claims = &lead->claims;
    union ar_claims seen = {ar_load_relaxed(&lead->offer->claims)};

    for (uint32_t tries = 0; tries <= lead->count; tries++) {
        claims->back = ar_max(claims->front, ar_min(claims->back, seen.back));
        if (claims->front == claims->back) {
            if (!failed && lead->copy->writes && claims->back < lead->count) {
                claims->tail = AR_TAIL_OPEN;
                /* Pairs with the helper's load: whoever sees the tail sees our chunks. */
                ar_store_release(&lead->offer->claims, claims->word);
            }
            return false;
        }
        union ar_claims next = *claims;
        next.front = failed ? next.back : next.front + 1;
        if (atomic_compare_exchange_strong(&lead->offer->claims, &seen.word, next.word)) {
            *claims = next;
            return true;
        }
    }
    return false;
}

/* Pairs with the helper's store: its bytes are then in place. Zero until all its chunks are. */
static union ar_report read_report(const struct lead *lead)
{
    const union ar_report report = {ar_load_acquire(&lead->offer->report)};

    return report.serial == lead->claims.serial && report.chunks == lead->count - lead->claims.back
               ? report
               : (union ar_report){0};
}

static bool is_all_reported(const struct lead *lead)
{
    const union ar_report report = read_report(lead);

    return report.word && (report.tail || lead->claims.tail != AR_TAIL_OPEN);
}

/* False if the helper is late. Once only the tail is left, we soon store that ourselves. */
static bool spin_for_report(const struct lead *lead)
{
    uint64_t deadline_ns = 0;

    for (uint32_t spins = 1; !is_all_reported(lead); spins++) {
        ar_cpu_relax();
        if (spins % 16)
            continue;
        const uint64_t now_ns = ar_now_ns();
        if (!deadline_ns)
            deadline_ns = now_ns + 2 * (now_ns - lead->start_ns) + AR_HELPER_GRACE_NS;
        if (read_report(lead).word)
            deadline_ns = ar_min(deadline_ns, now_ns + AR_TAIL_GRACE_NS);
        if (now_ns > deadline_ns)
            return false;
    }
    return true;
}

/* Backs off from splitting after a wait for the helper, unless such waits are rare. */
static void account_for_wait(struct ar_split_history *history, uint64_t start_ns)
{
    const uint64_t now_ns = ar_now_ns();
    const uint64_t lost_ns = now_ns - start_ns + AR_HELPER_GRACE_NS;
    const bool is_rare = lost_ns * AR_BEARABLE_SHARE < start_ns - history->alone_until_ns;

    history->alone_until_ns =
        now_ns + (is_rare ? 0 : ar_min(lost_ns * AR_HELPER_PENALTY, AR_LONGEST_PENALTY_NS));
}

/* Returns once the helper copies no more chunks. True if it has taken the tail. */
static bool withdraw(const struct lead *lead)
{
    struct ar_ring_pair *pair = lead->copy->pair;
    /* Pairs with the helper's store to `busy`: it sees the offer gone, or we see it copying. */
    const union ar_claims last = {atomic_exchange(&lead->offer->claims, 0)};

    if (!read_report(lead).word && last.tail != AR_TAIL_TAKEN) {
        const uint64_t before_ns = ar_now_ns();

        ar_revoke_help(pair);
        account_for_wait(&pair->splits, before_ns);
    }
    return last.tail == AR_TAIL_TAKEN;
}

static enum ar_split_result result_of(bool copied)
{
    return copied ? AR_SPLIT_DONE : AR_SPLIT_FAILED;
}

static enum ar_split_result lead_copy(const struct ar_vm_copy *copy, uint32_t length,
                                      const struct ar_split_plan *plan, uint64_t start_ns)
{
    struct ar_ring_pair *pair = copy->pair;
    const char *local = copy->local->spans[0].data;
    const uint32_t tail = copy->writes ? AR_WORD + (copy->va + length) % AR_WORD : 0;
    const uint32_t body = length - tail;
    const uint32_t count = chunk_count(body);
    struct lead lead = {copy,
                        &pair->mine->offer,
                        {.serial = ++pair->splits.serial | 1U << 31, .front = 1, .back = count},
                        count,
                        start_ns};
    const struct ar_split_work work = {(uintptr_t)local,        copy->va,      *plan, body,
                                       pair->splits.lead_pages, (uint16_t)tail};
    uint32_t done = 0;
    bool copied = true;

    if (tail && !ar_copy_out(lead.offer->tail, local + body, tail))
        return AR_SPLIT_FAILED;
    publish(&lead, &work);
    do {
        const uint32_t front = lead.claims.front;
        const uint32_t end = front == count ? length : chunk_start(&work, front);

        copied = copied && ar_vm_copy(copy, done, end - done, tail && end == length);
        done = end;
    } while (claim_front(&lead, !copied));
    if (done == length)
        return result_of(copied);
    /* Give the helper less next time if it is still copying, and more if it has finished. */
    if (!read_report(&lead).word)
        pair->splits.lead_pages += pair->splits.lead_pages < MOST_LEAD_PAGES;
    else
        pair->splits.lead_pages -= pair->splits.lead_pages > 0;
    ar_huge_pages_note((uintptr_t)local, length);
    if (!spin_for_report(&lead) && withdraw(&lead))
        return AR_SPLIT_UNCONFIRMED;

    const union ar_report report = read_report(&lead);
    done = report.word ? body : done;
    return result_of(copied && (report.tail || done == length ||
                                ar_vm_copy(copy, done, length - done, copy->writes)));
}

enum ar_split_result ar_split_copy(const struct ar_vm_copy *copy, uint32_t length,
                                   const struct ar_split_plan *plan)
{
    struct ar_ring_pair *pair = copy->pair;

    if (!ar_split_suits(copy, length))
        return result_of(ar_vm_copy(copy, 0, length, copy->writes));

    const uint64_t now_ns = ar_now_ns();
    /* An unconfirmed write needs a line of the ring. */
    const enum ar_split_result result =
        finds_helper(pair, length, now_ns) &&
                (!copy->writes || ar_ring_has_room(&pair->requests_out, AR_CACHE_LINE))
            ? lead_copy(copy, length, plan, now_ns)
            : result_of(ar_vm_copy(copy, 0, length, copy->writes));
    pair->splits.last_end_ns = ar_now_ns();
    return result;
}

/* The helper's side. */

struct help {
    const struct ar_offer *offer;
    uint32_t serial;
};

static bool is_still_offered(void *argument)
{
    const struct help *help = argument;

    return (union ar_claims){help->offer->claims}.serial == help->serial;
}

/* Checks the leader's plan. It holds until we leave the engine: deregistration waits for that. */
static bool may_help(const struct ar_ring_pair *pair, const struct ar_split_work *work)
{
    const struct ar_split_plan *plan = &work->plan;
    const struct ar_number_record *record = ar_own_record(pair->peer->device, plan->qpn);
    const uint32_t access = work->tail_bytes ? IBV_ACCESS_REMOTE_WRITE : 0;
    struct ar_mkey region;

    return record->number == plan->qpn && record->engine_id == ar_ring_pair_engine(pair)->id &&
           record->qp_access == plan->qp_access && record->resets == plan->resets &&
           ar_key_read(&pair->peer->device->key_view, plan->key, &region) &&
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
    const uint32_t start = chunk_start(work, claims.back);
    const uint32_t end = chunk_start(work, claims.back + 1U);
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

/* On a fault the leader sends the write's record as unconfirmed, and respond.c NAKs it. */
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
                   (uint32_t)report.chunks + seen.back == chunk_count(work.length)) {
            claims.tail = AR_TAIL_TAKEN;
            memcpy(tail, offer->tail, sizeof(tail));
        } else {
            break;
        }
        /* Use only these private copies. The compare-and-swap below shows that they are valid. */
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
