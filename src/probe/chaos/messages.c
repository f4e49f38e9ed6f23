#include "probe/chaos/messages.h"

#include <stdlib.h>

#include "base/valgrind.h"
#include "probe/chaos/dice.h"
#include "probe/chaos/poison.h"

enum {
    MOST_BYTES = 4 << 20, /* a longer message lands as it comes */
};

struct ar_message_copy {
    struct ar_list node; /* in its QP's `messages`, until it has landed */
    struct ar_device *device;
    bool has_failed;
    char *data;
    uint32_t length;
    uint32_t poisoned; /* the receive's bytes up to here */
    uint32_t room;
    uint32_t pd_id;
    uint32_t sge_count;
    struct ibv_sge sges[];
};

static struct ar_choice_id next_completion(const struct ar_chaos_qp *chaos)
{
    return (struct ar_choice_id){chaos->stream, AR_FOR_RECEIVE_COMPLETION,
                                 chaos->completions[AR_FOR_RECEIVE_COMPLETION]};
}

static void discard(struct ar_message_copy *copy)
{
    if (copy)
        free(copy->data);
    free(copy);
}

/* The keys are checked again, since the program may have deregistered meanwhile. */
static bool find_receive(const struct ar_message_copy *copy, struct ar_buffer *buffer)
{
    struct ibv_sge needed[AR_MAX_SGE];
    uint32_t left = copy->length;

    for (uint32_t i = 0; i < copy->sge_count; i++) {
        needed[i] = copy->sges[i];
        needed[i].length = (uint32_t)ar_min(needed[i].length, left);
        left -= needed[i].length;
    }
    return !ar_buffer_resolve(copy->device, buffer, needed, copy->sge_count, copy->pd_id,
                              IBV_ACCESS_LOCAL_WRITE);
}

static bool store(const struct ar_message_copy *copy, uint32_t start)
{
    struct ar_buffer buffer;

    return find_receive(copy, &buffer) &&
           ar_buffer_scatter(&buffer, start, copy->data + start, copy->length - start);
}

/*
 * Poisons the bytes that have arrived in the copy, and checks that those up to `end` can be
 * written. One that is right already stays, as on any adapter: programs post one buffer for equal
 * messages.
 */
static bool poison(struct ar_message_copy *copy, const struct ar_buffer *buffer, uint32_t arrived,
                   uint32_t end)
{
    char piece[4096] = {0};

    for (uint32_t start = copy->poisoned, bytes; start < end; start += bytes) {
        bytes = (uint32_t)ar_min(end - start, sizeof(piece));
        if (!ar_buffer_gather(buffer, start, piece, bytes))
            return false;
        (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(piece, bytes);
        (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(copy->data + start, bytes);
        for (uint32_t i = 0; i < bytes && start + i < arrived; i++)
            piece[i] = piece[i] == copy->data[start + i] ? piece[i] : (char)AR_POISON;
        if (!ar_buffer_scatter(buffer, start, piece, bytes))
            return false;
    }
    copy->poisoned = arrived;
    return true;
}

static void land(struct ar_message_copy *copy)
{
    if (!copy->data)
        return;
    copy->has_failed = !store(copy, 0);
    ar_list_remove(&copy->node);
    free(copy->data);
    copy->data = NULL;
}

void ar_chaos_land_messages(struct ar_probed_qp *probed)
{
    ar_list_for_each(struct ar_message_copy, copy, &probed->chaos.messages, node)
        land(copy);
}

void ar_chaos_end_messages(struct ar_probed_qp *probed)
{
    ar_chaos_land_messages(probed);
    discard(probed->chaos.arriving);
    probed->chaos.arriving = NULL;
}

static struct ar_message_copy *begin_copy(const struct ar_qp *qp)
{
    const struct ar_incoming *incoming = &qp->incoming;
    struct ar_message_copy *copy =
        calloc(1, sizeof(*copy) + incoming->sge_count * sizeof(*copy->sges));

    if (!copy)
        return NULL;
    ar_list_init(&copy->node);
    copy->device = qp->device;
    copy->pd_id = qp->target->rq->pd_id;
    copy->sge_count = incoming->sge_count;
    ar_copy_sges(copy->sges, incoming->sges, incoming->sge_count);
    return copy;
}

static bool grow(struct ar_message_copy *copy, uint32_t end)
{
    if (end <= copy->room)
        return true;

    const uint32_t room = (uint32_t)ar_max(end, 2 * copy->room);
    char *data = end <= MOST_BYTES ? realloc(copy->data, room) : NULL;
    if (!data)
        return false;
    /* Not all is written: a datagram may have no GRH. */
    memset(data + copy->room, AR_POISON, room - copy->room);
    copy->data = data;
    copy->room = room;
    return true;
}

void ar_chaos_divert_message(struct ar_probed_qp *probed, uint32_t end, struct ar_buffer *buffer)
{
    const struct ar_qp *qp = probed->qp;
    struct ar_chaos_qp *chaos = &probed->chaos;
    const uint32_t start = qp->incoming.offset;

    if (!start) {
        /* Behind a copy it needs one too, since two receives may have the same bytes. */
        const bool is_late =
            !ar_list_empty(&chaos->messages) || ar_chaos_delay_ns(next_completion(chaos));

        discard(chaos->arriving);
        chaos->arriving = is_late && !qp->matcher && !ar_qp_is_shadow(qp) ? begin_copy(qp) : NULL;
    }

    struct ar_message_copy *copy = chaos->arriving;
    if (copy && grow(copy, end) && poison(copy, buffer, start, end)) {
        copy->length = end;
        ar_buffer_set(buffer, (struct ar_span){copy->data, end, 0});
        return;
    }
    ar_chaos_land_messages(probed);
    if (copy)
        land(copy);
    discard(copy);
    chaos->arriving = NULL;
}

struct ar_message_copy *ar_chaos_claim_message(struct ar_probed_qp *probed, const struct ibv_wc *wc)
{
    struct ar_chaos_qp *chaos = &probed->chaos;
    struct ar_message_copy *copy = chaos->arriving;
    struct ar_buffer buffer;

    chaos->arriving = NULL;
    /* It may be of a UC message that never ended. */
    if (!copy || wc->status != IBV_WC_SUCCESS || wc->opcode != IBV_WC_RECV ||
        wc->byte_len != copy->length) {
        discard(copy);
        return NULL;
    }
    if (find_receive(copy, &buffer))
        poison(copy, &buffer, copy->length, copy->length);
    /* Nothing says that the end of a message lands last. */
    if (ar_list_empty(&chaos->messages) && ar_chaos_roll(next_completion(chaos)) >> 63)
        store(copy, copy->length - (uint32_t)ar_min(copy->length / 2, AR_WORD));
    ar_list_append(&chaos->messages, &copy->node);
    return copy;
}

bool ar_chaos_finish_message(struct ar_message_copy *copy)
{
    land(copy);

    const bool has_landed = !copy->has_failed;
    discard(copy);
    return has_landed;
}
