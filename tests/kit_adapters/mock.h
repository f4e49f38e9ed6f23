/* Stands between the kit and anyrdma0, and refuses what other adapters refuse, as they do. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define MOCK_NO_ERRNO (-1) /* a refusal that leaves errno alone */

/* A limit or an error of 0 stands for none. */
struct mock {
    uint32_t max_inline;
    bool clamps_inline; /* grants the limit, in place of a refusal */
    uint32_t max_send_wr;
    uint32_t max_send_wr_with_inline;
    bool lacks_uc;
    int qp_error; /* past those limits */

    int td_error;
    int parent_domain_error;
    int extended_cq_error;
    int rtr_error;

    bool infiniband;
    struct ibv_context *requires_grh; /* whose port does */
    bool port_is_down;
    bool lists_iwarp_and_efa; /* before and after the real devices */
    bool lists_no_other;

    int thread_domains; /* that are alive */
};

extern struct mock mock;
