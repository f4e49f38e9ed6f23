/* Posting requests and taking completions, through whichever interface the queues were made for. */
#pragma once

#include "end.h"

/* Offsets count from the start of the two ends' buffers. A key of 0 means the buffer's own. */
struct request {
    enum ibv_wr_opcode opcode;
    uint64_t id;
    size_t local;
    size_t remote;
    size_t length;
    unsigned flags;
    bool unsignaled;
    uint32_t lkey;
    uint32_t rkey;
    uint32_t qkey;
    uint32_t immediate; /* or the key to invalidate, or the key that a window gets */
    uint64_t compare_add;
    uint64_t swap;
    struct ibv_sge *list; /* in place of `local` and `length` */
    int count;
    struct ibv_mw *mw;
    struct ibv_mw_bind_info bind;
};

#define REQUEST(operation, ...) (&(struct request){.opcode = IBV_WR_##operation, __VA_ARGS__})
#define POST(end, ...) CHECK_OK(post(end, REQUEST(__VA_ARGS__)))
/* Posts a request and waits for it to succeed, or to end with `status`. */
#define PERFORM(end, ...) AT(perform(end, REQUEST(__VA_ARGS__), IBV_WC_SUCCESS))
#define PERFORM_FAILS(end, status, ...) AT(perform(end, REQUEST(__VA_ARGS__), IBV_WC_##status))
#define POST_RECV(...) CHECK_OK(post_recv(__VA_ARGS__))

/* Fills in `wr`, whose list may point to `sge`. */
void build_wr(const struct end *end, const struct request *request, struct ibv_send_wr *wr,
              struct ibv_sge *sge);
int post(struct end *end, const struct request *request);
struct ibv_wc perform(struct end *end, const struct request *request, enum ibv_wc_status status);
/* To the end's SRQ, if it has one. */
int post_recv(struct end *end, uint64_t id, size_t offset, size_t length);
int post_recv_list(struct end *end, uint64_t id, struct ibv_sge *list, int count);

bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc);
#define NEXT_WC(cq) AT(next_wc(cq))
struct ibv_wc next_wc(struct ibv_cq *cq);

/* Waits for the next completion, which must be this one. */
#define EXPECT_WC(cq, id, status) AT(expect_wc(cq, id, IBV_WC_##status))
struct ibv_wc expect_wc(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
/* The same for a message that was sent from `remote` in the peer's buffer. Checks its bytes. */
#define EXPECT_MESSAGE(...) AT(expect_message(__VA_ARGS__))
struct ibv_wc expect_message(struct end *end, uint64_t id, size_t local, size_t length,
                             size_t remote);
#define EXPECT_EMPTY(cq) AT(expect_empty(cq))
void expect_empty(struct ibv_cq *cq);

/* The range at `local` should come to hold what the peer's buffer began with at `remote`. */
void expect_from_peer(struct end *end, size_t local, size_t length, size_t remote);
/* Both processes call it: a message goes each way, over the last 256 bytes of the buffers. */
#define CHECK_ALIVE(end) AT(check_alive(end))
void check_alive(struct end *end);
/* Both processes call it: lets the device finish setting up its fastest way to the target. */
void warm_up(struct end *end);
