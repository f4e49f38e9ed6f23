#include "link/local/wake.h"

#include "base/sys.h"
#include "core/queue/wqe.h"
#include "link/local/bell.h"
#include "link/local/channel_fds.h"

/* One of the peer's CQs, as it was when we looked. */
struct peer_cq {
    uint32_t bell;
    _Atomic uint32_t *word;
    uint32_t seen;
};

static enum ar_arming look_at(const struct ar_ring_pair *pair, uint16_t place, struct peer_cq *cq)
{
    if (place >= AR_CHANNEL_BELLS * AR_CQS_PER_BELL)
        return place == AR_NO_CHANNEL ? AR_UNARMED : AR_MODERATED;
    cq->bell = place / AR_CQS_PER_BELL;
    cq->word = &pair->peer->doorbell->arming[cq->bell][place % AR_CQS_PER_BELL];
    cq->seen = *cq->word;
    return cq->seen & AR_ARMING_MASK;
}

static bool is_awake(enum ar_arming arming)
{
    return arming == AR_FIRED || arming == AR_SIGNALLED;
}

/*
 * The word changes whenever the CQ fires. So if it has not, what we found unconsumed after looking
 * at it is so still. True also if somebody else has just woken the program.
 */
static bool signal_channel(struct ar_ring_pair *pair, struct peer_cq *cq)
{
    const struct ar_channel_bell *bell = &pair->peer->directory->channels[cq->bell];
    const int fd = ar_channel_fd_find(pair, cq->bell, bell->id);
    /* Chosen before the signal stands, so that whoever cancels it cancels this one. */
    const _Atomic uint64_t *token = &bell->tokens[bell->turn % AR_TOKENS];

    if (fd < 0)
        return false;
    if (!atomic_compare_exchange_strong(cq->word, &cq->seen,
                                        (cq->seen & ~(uint32_t)AR_ARMING_MASK) | AR_SIGNALLED))
        return is_awake(cq->seen & AR_ARMING_MASK);
    ar_sys_write(fd, (const void *)token, sizeof(*token));
    return true;
}

/* NULL unless the QP exists, and has a CQ with a channel. */
static const struct ar_wake_record *wake_record_of(const struct ar_peer *peer, uint32_t qpn)
{
    const struct ar_number_record *record = ar_peer_record(peer, qpn);

    return record->number == qpn && record->has_channel
               ? &peer->directory->wakes[ar_number_slot(qpn)]
               : NULL;
}

/* NULL if nobody can tell which receive the QP's next message takes. */
static const struct ar_wake_record *rq_of(const struct ar_peer *peer,
                                          const struct ar_wake_record *wake)
{
    return wake && wake->rq_number ? &peer->directory->wakes[ar_number_slot(wake->rq_number)]
                                   : NULL;
}

static int32_t count_receives(const struct ar_wake_record *rq)
{
    const uint32_t posted = rq ? rq->counts.posted : 0;

    return rq ? (int32_t)(posted - rq->counts.taken) : 0;
}

static bool takes_receive(const struct ar_header *header)
{
    return header->opcode < AR_WR_OPCODE_COUNT && (header->flags & AR_RECORD_FIRST) &&
           (ar_opcodes[header->opcode].traits & (AR_OP_SENDS | AR_OP_IMM));
}

/* A message for another QP may wait in the ring for a receive, and ours then waits behind it. */
static bool is_way_clear(const struct ar_ring_pair *pair, uint32_t position, int32_t lines_ahead,
                         uint32_t qpn)
{
    struct ar_header ahead;

    if (lines_ahead > AR_POLL_BUDGET_LINES)
        return false;
    for (uint32_t at = position - (uint32_t)lines_ahead; ar_position_before(at, position);
         at += ar_record_lines(ahead.length)) {
        ar_record_read_header(ar_ring_at(pair->requests_out.ring, at), &ahead);
        if (ahead.dest_qpn != qpn && takes_receive(&ahead) &&
            count_receives(rq_of(pair->peer, wake_record_of(pair->peer, ahead.dest_qpn))) <
                lines_ahead)
            return false;
    }
    return true;
}

/* Whether it is a whole message that takes a receive, and nothing but that. */
static bool is_message(const struct ar_header *header)
{
    const uint32_t prefix =
        header->opcode == IBV_WR_RDMA_WRITE_WITH_IMM  ? sizeof(struct ar_reference)
        : ar_record_type(header->flags) == IBV_QPT_UD ? sizeof(struct ar_address)
                                                      : 0;

    if (!takes_receive(header))
        return false;
    /* Pulling a send's data may fail, but a write's is in place. */
    if (header->flags & AR_RECORD_ELSEWHERE)
        return header->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    return header->length == prefix + header->remaining;
}

