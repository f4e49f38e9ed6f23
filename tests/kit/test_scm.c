/* The socket connection manager. Most tests drive both ends through one manager. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kit/connection.h"
#include "qp_pairs.h"

static void assert_private_data(const struct anyrdma_connection *connection, const void *wanted,
                                size_t wanted_length)
{
    size_t length;
    const void *data = anyrdma_connection_private_data(connection, &length);

    assert_int_equal(length, wanted_length);
    assert_memory_equal(data, wanted, length);
}

static void events_and_private_data(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    uint8_t largest[ANYRDMA_MAX_PRIVATE_DATA];

    (void)state;
    for (size_t i = 0; i < sizeof(largest); i++)
        largest[i] = (uint8_t)(i % 251);

    const struct qp_pair pair =
        request_at(&listener, LOOPBACK, IBV_QPT_RC,
                   OPTIONS(connection, .private_data = largest, .private_length = sizeof(largest),
                           .mtu = IBV_MTU_512, .read_depth = 2, .ack_timeout = 9, .retry_count = 3,
                           .flags = ANYRDMA_CONNECTION_USE_ACK_TIMEOUT));
    struct anyrdma_connection *client = pair.ends[CLIENT];
    struct anyrdma_connection *server = pair.ends[SERVER];

    assert_private_data(server, largest, sizeof(largest));
    assert_gives(anyrdma_connection_status(client), -EINPROGRESS);
    assert_int_equal(info_of(server).peer_qp_number, pair.qps[CLIENT]->qp_num);
    assert_int_equal(info_of(server).peer_address.ss_family, AF_INET);
    assert_ok(anyrdma_connection_accept(
        server, pair.qps[SERVER], OPTIONS(connection, .private_data = "yes", .private_length = 3)));
    assert_ptr_equal(expect_event(listener.scm, ANYRDMA_SCM_ESTABLISHED), client);
    assert_ptr_equal(expect_event(listener.scm, ANYRDMA_SCM_ESTABLISHED), server);
    assert_private_data(client, "yes", 3);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(anyrdma_connection_status(pair.ends[i]));
        assert_int_equal(info_of(pair.ends[i]).read_depth, 2);
        assert_int_equal(attributes_of(pair.qps[i]).qp_state, IBV_QPS_RTS);
        assert_int_equal(attributes_of(pair.qps[i]).path_mtu, IBV_MTU_512);
        assert_int_equal(attributes_of(pair.qps[i]).timeout, i == CLIENT ? 9 : 16);
        assert_int_equal(attributes_of(pair.qps[i]).retry_cnt, i == CLIENT ? 3 : 7);
    }
    assert_false(is_readable(anyrdma_scm_fd(listener.scm), 0));

    anyrdma_connection_set_context(server, largest);
    assert_ok(anyrdma_connection_disconnect(client, "bye", 3));
    assert_ptr_equal(
        anyrdma_connection_context(expect_event(listener.scm, ANYRDMA_SCM_DISCONNECTED)), largest);
    assert_private_data(server, "bye", 3);
    for (size_t i = 0; i < 2; i++) {
        assert_gives(anyrdma_connection_status(pair.ends[i]), -EPIPE);
        assert_int_equal(attributes_of(pair.qps[i]).qp_state, IBV_QPS_ERR);
    }
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
}

/* Posts a buffer's request, and finds the buffer again from the completion. */
static void pool_buffers_cross_each_type_of_qp(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    struct anyrdma_pool *pool;

    (void)state;
    assert_ok(anyrdma_pool_create(
        anyrdma_port_pd(port),
        OPTIONS(pool, .access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE), &pool));
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        const struct qp_pair pair = connect_qp_pair(&listener, type);

        move_data(pool, pair, type);
        destroy_qp_pair(pair);
    }
    anyrdma_pool_destroy(pool);
    anyrdma_scm_destroy(listener.scm);
}

