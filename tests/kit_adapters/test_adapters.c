/* Domains, and the whole kit on what the providers of real adapters do. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <anyrdma/anyrdma.h>
#include <cmocka.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "mock.h"

#define PATIENCE_MS 60000
#define OPTIONS(type, ...)                                                                      \
    (&(struct anyrdma_##type##_options){.struct_size = sizeof(struct anyrdma_##type##_options), \
                                        __VA_ARGS__})
#define assert_ok(call) assert_int_equal(call, 0)
#define assert_message(text) assert_non_null(strstr(anyrdma_error_message(), text))

enum {
    CLIENT,
    SERVER,
};

/* Both ends have a port, so that their adapters can differ. */
static struct end {
    struct anyrdma_port *port;
    struct anyrdma_domain *domain;
    struct anyrdma_scm *scm;
    struct ibv_qp *qp;
    struct anyrdma_connection *connection;
} ends[2];

static void open_end(struct end *end, const struct anyrdma_port_options *port,
                     const struct anyrdma_domain_options *domain)
{
    assert_ok(anyrdma_port_open(port, &end->port));
    assert_ok(anyrdma_domain_create(end->port, domain, &end->domain));
    assert_ok(anyrdma_scm_create(end->port, NULL, &end->scm));
}

static int close_ends(void **state)
{
    (void)state;
    for (struct end *end = ends; end < ends + 2; end++) {
        anyrdma_scm_destroy(end->scm);
        if (end->qp)
            assert_ok(ibv_destroy_qp(end->qp));
        anyrdma_domain_destroy(end->domain);
        anyrdma_port_close(end->port);
        *end = (struct end){0};
    }
    assert_int_equal(mock.thread_domains, 0);
    mock = (struct mock){0};
    return 0;
}

static struct anyrdma_domain_info queues_of(const struct end *end)
{
    struct anyrdma_domain_info info;

    anyrdma_domain_get_info(end->domain, &info, sizeof(info));
    return info;
}

static int create_qp(struct end *end, enum ibv_qp_type type, struct ibv_qp_cap *cap,
                     const struct ibv_qp_cap *least)
{
    struct ibv_qp_init_attr_ex attributes = {.cap = *cap, .qp_type = type};

    errno = ENOENT; /* left over from some earlier call */

    const int status = anyrdma_domain_create_qp(end->domain, &attributes, least, &end->qp);

    *cap = attributes.cap;
    return status;
}

static int next_event(size_t side)
{
    struct anyrdma_connection *connection;
    const int event = anyrdma_scm_next_event(ends[side].scm, PATIENCE_MS, &connection);

    ends[side].connection = connection;
    return event;
}

static void request(const struct anyrdma_connection_options *options)
{
    struct anyrdma_connection *none;
    char service[16];

    for (struct end *end = ends; end < ends + 2; end++) {
        assert_ok(create_qp(end, IBV_QPT_RC, &(struct ibv_qp_cap){4, 4, 1, 1, 128}, NULL));
        assert_ok(anyrdma_port_init_qp(end->port, end->qp, IBV_ACCESS_REMOTE_WRITE));
    }
    snprintf(service, sizeof(service), "%d",
             anyrdma_scm_listen(ends[SERVER].scm, "127.0.0.1", "0"));
    assert_ok(anyrdma_scm_connect(ends[CLIENT].scm, "127.0.0.1", service, ends[CLIENT].qp, options,
                                  &ends[CLIENT].connection));
    for (int i = 0; anyrdma_scm_next_request(ends[SERVER].scm, 1, &ends[SERVER].connection); i++) {
        assert_int_equal(anyrdma_scm_next_event(ends[CLIENT].scm, 0, &none), -EAGAIN);
        assert_true(i < PATIENCE_MS);
    }
}

static void connect_ends(const struct anyrdma_connection_options *options)
{
    request(options);
    assert_ok(anyrdma_connection_accept(ends[SERVER].connection, ends[SERVER].qp, NULL));
    assert_int_equal(next_event(CLIENT), ANYRDMA_SCM_ESTABLISHED);
    assert_int_equal(next_event(SERVER), ANYRDMA_SCM_ESTABLISHED);
}

