#include "perf/server.h"

#include <inttypes.h>
#include <unistd.h>

#include "perf/report.h"
#include "perf/verbs_traffic.h"

/* Also watches the control channel, where a client that fails meanwhile says why. */
static struct anyrdma_connection *next_request_of_client(struct ar_session *session)
{
    const uint64_t deadline_ns = ar_now_ns() + session->options->timeout_ms * AR_MS;
    struct anyrdma_connection *request;

    while (ar_now_ns() < deadline_ns) {
        if (anyrdma_scm_next_request(session->scm, 100, &request) == 0)
            return request;
        if (anyrdma_channel_wait(session->control, ANYRDMA_CHANNEL_READABLE, 0) != -EAGAIN)
            json_decref(ar_session_expect(session, "error"));
    }
    ar_session_check(session, anyrdma_scm_next_request(session->scm, 0, &request));
    return request;
}

static void accept_worker(struct ar_session *session, struct ar_worker *worker)
{
    if (session->options->operation == AR_PERF_CHANNEL) {
        ar_session_check(session,
                         anyrdma_channel_accept(next_request_of_client(session),
                                                &session->channel_options, &worker->channel));
        ar_session_check(session, anyrdma_channel_flush(worker->channel, ANYRDMA_FOREVER));
        return;
    }
    for (struct ar_perf_qp *qp = worker->qps; qp < worker->qps + session->options->qps; qp++) {
        struct anyrdma_connection *request = next_request_of_client(session);

        ar_session_check(
            session, anyrdma_connection_accept(request, qp->verbs, &session->connection_options));
        ar_session_check(session, ar_worker_finish_connecting(worker, qp, request));
    }
}

static bool is_agreed_size(const struct ar_perf_options *options, json_int_t size)
{
    for (size_t i = 0; i < options->sizes.count; i++) {
        if (options->sizes.items[i] == (uint64_t)size)
            return (uint64_t)size <= ar_perf_largest_size(options);
    }
    return false;
}

/* `qp` counts through the QPs of all workers. */
static uint64_t posted_by(const json_t *posted, size_t qp)
{
    return (uint64_t)json_integer_value(json_array_get(posted, qp));
}

/* Lets the workers take the last messages, and returns how many never came. */
static uint64_t finish_phase(struct ar_session *session, const json_t *posted)
{
    const struct ar_perf_options *options = session->options;
    uint64_t lost = 0;

    for (size_t i = 0; i < options->threads && ar_perf_server_counts(options); i++) {
        struct ar_worker *worker = &session->workers[i];
        uint64_t total = 0;

        for (size_t qp = 0; qp < options->qps; qp++)
            total += posted_by(posted, i * options->qps + qp);
        ar_store_relaxed(&worker->expected, total - worker->peer_posted);
        worker->peer_posted = total;
    }
    ar_session_stop_workers(session);
    while (session->running) {
        if (ar_session_sleep(session, ANYRDMA_FOREVER))
            json_decref(ar_session_expect(session, "error"));
    }
    for (size_t i = 0; i < options->threads; i++) {
        const uint64_t expected = ar_load_relaxed(&session->workers[i].expected);

        lost += expected - ar_min(expected, ar_load_relaxed(&session->workers[i].messages));
    }
    if (lost && options->transport == AR_PERF_RC)
        ar_session_fail(session, "%" PRIu64 " messages of a reliable connection never came", lost);
    return lost;
}

static void serve_phase(struct ar_session *session, json_int_t size)
{
    const struct ar_perf_options *options = session->options;

    if (!is_agreed_size(options, size))
        ar_session_fail(session, "the client asked for a size that was not agreed");
    ar_session_prepare_phase(session, (uint32_t)size, 0);
    if (ar_perf_server_counts(options) || options->polling_target)
        ar_session_start_workers(session);
    ar_session_send(session, "ready", json_true());
    while (!ar_session_sleep(session, ANYRDMA_FOREVER))
        continue;

    json_t *posted = ar_session_expect(session, "stop");
    const uint64_t lost = finish_phase(session, posted);

    if (options->verify && options->operation == AR_PERF_WRITE && !options->latency)
        for (size_t i = 0; i < options->threads * options->qps; i++) {
            struct ar_worker *worker = &session->workers[i / options->qps];

            ar_session_check(session, ar_verbs_verify_writes(worker, &worker->qps[i % options->qps],
                                                             posted_by(posted, i)));
        }
    json_decref(posted);
    ar_session_send(session, "stopped", json_integer((json_int_t)lost));
}

static void accept_client(struct ar_session *session, int announce_fd)
{
    char service[8];

    snprintf(service, sizeof(service), "%u", (uint16_t)session->options->tcp_port);

    const uint16_t tcp_port = ar_session_check(
        session, anyrdma_scm_listen(session->scm, session->options->bind, service));

    if (announce_fd < 0)
        fprintf(stderr, "Listening on port %u\n", tcp_port);
    else if (write(announce_fd, &tcp_port, sizeof(tcp_port)) != sizeof(tcp_port))
        ar_session_fail(session, "cannot reach the client: %m");

    /* A peer that is not a channel, such as a port scan, is ignored. */
    while (!session->control) {
        struct anyrdma_connection *request;

        ar_session_check(session,
                         anyrdma_scm_next_request(session->scm, ANYRDMA_FOREVER, &request));

        const int status =
            anyrdma_channel_accept(request, &session->control_options, &session->control);

        if (status != -EPROTO)
            ar_session_check(session, status);
    }
}

int ar_server_run(struct ar_session *session, int announce_fd)
{
    ar_session_open(session);
    accept_client(session, announce_fd);
    ar_session_greet(session);
    for (size_t i = 0; i < session->options->threads; i++)
        accept_worker(session, &session->workers[i]);
    ar_report_begin(session);
    for (bool ended = false; !ended;) {
        json_t *message = ar_session_receive(session, ANYRDMA_FOREVER);
        const json_t *start = json_object_get(message, "start");
        json_t *result = json_object_get(message, "result");

        if (start)
            serve_phase(session, json_integer_value(start));
        else if (result)
            ar_report_add(session, result);
        ended = json_object_get(message, "end");
        json_decref(message);
    }
    ar_report_finish(session);
    return ar_session_close(session);
}