static void connects_over_ipv6(void **state)
{
    const struct sockaddr_in6 address = {.sin6_family = AF_INET6,
                                         .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    const int probe = socket(AF_INET6, SOCK_STREAM, 0);
    const bool usable = bind(probe, (const void *)&address, sizeof(address)) == 0;

    (void)state;
    close(probe);
    if (!usable) {
        print_message("this host has no ::1\n");
        return;
    }

    const struct listener listener = listen_on("::1", NULL);
    const struct qp_pair pair = establish(request_at(&listener, "::1", IBV_QPT_RC, NULL));

    assert_int_equal(info_of(pair.ends[SERVER]).peer_address.ss_family, AF_INET6);
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
}

static void expect_reject(struct anyrdma_scm *scm, struct anyrdma_connection *client,
                          enum anyrdma_reject_reason reason, const char *text)
{
    assert_ptr_equal(expect_event(scm, ANYRDMA_SCM_REJECTED), client);
    assert_int_equal(info_of(client).reject_reason, reason);
    assert_gives(anyrdma_connection_wait(client), -ECONNREFUSED);
    assert_message(text);
}

static void rejects(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, OPTIONS(scm, .max_pending = 1));
    struct qp_pair pair = request_at(&listener, LOOPBACK, IBV_QPT_RC, NULL);
    struct ibv_qp *other = create_qp(IBV_QPT_UC);
    struct anyrdma_connection *extra;

    (void)state;
    assert_ok(
        anyrdma_scm_connect(listener.scm, LOOPBACK, listener.service.text, other, NULL, &extra));
    expect_reject(listener.scm, extra, ANYRDMA_REJECT_BUSY, "too many");
    anyrdma_connection_destroy(extra);

    assert_ok(anyrdma_connection_reject(pair.ends[SERVER], "no", 2));
    expect_reject(listener.scm, pair.ends[CLIENT], ANYRDMA_REJECT_USER, "choice");
    assert_private_data(pair.ends[CLIENT], "no", 2);
    assert_int_equal(attributes_of(pair.qps[CLIENT]).qp_state, IBV_QPS_INIT);
    destroy_qp_pair(pair);

    pair = request_at(&listener, LOOPBACK, IBV_QPT_RC, NULL);
    assert_gives(anyrdma_connection_accept(pair.ends[SERVER], other, NULL), -EPROTOTYPE);
    expect_reject(listener.scm, pair.ends[CLIENT], ANYRDMA_REJECT_MISMATCH, "QP types");
    destroy_qp_pair(pair);
    destroy_qp(other);
    anyrdma_scm_destroy(listener.scm);
}

static void refuses_mistakes(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    const struct qp_pair pair = request_at(&listener, LOOPBACK, IBV_QPT_RC, NULL);
    struct anyrdma_connection *server = pair.ends[SERVER];
    struct ibv_qp *qp = pair.qps[SERVER];
    struct anyrdma_connection *none;
    struct anyrdma_scm *second;

    (void)state;
    assert_gives(anyrdma_scm_listen(listener.scm, LOOPBACK, "0"), -EALREADY);
    assert_ok(anyrdma_scm_create(port, NULL, &second));
    assert_gives(anyrdma_scm_listen(second, LOOPBACK, listener.service.text), -EADDRINUSE);
    assert_message(listener.service.text);
    assert_gives(anyrdma_scm_listen(second, LOOPBACK, "65536"), -EINVAL);
    assert_gives(anyrdma_scm_listen(second, LOOPBACK, "no-such-service"), -ENXIO);
    assert_gives(anyrdma_scm_connect(second, NULL, listener.service.text, qp, NULL, &none),
                 -EINVAL);
    assert_gives(anyrdma_scm_next_event(second, 1, &none), -EAGAIN);
    anyrdma_scm_destroy(second);

    assert_gives(anyrdma_connection_wait(server), -EINVAL);
    assert_gives(anyrdma_connection_disconnect(server, NULL, 0), -EINVAL);
    assert_gives(anyrdma_connection_reject(server, NULL, 1), -EINVAL);
    assert_gives(anyrdma_connection_accept(pair.ends[CLIENT], qp, NULL), -EINVAL);
    assert_gives(anyrdma_connection_accept(server, NULL, NULL), -EINVAL);
    assert_gives(anyrdma_connection_accept(server, qp, OPTIONS(connection, .mtu = 1024)), -EINVAL);
    assert_gives(anyrdma_connection_accept(server, qp, OPTIONS(connection, .flags = 256)),
                 -EOPNOTSUPP);
    assert_gives(anyrdma_connection_accept(
                     server, qp, OPTIONS(connection, .private_data = "", .private_length = 1025)),
                 -EINVAL);
    assert_message("1024");
    establish(pair);
    assert_gives(
        anyrdma_scm_connect(listener.scm, LOOPBACK, listener.service.text, qp, NULL, &none),
        -EINVAL);
    assert_message("not in INIT");
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
}

