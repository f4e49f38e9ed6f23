#include "link/local/spool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "core/queue/sq.h"

struct spool {
    struct ar_list node;
    struct ar_peer *peer;
    struct ar_spool_memory *memory;
    size_t size;
    uint64_t end;
    uint64_t earlier_bytes; /* in the spools before it, which may not be done either */
    bool has_overflowed;
};

/* The request at sq.next, on its way to one process. */
struct letter {
    struct ar_local_qp *local_qp;
    const struct ar_wqe *wqe;
    const struct ar_buffer *buffer;
    uint32_t dest_qpn;
    uint64_t bytes;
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
    ar_list_for_each(struct spool, spool, spools, node)
        if (ar_peer_has_number(spool->peer, dest_qpn))
            return spool;
    return NULL;
}

bool ar_spools_lead_to(struct ar_list *spools, uint32_t dest_qpn)
{
    ar_list_for_each(struct spool, spool, spools, node)
        if (spool->memory->is_done || ar_peer_is_gone(spool->peer))
            destroy(spool);
    return find(spools, dest_qpn);
}

static enum ar_send_result wait_a_moment(const struct letter *letter)
{
    ar_local_qp_await_peer(letter->local_qp);
    return AR_SEND_BLOCKED;
}

static enum ar_send_result drop(const struct letter *letter)
{
    ar_engine_count(ar_qp_engine(letter->local_qp->qp), AR_COUNT_DROPPED_MESSAGES, 1);
    return AR_SEND_COMPLETE;
}

/* AR_SEND_BLOCKED if the receiver has taken the spool. */
static enum ar_send_result append(struct spool *spool, const struct letter *letter)
{
    const struct ar_wqe *wqe = letter->wqe;
    struct ar_spool_entry *entry = (void *)(spool->memory->entries + spool->end);
    uint64_t end = spool->end;

    if (spool->memory->end != end || letter->bytes > spool->size - sizeof(*spool->memory) - end)
        return AR_SEND_BLOCKED;
    *entry = (struct ar_spool_entry){wqe->remote_address,
                                     wqe->rkey,
                                     letter->dest_qpn,
                                     wqe->length,
                                     wqe->imm,
                                     wqe->opcode,
                                     wqe->flags & IBV_SEND_SOLICITED,
                                     {}};
    if (letter->local_qp->qp->type == IBV_QPT_UD)
        entry->address = wqe->address;
    if (!ar_buffer_gather(letter->buffer, 0, entry + 1, wqe->length))
        return AR_SEND_FAULT;
    if (!atomic_compare_exchange_strong(&spool->memory->end, &end, end + letter->bytes))
        return AR_SEND_BLOCKED;
    spool->end += letter->bytes;
    letter->local_qp->awaited_since_ns = 0;
    ar_engine_count(ar_qp_engine(letter->local_qp->qp), AR_COUNT_RING_REQUESTS, 1);
    return AR_SEND_COMPLETE;
}

/* Makes a spool with the message in it, and hands it over. AR_SEND_BLOCKED on failure. */
static enum ar_send_result start(const struct letter *letter, struct ar_peer *peer,
                                 uint64_t backlog)
{
    const struct ar_qp *qp = letter->local_qp->qp;
    const uint32_t changes = ar_load_relaxed(&ar_process.region_index.changes);
    const size_t size = sizeof(struct ar_spool_memory) +
                        ar_min(ar_max(backlog + letter->bytes, AR_FIRST_SPOOL_BYTES),
                               AR_SPOOL_LIMIT_BYTES - backlog);
    struct ar_message offer = {.type = AR_MESSAGE_SPOOL, .spool = {size, qp->number, qp->type}};
    struct spool *spool = malloc(sizeof(*spool));
    enum ar_send_result result = AR_SEND_BLOCKED;

    if (!spool)
        return result;
    const int fd = ar_memfd_create("anyrdma-spool", size);
    peer->references++;
    *spool = (struct spool){.peer = peer,
                            .memory = fd < 0 ? NULL : ar_memfd_map(fd, size, true),
                            .size = size,
                            .earlier_bytes = backlog};
    ar_list_append(&letter->local_qp->spools, &spool->node);
    /* The new memory may lie where the request's own buffer was freed, which needs a new check. */
    if (spool->memory && changes == ar_load_relaxed(&ar_process.region_index.changes))
        result = append(spool, letter);
    if (result == AR_SEND_COMPLETE && !ar_peer_send(peer, &offer, fd))
        result = AR_SEND_BLOCKED;
    if (result != AR_SEND_COMPLETE)
        destroy(spool);
    ar_sys_close(fd);
    return result;
}

