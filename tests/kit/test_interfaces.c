/* Managers that keep to an interface, on a network that test_wire.py has made. */
#include <arpa/inet.h>
#include <net/if.h>

#include "kit/connection.h"
#include "qp_pairs.h"

/* The first manager also makes every connection. */
static void managers_share_a_tcp_port(void **state)
{
    static const char *const hosts[2][2] = {{"192.0.2.1", "2001:db8:1::1"},
                                            {"198.51.100.1", "2001:db8:2::1"}};
    const struct listener first = listen_on(NULL, OPTIONS(scm, .interface = "kit0"));
    struct ibv_qp *qp = create_qp(IBV_QPT_RC);
    struct anyrdma_scm *managers[2] = {first.scm};
    struct anyrdma_connection *client;
    struct anyrdma_connection *request;

    (void)state;
    assert_ok(anyrdma_scm_create(port, OPTIONS(scm, .interface = "absent"), &managers[1]));
    assert_gives(anyrdma_scm_listen(managers[1], NULL, "0"), -ENODEV);
    anyrdma_scm_destroy(managers[1]);
    assert_ok(anyrdma_scm_create(port, OPTIONS(scm, .interface = "kit1"), &managers[1]));
    assert_true(anyrdma_scm_listen(managers[1], NULL, first.service.text) > 0);
    for (size_t i = 0; i < 4; i++) {
        const char *host = hosts[i / 2][i % 2];

        assert_ok(anyrdma_scm_connect(first.scm, host, first.service.text, qp, NULL, &client));
        while (anyrdma_scm_next_request(managers[i / 2], 1, &request)) {
            if (i / 2)
                assert_gives(anyrdma_scm_next_event(first.scm, 0, &request), -EAGAIN);
            check_patience();
        }
        assert_non_null(strstr(ar_tcp_name(&request->local_address).text, host));
        anyrdma_connection_destroy(client);
        anyrdma_connection_destroy(request);
    }
    assert_ok(anyrdma_scm_connect(first.scm, LOOPBACK, first.service.text, qp, NULL, &client));
    assert_gives(anyrdma_connection_wait(client), -ECONNREFUSED);
    anyrdma_scm_destroy(managers[0]);
    anyrdma_scm_destroy(managers[1]);
    destroy_qp(qp);
}

static void a_source_keeps_its_scope(void **state)
{
    struct sockaddr_in6 source = {.sin6_family = AF_INET6, .sin6_scope_id = if_nametoindex("kit0")};
    const struct listener listener = listen_on(NULL, OPTIONS(scm, .interface = "kit0"));

    (void)state;
    assert_int_equal(inet_pton(AF_INET6, "fe80::1", &source.sin6_addr), 1);

    const struct qp_pair pair = request_at(&listener, "fe80::1", IBV_QPT_RC,
                                           OPTIONS(connection, .source = (const void *)&source));

    assert_non_null(strstr(ar_tcp_name(&pair.ends[SERVER]->peer_address).text, "fe80::1%kit0"));
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
}

int run_interface_tests(void)
{
    const struct CMUnitTest tests[] = {TEST(managers_share_a_tcp_port),
                                       TEST(a_source_keeps_its_scope)};

    return cmocka_run_group_tests_name("interfaces", tests, NULL, NULL);
}
