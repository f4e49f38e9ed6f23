/* Tag matching: the target has the TM-SRQ, and the initiator sends with headers of its own. */
#include <infiniband/tm_types.h>

#include "harness/harness.h"

#define SIZE (512 * KIB)
#define HEADER_AT (SIZE - KIB)
#define UNTAGGED_AT (SIZE / 2)
#define TAGS 4
#define CONTEXT 0xc0ffee
#define MATCHED (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)

struct headers {
    struct ibv_tmh tmh;
    struct ibv_rvh rvh;
};

static struct ibv_cq_ex *cq;

static struct ibv_srq_init_attr_ex srq_attributes(void)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = DEPTH,
                                       .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO};

    NEED(dev.attr.tm_caps.flags & IBV_TM_CAP_RC, "tag matching");
    cq = OWN(ibv_create_cq_ex(dev.context, &attr));
    return (struct ibv_srq_init_attr_ex){
        .attr = {DEPTH, 1, 0},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
                     IBV_SRQ_INIT_ATTR_TM,
        .srq_type = IBV_SRQT_TM,
        .pd = dev.pd,
        .cq = ibv_cq_ex_to_cq(cq),
        .tm_cap = {TAGS, 8},
    };
}

static void post_untagged(struct end *end, int count)
{
    for (int i = 0; target() && i < count; i++)
        POST_RECV(end, 9, UNTAGGED_AT, SIZE / 4);
}

/* Adapters want ordinary receives even for messages that match. */
static struct end *connect_matching(int receives)
{
    struct ibv_srq_init_attr_ex attr = srq_attributes();

    use_locks();
    if (initiator())
        return CONNECT(.size = SIZE);
    struct end *end = CONNECT(.size = SIZE, .srq = OWN(ibv_create_srq_ex(dev.context, &attr)),
                              .send_cq = attr.cq, .recv_cq = attr.cq);
    post_untagged(end, receives);
    return end;
}

static int post_op(struct end *end, struct ibv_ops_wr *wr)
{
    struct ibv_ops_wr *bad = NULL;
    const int error = ibv_post_srq_ops(end->options.srq, wr, &bad);

    CHECK(!error || bad == wr);
    return error;
}

/* The tag's receive has `id` and takes the range at `id`. Returns the handle. */
static uint32_t add_tag(struct end *end, uint64_t id, size_t length, uint64_t tag, uint64_t mask)
{
    struct ibv_sge sge = sge_of(end->buffer, id, length);
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD, .tm.add = {id, &sge, 1, tag, mask}};

    CHECK_OK(post_op(end, &wr));
    return wr.tm.handle;
}

static struct headers headers_for(enum ibv_tmh_op opcode, uint64_t tag)
{
    return (struct headers){.tmh = {opcode, {0}, htobe32(CONTEXT), htobe64(tag)}};
}

static void send_headers(struct end *end, struct headers headers, size_t size, size_t payload)
{
    struct ibv_sge list[] = {sge_of(end->buffer, HEADER_AT, size), sge_of(end->buffer, 0, payload)};

    memcpy(end->buffer->bytes + HEADER_AT, &headers, size);
    accept_bytes(end->buffer, HEADER_AT, size);
    POST(end, SEND, .list = list, .count = payload ? 2 : 1);
}

/* Both processes call it. */
static void send_eager(struct end *end, enum ibv_tmh_op opcode, uint64_t tag, size_t payload)
{
    MEET();
    if (initiator()) {
        send_headers(end, headers_for(opcode, tag), sizeof(struct ibv_tmh), payload);
        EXPECT_WC(end->send_cq, 0, SUCCESS);
    }
}

