/* Two QPs that one manager connects, for the tests of the manager. */
#pragma once

#include "support.h"

enum {
    CLIENT,
    SERVER,
};

struct qp_pair {
    struct ibv_qp *qps[2];
    struct anyrdma_connection *ends[2];
};

struct anyrdma_connection *expect_event(struct anyrdma_scm *scm, enum anyrdma_scm_event event);
struct anyrdma_connection_info info_of(const struct anyrdma_connection *connection);
struct qp_pair request_at(const struct listener *listener, const char *host, enum ibv_qp_type type,
                          const struct anyrdma_connection_options *options);
struct qp_pair establish(struct qp_pair pair);
struct qp_pair connect_qp_pair(const struct listener *listener, enum ibv_qp_type type);
void destroy_qp_pair(struct qp_pair pair);
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);
void move_data(struct anyrdma_pool *pool, struct qp_pair pair, enum ibv_qp_type type);
