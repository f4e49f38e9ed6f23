/*
 * Several devices on two hosts, in one process. Each host has two, and a cable joins the first
 * device of one host to the first of the other.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/qp_steps.h"
#include "core/device/derived_verbs.h"
#include "core/device/port.h"
#include "hosts.h"
#include "unit.h"

enum {
    NODES = 4,
    BYTES = 3000, /* three packets */
    RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
    PATIENT = 20,  /* a time-out of 4 seconds */
    IMPATIENT = 8, /* ... and of a millisecond */
    B0_MAX_CQE = 100,
    B0_MAX_PDS = 3,
};

struct node {
    struct unit_host *host;
    struct ar_device *device;
    const struct ar_verbs *verbs;
    struct ibv_context *context;
    struct ibv_pd *pd;
    uint64_t counters[AR_COUNTER_COUNT]; /* when the test began */
};

struct end {
    struct node *node;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *memory;
};

static struct unit_host hosts[2];
static struct node nodes[NODES];
static struct node *const a0 = &nodes[0], *const a1 = &nodes[1];
static struct node *const b0 = &nodes[2], *const b1 = &nodes[3];
static struct end ends[8];
static size_t end_count;

static int open_devices(void **state)
{
    /* a0 and b0 have the same block, which only separate hosts allow. No device of A has b1's. */
    static const uint32_t blocks[] = {1, 2, 1, 3};

    (void)state;
    unit_host_init(&hosts[0], 1);
    unit_host_init(&hosts[1], 2);
    unit_hosts_connect(&hosts[0], &hosts[1]);
    for (uint32_t i = 0; i < NODES; i++) {
        struct node *node = &nodes[i];

        node->host = &hosts[i / 2];
        node->host->next_block = blocks[i];
        node->device = unit_device_create(node->host, i % 2, i % 2 == 0);
        if (node == b0) {
            node->device->limits.cqe = B0_MAX_CQE;
            node->device->limits.objects[AR_KIND_PD] = B0_MAX_PDS;
        }
        node->verbs = node->device->verbs;
        assert_non_null(node->context = node->verbs->open_device(&node->device->ibv));
        assert_non_null(node->pd = node->verbs->alloc_pd(node->context));
        assert_int_equal(node->device->block, blocks[i]);
    }
    return 0;
}

/* Destroys what the test made, and starts the counts anew. */
static int clean_up(void **state)
{
    (void)state;
    while (end_count) {
        const struct end *end = &ends[--end_count];

        assert_int_equal(end->node->verbs->destroy_qp(end->qp), 0);
        assert_int_equal(end->node->verbs->destroy_cq(end->cq), 0);
        assert_int_equal(end->node->verbs->dereg_mr(end->mr), 0);
        free(end->memory);
    }
    for (struct node *node = nodes; node < nodes + NODES; node++)
        for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
            node->counters[counter] = ar_counter_read(node->device, counter);
    return 0;
}

static uint64_t counted(const struct node *node, enum ar_counter counter)
{
    return ar_counter_read(node->device, counter) - node->counters[counter];
}

static void assert_counted_nothing(const struct node *node)
{
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        if (counted(node, counter))
            fail_msg("device %td counted %s", node - nodes, ar_counter_name(counter));
}

static struct end *open_end(struct node *node)
{
    struct end *end = &ends[end_count++];

    *end = (struct end){.node = node, .cq = ar_create_cq(node->context, 4, NULL, NULL, 0)};
    assert_non_null(end->cq);
    assert_int_equal(posix_memalign((void **)&end->memory, (size_t)getpagesize(), BYTES), 0);
    memset(end->memory, 0, BYTES);

    struct ibv_qp_init_attr init = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    assert_non_null(end->qp = ar_create_qp(node->pd, &init));
    /* All regions start at address 0, so only their keys tell them apart. */
    assert_non_null(end->mr = node->verbs->reg_mr_iova2(node->pd, end->memory, BYTES, 0, RIGHTS));
    return end;
}

static union ibv_gid gid_of(const struct node *node)
{
    return node == a0 || node == b0 ? node->host->address.gid : ar_gid_of_device(1);
}

/* Returns 0, or the error of the move that failed. */
static int connect_to(struct end *end, union ibv_gid gid, const struct end *peer, uint8_t timeout)
{
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qp->qp_num,
        .qp_access_flags = RIGHTS,
        .ah_attr = {.grh = {.dgid = gid, .hop_limit = 1}, .is_global = 1, .port_num = AR_PORT},
        .port_num = AR_PORT,
        .timeout = timeout,
        .retry_cnt = 3,
    };
    int error = 0;

    for (attr.qp_state = IBV_QPS_INIT; !error && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        error = end->node->verbs->modify_qp(end->qp, &attr,
                                            ar_qp_step_mask(end->qp->qp_type, attr.qp_state));
    return error;
}