/* Returns the length. A match must report `tag`. */
static uint32_t expect_tm(uint64_t id, enum ibv_wc_opcode opcode, unsigned flags, uint64_t tag)
{
    struct ibv_wc_tm_info info;

    AWAIT(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
    CHECK_EQ(cq->status, IBV_WC_SUCCESS);
    CHECK_EQ(cq->wr_id, id);
    CHECK_EQ(ibv_wc_read_opcode(cq), opcode);
    CHECK_EQ(ibv_wc_read_wc_flags(cq), flags);
    ibv_wc_read_tm_info(cq, &info);
    CHECK(!(flags & IBV_WC_TM_MATCH) || (info.tag == tag && info.priv == CONTEXT));

    const uint32_t length = ibv_wc_read_byte_len(cq);
    ibv_end_poll(cq);
    return length;
}

/* Both processes call it: an eager message lands, without its header, in receive `id`. */
static void expect_match(struct end *end, uint64_t tag, uint64_t id, size_t length)
{
    send_eager(end, IBV_TMH_EAGER, tag, length);
    if (initiator())
        return;
    CHECK_EQ(AT(expect_tm(id, IBV_WC_TM_RECV, MATCHED, tag)), length);
    expect_from_peer(end, id, length, 0);
    VERIFY(end->buffer);
}

/* Both processes call it: a message lands, with its header, in an ordinary receive. */
static void expect_no_match(struct end *end, enum ibv_tmh_op opcode, uint64_t tag, size_t length)
{
    const struct ibv_tmh tmh = headers_for(opcode, tag).tmh;

    send_eager(end, opcode, tag, length);
    if (initiator())
        return;
    CHECK_EQ(AT(expect_tm(9, opcode == IBV_TMH_NO_TAG ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV, 0, 0)),
             sizeof(tmh) + length);
    memcpy(end->buffer->shadow + UNTAGGED_AT, &tmh, sizeof(tmh));
    expect_from_peer(end, UNTAGGED_AT + sizeof(tmh), length, 0);
    VERIFY(end->buffer);
}

PAIR(eager_messages_of_each_size_leave_the_ordinary_receive)
{
    struct end *end = connect_matching(4);

    for (size_t length = 0; length < SIZE / 2; length = 7 * length + 1) {
        if (target())
            add_tag(end, 3, length + length % 2 + 1, length << 32, UINT64_MAX);
        expect_match(end, length << 32, 3, length);
    }
}

PAIR(oldest_tag_that_fits_under_its_mask_wins)
{
    struct end *end = connect_matching(4);

    if (target()) {
        add_tag(end, 1000, 100, 0x11, 0xff);
        add_tag(end, 2000, 100, 0x20, 0xf0);
        add_tag(end, 3000, 100, 0x22, 0xff);
        add_tag(end, 4000, 100, 0, 0);
    }
    expect_match(end, 0x722, 2000, 10);
    expect_match(end, 0x722, 3000, 11);
    expect_match(end, 0x722, 4000, 12);
    expect_match(end, 0x11, 1000, 13);
}

PAIR(unexpected_message_suspends_new_tags_until_software_catches_up)
{
    struct end *end = connect_matching(4);
    struct ibv_ops_wr sync = {
        .wr_id = 5, .opcode = IBV_WR_TAG_SYNC, .flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC};

    if (target())
        add_tag(end, 1000, 100, 1, UINT64_MAX);
    expect_no_match(end, IBV_TMH_NO_TAG, 1, 50);
    expect_no_match(end, IBV_TMH_EAGER, 2, 70000);
    if (target())
        add_tag(end, 2000, 100, 2, UINT64_MAX);
    expect_no_match(end, IBV_TMH_EAGER, 2, 60);
    expect_match(end, 1, 1000, 10);
    for (sync.tm.unexpected_cnt = 1; target() && sync.tm.unexpected_cnt <= 2;
         sync.tm.unexpected_cnt++) {
        CHECK_OK(post_op(end, &sync));
        AT(expect_tm(5, IBV_WC_TM_SYNC, sync.tm.unexpected_cnt == 1 ? IBV_WC_TM_SYNC_REQ : 0, 0));
    }
    expect_match(end, 2, 2000, 20);
}

PAIR(unexpected_message_waits_for_a_receive_and_counts_once)
{
    struct end *end = connect_matching(0);
    struct ibv_ops_wr sync = {.opcode = IBV_WR_TAG_SYNC,
                              .flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
                              .tm.unexpected_cnt = 1};

    if (initiator()) {
        send_headers(end, headers_for(IBV_TMH_EAGER, 1), sizeof(struct ibv_tmh), 0);
        EXPECT_EMPTY(end->send_cq);
        MEET();
        EXPECT_WC(end->send_cq, 0, SUCCESS);
        PERFORM(end, SEND, .length = 0);
        PERFORM(end, RDMA_WRITE_WITH_IMM, .length = 0);
        return;
    }
    MEET();
    post_untagged(end, 3);
    AT(expect_tm(9, IBV_WC_TM_RECV, 0, 0));
    AT(expect_tm(9, IBV_WC_TM_NO_TAG, 0, 0));
    AT(expect_tm(9, IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, 0));
    CHECK_OK(post_op(end, &sync));
    AT(expect_tm(0, IBV_WC_TM_SYNC, 0, 0));
    accept_bytes(end->buffer, UNTAGGED_AT, sizeof(struct ibv_tmh));
}

PAIR(tag_can_be_deleted_until_it_is_consumed)
{
    struct end *end = connect_matching(4);
    struct ibv_ops_wr wr = {.wr_id = 5, .opcode = IBV_WR_TAG_DEL, .flags = IBV_OPS_SIGNALED};

    if (target()) {
        wr.tm.handle = add_tag(end, 1000, 100, 1, UINT64_MAX);
        CHECK_OK(post_op(end, &wr));
        AT(expect_tm(5, IBV_WC_TM_DEL, 0, 0));
        wr.tm.handle = add_tag(end, 2000, 100, 1, UINT64_MAX);
    }
    expect_match(end, 1, 2000, 10);
    if (target()) {
        /* The old handle does not name the tag that takes its place. */
        add_tag(end, 3000, 100, 1, UINT64_MAX);
        CHECK_OK(post_op(end, &wr));
        EXPECT_WC(end->recv_cq, 5, TM_ERR);
    }
    expect_match(end, 1, 3000, 10);
}

static struct headers request_rendezvous(struct end *end, size_t length)
{
    struct headers headers = headers_for(IBV_TMH_RNDV, length);
    const struct remote source = initiator() ? end->self.memory : end->peer.memory;

    headers.rvh = (struct ibv_rvh){htobe64(source.addr + 7), htobe32((uint32_t)source.rkey),
                                   htobe32((uint32_t)length)};
    MEET();
    if (initiator()) {
        send_headers(end, headers, sizeof(headers), 0);
        EXPECT_WC(end->send_cq, 0, SUCCESS);
    }
    return headers;
}

PAIR(device_reads_a_rendezvous_and_reports_back)
{
    struct end *end = connect_matching(4);

    for (size_t length = 1; length < SIZE / 2; length *= 3) {
        if (target())
            add_tag(end, 5, length + 40, length, UINT64_MAX);

        struct headers fin = request_rendezvous(end, length);
        if (initiator()) {
            POST_RECV(end, 1, UNTAGGED_AT, 100);
            CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, sizeof(fin));
            fin.tmh.opcode = IBV_TMH_FIN;
            memcpy(end->buffer->shadow + UNTAGGED_AT, &fin, sizeof(fin));
        }
        /* The target has made no call meanwhile. */
        MEET();
        if (target()) {
            AT(expect_tm(5, IBV_WC_TM_RECV, IBV_WC_TM_MATCH, length));
            CHECK_EQ(AT(expect_tm(5, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID, 0)), length);
            expect_from_peer(end, 5, length, 7);
        }
        VERIFY(end->buffer);
    }
}