/* A UC QP has nobody else to send to, so it waits. A UD QP must not let one peer hold it up. */
static enum ar_send_result overflow(const struct letter *letter, struct spool *last)
{
    const struct ar_qp *qp = letter->local_qp->qp;

    if (qp->type != IBV_QPT_UD)
        return wait_a_moment(letter);
    if (!last->has_overflowed)
        ar_explain("QP %#x: datagrams are lost: process %d is stopped, and %d MiB wait for it",
                   qp->number, last->peer->connection->pid, AR_SPOOL_LIMIT_BYTES >> 20);
    last->has_overflowed = true;
    return drop(letter);
}

static enum ar_send_result send_in_new_spool(const struct letter *letter, struct spool *last,
                                             struct ar_peer *peer)
{
    const struct ar_local_qp *local_qp = letter->local_qp;
    const uint64_t backlog = last ? last->earlier_bytes + last->end : 0;
    const uint64_t waited_ns =
        local_qp->awaited_since_ns ? ar_now_ns() - local_qp->awaited_since_ns : 0;
    const bool is_known_stalled =
        last ? last->has_overflowed && last->memory->end == last->end
             : local_qp->pair && local_qp->pair->peer == peer && local_qp->pair->stalled;

    if (backlog + letter->bytes > AR_FIRST_SPOOL_BYTES && !is_known_stalled &&
        !ar_peer_is_stalled(peer, waited_ns))
        return wait_a_moment(letter);
    if (backlog + letter->bytes > AR_SPOOL_LIMIT_BYTES)
        return last ? overflow(letter, last) : wait_a_moment(letter);

    const uint32_t changes = ar_load_relaxed(&ar_process.region_index.changes);
    const enum ar_send_result result = start(letter, peer, backlog);
    if (result == AR_SEND_COMPLETE && last)
        destroy(last);
    if (result != AR_SEND_BLOCKED)
        return result;
    if (local_qp->qp->type != IBV_QPT_UD ||
        changes != ar_load_relaxed(&ar_process.region_index.changes) ||
        !(is_known_stalled || ar_peer_is_stalled(peer, ar_max(waited_ns, AR_STOP_CHECK_NS))))
        return wait_a_moment(letter);
    ar_explain(
        "QP %#x: a datagram is lost: process %d is stopped, and no more memory can be passed to it",
        local_qp->qp->number, peer->connection->pid);
    return drop(letter);
}

enum ar_send_result ar_spool_send(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                  const struct ar_buffer *buffer, uint32_t dest_qpn)
{
    const struct letter letter = {local_qp, wqe, buffer, dest_qpn,
                                  ar_spool_entry_bytes(wqe->length)};
    struct spool *last = find(&local_qp->spools, dest_qpn);
    enum ar_send_result result = last ? append(last, &letter) : AR_SEND_BLOCKED;

    if (result != AR_SEND_BLOCKED)
        return result;
    /* By the connection that earlier messages went, if any, so that these come after them. */
    if (last)
        return send_in_new_spool(&letter, last, last->peer);
    if (local_qp->pair && ar_peer_has_number(local_qp->pair->peer, dest_qpn) &&
        !ar_peer_is_gone(local_qp->pair->peer))
        return send_in_new_spool(&letter, NULL, local_qp->pair->peer);

    struct ar_peer *peer = ar_peer_find(local_qp->qp->device, ar_number_block(dest_qpn));
    result = peer ? send_in_new_spool(&letter, NULL, peer) : drop(&letter);
    ar_peer_release(peer);
    return result;
}
