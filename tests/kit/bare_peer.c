#include "bare_peer.h"

#include <endian.h>
#include <stdlib.h>

static void post_receives(struct bare_peer *peer)
{
    for (size_t i = 0; i < BARE_RECEIVES; i++) {
        struct ibv_sge sge = {(uintptr_t)peer->buffers[i], BARE_BUFFER_SIZE, peer->mr->lkey};
        struct ibv_recv_wr request = {.wr_id = i, .sg_list = &sge, .num_sge = 1};

        assert_ok(ibv_post_recv(peer->qp, &request, &(struct ibv_recv_wr *){NULL}));
    }
}

struct bare_peer *connect_bare_peer(size_t hello_size,
                                    const struct anyrdma_channel_options *options)
{
    const struct ar_flow_hello hello = {BARE_RECEIVES - AR_FLOW_UPDATE_CREDITS, BARE_BUFFER_SIZE,
                                        BARE_READ_SIZE, AR_FLOW_TAKES_PIECES};
    struct bare_peer *peer = calloc(1, sizeof(*peer));
    struct anyrdma_connection *connection;
    struct anyrdma_group_event event;
    uint8_t bytes[AR_FLOW_HELLO_SIZE];

    peer->qp = create_qp(IBV_QPT_RC);
    peer->mr = ibv_reg_mr(anyrdma_port_pd(port), peer, sizeof(*peer), IBV_ACCESS_LOCAL_WRITE);
    assert_non_null(peer->mr);
    post_receives(peer);
    ar_flow_encode_hello(&hello, bytes);
    assert_ok(anyrdma_scm_create(port, NULL, &peer->scm));
    assert_ok(anyrdma_scm_connect(
        peer->scm, LOOPBACK, server_service.text, peer->qp,
        OPTIONS(connection, .private_data = bytes, .private_length = hello_size), &connection));
    while (anyrdma_group_next_event(server, 0, &event, sizeof(event)) || !event.request) {
        assert_gives(anyrdma_scm_next_event(peer->scm, 0, &(struct anyrdma_connection *){NULL}),
                     -EAGAIN);
        drive_groups();
    }
    assert_ok(anyrdma_channel_accept(event.request, options, &peer->served));
    assert_ok(anyrdma_connection_wait(connection));
    assert_gives(await_events(peer->served, FLUSHED), FLUSHED);
    return peer;
}

void destroy_bare_peer(struct bare_peer *peer)
{
    anyrdma_channel_close(peer->served, 0);
    anyrdma_scm_destroy(peer->scm);
    destroy_qp(peer->qp);
    assert_ok(ibv_dereg_mr(peer->mr));
    free(peer);
}

static struct ibv_wc next_completion(struct bare_peer *peer)
{
    struct ibv_wc completion;

    while (ibv_poll_cq(peer->qp->send_cq, 1, &completion) == 0) {
        anyrdma_channel_wait(peer->served, READABLE, 0);
        check_patience();
    }
    return completion;
}

const uint8_t *bare_receive(struct bare_peer *peer, enum ar_flow_kind kind, size_t *length)
{
    struct ibv_wc completion;

    do {
        completion = next_completion(peer);
        assert_int_equal(completion.status, IBV_WC_SUCCESS);
    } while (be32toh(completion.imm_data) >> 30 == AR_FLOW_UPDATE);
    assert_int_equal(be32toh(completion.imm_data) >> 30, kind);
    *length = completion.byte_len;
    return peer->buffers[completion.wr_id];
}

struct ar_flow_offer bare_receive_offer(struct bare_peer *peer)
{
    const struct ar_flow flow = {.local.max_message_size = BARE_READ_SIZE};
    struct ar_flow_offer offer;
    size_t length;
    const uint8_t *bytes = bare_receive(peer, AR_FLOW_OFFER, &length);

    assert_ok(ar_flow_decode_offer(&flow, bytes, length, &offer));
    return offer;
}

void bare_send(struct bare_peer *peer, uint32_t header, const void *bytes, size_t length)
{
    struct ibv_send_wr request = {
        .sg_list = &(struct ibv_sge){(uintptr_t)bytes, (uint32_t)length, 0},
        .num_sge = length != 0,
        .opcode = IBV_WR_SEND_WITH_IMM,
        .send_flags = IBV_SEND_INLINE,
        .imm_data = htobe32(header),
    };

    assert_ok(ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){NULL}));
}

enum ibv_wc_status bare_read(struct bare_peer *peer, uint64_t address, size_t length, uint32_t rkey)
{
    struct ibv_send_wr request = {
        .wr_id = BARE_RECEIVES,
        .sg_list = &(struct ibv_sge){(uintptr_t)peer->read, (uint32_t)length, peer->mr->lkey},
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {address, rkey},
    };
    struct ibv_wc completion;

    memset(peer->read, 0, sizeof(peer->read));
    assert_ok(ibv_post_send(peer->qp, &request, &(struct ibv_send_wr *){NULL}));
    do
        completion = next_completion(peer);
    while (completion.wr_id != BARE_RECEIVES);
    return completion.status;
}