PAIR(rendezvous_that_does_not_fit_is_left_to_software)
{
    struct end *end = connect_matching(4);

    if (target())
        add_tag(end, 5, 100, 101, UINT64_MAX);

    const struct headers headers = request_rendezvous(end, 101);
    if (target()) {
        EXPECT_WC(end->recv_cq, 5, TM_RNDV_INCOMPLETE);
        memcpy(end->buffer->shadow + 5, &headers, sizeof(headers));
        add_tag(end, 1000, 100, 1, UINT64_MAX);
    }
    expect_match(end, 1, 1000, 10);
}

PAIR(rendezvous_with_a_bad_key_fails_the_tags_receive)
{
    struct end *end = connect_matching(4);

    if (target())
        add_tag(end, 5, 100, 100, UINT64_MAX);
    MEET();
    if (initiator()) {
        struct headers headers = headers_for(IBV_TMH_RNDV, 100);

        headers.rvh = (struct ibv_rvh){0, htobe32(0xbad), htobe32(100)};
        send_headers(end, headers, sizeof(headers), 0);
        return;
    }
    AT(expect_tm(5, IBV_WC_TM_RECV, IBV_WC_TM_MATCH, 100));
    EXPECT_WC(end->recv_cq, 5, REM_ACCESS_ERR);
    CHECK_EQ(state_of(end), IBV_QPS_ERR);
    EXPECT_EMPTY(end->recv_cq);
}

