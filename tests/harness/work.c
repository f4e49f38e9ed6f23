#include "work.h"

#include "harness.h"

static bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

void build_wr(const struct end *end, const struct request *request, struct ibv_send_wr *wr,
              struct ibv_sge *sge)
{
    const uint64_t address = end->peer.memory.addr + request->remote;
    const uint32_t rkey = request->rkey ?: (uint32_t)end->peer.memory.rkey;

    *sge = sge_of(end->buffer, request->local, is_atomic(request->opcode) ? 8 : request->length);
    sge->lkey = request->lkey ?: sge->lkey;
    *wr = (struct ibv_send_wr){
        .wr_id = request->id,
        .sg_list = request->list ?: sge,
        .num_sge = request->list ? request->count : sge->length != 0,
        .opcode = request->opcode,
        .send_flags = request->flags | (request->unsignaled ? 0 : IBV_SEND_SIGNALED),
        .imm_data = request->mw ? 0 : request->immediate,
        .qp_type.xrc.remote_srqn = end->peer.srq_num,
        .bind_mw = {request->mw, request->immediate, request->bind},
    };
    if (end->options.type == IBV_QPT_UD) {
        wr->wr.ud.ah = end->ah;
        wr->wr.ud.remote_qpn = end->peer.qp_num;
        wr->wr.ud.remote_qkey = request->qkey ?: QKEY;
    } else if (is_atomic(request->opcode)) {
        wr->wr.atomic.remote_addr = address;
        wr->wr.atomic.rkey = rkey;
        wr->wr.atomic.compare_add = request->compare_add;
        wr->wr.atomic.swap = request->swap;
    } else {
        wr->wr.rdma.remote_addr = address;
        wr->wr.rdma.rkey = rkey;
    }
}

static void *pointer_of(const struct ibv_sge *sge)
{
    return (void *)(uintptr_t)sge->addr;
}

/* Returns whether the operation takes a list of data. */
static bool add_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    const uint64_t address = wr->wr.rdma.remote_addr;

    switch (wr->opcode) {
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        return true;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, wr->imm_data);
        return true;
    case IBV_WR_SEND_WITH_INV:
        ibv_wr_send_inv(qp, wr->invalidate_rkey);
        return true;
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, address);
        return true;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, address, wr->imm_data);
        return true;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, address);
        return true;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add,
                              wr->wr.atomic.swap);
        return true;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add);
        return true;
    case IBV_WR_ATOMIC_WRITE:
        ibv_wr_atomic_write(qp, wr->wr.rdma.rkey, address, pointer_of(wr->sg_list));
        return false;
    case IBV_WR_BIND_MW:
        ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
        return false;
    case IBV_WR_LOCAL_INV:
        ibv_wr_local_inv(qp, wr->invalidate_rkey);
        return false;
    default:
        fail("opcode %d has no ibv_wr_* call", wr->opcode);
    }
}

static void add_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_sge *list = wr->sg_list;
    const size_t count = (size_t)wr->num_sge;
    struct ibv_data_buf pieces[MAX_SGE];

    if (!(wr->send_flags & IBV_SEND_INLINE)) {
        if (count == 1)
            ibv_wr_set_sge(qp, list->lkey, list->addr, list->length);
        else
            ibv_wr_set_sge_list(qp, count, list);
    } else if (count == 1) {
        ibv_wr_set_inline_data(qp, pointer_of(list), list->length);
    } else {
        CHECK(count <= MAX_SGE);
        for (size_t i = 0; i < count; i++)
            pieces[i] = (struct ibv_data_buf){pointer_of(&list[i]), list[i].length};
        ibv_wr_set_inline_data_list(qp, count, pieces);
    }
}

static int post_extended(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    ibv_wr_start(qp);
    qp->wr_id = wr->wr_id;
    qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;

    const bool has_data = add_operation(qp, wr);
    if (qp->qp_base.qp_type == IBV_QPT_UD)
        ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
    if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND)
        ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
    if (has_data)
        add_data(qp, wr);
    return ibv_wr_complete(qp);
}

int post(struct end *end, const struct request *request)
{
    struct ibv_send_wr *bad = NULL;
    struct ibv_send_wr wr;
    struct ibv_sge sge;

    build_wr(end, request, &wr, &sge);
    if (end->qp_ex)
        return post_extended(end->qp_ex, &wr);

    const int error = ibv_post_send(end->qp, &wr, &bad);
    CHECK(!error || bad == &wr);
    return error;
}

static enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
    static const enum ibv_wc_opcode table[] = {
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
        [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
        [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
        [IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
    };

    return table[opcode];
}

struct ibv_wc perform(struct end *end, const struct request *request, enum ibv_wc_status status)
{
    CHECK_OK(post(end, request));

    const struct ibv_wc wc = expect_wc(end->send_cq, request->id, status);
    CHECK_EQ(wc.qp_num, end->qp->qp_num);
    if (status == IBV_WC_SUCCESS)
        CHECK_EQ(wc.opcode, completion_opcode(request->opcode));
    return wc;
}

int post_recv_list(struct end *end, uint64_t id, struct ibv_sge *list, int count)
{
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = list, .num_sge = count};
    struct ibv_recv_wr *bad = NULL;
    const int error = end->options.srq ? ibv_post_srq_recv(end->options.srq, &wr, &bad)
                                       : ibv_post_recv(end->qp, &wr, &bad);

    CHECK(!error || bad == &wr);
    return error;
}

int post_recv(struct end *end, uint64_t id, size_t offset, size_t length)
{
    struct ibv_sge sge = sge_of(end->buffer, offset, length);

    return post_recv_list(end, id, &sge, length != 0);
}

static bool poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
    const int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    if (error == ENOENT)
        return false;
    CHECK_OK(error);
    *wc =
        (struct ibv_wc){.wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq)};
    if (wc->status == IBV_WC_SUCCESS) {
        wc->opcode = ibv_wc_read_opcode(cq);
        wc->byte_len = ibv_wc_read_byte_len(cq);
        wc->wc_flags = ibv_wc_read_wc_flags(cq);
        wc->src_qp = ibv_wc_read_src_qp(cq);
        wc->slid = (uint16_t)ibv_wc_read_slid(cq);
        wc->sl = ibv_wc_read_sl(cq);
        wc->dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
        if (wc->wc_flags & IBV_WC_WITH_IMM)
            wc->imm_data = ibv_wc_read_imm_data(cq);
        if (wc->wc_flags & IBV_WC_WITH_INV)
            wc->invalidated_rkey = ibv_wc_read_invalidated_rkey(cq);
    }
    ibv_end_poll(cq);
    return true;
}

bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
    /* new_cq() marks the extended CQs that it makes. */
    if (cq->cq_context == &dev)
        return poll_extended((struct ibv_cq_ex *)cq, wc);

    const int count = ibv_poll_cq(cq, 1, wc);
    CHECK(count == 0 || count == 1);
    return count == 1;
}

struct ibv_wc next_wc(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    AWAIT(poll_one(cq, &wc));
    return wc;
}

struct ibv_wc expect_wc(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
    const uint64_t start_ns = ar_now_ns();
    struct ibv_wc wc;

    while (!poll_one(cq, &wc))
        be_patient(start_ns, status ? ibv_wc_status_str(status) : "a successful completion");
    if (!status_matches(wc.status, status) || wc.wr_id != id)
        fail("request %ju ended in \"%s\", not request %ju in \"%s\"", (uintmax_t)wc.wr_id,
             ibv_wc_status_str(wc.status), (uintmax_t)id, ibv_wc_status_str(status));
    return wc;
}

struct ibv_wc expect_message(struct end *end, uint64_t id, size_t local, size_t length,
                             size_t remote)
{
    const struct ibv_wc wc = expect_wc(end->recv_cq, id, IBV_WC_SUCCESS);

    CHECK_EQ(wc.opcode, IBV_WC_RECV);
    CHECK_EQ(wc.byte_len, end->header + length);
    CHECK_EQ(wc.qp_num, end->self.qp_num);
    accept_bytes(end->buffer, local, end->header);
    expect_from_peer(end, local + end->header, length, remote);
    verify_range(end->buffer, local + end->header, length);
    return wc;
}

void expect_empty(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    for (int i = 0; i < QUIET_MS; i++) {
        if (poll_one(cq, &wc))
            fail("request %ju ended unexpectedly in \"%s\"", (uintmax_t)wc.wr_id,
                 ibv_wc_status_str(wc.status));
        sleep_us(1000);
    }
}

void expect_from_peer(struct end *end, size_t local, size_t length, size_t remote)
{
    expect_bytes(end->buffer, local, length, end->peer.memory.seed, remote);
}

void check_alive(struct end *end)
{
    const size_t inbox = end->buffer->size - 256;
    const size_t outbox = inbox + 128;

    store_bytes(end->buffer, inbox, 256, end->buffer->seed, inbox);
    POST_RECV(end, 0xa11e, inbox, 128);
    MEET();
    PERFORM(end, SEND, .id = 0xa11f, .local = outbox, .length = 77);
    expect_message(end, 0xa11e, inbox, 77, outbox);
    MEET();
}

void warm_up(struct end *end)
{
    const size_t length = 64;

    if (initiator() && dev.is_local) {
        const uint64_t before = counter("mapped_requests");
        const int rounds = setting_is("WAY", "mapped") ? 2000 : 3;

        /* Reading changes nothing at the target, and here only bytes that are then restored. */
        for (int i = 0; i < rounds && counter("mapped_requests") == before; i++) {
            PERFORM(end, RDMA_READ, .length = length);
            sleep_us(100);
        }
        memcpy(end->buffer->bytes, end->buffer->shadow, length);
    }
    MEET();
}
