#include "perf/client.h"

#include <inttypes.h>
#include <stdlib.h>

#include "perf/report.h"

#define TICK_MS 200

struct phase {
    uint32_t size;
    uint64_t duration_ms; /* or AR_PERF_AUTO */
    bool is_warmup;
};

/* The clock and the tick counter at one moment. Two of them give the length of a tick. */
struct moment {
    uint64_t ns;
    uint64_t ticks;
};

/* The best of a few readings, since an interrupt may fall between the two clocks. */
static struct moment this_moment(void)
{
    struct moment best = {0};
    uint64_t least = UINT64_MAX;

    for (int i = 0; i < 4; i++) {
        const uint64_t before = ar_ticks();
        const uint64_t ns = ar_now_ns();
        const uint64_t gap = ar_ticks() - before;

        if (gap <= least)
            best = (struct moment){ns, before + gap / 2};
        least = ar_min(least, gap);
    }
    return best;
}

static void connect_worker(struct ar_session *session, struct ar_worker *worker, const char *host,
                           const char *service)
{
    if (session->options->operation == AR_PERF_CHANNEL) {
        ar_session_check(session,
                         anyrdma_channel_connect(session->port, host, service,
                                                 &session->channel_options, &worker->channel));
        return;
    }
    for (struct ar_perf_qp *qp = worker->qps; qp < worker->qps + session->options->qps; qp++) {
        struct anyrdma_connection *connection;

        ar_session_check(session, anyrdma_scm_connect(session->scm, host, service, qp->verbs,
                                                      &session->connection_options, &connection));
        ar_session_check(session, ar_worker_finish_connecting(worker, qp, connection));
    }
}

static uint64_t count_messages(const struct ar_session *session)
{
    uint64_t messages = 0;

    for (size_t i = 0; i < session->options->threads; i++)
        messages += ar_load_relaxed(&session->workers[i].messages);
    return messages;
}

static void watch_workers(struct ar_session *session, const struct phase *phase)
{
    const struct ar_perf_options *options = session->options;
    const uint64_t start_ns = ar_now_ns();
    const bool timed = phase->duration_ms != AR_PERF_AUTO;
    uint64_t stop_ns = timed ? start_ns + phase->duration_ms * AR_MS : AR_NEVER;
    uint64_t progress_ns = start_ns;
    uint64_t seen = 0;

    while (session->running) {
        const int remaining_ms = ar_remaining_ms(ar_min(stop_ns, ar_now_ns() + TICK_MS * AR_MS));

        if (ar_session_sleep(session, remaining_ms))
            json_decref(ar_session_expect(session, "error"));

        const uint64_t now = ar_now_ns();
        const uint64_t messages = count_messages(session);

        if (now >= stop_ns) {
            ar_session_stop_workers(session);
            stop_ns = AR_NEVER;
        }
        if (messages != seen)
            progress_ns = now;
        seen = messages;
        if (session->running && now - progress_ns > options->timeout_ms * AR_MS)
            ar_session_fail(session, "no progress for %g s%s", (double)options->timeout_ms / 1000,
                            options->transport == AR_PERF_RC ? "" : ": a message may be lost");
        if (!phase->is_warmup)
            ar_report_progress(
                session, phase->size, messages,
                timed ? (double)(now - start_ns) / (double)(phase->duration_ms * AR_MS)
                      : (double)messages / (double)(options->iterations * options->threads));
    }
    ar_session_clear_progress(session);
}

/* Returns how many messages were lost. */
static uint64_t run_phase(struct ar_session *session, const struct phase *phase)
{
    const struct ar_perf_options *options = session->options;
    json_t *posted = json_array();

    ar_session_prepare_phase(session, phase->size, options->iterations);
    ar_session_send(session, "start", json_integer(phase->size));
    json_decref(ar_session_expect(session, "ready"));
    ar_session_start_workers(session);
    watch_workers(session, phase);
    for (size_t i = 0; i < options->threads * options->qps; i++) {
        const struct ar_perf_qp *qp = &session->workers[i / options->qps].qps[i % options->qps];

        json_array_append_new(posted, json_integer((json_int_t)qp->posted));
    }
    ar_session_send(session, "stop", posted);

    json_t *stopped = ar_session_expect(session, "stopped");
    const uint64_t lost = (uint64_t)json_integer_value(stopped);

    json_decref(stopped);
    return ar_min(lost, count_messages(session));
}