static bool is_accepted(const struct ar_ring_pair *pair, const struct ar_header *header,
                        const struct ar_wake_record *wake)
{
    const union ar_qp_access qp = {ar_peer_record(pair->peer, header->dest_qpn)->qp_access};

    /* After a NAK that we have yet to read, the QP refuses what follows. */
    return qp.type == ar_record_type(header->flags) && !ar_ring_peek(&pair->responses_in) &&
           (qp.type == IBV_QPT_UD ? wake->qkey == header->detail
                                  : qp.dest_qpn == header->source_qpn);
}

/* True if the peer's program is going to take the request. */
static bool leave_to_program(struct ar_ring_pair *pair, uint32_t position)
{
    struct ar_header header;
    struct peer_cq cq;

    ar_record_read_header(ar_ring_at(pair->requests_out.ring, position), &header);

    const struct ar_wake_record *wake = wake_record_of(pair->peer, header.dest_qpn);
    const struct ar_wake_record *rq = rq_of(pair->peer, wake);
    if (!rq || !is_message(&header) || !is_accepted(pair, &header, wake))
        return false;

    const enum ar_arming arming = look_at(pair, wake->recv_cq, &cq);
    const int32_t receives = count_receives(rq);
    const int32_t lines_ahead = (int32_t)(position - pair->theirs->request_head);
    if (lines_ahead < 0)
        return true; /* it has already */
    if (receives <= 0)
        return false;
    if (is_awake(arming))
        return true;
    if (!is_way_clear(pair, position, lines_ahead, header.dest_qpn))
        return false;
    /* If an earlier message takes the receive, that one fires the CQ: unless it is another CQ's. */
    if (arming == AR_ARMED)
        return !rq->has_many_cqs && signal_channel(pair, &cq);
    /* Here it has to be this very message. Each line ahead of it may take a receive. */
    return arming == AR_ARMED_SOLICITED && (header.flags & AR_RECORD_SOLICITED) && rq == wake &&
           receives > lines_ahead && signal_channel(pair, &cq);
}

void ar_wake_for_request(struct ar_ring_pair *pair, uint32_t position)
{
    /* Pairs with the fence after a change of the bell. */
    ar_full_fence();
    const uint32_t bell = pair->theirs->bell;

    if (!bell || !ar_doorbell_mark(pair->peer->doorbell, ar_bell_slot(bell), bell % AR_BELL_BITS))
        return;
    pair->left_to_program = leave_to_program(pair, position);
    if (pair->left_to_program)
        ar_ring_pair_set_backstop(pair);
    else
        ar_ring_pair_wake_thread(pair, bell);
}

/* True if the requester's progress thread need not hear of the ACKs now. */
static bool acks_can_wait(struct ar_ring_pair *pair)
{
    /* A program may spin on a read's buffer, so its data lands soon even without an event. */
    const bool has_data = pair->batch_marks & AR_BATCH_DATA;
    struct peer_cq cq;

    if (pair->batch_marks & AR_BATCH_NAK)
        return false;
    if (!(pair->batch_flags & AR_RECORD_SIGNALED))
        return !has_data;
    if (pair->batch_marks & AR_BATCH_MANY_QPS)
        return false;

    const struct ar_wake_record *wake = wake_record_of(pair->peer, pair->last_source);
    const enum ar_arming arming = look_at(pair, wake ? wake->send_cq : AR_NO_CHANNEL, &cq);
    if (arming != AR_ARMED)
        return arming != AR_MODERATED && !has_data;

    const uint32_t seen_head = pair->theirs->seen_head;
    if (ar_position_before(pair->batch_start, seen_head))
        return seen_head == pair->requests_in.head;
    return ar_peer_record(pair->peer, pair->last_source)->qp_access && signal_channel(pair, &cq);
}

void ar_wake_for_acks(struct ar_ring_pair *pair)
{
    /* Pairs with the fences after a change of the bell and of the starved flag. */
    ar_full_fence();
    const uint32_t bell = pair->theirs->bell;
    const bool starved = pair->theirs->starved;

    if (bell && (starved || (pair->batch_flags & AR_RECORD_RELIABLE)) &&
        ar_doorbell_mark(pair->peer->doorbell, ar_bell_slot(bell), bell % AR_BELL_BITS) &&
        (starved || !acks_can_wait(pair)))
        ar_ring_pair_wake_thread(pair, bell);
}
