#include "perf/report.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define BAR_WIDTH 40

struct text {
    char text[48];
};

static const char bar[BAR_WIDTH + 1] = "########################################";
static const char *const latency_columns[][2] = {
    {"min", "Min"},     {"p50", "Median"}, {"p90", "90%"},   {"p99", "99%"},
    {"p99_9", "99.9%"}, {"max", "Max"},    {"mean", "Mean"},
};

static struct text size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    struct text result;
    size_t unit = 0;

    for (; bytes && bytes % 1024 == 0 && unit + 1 < ar_countof(units); unit++)
        bytes /= 1024;
    snprintf(result.text, sizeof(result.text), "%" PRIu64 " %s", bytes, units[unit]);
    return result;
}

static struct text time_text(double ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    struct text result;
    size_t unit = 0;

    for (; ns >= 1000 && unit + 1 < ar_countof(units); unit++)
        ns /= 1000;
    snprintf(result.text, sizeof(result.text), "%g %s", ns, units[unit]);
    return result;
}

static double number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static const char *lock_state(const struct ar_session *session)
{
    if (!session->options->no_lock)
        return "OFF";
    for (size_t i = 0; i < session->options->threads; i++) {
        const struct ar_worker *worker = &session->workers[i];
        struct anyrdma_channel_stats stats = {.lock_free = worker->queues.lock_free};

        if (worker->channel)
            anyrdma_channel_get_stats(worker->channel, &stats, sizeof(stats));
        if (!stats.lock_free)
            return "Unsupported";
    }
    return "ON";
}

static const char *meaning(const struct ar_perf_options *options)
{
    if (!options->latency)
        return "one direction; a GB is 10^9 bytes";
    return ar_perf_is_ping_pong(options) ? "half of a round trip" : "from post to completion";
}

static void print_queues(const struct ar_session *session)
{
    static const char *const transports[] = {"RC", "UC", "UD"};
    const struct ar_perf_options *options = session->options;

    printf("Queues:    %" PRIu64 " x %s, MTU %u, depth %" PRIu64 ", inline up to %u B%s\n",
           options->qps, transports[options->transport], session->workers->mtu, options->depth,
           session->workers->max_inline, options->srq ? ", SRQ" : "");
    printf("Calls:     %s, %s\n", options->extended_post ? "ibv_wr_*" : "ibv_post_send",
           options->extended_poll ? "ibv_start_poll" : "ibv_poll_cq");
    if (options->operation != AR_PERF_SEND)
        printf("Target:    %s\n", options->polling_target ? "polling" : "passive");
}

static void print_header(const struct ar_session *session, const char *device, uint32_t port)
{
    const struct ar_perf_options *options = session->options;

    printf("Test:      %s (%s)\n", options->test, meaning(options));
    printf("Device:    %s port %u\n", device, port);
    if (options->operation != AR_PERF_CHANNEL)
        print_queues(session);
    printf("Threads:   %" PRIu64 ", %s, %s memory%s\n", options->threads,
           options->events ? "sleeping on events" : "polling",
           options->private_memory ? "private" : "shared", options->verify ? ", verified" : "");
    printf("Lock-free: %s\n\n%10s %12s", lock_state(session), "Size", "Messages");
    for (size_t i = 0; options->latency && i < ar_countof(latency_columns); i++)
        printf(" %6s us", latency_columns[i][1]);
    if (!options->latency)
        printf(" %9s %10s %10s %10s %10s", "Seconds", "GB/s", "Gbit/s", "Mmsg/s", "Lost");
    putchar('\n');
    fflush(stdout);
}

void ar_report_begin(struct ar_session *session)
{
    const struct ar_perf_options *options = session->options;
    const char *device = anyrdma_port_context(session->port)->device->name;
    struct anyrdma_port_info port;

    anyrdma_port_get_info(session->port, &port, sizeof(port));
    session->report = json_pack("{ss ss ss si ss so s[]}", "test", options->test, "version",
                                anyrdma_version(), "device", device, "device_port",
                                (int)port.port_number, "lock_free", lock_state(session), "options",
                                ar_perf_options_to_json(options, false), "results");
    if (!session->report)
        ar_session_fail(session, "cannot start the report");
    if (options->operation != AR_PERF_CHANNEL)
        json_object_update_new(session->report,
                               json_pack("{sisi}", "mtu", (int)session->workers->mtu, "inline",
                                         (int)session->workers->max_inline));
    if (!session->quiet && !options->json)
        print_header(session, device, port.port_number);
}

void ar_report_add(struct ar_session *session, json_t *result)
{
    const json_t *latency = json_object_get(result, "latency_ns");
    const double bytes = number(result, "bytes_per_second");

    json_array_append(json_object_get(session->report, "results"), result);
    if (session->quiet || session->options->json)
        return;
    printf("%10s %12.0f", size_text((uint64_t)number(result, "size")).text,
           number(result, "messages"));
    for (size_t i = 0; latency && i < ar_countof(latency_columns); i++) {
        const double us = number(latency, latency_columns[i][0]) / 1000;

        printf(" %9.*f", us < 1000 ? 3 : 0, us);
    }
    if (!latency)
        printf(" %9.3f %10.3f %10.2f %10.4f %10.0f", number(result, "seconds"), bytes / 1e9,
               bytes * 8 / 1e9, number(result, "messages_per_second") / 1e6,
               number(result, "lost_messages"));
    putchar('\n');
    fflush(stdout);
}

static void print_histogram(const json_t *result)
{
    const json_t *bins = json_object_get(result, "histogram");
    double tallest = 1;

    for (size_t i = 0; i < json_array_size(bins); i++) {
        const double count = number(json_array_get(bins, i), "count");

        tallest = count > tallest ? count : tallest;
    }
    printf("\nLatency at %s\n", size_text((uint64_t)number(result, "size")).text);
    for (size_t i = 0; i < json_array_size(bins); i++) {
        const json_t *bin = json_array_get(bins, i);
        const double count = number(bin, "count");
        const int width = count > 0 ? (int)(count / tallest * BAR_WIDTH) : 0;

        printf("%10s to %6s %12.0f %7.3f%%%s%.*s\n", time_text(number(bin, "from_ns")).text,
               time_text(number(bin, "to_ns")).text, count,
               100 * count / number(result, "messages"), width ? " " : "", width, bar);
    }
}

void ar_report_finish(struct ar_session *session)
{
    const struct ar_perf_options *options = session->options;
    const json_t *results = json_object_get(session->report, "results");

    if (!session->quiet && options->json) {
        json_dumpf(session->report, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
    } else if (!session->quiet && options->latency &&
               (options->histogram || json_array_size(results) == 1)) {
        for (size_t i = 0; i < json_array_size(results); i++)
            print_histogram(json_array_get(results, i));
    }
    json_decref(session->report);
}

void ar_report_progress(struct ar_session *session, uint32_t size, uint64_t messages, double done)
{
    const int percent = done < 1 ? (int)(100 * done) : 100;

    if (!isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "\r%10s %12" PRIu64 " [%-*.*s] %3d%%", size_text(size).text, messages,
            BAR_WIDTH, percent * BAR_WIDTH / 100, bar, percent);
    session->progress_shown = true;
}