static json_t *sum_up(struct ar_session *session, uint32_t size, uint64_t lost,
                      const struct moment *origin)
{
    const struct ar_perf_options *options = session->options;
    struct ar_worker *workers = session->workers;
    const uint64_t messages = count_messages(session);
    uint64_t start_ns = workers->start_ns;
    uint64_t end_ns = workers->end_ns;

    for (size_t i = 1; i < options->threads; i++) {
        start_ns = ar_min(start_ns, workers[i].start_ns);
        end_ns = ar_max(end_ns, workers[i].end_ns);
        ar_histogram_merge(workers->histogram, workers[i].histogram);
    }

    const double seconds = (double)ar_max(end_ns - start_ns, 1) / AR_SECOND;
    const double rate = (double)(messages - lost) / seconds;
    json_t *result =
        json_pack("{sIsIsIsfsfsf}", "size", (json_int_t)size, "messages", (json_int_t)messages,
                  "lost_messages", (json_int_t)lost, "seconds", seconds, "messages_per_second",
                  rate, "bytes_per_second", rate * size);

    if (options->latency) {
        const struct moment now = this_moment();
        const double ns_per_tick =
            (double)(now.ns - origin->ns) / (double)(now.ticks - origin->ticks);

        ar_histogram_describe(workers->histogram,
                              ns_per_tick / (ar_perf_is_ping_pong(options) ? 2 : 1), result);
    }
    return result;
}

static uint64_t largest_possible(const struct ar_session *session)
{
    struct anyrdma_port_info port;

    anyrdma_port_get_info(session->port, &port, sizeof(port));
    if (session->options->operation == AR_PERF_CHANNEL)
        return UINT64_MAX;
    return session->options->transport == AR_PERF_UD ? session->workers->mtu
                                                     : port.max_message_size;
}

int ar_client_run(struct ar_session *session, const char *host, uint16_t tcp_port)
{
    const struct ar_perf_options *options = session->options;
    const struct moment origin = this_moment();
    char service[8];

    snprintf(service, sizeof(service), "%u", tcp_port);
    session->is_client = true;
    ar_session_open(session);
    ar_session_check(session,
                     anyrdma_channel_connect(session->port, host, service,
                                             &session->control_options, &session->control));
    ar_session_greet(session);
    for (size_t i = 0; i < options->threads; i++)
        connect_worker(session, &session->workers[i], host, service);

    const uint64_t most = largest_possible(session);

    for (size_t i = 0; i < options->sizes.count && !options->all_sizes; i++) {
        if (options->sizes.items[i] > most)
            ar_session_fail(session,
                            "a message of %" PRIu64 " bytes is too large: the %s is %" PRIu64,
                            options->sizes.items[i],
                            options->transport == AR_PERF_UD ? "MTU" : "device's limit", most);
    }
    ar_report_begin(session);
    for (size_t i = 0; i < options->sizes.count && options->sizes.items[i] <= most; i++) {
        const uint32_t size = (uint32_t)options->sizes.items[i];

        if (options->warmup_ms)
            run_phase(session, &(struct phase){size, options->warmup_ms, true});

        const uint64_t lost =
            run_phase(session, &(struct phase){size, options->duration_ms, false});
        json_t *result = sum_up(session, size, lost, &origin);

        ar_report_add(session, result);
        ar_session_send(session, "result", result);
    }
    ar_session_send(session, "end", json_true());
    ar_report_finish(session);
    return ar_session_close(session);
}