static void options_are_obeyed_or_refused(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    const struct {
        const struct anyrdma_connection_options *options;
        const char *name;
    } only_for_rc[] = {
        {OPTIONS(connection, .ack_timeout = 9), "ack_timeout"},
        {OPTIONS(connection, .retry_count = 1), "retry_count"},
        {OPTIONS(connection, .flags = ANYRDMA_CONNECTION_USE_RNR_RETRY), "rnr_retry"},
        {OPTIONS(connection, .rnr_timer = 1), "rnr_timer"},
    };
    struct anyrdma_scm *none;

    (void)state;
    for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
        const struct qp_pair pair = request_at(&listener, LOOPBACK, type, NULL);

        for (size_t i = 0; i < ar_countof(only_for_rc); i++) {
            assert_gives(anyrdma_connection_accept(pair.ends[SERVER], pair.qps[SERVER],
                                                   only_for_rc[i].options),
                         -EINVAL);
            assert_message(only_for_rc[i].name);
        }
        destroy_qp_pair(establish(pair));
    }

    const struct qp_pair pair = request_at(&listener, LOOPBACK, IBV_QPT_RC,
                                           OPTIONS(connection, .ack_timeout = 11, .rnr_timer = 3,
                                                   .flags = ANYRDMA_CONNECTION_USE_RETRY_COUNT));

    assert_gives(anyrdma_connection_accept(pair.ends[SERVER], pair.qps[SERVER],
                                           OPTIONS(connection, .rnr_retry = 8)),
                 -EINVAL);
    assert_gives(anyrdma_connection_accept(pair.ends[SERVER], pair.qps[SERVER],
                                           OPTIONS(connection, .service_level = 16)),
                 -EINVAL);
    establish(pair);
    assert_int_equal(attributes_of(pair.qps[CLIENT]).timeout, 11);
    assert_int_equal(attributes_of(pair.qps[CLIENT]).min_rnr_timer, 3);
    assert_int_equal(attributes_of(pair.qps[CLIENT]).retry_cnt, 0);
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
    assert_gives(anyrdma_scm_create(port, OPTIONS(scm, .interface = "sixteen-letters!"), &none),
                 -EINVAL);
}

static struct sockaddr_in loopback_address(const char *service)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)strtoul(service, NULL, 10)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void binds_the_source_address(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, OPTIONS(scm, .interface = "lo"));
    const struct sockaddr_in source = {.sin_family = AF_INET, .sin_addr = {inet_addr("127.0.0.9")}};
    const struct sockaddr_in6 other_family = {.sin6_family = AF_INET6};
    const struct anyrdma_connection_options *options =
        OPTIONS(connection, .source = (const void *)&source);
    struct qp_pair pair = request_at(&listener, LOOPBACK, IBV_QPT_RC, options);
    const struct anyrdma_connection_info client = info_of(pair.ends[CLIENT]);
    const struct anyrdma_connection_info server = info_of(pair.ends[SERVER]);
    struct anyrdma_connection *none;

    (void)state;
    assert_string_equal(ar_tcp_name(&client.local_address).text,
                        ar_tcp_name(&server.peer_address).text);
    assert_string_equal(ar_tcp_name(&server.local_address).text,
                        ar_tcp_name(&client.peer_address).text);
    assert_non_null(strstr(ar_tcp_name(&server.peer_address).text, "127.0.0.9 "));
    assert_gives(anyrdma_connection_accept(pair.ends[SERVER], pair.qps[SERVER], options), -EINVAL);
    assert_gives(
        anyrdma_scm_connect(listener.scm, LOOPBACK, listener.service.text, pair.qps[SERVER],
                            OPTIONS(connection, .source = (const void *)&other_family), &none),
        -EAFNOSUPPORT);

    ar_connection_refuse(pair.ends[SERVER], ANYRDMA_REJECT_RESOURCES);
    pair.ends[SERVER] = NULL;
    expect_reject(listener.scm, pair.ends[CLIENT], ANYRDMA_REJECT_RESOURCES, "out of descriptors");
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(listener.scm);
}

