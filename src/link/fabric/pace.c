#include "link/fabric/pace.h"

/* A long request takes the ports in slices, so that the requests of other QPs get between. */
#define SLICE_NS (50 * AR_US)
/* A sender that was off its CPU may make up for this much of the time that its port stood idle. */
#define CREDIT_NS (4 * AR_MS)

enum {
    /* Ethernet with its preamble and gap, IPv4, UDP, the BTH and the ICRC. */
    PACKET_OVERHEAD_BYTES = 82,
    LEAST_SLICE_BYTES = 4096,
};

/* Each post offers the first request again, so the later ones are seen as they are posted. */
static void time_new_requests(struct ar_fabric_qp *fabric_qp, uint64_t now_ns)
{
    const struct ar_sq *sq = &fabric_qp->qp->sq;

    if (fabric_qp->first_untimed - sq->next > sq->posted - sq->next)
        fabric_qp->first_untimed = sq->next;
    while (fabric_qp->first_untimed != sq->posted)
        *ar_fabric_arrival(fabric_qp, fabric_qp->first_untimed++) =
            now_ns + fabric_qp->fabric->latency_ns;
}

/* Returns the end of the time that it got. */
static uint64_t reserve(_Atomic uint64_t *free_ns, uint64_t earliest_ns, uint64_t duration_ns)
{
    uint64_t before_ns = ar_load_relaxed(free_ns);
    uint64_t end_ns;

    do
        end_ns = ar_max(before_ns, earliest_ns) + duration_ns;
    while (!atomic_compare_exchange_weak(free_ns, &before_ns, end_ns));
    return end_ns;
}

static void reserve_slice(struct ar_fabric_qp *fabric_qp, uint16_t from, uint16_t to)
{
    struct ar_fabric_state *fabric = fabric_qp->fabric;
    const uint64_t rate = fabric->bits_per_second ?: 1;
    const uint64_t bytes =
        ar_min(fabric_qp->bytes_left, ar_max(rate / 8 / (AR_SECOND / SLICE_NS), LEAST_SLICE_BYTES));
    const uint64_t duration_ns = (bytes * 8 * AR_SECOND + rate - 1) / rate;
    const uint64_t start_ns = fabric_qp->through_ns;

    fabric_qp->bytes_left -= bytes;
    fabric_qp->through_ns = reserve(&ar_fabric_port(fabric, from)->sent_ns, start_ns, duration_ns);
    if (to) {
        const uint64_t received_ns =
            reserve(&ar_fabric_port(fabric, to)->received_ns, start_ns, duration_ns);

        fabric_qp->through_ns = ar_max(fabric_qp->through_ns, received_ns);
    }
}

static void begin(struct ar_fabric_qp *fabric_qp, const struct ar_wqe *wqe, uint64_t now_ns)
{
    const struct ar_qp *qp = fabric_qp->qp;
    const uint64_t packets = ar_qp_count_packets(qp, wqe->length);

    if (wqe->flags & IBV_SEND_FENCE)
        *ar_fabric_arrival(fabric_qp, qp->sq.next) = now_ns + fabric_qp->fabric->latency_ns;
    fabric_qp->pacing = qp->sq.next + 1;
    fabric_qp->bytes_left =
        fabric_qp->fabric->bits_per_second ? wqe->length + packets * PACKET_OVERHEAD_BYTES : 0;
    fabric_qp->through_ns =
        ar_max(fabric_qp->through_ns, *ar_fabric_arrival(fabric_qp, qp->sq.next));
}

uint64_t ar_fabric_pace(struct ar_fabric_qp *fabric_qp, const struct ar_wqe *wqe, uint16_t to)
{
    const uint32_t request = fabric_qp->qp->sq.next;
    const bool reads = ar_wqe_traits(wqe) & AR_OP_READS;
    const uint64_t now_ns = ar_now_ns();

    time_new_requests(fabric_qp, now_ns);
    /* The link was blocked, or has gone back. */
    if (ar_position_before(request, fabric_qp->first_unpaced))
        return 0;
    fabric_qp->first_unpaced = request;
    if (fabric_qp->pacing != request + 1)
        begin(fabric_qp, wqe, now_ns);
    fabric_qp->through_ns = ar_max(fabric_qp->through_ns, now_ns - CREDIT_NS);
    while (fabric_qp->bytes_left && fabric_qp->through_ns <= now_ns)
        reserve_slice(fabric_qp, reads ? to : fabric_qp->own_lid, reads ? fabric_qp->own_lid : to);
    if (fabric_qp->bytes_left || fabric_qp->through_ns > ar_now_ns())
        return fabric_qp->through_ns;
    fabric_qp->first_unpaced++;
    *ar_fabric_arrival(fabric_qp, request) = fabric_qp->through_ns + fabric_qp->fabric->latency_ns;
    return 0;
}