struct pair {
    struct end *from;
    struct end *to;
};

static struct pair open_pair(struct node *from, struct node *to)
{
    const struct pair pair = {open_end(from), open_end(to)};

    assert_int_equal(connect_to(pair.from, gid_of(to), pair.to, PATIENT), 0);
    assert_int_equal(connect_to(pair.to, gid_of(from), pair.from, PATIENT), 0);
    return pair;
}

static struct ibv_wc await_completion(const struct end *end)
{
    struct ibv_wc wc;

    assert_eventually(ibv_poll_cq(end->cq, 1, &wc) == 1);
    return wc;
}

static enum ibv_wc_status request(struct end *end, enum ibv_wr_opcode opcode, uint32_t lkey,
                                  uint32_t rkey)
{
    static unsigned int seed = 1;
    struct ibv_sge sge = {0, BYTES, lkey};
    struct ibv_send_wr *bad;
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma.rkey = rkey};

    for (size_t i = 0; i < BYTES; i++)
        end->memory[i] = (uint8_t)rand_r(&seed);
    assert_int_equal(ibv_post_send(end->qp, &wr, &bad), 0);
    return await_completion(end).status;
}

static enum ibv_wc_status send_message(struct pair pair)
{
    struct ibv_sge sge = {0, BYTES, pair.to->mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    assert_int_equal(ibv_post_recv(pair.to->qp, &wr, &bad), 0);
    return request(pair.from, IBV_WR_SEND, pair.from->mr->lkey, 0);
}

static void assert_delivers(struct pair pair)
{
    assert_int_equal(send_message(pair), IBV_WC_SUCCESS);

    const struct ibv_wc wc = await_completion(pair.to);
    assert_int_equal(wc.status, IBV_WC_SUCCESS);
    assert_int_equal(wc.byte_len, BYTES);
    assert_memory_equal(pair.to->memory, pair.from->memory, BYTES);
}

static void assert_untouched(const struct end *end)
{
    static const uint8_t zeros[BYTES];
    struct ibv_wc wc;

    assert_int_equal(ibv_poll_cq(end->cq, 1, &wc), 0);
    assert_memory_equal(end->memory, zeros, BYTES);
}

static struct ibv_device_attr query_device(const struct node *node)
{
    struct ibv_device_attr attr;

    assert_int_equal(ar_query_device(node->context, &attr), 0);
    return attr;
}

static struct ibv_port_attr query_port(const struct node *node)
{
    struct ibv_port_attr attr;