static void nobody_listens(void **state)
{
    struct sockaddr_in address = loopback_address("0");
    const int holder = socket(AF_INET, SOCK_STREAM, 0); /* keeps the port ours, and closed */
    struct anyrdma_channel *channel;
    struct service service;

    (void)state;
    assert_ok(bind(holder, (const void *)&address, sizeof(address)));
    assert_ok(getsockname(holder, (void *)&address, &(socklen_t){sizeof(address)}));
    snprintf(service.text, sizeof(service.text), "%u", ntohs(address.sin_port));
    assert_gives(anyrdma_channel_connect(port, LOOPBACK, service.text, NULL, &channel),
                 -ECONNREFUSED);
    assert_message(service.text);

    /* Now it takes connections, and never answers. */
    assert_ok(listen(holder, 4));
    assert_gives(anyrdma_channel_connect(port, LOOPBACK, service.text,
                                         OPTIONS(channel, .timeout_ms = 30), &channel),
                 -ETIMEDOUT);
    assert_message("30 ms");
    close(holder);
}

static int raw_client(const struct listener *listener, const void *bytes, size_t length)
{
    const struct sockaddr_in address = loopback_address(listener->service.text);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_ok(connect(fd, (const void *)&address, sizeof(address)));
    assert_gives(write(fd, bytes, length), length);
    return fd;
}

static size_t encode_request(uint8_t bytes[static AR_HANDSHAKE_MAX_SIZE])
{
    return ar_handshake_encode(
        &(struct ar_handshake){
            .type = AR_HANDSHAKE_REQUEST,
            .endpoint = {.qp_type = IBV_QPT_RC, .link_layer = 2, .mtu = 1, .qp_number = 77}},
        bytes);
}

/* Runs the manager, which must have no event, until the raw client is turned away. */
static void expect_raw_reject(struct anyrdma_scm *scm, int fd, enum anyrdma_reject_reason reason)
{
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    struct anyrdma_connection *none;
    struct ar_handshake message;

    while (!is_readable(fd, 0)) {
        assert_gives(anyrdma_scm_next_event(scm, 5, &none), -EAGAIN);
        check_patience();
    }
    assert_true(ar_handshake_decode(bytes, (size_t)read(fd, bytes, sizeof(bytes)), &message) > 0);
    assert_int_equal(message.type, AR_HANDSHAKE_REJECT);
    assert_int_equal(message.reason, reason);
    close(fd);
}

static void slow_and_garbled_clients_hold_up_nobody(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = PATIENCE_MS));
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const size_t size = encode_request(bytes);
    const int silent = raw_client(&listener, "", 0);
    const int slow = raw_client(&listener, bytes, 1);

    (void)state;
    expect_raw_reject(listener.scm, raw_client(&listener, "GET", 3), ANYRDMA_REJECT_MALFORMED);
    expect_raw_reject(listener.scm, raw_client(&listener, "ARCM\1\3\0\0\0\0\0\0", 12),
                      ANYRDMA_REJECT_MALFORMED);
    expect_raw_reject(listener.scm, raw_client(&listener, "ARCM\2\1\0\0\0\0\0\0", 12),
                      ANYRDMA_REJECT_VERSION);
    close(raw_client(&listener, bytes, 20));
    for (size_t i = 1; i < size; i++) {
        if (i % 8 == 0)
            destroy_qp_pair(connect_qp_pair(&listener, IBV_QPT_RC));
        assert_gives(write(slow, &bytes[i], 1), 1);
    }

    struct anyrdma_connection *request = expect_event(listener.scm, ANYRDMA_SCM_REQUEST);

    assert_int_equal(info_of(request).peer_qp_number, 77);
    close(slow);
    assert_ptr_equal(expect_event(listener.scm, ANYRDMA_SCM_FAILED), request);
    assert_gives(anyrdma_connection_status(request), -ECONNRESET);
    anyrdma_scm_destroy(listener.scm);
    close(silent);
}

