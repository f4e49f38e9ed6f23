#include "link/local/direct.h"

#include "base/log.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/atomic.h"
#include "link/local/connection.h"
#include "link/local/split.h"

enum {
    LANE_SPELL = 64,
    SMALL_BYTES = 4096, /* at most one packet on a network */
};

struct access {
    struct ar_channel *channel;
    const struct ar_wqe *wqe;
    const struct ar_buffer *buffer;
    const struct ar_view *view;
    const _Atomic uint64_t *gate;
    uint64_t gate_word;
    uint64_t host;
    uint32_t qpn;
};

AR_INLINE char *mapped_address(const struct ar_view *view, uint64_t host, uint64_t length)
{
    if (!ar_range_within(host, length, view->pages.host, view->pages.length))
        return NULL;
    return view->pages.local + (host - view->pages.host);
}

AR_INLINE union ar_busy busy_with(const struct access *access, enum ar_way way)
{
    return (union ar_busy){
        .qpn = access->qpn & AR_MULTICAST_QPN, .way = way, .key = access->wqe->rkey};
}

AR_INLINE bool is_unchanged(const struct access *access)
{
    return ar_load_acquire(access->gate) == access->gate_word &&
           ar_load_acquire(&access->view->record->version) == access->view->grant.version;
}

/* Raises the flag. False, with the flag down again, if the owner has changed anything. */
AR_INLINE bool enter(const struct access *access, enum ar_way way)
{
    const struct ar_channel *channel = access->channel;

    ar_store_release(&channel->mine->busy, busy_with(access, way).word);
    /* The owner makes us pass a barrier only for a region that can be mapped. */
    if (!(access->view->grant.flags & AR_KEY_MAPPABLE))
        ar_full_fence();
    ar_light_fence(channel->peer);
    if (ar_likely(is_unchanged(access) && !ar_peer_has_died(channel->peer)))
        return true;
    ar_store_release(&channel->mine->busy, 0);
    channel->mine->overtaken = 0;
    return false;
}

/* False if we were stopped half-way, and the owner took its pages back meanwhile. */
AR_INLINE bool leave(const struct access *access)
{
    struct ar_side *mine = access->channel->mine;

    /* Pairs with the owner's load: it then sees all that we wrote. */
    ar_store_release(&mine->busy, 0);
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(!ar_load_relaxed(&mine->overtaken)))
        return true;
    mine->overtaken = 0;
    return access->view->record->version == access->view->grant.version;
}

AR_INLINE bool copy_simple(char *local, char *remote, uint32_t length, bool writes)
{
    if (length > AR_CACHE_LINE)
        return ar_copy_mapped(writes ? remote : local, writes ? local : remote, length, writes);
    return writes ? ar_copy_in(remote, local, length) : ar_copy_out(local, remote, length);
}

/* Each word of the peer's is loaded at once, also where it lands in two spans. */
AR_NOINLINE static bool read_pieces(const struct ar_buffer *buffer, const char *remote,
                                    uint32_t length)
{
    char bounce[2048];

    for (uint32_t done = 0, piece; done < length; done += piece) {
        piece = ar_min(length - done, sizeof(bounce) - (uintptr_t)(remote + done) % AR_WORD);
        if (!ar_copy_out(bounce, remote + done, piece) ||
            !ar_buffer_scatter(buffer, done, bounce, piece))
            return false;
    }
    return true;
}

static bool copy_mapped(const struct access *access, char *remote, bool writes)
{
    const uint32_t length = access->wqe->length;
    bool copied;

    /* A read must not pass the QP's earlier write. One that repeats a read has none before it. */
    if (!writes)
        ar_full_fence();
    if (!enter(access, AR_WAY_MAPPED))
        return false;
    if (ar_buffer_is_simple(access->buffer))
        copied = copy_simple(access->buffer->spans[0].data, remote, length, writes);
    else if (writes)
        copied = ar_buffer_store(access->buffer, remote, length);
    else
        copied = read_pieces(access->buffer, remote, length);
    return leave(access) && copied;
}

