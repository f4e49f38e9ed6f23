#include "link/local/spool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/memfd.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "core/queue/sq.h"
#include "link/local/meeting.h"

struct spool {
    struct ar_list node;
    struct ar_peer *peer;
    struct ar_spool_memory *memory; /* NULL for a letter */
    uint64_t letter;                /* its number among those to the peer */
    size_t size;
    uint64_t end;
    uint64_t earlier_bytes; /* in the spools before it, which may not be done either */
    bool has_overflowed;
};

/* The request at sq.next, on its way to one process. */
struct parcel {
    struct ar_local_qp *local_qp;
    const struct ar_wqe *wqe;
    const struct ar_buffer *buffer;
    uint32_t dest_qpn;
    uint64_t bytes;
    uint32_t region_changes; /* when its buffer was checked */
};

static void destroy(struct spool *spool)
{
    ar_list_remove(&spool->node);
    if (spool->memory)
        munmap(spool->memory, spool->size);
    ar_peer_release(spool->peer);
    free(spool);
}

void ar_spools_free(struct ar_list *spools)
{
    ar_list_for_each(struct spool, spool, spools, node)
        destroy(spool);
}

static struct spool *find(const struct ar_list *spools, uint32_t dest_qpn)
{
    /* A process with several blocks can be several peers. Messages stay with the one they began at.
     */
    ar_list_for_each(struct spool, spool, spools, node)
        if (spool->peer->block == ar_number_block(dest_qpn))
            return spool;
    ar_list_for_each(struct spool, spool, spools, node)
        if (ar_peer_has_number(spool->peer, dest_qpn))
            return spool;
    return NULL;
}

bool ar_spools_lead_to(struct ar_list *spools, uint32_t dest_qpn)
{
    ar_list_for_each(struct spool, spool, spools, node)
        if ((spool->memory ? spool->memory->is_done : spool->peer->letters_done >= spool->letter) ||
            ar_peer_is_gone(spool->peer))
            destroy(spool);
    return find(spools, dest_qpn);
}

static enum ar_send_result wait_a_moment(const struct parcel *parcel)
{
    ar_local_qp_await_peer(parcel->local_qp);
    return AR_SEND_BLOCKED;
}

static enum ar_send_result drop(const struct parcel *parcel)
{
    ar_engine_count(ar_qp_engine(parcel->local_qp->qp), AR_COUNT_DROPPED_MESSAGES, 1);
    return AR_SEND_COMPLETE;
}

static bool fill_entry(struct ar_spool_entry *entry, const struct parcel *parcel)
{
    const struct ar_wqe *wqe = parcel->wqe;

    *entry = (struct ar_spool_entry){wqe->remote_address,
                                     wqe->rkey,
                                     parcel->dest_qpn,
                                     wqe->length,
                                     wqe->imm,
                                     wqe->opcode,
                                     wqe->flags & IBV_SEND_SOLICITED,
                                     {}};
    if (parcel->local_qp->qp->type == IBV_QPT_UD)
        entry->address = wqe->address;
    return ar_buffer_gather(parcel->buffer, 0, entry + 1, wqe->length);
}

static enum ar_send_result count_as_sent(struct spool *spool, const struct parcel *parcel)
{
    spool->end += parcel->bytes;
    parcel->local_qp->awaited_since_ns = 0;
    ar_engine_count(ar_qp_engine(parcel->local_qp->qp), AR_COUNT_RING_REQUESTS, 1);
    return AR_SEND_COMPLETE;
}

/* AR_SEND_BLOCKED if the receiver has taken the spool. */
static enum ar_send_result append(struct spool *spool, const struct parcel *parcel)
{
    uint64_t end = spool->end;

    if (!spool->memory || spool->memory->end != end ||
        parcel->bytes > spool->size - sizeof(*spool->memory) - end)
        return AR_SEND_BLOCKED;
    if (!fill_entry((void *)(spool->memory->entries + end), parcel))
        return AR_SEND_FAULT;
    if (!atomic_compare_exchange_strong(&spool->memory->end, &end, end + parcel->bytes))
        return AR_SEND_BLOCKED;
    return count_as_sent(spool, parcel);
}

/* New memory may lie where the request's own buffer was freed, which needs a new check. */
static bool is_still_checked(const struct parcel *parcel)
{
    return parcel->region_changes == ar_load_relaxed(&ar_process.region_index.changes);
}

static enum ar_send_result send_letter(struct spool *spool, const struct parcel *parcel)
{
    const struct ar_qp *qp = parcel->local_qp->qp;
    struct ar_peer *peer = spool->peer;
    struct ar_message *message = calloc(1, sizeof(*message) + parcel->bytes);
    enum ar_send_result result = AR_SEND_BLOCKED;

    if (message && is_still_checked(parcel) && !fill_entry((void *)(message + 1), parcel)) {
        result = AR_SEND_FAULT;
    } else if (message && is_still_checked(parcel)) {
        *message =
            (struct ar_message){.type = AR_MESSAGE_LETTER, .spool = {0, qp->number, qp->type}};
        pthread_mutex_lock(&peer->letters_lock);
        if (!ar_peer_send_at_once(peer, message, sizeof(*message) + parcel->bytes, NULL))
            spool->letter = ++peer->letters_sent;
        pthread_mutex_unlock(&peer->letters_lock);
    }
    free(message);
    return spool->letter ? count_as_sent(spool, parcel) : result;
}

static enum ar_send_result hand_over(struct spool *spool, const struct parcel *parcel)
{
    const struct ar_qp *qp = parcel->local_qp->qp;
    enum ar_send_result result = AR_SEND_BLOCKED;