    assert_int_equal(node->verbs->query_port(node->context, AR_PORT, &attr, sizeof(attr)), 0);
    return attr;
}

static bool has_event(const struct node *node)
{
    return poll(&(struct pollfd){.fd = node->context->async_fd, .events = POLLIN}, 1, 0) == 1;
}

/* Takes the event, and checks that every other port is up and has heard nothing. */
static void assert_only_port_to_change(const struct node *changed, bool down)
{
    struct ibv_async_event event;

    assert_eventually(has_event(changed));
    assert_int_equal(changed->verbs->get_async_event(changed->context, &event), 0);
    assert_int_equal(event.event_type, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    for (struct node *node = nodes; node < nodes + NODES; node++) {
        assert_false(has_event(node));
        assert_int_equal(query_port(node).state,
                         node == changed && down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
    }
}

static void each_context_describes_its_own_device(void **state)
{
    (void)state;
    for (struct node *node = nodes; node < nodes + NODES; node++) {
        const bool first = node == a0 || node == b0;
        union ibv_gid gid;

        assert_ptr_equal(ar_device_of(node->context), node->device);
        assert_string_equal(node->context->device->name, first ? "anyrdma0" : "anyrdma1");
        assert_int_equal(ar_query_gid(node->context, AR_PORT, 0, &gid), 0);
        assert_memory_equal(&gid, gid_of(node).raw, sizeof(gid));
        /* Only a device with a wire is bound by its host's MTU. */
        assert_int_equal(query_port(node).active_mtu, first ? IBV_MTU_1024 : IBV_MTU_4096);
        assert_int_equal(query_device(node).node_guid, ar_device_guid(node->device));
        for (const struct node *other = nodes; other < node; other++)
            assert_int_not_equal(query_device(node).node_guid, query_device(other).node_guid);
    }
}

static void each_device_reports_and_enforces_its_own_limits(void **state)
{
    struct ibv_pd *pds[2 * B0_MAX_PDS];
    size_t count = 0;

    (void)state;
    assert_int_equal(query_device(b0).max_cqe, B0_MAX_CQE);
    assert_int_equal(query_device(a0).max_cqe, ar_default_limits.cqe);
    assert_null(ar_create_cq(b0->context, B0_MAX_CQE + 1, NULL, NULL, 0));

    struct ibv_cq *cq = ar_create_cq(a0->context, B0_MAX_CQE + 1, NULL, NULL, 0);
    assert_non_null(cq);
    assert_int_equal(a0->verbs->destroy_cq(cq), 0);

    /* Each has one PD already, and a0's do not count against b0. */
    for (int i = 0; i < B0_MAX_PDS; i++)
        assert_non_null(pds[count++] = a0->verbs->alloc_pd(a0->context));
    for (int i = 1; i < B0_MAX_PDS; i++)
        assert_non_null(pds[count++] = b0->verbs->alloc_pd(b0->context));
    assert_null(b0->verbs->alloc_pd(b0->context));
    assert_int_equal(errno, ENOMEM);
    while (count--)
        assert_int_equal(ar_verbs_of(pds[count]->context)->dealloc_pd(pds[count]), 0);
}

static void a_send_within_a_device_counts_only_there(void **state)
{
    for (struct node *node = nodes; node < nodes + NODES; node++) {
        assert_delivers(open_pair(node, node));
        assert_int_equal(counted(node, AR_COUNT_SENT_BYTES), BYTES);
        assert_int_equal(counted(node, AR_COUNT_RECEIVED_MESSAGES), 1);
        for (struct node *other = nodes; other < nodes + NODES; other++)
            if (other != node)
                assert_counted_nothing(other);
        clean_up(state);
    }
}

static void devices_of_one_host_meet_in_shared_memory(void **state)
{
    const struct pair pairs[] = {open_pair(a1, a0), open_pair(b1, b0)};

    (void)state;
    for (size_t i = 0; i < ar_countof(pairs); i++) {
        const struct pair pair = pairs[i];

        assert_delivers(pair);
        assert_int_equal(counted(pair.from->node, AR_COUNT_RING_REQUESTS), 1);
        assert_int_equal(counted(pair.from->node, AR_COUNT_RECEIVED_MESSAGES), 0);
        assert_int_equal(counted(pair.to->node, AR_COUNT_RECEIVED_MESSAGES), 1);
        assert_delivers((struct pair){pair.to, pair.from});
        assert_int_equal(counted(pair.to->node, AR_COUNT_SENT_PACKETS), 0);
    }
}

static void devices_of_two_hosts_do_not_meet_in_shared_memory(void **state)
{
    const struct pair pair = {open_end(a1), open_end(b1)};

    (void)state;
    /* The right QP numbers, but each looks for the other on its own host. */
    assert_int_equal(connect_to(pair.from, gid_of(a1), pair.to, IMPATIENT), 0);
    assert_int_equal(connect_to(pair.to, gid_of(b1), pair.from, IMPATIENT), 0);
    assert_int_equal(send_message(pair), IBV_WC_RETRY_EXC_ERR);
    assert_untouched(pair.to);

    assert_int_equal(connect_to(open_end(a1), gid_of(b0), pair.to, IMPATIENT), ENETUNREACH);
}

static void a_send_to_the_other_host_goes_as_packets(void **state)
{
    const struct pair pair = open_pair(a0, b0);

    (void)state;
    assert_delivers(pair);
    assert_int_equal(counted(a0, AR_COUNT_WIRE_REQUESTS), 1);
    assert_int_equal(counted(a0, AR_COUNT_RING_REQUESTS), 0);
    assert_int_equal(counted(a0, AR_COUNT_SENT_PACKETS), 3);
    assert_int_equal(counted(b0, AR_COUNT_RECEIVED_PACKETS), 3);
    assert_int_equal(counted(b0, AR_COUNT_RECEIVED_BYTES), BYTES);
    assert_delivers((struct pair){pair.to, pair.from});
    assert_counted_nothing(a1);
    assert_counted_nothing(b1);
}

/* With no time-out, so that nothing but the first packet can bring the NAK. */
static void an_xrc_request_for_a_device_without_the_wire_is_refused(void **state)
{
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};
    struct ibv_xrcd *xrcd = ibv_open_xrcd(b0->context, &domain);
    struct end *from = open_end(a0);
    struct end *to = open_end(b0);
    struct ibv_qp_init_attr_ex sender = {.send_cq = from->cq,
                                         .cap = {2, 0, 1, 0, 0},
                                         .qp_type = IBV_QPT_XRC_SEND,
                                         .comp_mask = IBV_QP_INIT_ATTR_PD,
                                         .pd = a0->pd};
    struct ibv_qp_init_attr_ex receiver = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED,
                             .qp_type.xrc.remote_srqn = b1->device->block << AR_BLOCK_BITS};
    struct ibv_send_wr *bad;

    (void)state;
    assert_int_equal(a0->verbs->destroy_qp(from->qp), 0);
    assert_int_equal(b0->verbs->destroy_qp(to->qp), 0);
    assert_non_null(from->qp = a0->verbs->create_qp_ex(a0->context, &sender));
    assert_non_null(to->qp = b0->verbs->create_qp_ex(b0->context, &receiver));
    assert_int_equal(connect_to(from, gid_of(b0), to, 0), 0);
    assert_int_equal(connect_to(to, gid_of(a0), from, 0), 0);
    assert_int_equal(ibv_post_send(from->qp, &wr, &bad), 0);
    assert_int_equal(await_completion(from).status, IBV_WC_REM_INV_REQ_ERR);
    clean_up(NULL);
    assert_int_equal(ibv_close_xrcd(xrcd), 0);
}

static void a_key_is_worthless_on_another_device(void **state)
{
    struct node *const targets[] = {a1, b0};

    (void)state;
    for (size_t i = 0; i < ar_countof(targets); i++) {
        const struct pair pair = open_pair(a0, targets[i]);
        const struct pair second = open_pair(a0, targets[i]);
        const uint32_t own = pair.from->mr->lkey;
        const uint32_t theirs = pair.to->mr->rkey;

        assert_int_equal(request(second.from, IBV_WR_RDMA_WRITE, theirs, second.to->mr->rkey),
                         IBV_WC_LOC_PROT_ERR);
        assert_untouched(second.to);

        assert_int_equal(request(pair.from, IBV_WR_RDMA_WRITE, own, theirs), IBV_WC_SUCCESS);
        assert_memory_equal(pair.to->memory, pair.from->memory, BYTES);
        memset(pair.to->memory, 0, BYTES);
        assert_int_equal(request(pair.from, IBV_WR_RDMA_WRITE, own, own), IBV_WC_REM_ACCESS_ERR);
        assert_untouched(pair.to);
    }
}

static void a_disabled_port_stops_only_its_own_device(void **state)
{
    const struct pair stopped = {open_end(a1), open_end(a0)};
    const struct pair neighbour = open_pair(a1, a1);
    const struct pair far = open_pair(b0, b1);

    (void)state;
    assert_int_equal(connect_to(stopped.from, gid_of(a0), stopped.to, IMPATIENT), 0);
    assert_int_equal(connect_to(stopped.to, gid_of(a0), stopped.from, IMPATIENT), 0);
    ar_port_disable(a0->device, true);
    assert_only_port_to_change(a0, true);
    assert_int_equal(send_message(stopped), IBV_WC_RETRY_EXC_ERR);
    assert_untouched(stopped.to);
    assert_delivers(neighbour);
    assert_delivers(far);

    ar_port_disable(a0->device, false);
    assert_only_port_to_change(a0, false);
    assert_delivers(open_pair(a1, a0));
}

static void a_port_follows_the_interface_of_its_own_host(void **state)
{
    (void)state;
    for (int down = 1; down >= 0; down--) {
        b0->host->is_down = down;
        ar_port_refresh(a0->device);
        ar_port_refresh(b0->device);
        assert_only_port_to_change(b0, down);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_context_describes_its_own_device, clean_up),
        cmocka_unit_test_teardown(each_device_reports_and_enforces_its_own_limits, clean_up),
        cmocka_unit_test_teardown(a_send_within_a_device_counts_only_there, clean_up),
        cmocka_unit_test_teardown(devices_of_one_host_meet_in_shared_memory, clean_up),
        cmocka_unit_test_teardown(devices_of_two_hosts_do_not_meet_in_shared_memory, clean_up),
        cmocka_unit_test_teardown(a_send_to_the_other_host_goes_as_packets, clean_up),
        cmocka_unit_test_teardown(an_xrc_request_for_a_device_without_the_wire_is_refused,
                                  clean_up),
        cmocka_unit_test_teardown(a_key_is_worthless_on_another_device, clean_up),
        cmocka_unit_test_teardown(a_disabled_port_stops_only_its_own_device, clean_up),
        cmocka_unit_test_teardown(a_port_follows_the_interface_of_its_own_host, clean_up),
    };

    return cmocka_run_group_tests(tests, open_devices, NULL);
}