/* An owner that takes its pages back copies them, and then poisons the word of a stopped atomic. */
AR_COLD static bool came_before_swap(struct ar_connection *connection, char *remote,
                                     uint64_t original)
{
    const struct ar_peer *owner = connection->channel->peer;

    if (original == owner->instance) {
        atomic_store((_Atomic uint64_t *)remote, original);
        return false;
    }
    if (!owner->directory->frozen)
        return true;
    ar_explain("QP %#x: an atomic may be lost: it went on while process %d took its pages back",
               connection->qp->number, owner->pid);
    ar_connection_give_up(connection);
    return false;
}

AR_INLINE bool apply_mapped(struct ar_connection *connection, const struct access *access,
                            char *remote, uint64_t *original)
{
    const struct ar_wqe *wqe = access->wqe;

    if ((access->host | wqe->remote_address) % sizeof(*original))
        return false;
    ar_store_relaxed(&access->channel->mine->atomic_host, access->host);
    if (!enter(access, AR_WAY_MAPPED_ATOMIC))
        return false;
    const bool applied =
        ar_atomic_apply(wqe->opcode, remote, wqe->atomic.compare_add, wqe->atomic.swap, original);
    return leave(access) ? applied : applied && came_before_swap(connection, remote, *original);
}

AR_COLD static void lose_result(struct ar_connection *connection)
{
    connection->result_lost = true;
    connection->precedent.view = NULL;
    connection->lane_spell = 0;
}

static bool is_access_allowed(void *access)
{
    return is_unchanged(access);
}

static struct ar_vm_copy describe_copy(const struct access *access)
{
    return (struct ar_vm_copy){.channel = access->channel,
                               .local = access->buffer,
                               .host = access->host,
                               .writes = ar_wqe_traits(access->wqe) & AR_OP_WRITES,
                               .busy = busy_with(access, AR_WAY_SYSTEM_CALL),
                               .is_allowed = is_access_allowed,
                               .argument = (void *)access};
}

static enum ar_split_result copy_by_system_call(const struct ar_vm_copy *copy,
                                                const struct ar_view *view, uint32_t qpn,
                                                uint32_t length)
{
    const struct ar_number_record *record = ar_peer_record(copy->channel->peer, qpn);
    const struct ar_split_terms terms = {record->gate, view->grant.key, view->grant.version, qpn,
                                         record->resets};

    /* Asked after the terms were read, so that they are those under which it is allowed. */
    return copy->is_allowed(copy->argument) ? ar_split_copy(copy, length, &terms) : AR_SPLIT_FAILED;
}

static bool target_polls(const struct ar_channel *channel)
{
    return !channel->passive_for && ar_channel_is_served(channel);
}

/* A direct access must not overtake a request of the same QP that is still in the lane. */
AR_INLINE bool is_lane_clear(const struct ar_connection *connection)
{
    const struct ar_channel *channel = connection->channel;

    if (connection->flags & AR_RECORD_RELIABLE)
        return ar_sq_is_caught_up(&connection->qp->sq);
    return connection->last_end - channel->requests_out.head - 1 >= AR_LANE_LINES ||
           !ar_position_before(ar_load_acquire(&channel->theirs->request_head),
                               connection->last_end);
}

/* A target that polls takes a request sooner than one system call would carry it. */
static bool takes_lane(const struct access *access, const struct ar_vm_copy *copy,
                       struct ar_connection *connection)
{
    struct ar_channel *channel = access->channel;

    if (ar_split_suits(copy, access->wqe->length) && !ar_channel_prefers_lane(channel))
        return false;
    if (!target_polls(channel)) {
        channel->passive_for -= channel->passive_for != 0;
        return false;
    }
    /* Each request that it takes by itself shortens the next spell of distrust. */
    channel->passive_span -= channel->passive_span / 8;
    if (!(access->view->grant.flags & AR_KEY_MAPPABLE) && channel->passive_span < 8) {
        connection->lane_key = access->wqe->rkey;
        connection->lane_spell = LANE_SPELL;
    }
    return true;
}

AR_NOINLINE static enum ar_direct access_unmapped(const struct access *access,
                                                  struct ar_connection *connection)
{
    struct ar_channel *channel = access->channel;
    const uint8_t traits = ar_wqe_traits(access->wqe);

