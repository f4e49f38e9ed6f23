#include "link/local/pair_life.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "core/device/polling.h"
#include "link/local/backstop.h"
#include "link/local/bell.h"
#include "link/local/channel_fds.h"
#include "link/local/local_qp.h"
#include "link/local/pair_table.h"
#include "link/local/remote_mrs.h"
#include "link/local/ring_area.h"
#include "link/local/state.h"
#include "link/local/xrc_shadow.h"

static struct ar_local_poll_set *need_poll_set(struct ar_engine *engine)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    if (poll_set || !(poll_set = ar_allocate_object(sizeof(*poll_set))))
        return poll_set;
    for (uint32_t bit = 0; bit < AR_BELL_BITS; bit++)
        ar_list_init(&poll_set->pairs[bit]);
    ar_list_init(&poll_set->xrc_shadows);
    poll_set->engine = engine;
    poll_set->ops = ar_local_link_of(engine->device)->poll_set;
    engine->poll_set = &poll_set->ops;
    ar_engine_choose_poll(engine);
    return poll_set;
}

static void set_promise(struct ar_local_poll_set *poll_set, bool is_promised)
{
    if (poll_set->is_promised != is_promised)
        ar_local_link_of(poll_set->engine->device)->promised_pairs += is_promised ? 1 : -1U;
    poll_set->is_promised = is_promised;
}

void ar_ring_pair_promise(struct ar_engine *engine)
{
    struct ar_local_poll_set *poll_set = need_poll_set(engine);

    if (poll_set)
        set_promise(poll_set, !poll_set->pair_count);
}

static void plug_in(struct ar_ring_pair *pair, struct ar_engine *engine)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    pair->engine = engine;
    pair->bit = ar_ring_pair_bit(pair->peer, pair->remote_engine);
    poll_set->pair_count++;
    set_promise(poll_set, false);
    ar_list_append(&poll_set->pairs[pair->bit], &pair->bit_node);
    ar_ring_pair_publish_bell(pair);
}

struct ar_ring_pair *ar_ring_pair_open(struct ar_engine *engine, struct ar_peer *peer,
                                       struct ar_ring_area *area, uint32_t slot, int side,
                                       uint32_t remote_engine)
{
    struct ar_ring_pair *pair = need_poll_set(engine)
                                    ? ar_allocate_aligned(ar_align_up(sizeof(*pair), AR_CACHE_LINE))
                                    : NULL;

    if (!pair)
        return NULL;
    memset(pair, 0, offsetof(struct ar_ring_pair, outstanding));

    struct ar_ring_pair_memory *memory = ar_ring_area_slot(area, slot);
    area->references++;
    pair->area = area;
    pair->memory = memory;
    pair->mine = &memory->sides[side];
    pair->theirs = &memory->sides[!side];
    pair->requests_out.ring = &memory->requests[side];
    pair->requests_in = ar_consumer_at(&memory->requests[!side], 0);
    pair->responses_out.ring = &memory->responses[side];
    pair->responses_in = ar_consumer_at(&memory->responses[!side], 0);
    pair->peer = peer;
    pair->needs_fence = peer->needs_fence;
    pair->remote_life = &peer->directory->life.futex;
    peer->references++;
    pair->remote_engine = remote_engine;
    pair->backstop.fire = ar_backstop_fire;
    ar_list_init(&pair->qps);
    ar_list_init(&pair->waiting);
    pair->mine->pulls = peer->process_vm;
    /* In the table before `bell` is set, which lets the peer go direct: revoke.c must find it. */
    ar_pair_table_add(pair);
    plug_in(pair, engine);
    return pair;
}

void ar_ring_pair_close(struct ar_ring_pair *pair)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(ar_ring_pair_engine(pair));
    struct ar_ring_pair **recent = &poll_set->recent[pair->peer->block % AR_ROUTE_CACHE];

    if (pair->watched)
        ar_ring_pair_drop_watch(pair);
    if (*recent == pair)
        *recent = NULL;
    ar_list_remove(&pair->bit_node);
    poll_set->pair_count--;
    ar_timer_cancel(&pair->unpark);
    ar_list_for_each(struct ar_local_qp, local_qp, &pair->qps, pair_node)
        ar_local_qp_lose_pair(local_qp);
    ar_timer_cancel(&pair->backstop);
    ar_ring_pair_dismiss(pair);
    ar_channel_fds_close(pair);
    ar_remote_mrs_free(pair);
    pair->mine->closed = true;
    ar_ring_pair_signal(pair, false);
    pair->engine = NULL;
    ar_pair_table_remove(pair);
}

void ar_local_poll_set_dissolve(struct ar_engine *from, struct ar_engine *into)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(from);
    struct ar_local_poll_set *heir = into ? need_poll_set(into) : NULL;

    for (uint32_t bit = 0; bit < AR_BELL_BITS; bit++) {
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[bit], bit_node) {
            if (!heir) {
                ar_ring_pair_close(pair);
                continue;
            }
            ar_list_remove(&pair->bit_node);
            plug_in(pair, into);
            /* The peer may have signalled the old engine. */
            ar_full_fence();
            ar_engine_ring(into, pair->bit);
        }
    }
    ar_xrc_shadows_move(&poll_set->xrc_shadows, heir ? into : NULL);
    memset(poll_set->recent, 0, sizeof(poll_set->recent));
    poll_set->pair_count = 0;
    set_promise(poll_set, false);
    poll_set->deferred_bits = 0;
}
