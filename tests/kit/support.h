/* What the kit's tests share. They run on the first device that is active. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <anyrdma/anyrdma.h>
#include <cmocka.h>
#include <string.h>
#include <sys/types.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "spy.h"

#define LOOPBACK "127.0.0.1"
#define PATIENCE_MS 100000

/* A call's result, with the kit's explanation if it is another. */
#define assert_gives(call, wanted) check_result(call, wanted, #call, __FILE__, __LINE__)
#define assert_ok(call) assert_gives(call, 0)
#define assert_message(text) check_message(text, __FILE__, __LINE__)
#define OPTIONS(type, ...)                                                                      \
    (&(struct anyrdma_##type##_options){.struct_size = sizeof(struct anyrdma_##type##_options), \
                                        __VA_ARGS__})

void check_result(long result, long wanted, const char *call, const char *file, int line);
void check_message(const char *text, const char *file, int line);

/* Each test starts with an open port and a fresh spy, and must leave nothing alive. */
int test_begin(void **state);
int test_end(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, test_begin, test_end)

extern struct anyrdma_port *port;

struct service {
    char text[8];
};

struct listener {
    struct anyrdma_scm *scm;
    struct service service;
};

struct listener listen_on(const char *host, const struct anyrdma_scm_options *options);

/* A QP in INIT with a CQ of its own. */
struct ibv_qp *create_qp(enum ibv_qp_type type);
void destroy_qp(struct ibv_qp *qp);
struct ibv_wc await_completion(struct ibv_qp *qp);

/* Runs `function` in a child that has a port of its own, and connects to `service`. */
pid_t start_peer(void (*function)(const char *service), const char *service);
void await_peer(pid_t peer);

bool is_readable(int fd, int timeout_ms);
uint64_t next_random(uint64_t *seed);

/* Fails the test once a loop has gone on for too long. */
void check_patience(void);

int run_channel_tests(void);
int run_fault_tests(void);
int run_flood_tests(void);
int run_fork_tests(void);
int run_channel_group_tests(void);
int run_interface_tests(void); /* needs a prepared network, so it runs only by name */
int run_isolation_tests(void);
int run_neighbour_tests(void);
int run_pool_tests(void);
int run_port_tests(void);
int run_protocol_tests(void);
int run_scale_tests(void);
int run_scm_tests(void);