    if (!channel->peer->process_vm || (traits & AR_OP_ATOMIC) ||
        !ar_vm_keeps_words(access->host, access->wqe->length))
        return AR_DIRECT_UNSUITED;
    const struct ar_vm_copy copy = describe_copy(access);
    if (ar_options()->process_vm != AR_ALWAYS && takes_lane(access, &copy, connection))
        return AR_DIRECT_UNSUITED;
    if (!is_lane_clear(connection))
        return AR_DIRECT_LATER;
    const enum ar_split_result result =
        copy_by_system_call(&copy, access->view, access->qpn, access->wqe->length);
    if (result == AR_SPLIT_FAILED)
        return AR_DIRECT_UNSUITED;
    ar_engine_count(ar_channel_engine(channel), AR_COUNT_PROCESS_VM_REQUESTS, 1);
    return result == AR_SPLIT_DONE ? AR_DIRECT_DONE : AR_DIRECT_UNCONFIRMED;
}

AR_INLINE uint32_t needed_access(uint8_t traits)
{
    if (traits & AR_OP_WRITES)
        return IBV_ACCESS_REMOTE_WRITE;
    return traits & AR_OP_READS ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

enum ar_direct ar_direct_access(struct ar_connection *connection, const struct ar_wqe *wqe,
                                const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = connection->qp;
    struct ar_channel *channel = connection->channel;
    const uint8_t traits = ar_wqe_traits(wqe);
    const uint32_t needed = needed_access(traits);
    const struct ar_number_record *target = ar_peer_record(channel->peer, qp->attr.dest_qp_num);
    const union ar_gate gate = {ar_load_acquire(&target->gate)};

    if (ar_unlikely(!gate.direct || gate.dest_qpn != qp->number || gate.type != qp->type ||
                    !(gate.access << 1 & needed) || !traits || !wqe->length || connection->offset))
        return AR_DIRECT_UNSUITED;
    if (ar_unlikely(traits & AR_OP_IMM)) {
        /* A short one lands only once it has a receive, as a single packet would. */
        if (wqe->length <= SMALL_BYTES)
            return AR_DIRECT_UNSUITED;
        if (!ar_lane_has_room(&channel->requests_out, AR_CACHE_LINE))
            return AR_DIRECT_LATER;
    }
    if (ar_unlikely(!channel->goes_direct)) {
        /* The owner looks for us only in channels that it has. */
        if (!channel->theirs->bell)
            return AR_DIRECT_UNSUITED;
        ar_channel_go_direct(channel);
    }
    struct ar_view *view = ar_view_find(channel, wqe->rkey);
    if (ar_unlikely(!view || !ar_grant_allows(&view->grant, gate.pd_id, needed, wqe->remote_address,
                                              wqe->length)))
        return AR_DIRECT_UNSUITED;

    const struct access access = {channel,
                                  wqe,
                                  buffer,
                                  view,
                                  &target->gate,
                                  gate.word,
                                  view->grant.host + (wqe->remote_address - view->grant.iova),
                                  qp->attr.dest_qp_num};
    char *remote = mapped_address(view, access.host, wqe->length);
    if (ar_unlikely(!remote)) {
        ar_view_want_pages(channel, view);
        return access_unmapped(&access, connection);
    }
    if (ar_unlikely(!is_lane_clear(connection)))
        return wqe->length <= SMALL_BYTES && connection->sent_message && target_polls(channel)
                   ? AR_DIRECT_UNSUITED
                   : AR_DIRECT_LATER;
    if (traits & AR_OP_ATOMIC) {
        uint64_t original;

        if (buffer->special || !apply_mapped(connection, &access, remote, &original))
            return AR_DIRECT_UNSUITED;
        if (!ar_buffer_scatter(buffer, 0, &original, sizeof(original))) {
            lose_result(connection);
            return AR_DIRECT_UNSUITED;
        }
    } else if (ar_unlikely(!copy_mapped(&access, remote, traits & AR_OP_WRITES))) {
        return AR_DIRECT_UNSUITED;
    }
    if (!(traits & AR_OP_IMM)) {
        connection->precedent = (struct ar_precedent){view,      &target->gate,       gate.word,
                                                      wqe->rkey, view->grant.version, wqe->opcode};
    }
    ar_engine_count(ar_channel_engine(channel), AR_COUNT_MAPPED_REQUESTS, 1);
    return AR_DIRECT_DONE;
}

bool ar_direct_repeat(struct ar_qp *qp, const struct ar_wqe *wqe, char *local)
{
    struct ar_connection *connection = ar_connection_of(qp);
    const struct ar_precedent *last = &connection->precedent;
    const struct ar_view *view = last->view;
    const uint32_t length = wqe->length;

    if (ar_unlikely(!view || last->opcode != wqe->opcode || last->key != wqe->rkey ||
                    view->grant.key != wqe->rkey || view->grant.version != last->version ||
                    !view->record || !length || connection->paused || connection->offset ||
                    !is_lane_clear(connection)))
        return false;

    const struct access access = {connection->channel,
                                  wqe,
                                  NULL,
                                  view,
                                  last->gate,
                                  last->gate_word,
                                  view->grant.host + (wqe->remote_address - view->grant.iova),
                                  connection->target};
    /* Mapped pages lie within their region, so this checks the bounds too. */
    char *remote = mapped_address(view, access.host, length);
    if (ar_unlikely(!remote))
        return false;
    if (wqe->opcode > IBV_WR_RDMA_READ) {
        uint64_t original;

        if (ar_unlikely(!apply_mapped(connection, &access, remote, &original)))
            return false;
        if (ar_unlikely(!ar_copy_in(local, &original, sizeof(original)))) {
            lose_result(connection);
            return false;
        }
    } else {
        if (ar_unlikely(!enter(&access, AR_WAY_MAPPED)))
            return false;
        const bool copied = copy_simple(local, remote, length, wqe->opcode == IBV_WR_RDMA_WRITE);
        if (ar_unlikely(!leave(&access) || !copied))
            return false;
    }
    ar_engine_count(ar_channel_engine(access.channel), AR_COUNT_MAPPED_REQUESTS, 1);
    return true;
}

/* A send's source, which is valid while its QP has not been reset and its key not changed. */
struct source {
    const struct ar_view *view;
    const _Atomic uint32_t *resets;
    uint32_t resets_seen;
};

static bool is_source_valid(void *argument)
{
    const struct source *source = argument;

    return *source->resets == source->resets_seen &&
           source->view->record->version == source->view->grant.version;
}

bool ar_direct_pull(struct ar_channel *channel, uint32_t source_qpn,
                    const struct ar_reference *named, const struct ar_buffer *buffer,
                    uint32_t length)
{
    struct ar_view *view = ar_view_find(channel, named->key);
    struct source source = {view, &ar_peer_record(channel->peer, source_qpn)->resets, named->extra};
    bool copied;

    if (!view || !length || !is_source_valid(&source) ||
        !ar_range_within(named->address, length, view->grant.iova, view->grant.length))
        return false;
    const uint64_t host = view->grant.host + (named->address - view->grant.iova);
    const char *data = mapped_address(view, host, length);
    if (data) {
        copied = ar_buffer_is_simple(buffer)
                     ? ar_copy_mapped(buffer->spans[0].data, data, length, true)
                     : ar_buffer_scatter(buffer, 0, data, length);
    } else {
        const struct ar_vm_copy copy = {
            .channel = channel,
            .local = buffer,
            .host = host,
            .busy = {.qpn = AR_MULTICAST_QPN, .way = AR_WAY_SYSTEM_CALL, .key = named->key},
            .is_allowed = is_source_valid,
            .argument = &source};

        ar_view_want_pages(channel, view);
        copied = channel->peer->process_vm &&
                 copy_by_system_call(&copy, view, source_qpn, length) == AR_SPLIT_DONE;
        ar_store_relaxed(&channel->mine->pulls, ar_load_relaxed(&channel->peer->process_vm));
    }
    /* The sender does not wait for us before it gives the buffer back to its program. */
    ar_full_fence();
    if (!copied || !is_source_valid(&source))
        return false;
    ar_engine_count(ar_channel_engine(channel),
                    data ? AR_COUNT_MAPPED_REQUESTS : AR_COUNT_PROCESS_VM_REQUESTS, 1);
    return true;
}