    spool->size = sizeof(struct ar_spool_memory) +
                  ar_min(ar_max(spool->earlier_bytes + parcel->bytes, AR_FIRST_SPOOL_BYTES),
                         AR_SPOOL_LIMIT_BYTES - spool->earlier_bytes);

    struct ar_message offer = {.type = AR_MESSAGE_SPOOL,
                               .spool = {spool->size, qp->number, qp->type}};
    const int fd = ar_peer_create_memfd(spool->peer, "anyrdma-spool", spool->size);
    spool->memory = fd < 0 ? NULL : ar_memfd_map(fd, spool->size, true);
    int error = spool->memory ? 0 : errno;
    if (!error && is_still_checked(parcel))
        result = append(spool, parcel);
    if (result == AR_SEND_COMPLETE)
        error = ar_peer_send_at_once(spool->peer, &offer, sizeof(offer), (const int[]){fd, -1});
    if (ar_is_shortage(error))
        ar_peer_explain_shortage(spool->peer, error);
    ar_peer_close_memfd(spool->peer, fd);
    return error ? AR_SEND_BLOCKED : result;
}

/* Sends the message in a new spool. AR_SEND_BLOCKED on failure. */
static enum ar_send_result start(const struct parcel *parcel, struct ar_peer *peer,
                                 uint64_t backlog)
{
    struct spool *spool = malloc(sizeof(*spool));

    if (!spool)
        return AR_SEND_BLOCKED;
    peer->references++;
    *spool = (struct spool){.peer = peer, .earlier_bytes = backlog};
    ar_list_append(&parcel->local_qp->spools, &spool->node);

    const enum ar_send_result result =
        parcel->bytes <= AR_LETTER_BYTES && backlog + parcel->bytes <= AR_FIRST_SPOOL_BYTES
            ? send_letter(spool, parcel)
            : hand_over(spool, parcel);
    if (result != AR_SEND_COMPLETE)
        destroy(spool);
    return result;
}

/* A UC QP has nobody else to send to, so it waits. A UD QP must not let one peer hold it up. */
static enum ar_send_result overflow(const struct parcel *parcel, struct spool *last)
{
    const struct ar_qp *qp = parcel->local_qp->qp;

    if (qp->type != IBV_QPT_UD)
        return wait_a_moment(parcel);
    if (!last->has_overflowed)
        ar_explain("QP %#x: datagrams are lost: process %d is stopped, and %d MiB wait for it",
                   qp->number, ar_bus_pid(last->peer->connection), AR_SPOOL_LIMIT_BYTES >> 20);
    last->has_overflowed = true;
    return drop(parcel);
}

static enum ar_send_result send_in_new_spool(const struct parcel *parcel, struct spool *last,
                                             struct ar_peer *peer)
{
    const struct ar_local_qp *local_qp = parcel->local_qp;
    const uint64_t backlog = last ? last->earlier_bytes + last->end : 0;
    const uint64_t waited_ns =
        local_qp->awaited_since_ns ? ar_now_ns() - local_qp->awaited_since_ns : 0;
    const bool is_known_stalled =
        last ? last->has_overflowed && last->memory && last->memory->end == last->end
             : local_qp->pair && local_qp->pair->peer == peer && local_qp->pair->stalled;

    if (backlog + parcel->bytes > AR_FIRST_SPOOL_BYTES && !is_known_stalled &&
        !ar_peer_is_stalled(peer, waited_ns))
        return wait_a_moment(parcel);
    if (backlog + parcel->bytes > AR_SPOOL_LIMIT_BYTES)
        return last ? overflow(parcel, last) : wait_a_moment(parcel);

    const enum ar_send_result result = start(parcel, peer, backlog);
    if (result == AR_SEND_COMPLETE && last)
        destroy(last);
    if (result != AR_SEND_BLOCKED)
        return result;
    if (local_qp->qp->type != IBV_QPT_UD || !is_still_checked(parcel) ||
        !(is_known_stalled || ar_peer_is_stalled(peer, ar_max(waited_ns, AR_STOP_CHECK_NS))))
        return wait_a_moment(parcel);
    ar_explain(
        "QP %#x: a datagram is lost: process %d is stopped, and no more memory can be passed to it",
        local_qp->qp->number, ar_bus_pid(peer->connection));
    return drop(parcel);
}

enum ar_send_result ar_spool_send(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                  const struct ar_buffer *buffer, uint32_t dest_qpn)
{
    const struct parcel parcel = {local_qp,
                                  wqe,
                                  buffer,
                                  dest_qpn,
                                  ar_spool_entry_bytes(wqe->length),
                                  ar_load_relaxed(&ar_process.region_index.changes)};
    struct spool *last = find(&local_qp->spools, dest_qpn);
    enum ar_send_result result = last ? append(last, &parcel) : AR_SEND_BLOCKED;

    if (result != AR_SEND_BLOCKED)
        return result;
    /* By the connection that earlier messages went, if any, so that these come after them. */
    if (last)
        return send_in_new_spool(&parcel, last, last->peer);
    if (local_qp->pair && ar_peer_has_number(local_qp->pair->peer, dest_qpn) &&
        !ar_peer_is_gone(local_qp->pair->peer))
        return send_in_new_spool(&parcel, NULL, local_qp->pair->peer);

    struct ar_peer *peer = ar_peer_find(local_qp->qp->device, ar_number_block(dest_qpn));
    if (!peer)
        return errno == ENOMEM ? wait_a_moment(&parcel) : drop(&parcel);
    result = send_in_new_spool(&parcel, NULL, peer);
    ar_peer_release(peer);
    return result;
}