static struct anyrdma_connection_info info_of(size_t side)
{
    struct anyrdma_connection_info info;

    anyrdma_connection_get_info(ends[side].connection, &info, sizeof(info));
    return info;
}

/* The client's domain has events. */
static void complete_a_write(void)
{
    const struct anyrdma_domain_info queues = queues_of(&ends[CLIENT]);
    struct ibv_send_wr write = {
        .wr_id = 5, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    struct pollfd events = {.fd = queues.fd, .events = POLLIN};
    struct ibv_wc completion;

    assert_ok(anyrdma_domain_arm(ends[CLIENT].domain));
    assert_ok(ibv_post_send(ends[CLIENT].qp, &write, &(struct ibv_send_wr *){NULL}));
    assert_int_equal(poll(&events, 1, PATIENCE_MS), 1);
    assert_int_equal(ibv_poll_cq(queues.cq, 1, &completion), 1);
    assert_int_equal(completion.status, IBV_WC_SUCCESS);
    assert_int_equal(completion.wr_id, 5);
    assert_ok(anyrdma_domain_arm(ends[CLIENT].domain));
    assert_int_equal(poll(&events, 1, 0), 0);
}

static void inline_data_falls_to_what_is_granted(void **state)
{
    const struct {
        struct mock adapter;
        uint32_t granted;
    } cases[] = {
        {{.max_inline = 96, .qp_error = MOCK_NO_ERRNO}, 96},      /* bnxt_re */
        {{.max_inline = 101, .qp_error = EINVAL}, 96},            /* irdma */
        {{.max_inline = 32, .clamps_inline = true}, 32},          /* hns */
        {{.max_send_wr_with_inline = 32, .qp_error = ENOMEM}, 0}, /* mlx5, with a deep queue */
    };

    for (size_t i = 0; i < ar_countof(cases); i++) {
        struct ibv_qp_cap cap = {64, 64, 1, 1, 220};

        mock = cases[i].adapter;
        open_end(ends, NULL, NULL);
        assert_true(create_qp(ends, IBV_QPT_RC, &cap, &cap) < 0);
        assert_message("220 bytes inline");
        assert_null(ends->qp);
        assert_ok(create_qp(ends, IBV_QPT_RC, &cap, NULL));
        assert_int_equal(cap.max_inline_data, cases[i].granted);
        assert_true(cap.max_send_wr >= 64 && cap.max_recv_wr >= 64);
        close_ends(state);
    }
}

static void queues_shrink_only_as_far_as_allowed(void **state)
{
    struct ibv_qp_cap cap = {1024, 16, 1, 1, 128};

    (void)state;
    mock = (struct mock){
        .max_inline = 96, .max_send_wr = 300, .lacks_uc = true, .qp_error = MOCK_NO_ERRNO};
    open_end(ends, NULL, NULL);
    assert_int_equal(create_qp(ends, IBV_QPT_RC, &cap, NULL), -EINVAL);
    assert_message("1024 sends");
    assert_int_equal(create_qp(ends, IBV_QPT_RC, &cap, &(struct ibv_qp_cap){301, 16, 1, 1, 0}),
                     -EINVAL);
    assert_message("301 sends");
    assert_int_equal(create_qp(ends, IBV_QPT_UC, &cap, &(struct ibv_qp_cap){0}), -EINVAL);
    assert_message("no UC QP for 1 sends");
    assert_ok(create_qp(ends, IBV_QPT_RC, &cap, &(struct ibv_qp_cap){8, 16, 1, 1, 0}));
    assert_in_range(cap.max_send_wr, 256, 511);
    assert_int_equal(cap.max_inline_data, 96);
}

static void locks_serve_where_a_thread_domain_is_refused(void **state)
{
    const struct mock adapters[] = {
        {0},
        {.td_error = EOPNOTSUPP}, /* bnxt_re and irdma */
        {.td_error = ENOMEM},     /* mlx5, out of doorbell pages */
        {.td_error = MOCK_NO_ERRNO},
        {.parent_domain_error = ENOSYS},
        {.extended_cq_error = EINVAL},
        {.extended_cq_error = MOCK_NO_ERRNO},
    };

    for (size_t i = 0; i < ar_countof(adapters); i++) {
        mock = adapters[i];
        open_end(&ends[CLIENT], NULL,
                 OPTIONS(domain, .flags = ANYRDMA_DOMAIN_NO_LOCK | ANYRDMA_DOMAIN_EVENTS));
        open_end(&ends[SERVER], NULL, NULL);
        assert_int_equal(queues_of(&ends[CLIENT]).lock_free, i == 0);
        assert_int_equal(mock.thread_domains, i == 0);
        connect_ends(NULL);
        assert_int_equal(ends[CLIENT].qp->pd != anyrdma_port_pd(ends[CLIENT].port), i == 0);
        complete_a_write();
        close_ends(state);
    }
}

static void a_domain_refuses_what_it_cannot_obey(void **state)
{
    const struct anyrdma_domain_options *extended =
        OPTIONS(domain, .flags = ANYRDMA_DOMAIN_EXTENDED_CQ);
    struct anyrdma_domain *none;

    (void)state;
    open_end(&ends[CLIENT], NULL, extended);
    open_end(&ends[SERVER], NULL, NULL);
    assert_ptr_equal(ibv_cq_ex_to_cq(queues_of(ends).extended_cq), queues_of(ends).cq);
    assert_int_equal(queues_of(ends).fd, -1);
    assert_int_equal(anyrdma_domain_arm(ends->domain), -EINVAL);
    assert_int_equal(anyrdma_domain_create_qp(
                         ends->domain,
                         &(struct ibv_qp_init_attr_ex){.recv_cq = queues_of(&ends[SERVER]).cq},
                         NULL, &ends->qp),
                     -EINVAL);
    assert_message("another PD or CQ");
    assert_int_equal(create_qp(ends, IBV_QPT_RC, &(struct ibv_qp_cap){1, 1, 1, 1, 0},
                               &(struct ibv_qp_cap){2, 1, 1, 1, 0}),
                     -EINVAL);
    assert_int_equal(anyrdma_domain_create(NULL, NULL, &none), -EINVAL);
    assert_int_equal(anyrdma_domain_create(ends->port, OPTIONS(domain, .flags = 8), &none),
                     -EOPNOTSUPP);
    assert_int_equal(
        anyrdma_domain_create(ends->port, OPTIONS(domain, .cq_entries = UINT32_MAX), &none),
        -EINVAL);
    mock.extended_cq_error = ENOSYS;
    assert_int_equal(anyrdma_domain_create(ends->port, extended, &none), -EOPNOTSUPP);
    assert_message("no extended CQs");
    assert_null(none);
}

static void both_ends_agree_on_a_grh(void **state)
{
    enum {
        NOBODY = 2,
        TRAFFIC_CLASS,
        CASES
    };

    for (size_t why = 0; why < CASES; why++) {
        mock.infiniband = true;
        for (size_t side = 0; side < 2; side++) {
            struct ibv_device **devices = ibv_get_device_list(NULL);
            struct ibv_context *context = ibv_open_device(devices[0]);

            ibv_free_device_list(devices);
            if (side == why)
                mock.requires_grh = context;
            open_end(&ends[side], OPTIONS(port, .device_context = context), NULL);
        }
        connect_ends(OPTIONS(connection, .service_level = 15,
                             .traffic_class = why == TRAFFIC_CLASS ? 32 : 0));
        assert_int_equal(info_of(CLIENT).path.is_global, why != NOBODY);
        assert_int_equal(info_of(SERVER).path.is_global, why != NOBODY);
        assert_int_equal(info_of(CLIENT).path.dlid, 7);
        assert_int_equal(info_of(CLIENT).path.sl, 15);

        struct ibv_context *contexts[] = {ends[CLIENT].qp->context, ends[SERVER].qp->context};

        close_ends(state);
        assert_ok(ibv_close_device(contexts[CLIENT]));
        assert_ok(ibv_close_device(contexts[SERVER]));
    }
}

static void read_depths_are_powers_of_two(void **state)
{
    (void)state;
    open_end(&ends[CLIENT], NULL, NULL);
    open_end(&ends[SERVER], NULL, NULL);
    connect_ends(OPTIONS(connection, .read_depth = 7));
    assert_int_equal(info_of(CLIENT).read_depth, 4);
    assert_int_equal(info_of(SERVER).read_depth, 4);
}

static void roce_has_eight_service_levels(void **state)
{
    (void)state;
    open_end(&ends[CLIENT], NULL, NULL);
    open_end(&ends[SERVER], NULL, NULL);
    request(OPTIONS(connection, .service_level = 7));
    assert_int_equal(anyrdma_connection_accept(ends[SERVER].connection, ends[SERVER].qp,
                                               OPTIONS(connection, .service_level = 8)),
                     -EINVAL);
    assert_message("from 0 to 7");
}

static void the_client_learns_why_the_servers_qp_failed(void **state)
{
    const struct {
        int error;
        enum anyrdma_reject_reason reason;
    } cases[] = {
        {ETIMEDOUT, ANYRDMA_REJECT_UNREACHABLE},
        {ENETUNREACH, ANYRDMA_REJECT_UNREACHABLE},
        {ENOMEM, ANYRDMA_REJECT_RESOURCES},
        {EIO, ANYRDMA_REJECT_DEVICE},
    };

    for (size_t i = 0; i < ar_countof(cases); i++) {
        open_end(&ends[CLIENT], NULL, NULL);
        open_end(&ends[SERVER], NULL, NULL);
        request(NULL);
        mock.rtr_error = cases[i].error;
        assert_int_equal(anyrdma_connection_accept(ends[SERVER].connection, ends[SERVER].qp, NULL),
                         -cases[i].error);
        assert_message("to the peer's ::ffff:127.0.0.1");
        assert_int_equal(next_event(CLIENT), ANYRDMA_SCM_REJECTED);
        assert_int_equal(info_of(CLIENT).reject_reason, cases[i].reason);
        close_ends(state);
    }
}

static void iwarp_and_efa_cannot_serve(void **state)
{
    struct anyrdma_port *none;

    (void)state;
    mock.lists_iwarp_and_efa = true;
    open_end(ends, NULL, NULL);
    assert_int_equal(anyrdma_port_context(ends->port)->device->transport_type, IBV_TRANSPORT_IB);
    assert_int_equal(anyrdma_port_open(OPTIONS(port, .device = "irdma0"), &none), -EOPNOTSUPP);
    assert_message("irdma0 is an iWARP device");
    assert_int_equal(anyrdma_port_open(OPTIONS(port, .device = "efa_0"), &none), -EOPNOTSUPP);
    assert_message("EFA");
    mock.port_is_down = true;
    assert_int_equal(anyrdma_port_open(NULL, &none), -ENETDOWN);
    mock.lists_no_other = true;
    assert_int_equal(anyrdma_port_open(NULL, &none), -EOPNOTSUPP);
    assert_message("needs InfiniBand or RoCE");
}

#define TEST(function) cmocka_unit_test_teardown(function, close_ends)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(inline_data_falls_to_what_is_granted),
        TEST(queues_shrink_only_as_far_as_allowed),
        TEST(locks_serve_where_a_thread_domain_is_refused),
        TEST(a_domain_refuses_what_it_cannot_obey),
        TEST(both_ends_agree_on_a_grh),
        TEST(read_depths_are_powers_of_two),
        TEST(roce_has_eight_service_levels),
        TEST(the_client_learns_why_the_servers_qp_failed),
        TEST(iwarp_and_efa_cannot_serve),
    };

    return cmocka_run_group_tests_name("adapters", tests, NULL, NULL);
}