static void silent_clients_are_dropped(void **state)
{
    const struct listener crowded =
        listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = PATIENCE_MS, .max_pending = 2));
    const struct listener hasty = listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = 30));
    const int silent[] = {raw_client(&crowded, "", 0), raw_client(&crowded, "", 0),
                          raw_client(&crowded, "", 0)};

    (void)state;
    expect_raw_reject(crowded.scm, silent[0], ANYRDMA_REJECT_BUSY);
    assert_false(is_readable(silent[1], 0));
    destroy_qp_pair(connect_qp_pair(&crowded, IBV_QPT_RC));
    close(silent[1]);
    close(silent[2]);
    expect_raw_reject(hasty.scm, raw_client(&hasty, "ARC", 3), ANYRDMA_REJECT_TIMEOUT);
    anyrdma_scm_destroy(crowded.scm);
    anyrdma_scm_destroy(hasty.scm);
}

static size_t take_descriptors(int *taken, size_t most)
{
    size_t count = 0;

    while (count < most && (taken[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    return count;
}

static size_t spare_descriptors(void)
{
    int taken[1024];
    const size_t count = take_descriptors(taken, ar_countof(taken));

    for (size_t i = 0; i < count; i++)
        close(taken[i]);
    return count;
}

/* The clients' own descriptors lie above the limit, so that the server has `spare` to itself. */
static void crowd_a_server(size_t spare)
{
    enum {
        LIMIT = 200,
        SILENT = 250
    };
    const struct listener listener = listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = PATIENCE_MS));
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const size_t size = encode_request(bytes);
    struct anyrdma_connection *request;
    int clients[SILENT + 1];
    int taken[LIMIT];
    struct rlimit limit;

    for (size_t i = 0; i <= SILENT; i++) {
        const int fd = raw_client(&listener, bytes, i == SILENT ? size : i % 2);

        clients[i] = fcntl(fd, F_DUPFD, LIMIT);
        close(fd);
    }
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max}));

    const size_t count = take_descriptors(taken, spare_descriptors() - spare);

    assert_ok(anyrdma_scm_next_request(listener.scm, PATIENCE_MS, &request));
    assert_in_range(spare_descriptors(), ar_max(spare / 2 - 1, ar_min(spare - 1, 16)),
                    ar_max(spare / 2, 16));
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    expect_raw_reject(listener.scm, dup(clients[0]), ANYRDMA_REJECT_RESOURCES);
    anyrdma_scm_destroy(listener.scm);
    for (size_t i = 0; i < count; i++)
        close(taken[i]);
    for (size_t i = 0; i <= SILENT; i++)
        close(clients[i]);
}

static void silent_clients_leave_descriptors_for_real_ones(void **state)
{
    (void)state;
    crowd_a_server(100);
    crowd_a_server(20);
    crowd_a_server(7);
}

static void a_time_out_blames_the_slow_end(void **state)
{
    const struct listener hasty = listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = 20));
    const struct listener patient = listen_on(LOOPBACK, OPTIONS(scm, .timeout_ms = PATIENCE_MS));
    struct ibv_qp *qp = create_qp(IBV_QPT_RC);
    struct anyrdma_connection *client;
    struct anyrdma_connection *none;

    (void)state;
    /* The client's manager does not run, so it sends no request. */
    assert_ok(anyrdma_scm_connect(patient.scm, LOOPBACK, hasty.service.text, qp, NULL, &client));
    while (!is_readable(client->fd, 0))
        assert_gives(anyrdma_scm_next_event(hasty.scm, 5, &none), -EAGAIN);
    expect_reject(patient.scm, client, ANYRDMA_REJECT_TIMEOUT, "this end took too long");

    /* The server's program does not answer. */
    const struct qp_pair pair = request_at(&patient, LOOPBACK, IBV_QPT_RC, NULL);

    assert_ok(anyrdma_connection_move(pair.ends[SERVER], hasty.scm));
    assert_gives(anyrdma_connection_status(expect_event(hasty.scm, ANYRDMA_SCM_FAILED)),
                 -ETIMEDOUT);
    assert_message("this program did not answer");
    expect_reject(patient.scm, pair.ends[CLIENT], ANYRDMA_REJECT_TIMEOUT,
                  "its program took too long");
    destroy_qp_pair(pair);
    anyrdma_scm_destroy(hasty.scm);
    anyrdma_scm_destroy(patient.scm);
    destroy_qp(qp);
}