PAIR(eager_message_longer_than_its_tags_receive)
{
    struct end *end = connect_matching(4);

    if (target())
        add_tag(end, 5, 99, 1, UINT64_MAX);
    MEET();
    if (initiator()) {
        send_headers(end, headers_for(IBV_TMH_EAGER, 1), sizeof(struct ibv_tmh), 100);
        EXPECT_WC(end->send_cq, 0, REM_INV_REQ_ERR);
    } else {
        EXPECT_WC(end->recv_cq, 5, LOC_LEN_ERR);
        accept_bytes(end->buffer, 5, 99);
    }
}

SOLO(limits_and_refusals)
{
    struct ibv_srq_init_attr_ex attr = srq_attributes();
    struct ibv_sge *list = OWN(calloc(dev.attr.tm_caps.max_sge + 1, sizeof(*list)));
    struct ibv_ops_wr add = {.opcode = IBV_WR_TAG_ADD, .tm.add.sg_list = list};
    struct ibv_ops_wr sync = {.opcode = IBV_WR_TAG_SYNC, .flags = IBV_OPS_SIGNALED};

    attr.tm_cap.max_num_tags = dev.attr.tm_caps.max_num_tags + 1;
    CHECK_REFUSED(ibv_create_srq_ex(dev.context, &attr), EINVAL);
    attr.tm_cap.max_num_tags--;

    struct end *end = NEW_END(.srq = OWN(ibv_create_srq_ex(dev.context, &attr)));
    struct ibv_qp_init_attr ud = {NULL, attr.cq, attr.cq, end->options.srq, {0}, IBV_QPT_UD, 0};
    CHECK_REFUSED(ibv_create_qp(dev.pd, &ud), EINVAL);
    CHECK_EQ(try_destroy(cq), EBUSY);
    join_ends(end, end);
    CHECK(post(end, REQUEST(RDMA_WRITE, .length = 0)));
    add.tm.add.num_sge = (int)dev.attr.tm_caps.max_sge + 1;
    CHECK_EQ(post_op(end, &add), EINVAL);
    add.tm.add.num_sge = 0;
    for (uint32_t i = 0; i < attr.tm_cap.max_num_tags; i++)
        CHECK_OK(post_op(end, &add));
    CHECK_EQ(post_op(end, &add), ENOMEM);
    CHECK_EQ(post_op(end, &(struct ibv_ops_wr){.opcode = 9}), EINVAL);
    for (uint32_t i = 0; i < attr.tm_cap.max_ops; i++)
        CHECK_OK(post_op(end, &sync));
    CHECK_EQ(post_op(end, &sync), ENOMEM);
    AT(expect_tm(0, IBV_WC_TM_SYNC, 0, 0));
    CHECK_OK(post_op(end, &sync));
    CHECK_EQ(post_op(NEW_END(.srq = new_srq(1)), &sync), EINVAL);
}
