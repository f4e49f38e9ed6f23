#include "cli/process_stats_table.h"

#include "base/clock.h"
#include "base/value.h"

/* An object, and the same one in the earlier stats, if it was there. */
struct view {
    const json_t *now;
    const json_t *before;
    double seconds; /* 0 for totals */
};

static json_int_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key)
{
    const char *value = json_string_value(json_object_get(object, key));

    return value ? value : "-";
}

static struct view part(struct view view, const char *key)
{
    return (struct view){json_object_get(view.now, key), json_object_get(view.before, key),
                         view.seconds};
}

static bool is_same(const json_t *a, const json_t *b, const char *id)
{
    return number(a, id) == number(b, id) && strcmp(text(a, "device"), text(b, "device")) == 0 &&
           strcmp(text(a, "host"), text(b, "host")) == 0;
}

/* Pairs an element with the earlier one of the same `id`, which is likely at the same index. */
static struct view element(struct view list, size_t index, const char *id)
{
    struct view view = {json_array_get(list.now, index), NULL, list.seconds};
    const size_t count = json_array_size(list.before);

    for (size_t i = 0; i < count && !view.before; i++)
        if (is_same(json_array_get(list.before, (index + i) % count), view.now, id))
            view.before = json_array_get(list.before, (index + i) % count);
    return view;
}

/* A total or a rate. A figure that fell is a queue index, which wraps at 32 bits. */
static double amount(struct view view, const char *key)
{
    const json_int_t change = number(view.now, key) - number(view.before, key);

    return (double)(change < 0 ? (uint32_t)change : change) / (view.seconds ? view.seconds : 1);
}

static struct ar_phrase scaled(struct view view, const char *key)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    struct ar_phrase figure;
    double value = amount(view, key);
    size_t prefix = 0;

    for (; value >= (prefix ? 1000 : 10000); prefix++)
        value /= 1000;
    snprintf(figure.text, sizeof(figure.text), "%.*f%s%s", prefix ? 1 : 0, value, prefixes[prefix],
             view.seconds ? "/s" : "");
    return figure;
}

static struct ar_phrase depth(const json_t *queue)
{
    struct ar_phrase figure;

    snprintf(figure.text, sizeof(figure.text), "%lld/%lld%s", number(queue, "used"),
             number(queue, "size"), json_is_true(json_object_get(queue, "shared")) ? "*" : "");
    return figure;
}

static const char *main_way(struct view counters)
{
    static const char *const ways[][2] = {{"mapped_requests", "mapped"},
                                          {"process_vm_requests", "process-vm"},
                                          {"wire_requests", "wire"},
                                          {"ring_requests", "ring"}};
    const char *way = "-";
    double most = 0;

    for (size_t i = 0; i < ar_countof(ways); i++) {
        if (amount(counters, ways[i][0]) > most) {
            most = amount(counters, ways[i][0]);
            way = ways[i][1];
        }
    }
    return way;
}

#define QP_COLUMNS "%-8s %-5s %11s %11s %9s %9s  %-10s "

static void print_qp(FILE *out, struct view qp)
{
    const struct view sends = part(qp, "send_queue");
    const struct view receives = part(qp, "receive_queue");
    const json_t *peer = json_object_get(qp.now, "peer");

    fprintf(out, "  0x%06llx " QP_COLUMNS, number(qp.now, "number"), text(qp.now, "type"),
            text(qp.now, "state"), depth(sends.now).text, depth(receives.now).text,
            scaled(sends, "completed").text, scaled(receives, "completed").text,
            main_way(part(qp, "cq_counters")));
    if (json_is_object(peer))
        fprintf(out, "0x%06llx at %s\n", number(peer, "number"), text(peer, "gid"));
    else
        fputs("-\n", out);
}

static void print_process(FILE *out, struct view process)
{
    const struct view counters = part(process, "counters");
    const struct view qps = part(process, "qps");

    if (json_object_get(process.now, "host"))
        fprintf(out, "%s: ", text(process.now, "host"));
    fprintf(out, "%lld %s: ", number(process.now, "pid"), text(process.now, "command"));
    if (!counters.now) {
        fprintf(out, "%s\n", text(process.now, "error"));
        return;
    }
    fprintf(out, "sent %s (%s bytes), received %s (%s bytes) on %s\n",
            scaled(counters, "sent_requests").text, scaled(counters, "sent_bytes").text,
            scaled(counters, "received_messages").text, scaled(counters, "received_bytes").text,
            text(process.now, "device"));
    fprintf(out, "  in all: %lld errors, %lld retransmitted, %lld RNR retries, %lld dropped\n",
            number(counters.now, "error_completions"),
            number(counters.now, "retransmitted_packets"), number(counters.now, "rnr_retries"),
            number(counters.now, "dropped_messages"));
    if (json_array_size(qps.now))
        fprintf(out, "  %-8s " QP_COLUMNS "PEER\n", "QP", "TYPE", "STATE", "SEND-Q", "RECV-Q",
                "SENT", "RECEIVED", "WAY");
    for (size_t i = 0; i < json_array_size(qps.now); i++)
        print_qp(out, element(qps, i, "number"));
}

void ar_process_stats_print(FILE *out, const json_t *stats, const json_t *earlier)
{
    const json_int_t elapsed_ns =
        earlier ? number(stats, "time_ns") - number(earlier, "time_ns") : 0;
    const struct view processes =
        part((struct view){stats, earlier, (double)elapsed_ns / AR_SECOND}, "processes");

    if (!json_array_size(processes.now))
        fputs("No process of yours has the device open.\n", out);
    for (size_t i = 0; i < json_array_size(processes.now); i++) {
        fputs(i ? "\n" : "", out);
        print_process(out, element(processes, i, "pid"));
    }
}
