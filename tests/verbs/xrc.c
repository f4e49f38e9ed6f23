/* XRC: one receive QP feeds SRQs in every process that has opened its domain. */
#include "harness/harness.h"

#define SIZE (256 * KIB)
#define FD_AND_FLAGS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)

static void need_xrc(void)
{
    NEED(dev.limits.device_cap_flags & IBV_DEVICE_XRC, "XRC");
}

static struct ibv_xrcd *open_domain(int fd, int flags)
{
    need_xrc();
    return ibv_open_xrcd(dev.context, &(struct ibv_xrcd_init_attr){FD_AND_FLAGS, fd, flags});
}

/* A file that all processes of the case can open, and that nobody has to remove. */
static int common_file(void)
{
    const int fd = memfd_create("domain", MFD_CLOEXEC);
    char path[64];

    need_xrc();
    if (initiator())
        return fd;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", peer_pid(), (int)exchange_number(0));
    close(fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* An end with an SRQ, and with no QP of its own. */
static struct end *new_receiver(struct ibv_xrcd *xrcd)
{
    struct end *end = OWN(calloc(1, sizeof(*end)));
    struct ibv_srq_init_attr_ex attr = {
        .attr = {DEPTH, MAX_SGE, 0},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = dev.queue_pd,
        .xrcd = xrcd,
        .cq = new_cq(DEPTH, NULL),
    };

    end->options.srq = OWN(ibv_create_srq_ex(dev.context, &attr));
    end->recv_cq = attr.cq;
    end->buffer = new_buffer(SIZE);
    end->self.memory = remote_of(end->buffer);
    CHECK_OK(ibv_get_srq_num(end->options.srq, &end->self.srq_num));
    return end;
}

static struct end *connect_xrc(struct ibv_xrcd *xrcd)
{
    return CONNECT(.type = initiator() ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV, .xrcd = xrcd,
                   .size = SIZE, .impatient = true);
}

/* The initiator aims its send QP at the receiver of its peer, which learns who is sending. */
static void aim(struct end *end)
{
    struct address theirs;

    exchange(&end->self, &theirs, sizeof(theirs));
    end->peer.memory = theirs.memory;
    end->peer.srq_num = theirs.srq_num;
}

/* The initiator passes its send QP, and its peer a receiver. */
static void use_every_operation(struct end *end, uint32_t receive_qp)
{
    if (target()) {
        end->self.qp_num = receive_qp;
        store_word(end->buffer, 0, 40);
    }
    aim(end);
    for (size_t length = 1; length < SIZE / 4; length *= 37) {
        if (initiator()) {
            POST(end, RDMA_WRITE, .local = 9, .remote = SIZE / 4, .length = length,
                 .unsignaled = true);
            PERFORM(end, SEND, .local = 10, .length = length);
            PERFORM(end, RDMA_READ, .local = SIZE / 2, .remote = 11, .length = length);
            expect_from_peer(end, SIZE / 2, length, 11);
        } else {
            POST_RECV(end, length, SIZE / 2, length);
            EXPECT_MESSAGE(end, length, SIZE / 2, length, 10);
            expect_from_peer(end, SIZE / 4, length, 9);
        }
    }
    if (initiator()) {
        PERFORM(end, ATOMIC_FETCH_AND_ADD, .compare_add = 2);
        expect_word(end->buffer, 0, 40);
    } else {
        expect_word(end->buffer, 0, 42);
    }
    MEET();
    VERIFY(end->buffer);
}

PAIR(one_qp_feeds_several_srqs)
{
    struct ibv_xrcd *xrcd = OWN(open_domain(-1, O_CREAT));
    struct end *end = connect_xrc(xrcd);

    for (int i = 0; i < 3; i++)
        use_every_operation(initiator() ? end : new_receiver(xrcd), end->self.qp_num);
}

/* Process 0 sends; process 1 creates the receive QP; 1 and 2 share the domain. */
struct trio {
    struct ibv_xrcd *xrcd;
    struct end *connection;
    uint32_t receive_qp;
};

static struct trio form_trio(void)
{
    const int fd = common_file();
    struct trio trio = {0};

    for (int i = 1; initiator() && i <= 2; i++) {
        talk_to(i);
        exchange_number((uint64_t)fd);
    }
    CHECK(fd >= 0);
    trio.xrcd = OWN(open_domain(initiator() ? -1 : fd, O_CREAT));
    talk_to(1);
    if (rank != 2) {
        trio.connection = connect_xrc(trio.xrcd);
        trio.receive_qp = rank ? trio.connection->self.qp_num : trio.connection->peer.qp_num;
    }
    talk_to(2);
    if (rank != 1)
        trio.receive_qp |= (uint32_t)exchange_number(trio.receive_qp);
    return trio;
}

static struct ibv_qp *open_receive_qp(struct ibv_xrcd *xrcd, uint32_t number)
{
    struct ibv_qp_open_attr attr = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .xrcd = xrcd,
        .qp_type = IBV_QPT_XRC_RECV,
    };

    return ibv_open_qp(dev.context, &attr);
}

static void use_srq_of(const struct trio *trio, int number)
{
    talk_to(number);
    if (initiator())
        use_every_operation(trio->connection, 0);
    else if (rank == number)
        use_every_operation(new_receiver(trio->xrcd), trio->receive_qp);
}

/* Process 0 passes a signal from one of the others to the other. */
static void relay(int from)
{
    talk_to(from);
    if (rank != 3 - from)
        MEET();
    talk_to(3 - from);
    if (rank != from)
        MEET();
}

GROUP(one_qp_feeds_srqs_of_two_processes, 3)
{
    const struct trio trio = form_trio();

    for (int i = 0; i < 4; i++)
        use_srq_of(&trio, 2 - i % 2);
}

GROUP(stopped_owner_of_the_receive_qp_causes_no_error, 3)
{
    only_local_link();
    const struct trio trio = form_trio();

    if (rank == 2) {
        aim(new_receiver(trio.xrcd));
    } else if (initiator()) {
        aim(trio.connection);
        talk_to(1);
        stop_peer();
        POST(trio.connection, RDMA_WRITE, .id = 1);
        sleep_us(30000);
        continue_peer();
        EXPECT_WC(trio.connection->send_cq, 1, SUCCESS);
    }
}

GROUP(stopped_owner_of_the_srq_causes_no_error, 3)
{
    const struct trio trio = form_trio();

    if (rank == 2) {
        aim(new_receiver(trio.xrcd));
    } else if (initiator()) {
        aim(trio.connection);
        stop_peer();
        POST(trio.connection, RDMA_WRITE, .id = 1);
        sleep_us(dev.is_local ? 30000 : 1200000); /* longer than all retries */
        continue_peer();
        EXPECT_WC(trio.connection->send_cq, 1, SUCCESS);
    }
}

GROUP(requests_for_two_processes_stay_in_order, 3)
{
    const struct trio trio = form_trio();
    struct end *end = initiator() ? trio.connection : new_receiver(trio.xrcd);
    struct address receivers[3];

    for (int i = 1; initiator() && i <= 2; i++) {
        talk_to(i);
        aim(end);
        receivers[i] = end->peer;
    }
    if (target()) {
        end->self.qp_num = trio.receive_qp;
        aim(end);
        for (size_t i = (size_t)rank - 1; i < 40; i += 2) {
            POST_RECV(end, i, 0, 9000);
            EXPECT_MESSAGE(end, i, 0, 200 * i, i);
        }
        return;
    }
    for (size_t i = 0; i < 40; i++) {
        end->peer = receivers[1 + i % 2];
        POST(end, SEND, .id = i, .local = i, .length = 200 * i);
    }
    for (size_t i = 0; i < 40; i++)
        EXPECT_WC(end->send_cq, i, SUCCESS);
}

GROUP(opened_qp_keeps_the_shared_one_alive, 3)
{
    const struct trio trio = form_trio();
    struct ibv_qp *opened = NULL;

    if (rank == 2) {
        opened = OWN(open_receive_qp(trio.xrcd, trio.receive_qp));
        CHECK_EQ(opened->qp_num, trio.receive_qp);
        CHECK_EQ(query_qp(opened, IBV_QP_STATE).qp_state, IBV_QPS_RTS);
    }
    relay(2);
    if (rank == 1)
        DESTROY(trio.connection->qp);
    relay(1);
    use_srq_of(&trio, 2);
    if (rank == 2) {
        DESTROY(opened);
        CHECK_REFUSED(open_receive_qp(trio.xrcd, trio.receive_qp), EINVAL);
    }
    relay(2);
    if (initiator())
        PERFORM_FAILS(trio.connection, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
}

GROUP(opened_qp_outlives_its_creator, 3)
{
    only_local_link();
    const struct trio trio = form_trio();
    struct ibv_qp *opened = rank == 2 ? OWN(open_receive_qp(trio.xrcd, trio.receive_qp)) : NULL;

    use_srq_of(&trio, 2);
    relay(2);
    if (rank == 1)
        await_death();
    if (initiator()) {
        talk_to(1);
        kill_peer();
    }
    talk_to(2);
    MEET();
    if (opened)
        CHECK_EQ(query_qp(opened, IBV_QP_STATE).qp_state, IBV_QPS_RTS);
    use_srq_of(&trio, 2);
    if (opened) {
        DESTROY(opened);
        CHECK_REFUSED(open_receive_qp(trio.xrcd, trio.receive_qp), EINVAL);
    }
    MEET();
    if (initiator())
        PERFORM_FAILS(trio.connection, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
}

static bool can_open(const struct trio *trio)
{
    struct ibv_qp *qp = open_receive_qp(trio->xrcd, trio->receive_qp);

    if (qp)
        CHECK_OK(ibv_destroy_qp(qp));
    return qp;
}

GROUP(death_of_the_last_holder_ends_the_shared_qp, 3)
{
    const struct trio trio = form_trio();

    if (rank == 2)
        OWN(open_receive_qp(trio.xrcd, trio.receive_qp));
    relay(2);
    if (rank == 1) {
        DESTROY(trio.connection->qp);
        CHECK(can_open(&trio));
    }
    relay(1);
    if (rank == 2)
        await_death();
    if (initiator())
        kill_peer();
    else
        AWAIT(!can_open(&trio));
}

GROUP(opened_qp_changes_the_state_for_all, 3)
{
    const struct trio trio = form_trio();
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    use_srq_of(&trio, 2);
    if (rank == 2)
        CHECK_OK(
            ibv_modify_qp(OWN(open_receive_qp(trio.xrcd, trio.receive_qp)), &attr, IBV_QP_STATE));
    relay(2);
    if (rank == 1)
        CHECK_EQ(state_of(trio.connection), IBV_QPS_ERR);
    if (initiator())
        PERFORM_FAILS(trio.connection, RETRY_EXC_ERR, RDMA_WRITE, .length = SIZE);
}

GROUP(death_of_the_srqs_process_fails_the_sender, 3)
{
    const struct trio trio = form_trio();

    use_srq_of(&trio, 2);
    if (rank == 2)
        await_death();
    if (initiator()) {
        kill_peer();
        POST(trio.connection, SEND, .length = 8);
        CHECK(NEXT_WC(trio.connection->send_cq).status != IBV_WC_SUCCESS);
    }
}

PAIR(srq_of_another_domain_or_of_none_is_an_invalid_request)
{
    struct ibv_xrcd *xrcd = OWN(open_domain(-1, O_CREAT));
    struct end *stranger = new_receiver(OWN(open_domain(-1, O_CREAT)));

    POST_RECV(stranger, 1, 0, 100);
    for (uint32_t i = 0; i < 4; i++) {
        struct end *end = connect_xrc(xrcd);

        aim(initiator() ? end : stranger);
        end->peer.srq_num += i % 2 * 77;
        if (initiator() && i < 2)
            PERFORM_FAILS(end, REM_INV_REQ_ERR, SEND, .length = 8);
        else if (initiator())
            PERFORM_FAILS(end, REM_INV_REQ_ERR, RDMA_WRITE, .length = SIZE);
    }
}

PAIR(domain_of_a_file_exists_while_anyone_has_it_open)
{
    const int fd = common_file();

    if (initiator()) {
        CHECK(!open_domain(fd, 0));
        struct ibv_xrcd *xrcd = OWN(open_domain(fd, O_CREAT | O_EXCL));
        CHECK(!open_domain(fd, O_CREAT | O_EXCL));
        exchange_number((uint64_t)fd);
        MEET();
        DESTROY(xrcd);
        DESTROY(OWN(open_domain(fd, 0)));
        kill_peer();
        CHECK(!open_domain(fd, 0));
        return;
    }
    CHECK(!open_domain(fd, O_CREAT | O_EXCL));
    OWN(open_domain(fd, 0));
    close(fd);
    MEET();
    await_death();
}

SOLO(refusals)
{
    struct ibv_xrcd *xrcd = OWN(open_domain(-1, O_CREAT));
    struct end *receiver = new_receiver(xrcd);
    struct end *end = NEW_END(.type = IBV_QPT_XRC_RECV, .xrcd = xrcd);
    struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD, -1, O_CREAT};
    uint32_t number = 0;

    CHECK_REFUSED(ibv_open_xrcd(dev.context, &attr), EINVAL);
    attr.comp_mask = FD_AND_FLAGS | IBV_XRCD_INIT_ATTR_RESERVED;
    CHECK_REFUSED(ibv_open_xrcd(dev.context, &attr), EOPNOTSUPP);

    CHECK_REFUSED(open_domain(999, O_CREAT), EBADF);
    CHECK_REFUSED(open_receive_qp(OWN(open_domain(-1, O_CREAT)), end->qp->qp_num), EINVAL);
    CHECK_REFUSED(open_receive_qp(xrcd, NEW_END()->qp->qp_num), EINVAL);
    CHECK(ibv_get_srq_num(new_srq(1), &number));
    CHECK(post(end, REQUEST(SEND, .length = 8)));
    CHECK_EQ(try_destroy(receiver->recv_cq), EBUSY);
    CHECK_EQ(try_destroy(xrcd), EBUSY);
}
