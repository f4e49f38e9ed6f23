#include "link/local/spool_reader.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/allocate.h"
#include "base/memfd.h"
#include "base/sys.h"
#include "core/device/polling.h"
#include "core/queue/responder.h"
#include "link/local/pair_table.h"
#include "link/local/spool.h"
#include "link/local/state.h"

struct spool {
    struct ar_list node;
    struct ar_device *device;
    struct ar_peer *writer; /* of a letter, whose memory is from the heap; else NULL */
    struct ar_spool_memory *memory;
    size_t size;
    uint64_t at;
    uint64_t end; /* 0 until it is taken */
    uint32_t source_qpn;
    uint32_t type;
    struct ar_engine *engine; /* while its rings are looked at */
};

static bool is_for(const struct spool *spool, const struct ar_spool_entry *entry,
                   const struct ar_qp *qp)
{
    if (!ar_local_qp_of(qp) || qp->type != spool->type || ar_port_is_down(qp->device) ||
        entry->opcode >= AR_WR_OPCODE_COUNT || !(qp->opcodes >> entry->opcode & 1) ||
        !(ar_opcodes[entry->opcode].traits & (AR_OP_SENDS | AR_OP_WRITES)))
        return false;
    if (qp->type == IBV_QPT_UC)
        return qp->attr.dest_qp_num == spool->source_qpn;
    return !ar_gid_is_multicast(&entry->address.dgid) || ar_qp_in_group(qp, &entry->address.dgid);
}

static enum ar_syndrome take_write(struct ar_qp *qp, const struct ar_spool_entry *entry,
                                   const struct ar_arrival *arrival, const void *data)
{
    const struct ar_write_part whole = {entry->remote_address, entry->key,   entry->length, data,
                                        entry->length,         .first = true};

    if (entry->opcode == IBV_WR_RDMA_WRITE)
        return ar_responder_write(qp, &whole);
    return ar_responder_begin(qp) ?: ar_responder_write(qp, &whole) ?: ar_responder_deliver(qp, arrival);
}

/* False if it waits for a receive. */
static bool take(const struct spool *spool, const struct ar_spool_entry *entry, const void *data,
                 struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    const struct ar_arrival arrival = {entry->opcode, entry->is_solicited, entry->imm,
                                       entry->length};

    if (entry->opcode != IBV_WR_RDMA_WRITE) {
        if (qp->incoming.active || ar_rq_available(qp->target->rq))
            ar_local_qp_note_receive(local_qp);
        else if (ar_grace_lasts(local_qp, NULL))
            return false;
    }
    if (qp->type == IBV_QPT_UD) {
        ar_responder_datagram(
            qp, &(struct ar_datagram){arrival, spool->source_qpn, entry->key, entry->address}, data,
            entry->length);
        return true;
    }
    local_qp->expected = 0;
    qp->received_packets += ar_qp_count_packets(qp, entry->length);
    ar_responder_note_request(qp);

    const enum ar_syndrome syndrome =
        ar_opcodes[entry->opcode].traits & AR_OP_SENDS
            ? ar_responder_take_whole(qp, &arrival, data, entry->length)
            : take_write(qp, entry, &arrival, data);
    if (syndrome)
        ar_responder_refuse(qp, syndrome);
    return true;
}

static bool has_earlier_message(const struct ar_ring_pair *pair, const void *argument)
{
    const struct spool *spool = argument;
    struct ar_header header;

    if (!ar_peer_has_number(pair->peer, spool->source_qpn))
        return false;
    for (struct ar_consumer ring = pair->requests_in;
         ar_ring_pair_look_ahead(pair, &ring, &header);)
        if (header.source_qpn == spool->source_qpn)
            return true;
    return false;
}

/* Serves what the sender put into its rings before. False if some of that is left. */
static bool clear_rings(struct spool *spool, struct ar_engine *engine)
{
    if (spool->engine == engine)
        return true;
    spool->engine = engine;
    ar_engine_catch_up(engine);
    return !ar_engine_has_pair(engine, UINT64_MAX, has_earlier_message, spool);
}

/* False if it has to wait. */
static bool deliver(struct spool *spool, const struct ar_spool_entry *entry, const void *data)
{
    struct ar_qp *qp = ar_qp_enter_number(spool->device, entry->dest_qpn);

    if (!qp) {
        ar_counter_add(spool->device, AR_COUNT_DROPPED_MESSAGES, 1);
        return true;
    }

    struct ar_engine *engine = ar_qp_engine(qp);
    bool is_done = clear_rings(spool, engine);
    if (is_done && is_for(spool, entry, qp))
        is_done = take(spool, entry, data, qp);
    else if (is_done)
        ar_engine_count(engine, AR_COUNT_DROPPED_MESSAGES, 1);
    ar_engine_leave(engine);
    return is_done;
}

