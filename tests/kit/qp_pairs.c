#include "qp_pairs.h"

struct anyrdma_connection *expect_event(struct anyrdma_scm *scm, enum anyrdma_scm_event event)
{
    struct anyrdma_connection *connection;

    assert_gives(anyrdma_scm_next_event(scm, PATIENCE_MS, &connection), event);
    return connection;
}

struct anyrdma_connection_info info_of(const struct anyrdma_connection *connection)
{
    struct anyrdma_connection_info info;

    anyrdma_connection_get_info(connection, &info, sizeof(info));
    return info;
}

struct qp_pair request_at(const struct listener *listener, const char *host, enum ibv_qp_type type,
                          const struct anyrdma_connection_options *options)
{
    struct qp_pair pair = {.qps = {create_qp(type), create_qp(type)}};

    assert_ok(anyrdma_scm_connect(listener->scm, host, listener->service.text, pair.qps[CLIENT],
                                  options, &pair.ends[CLIENT]));
    pair.ends[SERVER] = expect_event(listener->scm, ANYRDMA_SCM_REQUEST);
    return pair;
}

struct qp_pair establish(struct qp_pair pair)
{
    assert_ok(anyrdma_connection_accept(pair.ends[SERVER], pair.qps[SERVER], NULL));
    assert_ok(anyrdma_connection_wait(pair.ends[SERVER]));
    assert_ok(anyrdma_connection_wait(pair.ends[CLIENT]));
    return pair;
}

struct qp_pair connect_qp_pair(const struct listener *listener, enum ibv_qp_type type)
{
    return establish(request_at(listener, LOOPBACK, type, NULL));
}

void destroy_qp_pair(struct qp_pair pair)
{
    for (size_t i = 0; i < 2; i++) {
        anyrdma_connection_destroy(pair.ends[i]);
        destroy_qp(pair.qps[i]);
    }
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attributes;

    assert_ok(ibv_query_qp(qp, &attributes,
                           IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                               IBV_QP_MIN_RNR_TIMER,
                           &(struct ibv_qp_init_attr){0}));
    return attributes;
}

static void complete(struct anyrdma_pool *pool, struct ibv_qp *qp, struct ibv_send_wr *request,
                     const struct anyrdma_buffer *buffer)
{
    assert_ok(ibv_post_send(qp, request, &(struct ibv_send_wr *){NULL}));

    const struct ibv_wc completion = await_completion(qp);

    assert_int_equal(completion.status, IBV_WC_SUCCESS);
    assert_ptr_equal(anyrdma_pool_find(pool, completion.wr_id), buffer);
}

void move_data(struct anyrdma_pool *pool, struct qp_pair pair, enum ibv_qp_type type)
{
    struct anyrdma_connection_info info = info_of(pair.ends[CLIENT]);
    const size_t header = type == IBV_QPT_UD ? 40 : 0;
    struct ibv_ah *ah = header ? ibv_create_ah(anyrdma_port_pd(port), &info.path) : NULL;
    struct anyrdma_buffer *near;
    struct anyrdma_buffer *far;

    assert_ok(anyrdma_pool_get(pool, &near));
    assert_ok(anyrdma_pool_get(pool, &far));
    assert_null(anyrdma_buffer_prepare_send(near, near->capacity + 1));
    assert_ok(ibv_post_recv(pair.qps[SERVER], anyrdma_buffer_prepare_receive(far),
                            &(struct ibv_recv_wr *){NULL}));
    memcpy(near->data, "sent", 4);

    struct ibv_send_wr *request = anyrdma_buffer_prepare_send(near, 4);

    request->wr.ud.ah = ah;
    request->wr.ud.remote_qpn = info.peer_qp_number;
    request->wr.ud.remote_qkey = info.peer_qkey;
    complete(pool, pair.qps[CLIENT], request, near);

    const struct ibv_wc completion = await_completion(pair.qps[SERVER]);

    assert_ptr_equal(anyrdma_pool_find(pool, completion.wr_id), far);
    assert_int_equal(completion.byte_len, header + 4);
    assert_memory_equal((char *)far->data + header, "sent", 4);
    if (ah)
        assert_ok(ibv_destroy_ah(ah));
    if (type != IBV_QPT_RC)
        return;
    complete(pool, pair.qps[CLIENT],
             anyrdma_buffer_prepare_write(near, 4, (uintptr_t)far->data + 4, far->rkey), near);
    complete(pool, pair.qps[CLIENT],
             anyrdma_buffer_prepare_read(near, 7, (uintptr_t)far->data + 1, far->rkey), near);
    assert_memory_equal(near->data, "entsent", 7);
}