static int event_by_descriptor(struct anyrdma_scm *scm, struct anyrdma_connection **connection)
{
    for (int wakes = 0; wakes < 10; wakes++) {
        assert_true(is_readable(anyrdma_scm_fd(scm), PATIENCE_MS));

        const int event = anyrdma_scm_next_event(scm, 0, connection);

        if (event != -EAGAIN)
            return event;
    }
    return -EAGAIN;
}

static void one_descriptor_serves_an_event_loop(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const size_t size = encode_request(bytes);
    struct anyrdma_connection *requests[2] = {NULL, NULL};
    struct anyrdma_connection *failed = NULL;
    struct anyrdma_scm *hasty;

    (void)state;
    assert_false(is_readable(anyrdma_scm_fd(listener.scm), 0));

    /* Both are read in one go, and the second event must keep the descriptor readable. */
    const int clients[] = {raw_client(&listener, bytes, size), raw_client(&listener, bytes, size)};

    assert_gives(event_by_descriptor(listener.scm, &requests[0]), ANYRDMA_SCM_REQUEST);
    assert_gives(event_by_descriptor(listener.scm, &requests[1]), ANYRDMA_SCM_REQUEST);
    assert_false(is_readable(anyrdma_scm_fd(listener.scm), 0));

    /* A time-out wakes the loop too, here that of the manager which the request has moved to. */
    assert_ok(anyrdma_scm_create(port, OPTIONS(scm, .timeout_ms = 20), &hasty));
    assert_ok(anyrdma_connection_move(requests[0], hasty));
    anyrdma_scm_destroy(listener.scm);
    assert_gives(event_by_descriptor(hasty, &failed), ANYRDMA_SCM_FAILED);
    expect_raw_reject(hasty, clients[1], ANYRDMA_REJECT_USER);
    assert_ptr_equal(failed, requests[0]);
    assert_gives(anyrdma_connection_accept(failed, NULL, NULL), -ETIMEDOUT);
    expect_raw_reject(hasty, clients[0], ANYRDMA_REJECT_TIMEOUT);
    anyrdma_scm_destroy(hasty);
}

static void outlasts_a_lack_of_descriptors(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const int client = raw_client(&listener, bytes, encode_request(bytes));
    const int lowest_free = dup(client);
    struct anyrdma_connection *request;
    struct rlimit limit;

    (void)state;
    close(lowest_free);
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, limit.rlim_max}));
    spy.calls = 0;
    assert_gives(anyrdma_scm_next_event(listener.scm, 50, &request), -EAGAIN);
    assert_in_range(spy.calls, 1, 3); /* it did not spin */
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(anyrdma_scm_next_request(listener.scm, PATIENCE_MS, &request));
    anyrdma_scm_destroy(listener.scm);
    close(client);
}

static void a_thousand_connections_query_nothing(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    const long queries = spy.queries;
    const long live = spy.live;

    (void)state;
    assert_int_equal(queries, 3); /* the device, the port and the GID table, when it was opened */
    for (int i = 0; i < 1000; i++)
        destroy_qp_pair(connect_qp_pair(&listener, IBV_QPT_RC));
    assert_int_equal(spy.queries, queries);
    assert_int_equal(spy.live, live);
    anyrdma_scm_destroy(listener.scm);
}

int run_scm_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(events_and_private_data),
        TEST(pool_buffers_cross_each_type_of_qp),
        TEST(connects_over_ipv6),
        TEST(rejects),
        TEST(refuses_mistakes),
        TEST(binds_the_source_address),
        TEST(options_are_obeyed_or_refused),
        TEST(nobody_listens),
        TEST(slow_and_garbled_clients_hold_up_nobody),
        TEST(silent_clients_are_dropped),
        TEST(silent_clients_leave_descriptors_for_real_ones),
        TEST(a_time_out_blames_the_slow_end),
        TEST(one_descriptor_serves_an_event_loop),
        TEST(outlasts_a_lack_of_descriptors),
        TEST(a_thousand_connections_query_nothing),
    };

    return cmocka_run_group_tests_name("scm", tests, NULL, NULL);
}