/* False if some of it is left, after a turn of about a ring's size or because it has to wait. */
static bool read_some(struct spool *spool)
{
    const uint64_t turn_end = spool->at + AR_FIRST_SPOOL_BYTES;
    struct ar_spool_entry entry;

    if (!spool->end)
        spool->end = ar_min(atomic_fetch_or(&spool->memory->end, AR_SPOOL_TAKEN),
                            spool->size - sizeof(*spool->memory));
    spool->engine = NULL;
    while (spool->end - spool->at >= sizeof(entry)) {
        const char *place = spool->memory->entries + spool->at;

        /* The peer can change an entry at any time, so checks and uses go by one private copy. */
        memcpy(&entry, place, sizeof(entry));
        __asm__ volatile("" : "+m"(entry));
        entry.address.is_global = place[offsetof(struct ar_spool_entry, address.is_global)] != 0;
        if (ar_spool_entry_bytes(entry.length) > spool->end - spool->at)
            break;
        if (spool->at >= turn_end || !deliver(spool, &entry, place + sizeof(entry)))
            return false;
        spool->at += ar_spool_entry_bytes(entry.length);
    }
    return true;
}

static void finish_letter(struct spool *spool)
{
    struct ar_peer *peer = spool->writer;

    if (!--peer->letters_waiting)
        ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_LETTERS_DONE,
                                                .letters_done = peer->letters_received});
    ar_peer_release(peer);
    free(spool->memory);
    free(spool);
}

static void finish(struct spool *spool)
{
    const uint64_t page = ar_page_size();

    if (spool->writer) {
        finish_letter(spool);
        return;
    }
    spool->memory->is_done = true;
    /* The sender keeps its mapping until it next sends. */
    if (spool->size > page)
        ar_sys_madvise((uintptr_t)spool->memory + page, spool->size - page, MADV_REMOVE);
    munmap(spool->memory, spool->size);
    free(spool);
}

static bool is_first_of_its_qp(const struct ar_list *spools, const struct spool *spool)
{
    ar_list_for_each(struct spool, other, spools, node)
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it loses the list */
        if (other->source_qpn == spool->source_qpn)
            return other == spool;
    return false;
}

static void read_spools(struct ar_task *task)
{
    struct ar_local_link *link = ar_container_of(task, struct ar_local_link, spool_task);
    struct ar_list done = AR_LIST_INIT(done);

    ar_list_for_each(struct spool, spool, &link->spools, node) {
        if (is_first_of_its_qp(&link->spools, spool) && read_some(spool)) {
            ar_list_remove(&spool->node);
            ar_list_append(&done, &spool->node);
        }
    }
    ar_list_for_each(struct spool, spool, &done, node)
        finish(spool);
    if (!ar_list_empty(&link->spools))
        ar_task_schedule(task, ar_now_ns() + AR_UNPARK_NS);
}

/* False without memory. */
static bool add(struct ar_peer *peer, const struct ar_message *offer,
                struct ar_spool_memory *memory, size_t size)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);
    struct spool *spool = malloc(sizeof(*spool));

    if (!spool)
        return false;
    *spool = (struct spool){.device = peer->device,
                            .memory = memory,
                            .size = size,
                            .source_qpn = offer->spool.source_qpn,
                            .type = offer->spool.type};
    if (offer->type == AR_MESSAGE_LETTER) {
        spool->writer = peer;
        peer->references++;
        peer->letters_received++;
        peer->letters_waiting++;
    }
    ar_list_append(&link->spools, &spool->node);
    if (!link->spool_task.run)
        link->spool_task.run = read_spools;
    read_spools(&link->spool_task);
    return true;
}

static bool is_unreliable(const struct ar_message *offer)
{
    return offer->spool.type == IBV_QPT_UC || offer->spool.type == IBV_QPT_UD;
}

enum ar_bus_verdict ar_spool_accept(struct ar_peer *peer, const struct ar_message *offer, int fd)
{
    const uint64_t size = offer->spool.size;

    if (size - sizeof(struct ar_spool_memory) > AR_SPOOL_LIMIT_BYTES || !is_unreliable(offer))
        return AR_BUS_INVALID;

    struct ar_spool_memory *memory = ar_memfd_map(fd, size, true);
    if (!memory)
        return ar_peer_cannot_map(peer, errno);
    if (add(peer, offer, memory, size))
        return AR_BUS_TAKEN;
    munmap(memory, size);
    return ar_peer_cannot_map(peer, ENOMEM);
}

enum ar_bus_verdict ar_spool_accept_letter(struct ar_peer *peer, const struct ar_message *letter,
                                           const void *entry, size_t bytes)
{
    if (!is_unreliable(letter))
        return AR_BUS_INVALID;

    struct ar_spool_memory *memory = ar_allocate_object(sizeof(*memory) + bytes);
    if (memory) {
        memory->end = bytes;
        memcpy(memory->entries, entry, bytes);
    }
    if (memory && add(peer, letter, memory, sizeof(*memory) + bytes))
        return AR_BUS_TAKEN;
    free(memory);
    return ar_peer_cannot_map(peer, ENOMEM);
}
