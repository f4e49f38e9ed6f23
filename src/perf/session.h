/*
 * What the two ends of a run share. The main thread sets up, talks to the peer in JSON over a
 * channel of its own, and sleeps while the workers run:
 *
 *     client                      server
 *     hello  <----------------->  hello      the options that must agree
 *     memory <----------------->  memory     then one connection for each QP
 *     start  ------------------>             for each phase
 *            <------------------  ready
 *     stop   ------------------>             with how much each QP has posted
 *            <------------------  stopped    with how much was lost
 *     result ------------------>             unless the phase was a warm-up
 *     end    ------------------>
 *
 * Either end may send `error` instead, and then exits.
 */
#pragma once

#include <sys/types.h>

#include "perf/worker.h"

struct ar_session {
    const struct ar_perf_options *options;
    bool is_client;
    bool quiet;       /* a server that its client started */
    pid_t server_pid; /* of that server, at its client */
    struct anyrdma_port *port;
    struct anyrdma_scm *scm;
    struct anyrdma_channel_options control_options;
    struct anyrdma_channel_options channel_options; /* of the workers */
    struct anyrdma_connection_options connection_options;
    struct anyrdma_channel *control;
    struct ar_worker *workers;
    size_t running; /* workers whose threads have not been joined */
    int done_fd;
    json_t *report;
    bool progress_shown;
};

/* Tells the user and the peer, and exits. */
AR_PRINTF(2, 3) _Noreturn void ar_session_fail(struct ar_session *session, const char *format, ...);

/* Erases the progress line, if there is one. */
void ar_session_clear_progress(struct ar_session *session);

/* Fails with ar_perf_failure() if `status` is negative, and else returns it. */
int ar_session_check(struct ar_session *session, int status);

void ar_session_open(struct ar_session *session);
int ar_session_close(struct ar_session *session);

/* Checks that the ends agree, builds the workers, and swaps the addresses of their memory. */
void ar_session_greet(struct ar_session *session);

/* Sends {type: body}, and takes over `body`. */
void ar_session_send(struct ar_session *session, const char *type, json_t *body);

/* Both results need json_decref(). The second call fails on another type, and returns the body. */
json_t *ar_session_receive(struct ar_session *session, int timeout_ms);
json_t *ar_session_expect(struct ar_session *session, const char *type);

void ar_session_prepare_phase(struct ar_session *session, uint32_t size, uint64_t limit);
void ar_session_start_workers(struct ar_session *session);
void ar_session_stop_workers(struct ar_session *session);

/*
 * Sleeps until a message comes, a worker ends or the time is up, making no verbs call meanwhile.
 * Joins the workers once all have ended. Returns whether a message waits.
 */
bool ar_session_sleep(struct ar_session *session, int timeout_ms);
