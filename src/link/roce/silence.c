#include "link/roce/silence.h"

#include <errno.h>

#include "base/shortage.h"
#include "base/tuning.h"
#include "link/roce/carrier.h"

void ar_silence_want_catch_up(struct ar_remotes *table)
{
    if (!atomic_exchange(&table->wants_catch_up, true))
        table->wake(table);
}

static void end_inquiry(struct ar_remote *remote)
{
    if (remote->asked_ns == remote->table->asked_ns)
        remote->table->asked_ns = 0;
    remote->asked_ns = 0;
}

static void give_up_asking(struct ar_remote *remote, uint64_t now_ns)
{
    end_inquiry(remote);
    remote->confirmed_ns = now_ns;
    remote->answered_ns = 0;
}

/* Asking again finds out that it has died meanwhile, or makes up for a lost message. */
static void ask(struct ar_remote *remote, uint64_t now_ns)
{
    struct ar_remotes *table = remote->table;

    ar_list_remove(&remote->unasked_node);
    if (!remote->asked_ns)
        remote->asked_ns = table->asked_ns = now_ns;
    remote->ask_again_ns = now_ns + ar_min(now_ns - remote->asked_ns + AR_INQUIRY_PERIOD_NS,
                                           AR_LONGEST_INQUIRY_PERIOD_NS);

    const int error = table->ask(table, &remote->key, now_ns);
    if (error && error != EAGAIN && !ar_is_shortage(error))
        give_up_asking(remote, now_ns);
}

/* One after another, as fast as they answer. */
static void ask_next(struct ar_remotes *table, uint64_t now_ns)
{
    while (!ar_list_empty(&table->unasked) &&
           (!table->asked_ns || now_ns >= table->asked_ns + AR_INQUIRY_GAP_NS))
        ask(ar_list_first(&table->unasked, struct ar_remote, unasked_node), now_ns);
}

static bool ask_carrier(struct ar_remote *remote, uint64_t sent_ns, uint64_t now_ns)
{
    struct ar_carrier *carrier = remote->table->confirmer;
    uint64_t lost_ns;

    if (!carrier->confirm(carrier, remote->key.block, remote->is_here, sent_ns, now_ns, &lost_ns))
        return false;
    remote->dropped_ns = ar_max(remote->dropped_ns, lost_ns);
    if (remote->is_here && !remote->answered_ns)
        remote->answered_ns = now_ns;
    return true;
}

bool ar_silence_is_confirmed(struct ar_remote *remote, uint64_t sent_ns, uint64_t now_ns)
{
    if (remote->table->confirmer)
        return ask_carrier(remote, sent_ns, now_ns);
    if (!remote->is_here || remote->confirmed_ns >= sent_ns)
        return true;
    if (remote->asked_ns && now_ns >= remote->ask_again_ns)
        ask(remote, now_ns);
    else if (!remote->asked_ns && ar_list_empty(&remote->unasked_node))
        ar_list_append(&remote->table->unasked, &remote->unasked_node);
    ask_next(remote->table, now_ns);
    return remote->confirmed_ns >= sent_ns;
}

static bool is_excused(const struct ar_share *share, uint64_t sent_ns, uint32_t excuses)
{
    const struct ar_remote *remote = share->remote;

    if (excuses >= (remote->answered_ns ? AR_MOST_EXCUSES_HERE : AR_MOST_EXCUSES))
        return false;
    /* Forced turns come all at once. A remote that has woken up since has probably lost some. */
    if (share->was_forced && !remote->is_here && remote->heard_ns > sent_ns &&
        excuses < AR_MOST_FORCED_EXCUSES)
        return true;
    return ar_max(remote->dropped_ns, remote->table->dropped_ns) >= sent_ns;
}

enum ar_verdict ar_silence_judge(struct ar_share *share, uint64_t sent_ns, uint64_t due_ns,
                                 uint32_t excuses, uint64_t now_ns)
{
    struct ar_remotes *table = ar_share_lock(share);
    enum ar_verdict verdict = AR_VERDICT_OPEN;

    /* One answer serves all the QPs that time out at about the same time. */
    if (ar_silence_is_confirmed(share->remote, due_ns - (due_ns - sent_ns) / 2, now_ns)) {
        if (table->caught_up_ns < ar_max(due_ns, share->remote->answered_ns))
            ar_silence_want_catch_up(table);
        else
            verdict = is_excused(share, sent_ns, excuses) ? AR_VERDICT_EXCUSED : AR_VERDICT_COUNTS;
    }
    ar_remotes_unlock(table);
    return verdict;
}

void ar_silence_take_answer(struct ar_remotes *table, const struct ar_remote_key *key,
                            uint64_t asked_ns, uint64_t calm_ns, uint64_t now_ns)
{
    pthread_mutex_lock(&table->lock);

    struct ar_remote *remote = ar_remotes_find(table, key);
    if (remote && asked_ns <= now_ns) {
        remote->confirmed_ns = ar_max(remote->confirmed_ns, asked_ns);
        remote->dropped_ns = ar_max(remote->dropped_ns, now_ns - ar_min(calm_ns, now_ns));
        remote->answered_ns = now_ns;
        end_inquiry(remote);
        /* Its acknowledgements left before this answer did. */
        ar_silence_want_catch_up(table);
    }
    ask_next(table, now_ns);
    ar_remotes_unlock(table);
}

void ar_silence_take_refusal(struct ar_remotes *table, uint32_t block, uint64_t now_ns)
{
    pthread_mutex_lock(&table->lock);
    ar_list_for_each(struct ar_remote, remote, &table->all, node)
        if (remote->is_here && remote->key.block == block)
            give_up_asking(remote, now_ns);
    ar_remotes_unlock(table);
}

void ar_silence_note_congestion(struct ar_share *share, uint64_t now_ns)
{
    struct ar_remotes *table = ar_share_lock(share);

    share->remote->dropped_ns = now_ns;
    ar_remotes_unlock(table);
}

void ar_silence_note_drops(struct ar_remotes *table, uint64_t now_ns)
{
    pthread_mutex_lock(&table->lock);
    table->dropped_ns = now_ns;
    ar_remotes_unlock(table);
}

void ar_silence_note_catch_up(struct ar_remotes *table, uint64_t start_ns)
{
    pthread_mutex_lock(&table->lock);
    table->caught_up_ns = start_ns;
    ar_remotes_unlock(table);
}

uint64_t ar_silence_own_state(struct ar_remotes *table, uint64_t *dropped_ns)
{
    pthread_mutex_lock(&table->lock);
    const uint64_t caught_up_ns = table->caught_up_ns;
    *dropped_ns = table->dropped_ns;
    ar_remotes_unlock(table);
    return caught_up_ns;
}
