/* A client of the test's own server that is no channel, and so can do what a channel would not. */
#pragma once

#include "groups.h"
#include "kit/channel/flow.h"

#define BARE_RECEIVES 12
#define BARE_BUFFER_SIZE 8192
#define BARE_READ_SIZE 32768

struct bare_peer {
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct anyrdma_scm *scm;
    struct anyrdma_channel *served; /* its other end */
    uint8_t buffers[BARE_RECEIVES][BARE_BUFFER_SIZE];
    uint8_t read[BARE_READ_SIZE];
};

/* Greets with the first `hello_size` bytes of a hello, and is accepted with `options`. */
struct bare_peer *connect_bare_peer(size_t hello_size,
                                    const struct anyrdma_channel_options *options);
/* Closes its other end too. */
void destroy_bare_peer(struct bare_peer *peer);

/* The next message that is no update. It must be of this kind. */
const uint8_t *bare_receive(struct bare_peer *peer, enum ar_flow_kind kind, size_t *length);
struct ar_flow_offer bare_receive_offer(struct bare_peer *peer);
/* Does not wait for the completion. The bytes are inline. */
void bare_send(struct bare_peer *peer, uint32_t header, const void *bytes, size_t length);
/* Into `read`, which is cleared first. */
enum ibv_wc_status bare_read(struct bare_peer *peer, uint64_t address, size_t length,
                             uint32_t rkey);
