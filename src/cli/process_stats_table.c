#include "cli/process_stats_table.h"

#include <stdarg.h>
#include <string.h>

#include "base/compiler.h"
#include "cli/process_stats_fields.h"

enum column {
    NUMBER,
    TYPE,
    STATE,
    SEND_QUEUE,
    RECEIVE_QUEUE,
    SENT,
    RECEIVED,
    SERVED,
    WAY,
    PEER,
    COLUMN_COUNT,
};

/* All are ASCII. Names, which need not be, never come before a column. */
struct cell {
    char text[32];
};

struct row {
    struct cell cells[COLUMN_COUNT];
};

AR_PRINTF(1, 2) static struct cell cell(const char *format, ...)
{
    struct cell made;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.text, sizeof(made.text), format, arguments);
    va_end(arguments);
    return made;
}

static struct cell scaled(double value)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t prefix = 0;

    for (; value >= (prefix ? 999.5 : 9999.5) && prefix + 1 < ar_countof(prefixes); prefix++)
        value /= 1000;
    return cell("%.*f%s", value > 0 && value < 9.95 && value != (int)value ? 1 : 0, value,
                prefixes[prefix]);
}

static bool has_rates(const json_t *process)
{
    return json_object_get(process, "seconds");
}

/* A total, or a rate. */
static struct cell amount(const json_t *process, json_int_t value)
{
    const double seconds =
        has_rates(process) ? json_real_value(json_object_get(process, "seconds")) : 1;

    return seconds > 0 ? scaled((double)value / seconds) : cell("-");
}

static struct cell counter(const json_t *process, const char *name)
{
    return amount(process, ar_field_number_in(process, "counters", name));
}

static struct cell depth(const json_t *queue)
{
    return cell("%lld/%lld%s", ar_field_number(queue, "used"), ar_field_number(queue, "size"),
                json_is_true(json_object_get(queue, "shared")) ? "*" : "");
}

static const char *main_way(const json_t *counters)
{
    static const char *const ways[][2] = {{"mapped_requests", "mapped"},
                                          {"process_vm_requests", "process-vm"},
                                          {"wire_requests", "wire"},
                                          {"ring_requests", "ring"}};
    const char *way = "-";
    json_int_t most = 0;

    for (size_t i = 0; i < ar_countof(ways); i++) {
        if (ar_field_number(counters, ways[i][0]) > most) {
            most = ar_field_number(counters, ways[i][0]);
            way = ways[i][1];
        }
    }
    return way;
}

static struct row row_of(const json_t *process, const json_t *qp)
{
    const json_t *peer = json_object_get(qp, "peer");

    return (struct row){{
        [NUMBER] = cell("0x%06llx", ar_field_number(qp, "number")),
        [TYPE] = cell("%s", ar_field_text(qp, "type")),
        [STATE] = cell("%s", ar_field_text(qp, "state")),
        [SEND_QUEUE] = depth(json_object_get(qp, "send_queue")),
        [RECEIVE_QUEUE] = depth(json_object_get(qp, "receive_queue")),
        [SENT] = amount(process, ar_field_number_in(qp, "send_queue", "completed")),
        [RECEIVED] = amount(process, ar_field_number_in(qp, "receive_queue", "completed")),
        [SERVED] = amount(process, ar_field_number(qp, "served_bytes")),
        [WAY] = cell("%s", main_way(json_object_get(qp, "cq_counters"))),
        [PEER] =
            json_is_object(peer) ? cell("0x%06llx", ar_field_number(peer, "number")) : cell("-"),
    }};
}

static void widen(int widths[COLUMN_COUNT], const struct row *row)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++)
        widths[column] = (int)ar_max((size_t)widths[column], strlen(row->cells[column].text));
}

static void print_row(FILE *out, const int widths[COLUMN_COUNT], const struct row *row)
{
    fputc(' ', out);
    for (enum column column = 0; column < PEER; column++)
        fprintf(out, " %*s",
                column >= SEND_QUEUE && column <= SERVED ? widths[column] : -widths[column],
                row->cells[column].text);
    fprintf(out, " %s\n", row->cells[PEER].text);
}

static void print_name(FILE *out, const json_t *process)
{
    if (json_object_get(process, "host"))
        fprintf(out, "%s: ", ar_field_text(process, "host"));
    fprintf(out, "%lld %s", ar_field_number(process, "pid"), ar_field_text(process, "command"));
}

/* Below a run of QPs that have it in common. */
static void print_peer(FILE *out, const json_t *qp, const json_t *next)
{
    const json_t *peer = json_object_get(qp, "peer");
    const json_t *owner = json_object_get(qp, "peer_process");

    if (!json_is_object(peer) || (ar_field_is_same(qp, next, "peer_process") &&
                                  ar_field_is_same(peer, json_object_get(next, "peer"), "gid")))
        return;
    fputs("    to ", out);
    if (json_is_object(owner))
        print_name(out, owner);
    else
        fputs("an unknown process", out);
    fprintf(out, "%s at %s\n", json_is_true(json_object_get(owner, "stopped")) ? " (stopped)" : "",
            ar_field_text(peer, "gid"));
}

static void print_qps(FILE *out, const json_t *process)
{
    const json_t *qps = json_object_get(process, "qps");
    const char *unit = has_rates(process) ? "/s" : "";
    const struct row titles = {{{"QP"},
                                {"TYPE"},
                                {"STATE"},
                                {"SEND-Q"},
                                {"RECV-Q"},
                                cell("SENT%s", unit),
                                cell("%s", *unit ? "RECV/s" : "RECEIVED"),
                                cell("SERVED%s", unit),
                                {"WAY"},
                                {"PEER"}}};
    int widths[COLUMN_COUNT] = {0};

    if (!json_array_size(qps))
        return;
    widen(widths, &titles);
    for (size_t i = 0; i < json_array_size(qps); i++) {
        const struct row row = row_of(process, json_array_get(qps, i));

        widen(widths, &row);
    }
    print_row(out, widths, &titles);
    for (size_t i = 0; i < json_array_size(qps); i++) {
        const struct row row = row_of(process, json_array_get(qps, i));

        print_row(out, widths, &row);
        print_peer(out, json_array_get(qps, i), json_array_get(qps, i + 1));
    }
}

static void print_traffic(FILE *out, const json_t *process)
{
    const json_t *counters = json_object_get(process, "counters");
    const char *unit = has_rates(process) ? "/s" : "";

    fprintf(out, "sent %s%s (%s bytes%s) on %s\n", counter(process, "sent_requests").text, unit,
            counter(process, "sent_bytes").text, unit, ar_field_text(process, "device"));
    fprintf(out, "  received %s%s (%s bytes%s), served %s bytes%s",
            counter(process, "received_messages").text, unit,
            counter(process, "received_bytes").text, unit,
            amount(process, ar_field_number(process, "served_bytes")).text, unit);
    fprintf(out, "\n  in all: %lld errors, %lld retransmitted, %lld RNR retries, %lld dropped\n",
            ar_field_number(counters, "error_completions"),
            ar_field_number(counters, "retransmitted_packets"),
            ar_field_number(counters, "rnr_retries"),
            ar_field_number(counters, "dropped_messages"));
}

static const char *plural(json_int_t count)
{
    return count == 1 ? "" : "s";
}

static void print_condition(FILE *out, const json_t *process)
{
    const json_int_t regions = ar_field_number_in(process, "regions", "count");

    if (json_object_get(process, "port"))
        fprintf(out, "  port %s, %lld region%s (%s bytes)\n", ar_field_text(process, "port"),
                regions, plural(regions),
                scaled((double)ar_field_number_in(process, "regions", "bytes")).text);
    ar_field_for_each(fault, process, "faults") {
        const json_int_t strikes = ar_field_number(fault, "strikes");
        const json_int_t occasions = ar_field_number(fault, "occasions");

        fprintf(out, "  fault %s: %lld strike%s in %lld occasion%s\n", ar_field_text(fault, "spec"),
                strikes, plural(strikes), occasions, plural(occasions));
    }
}

static void print_regions(FILE *out, const json_t *regions)
{
    if (json_array_size(json_object_get(regions, "list")))
        fprintf(out, "  %-16s %13s ACCESS\n", "REGION", "BYTES");
    ar_field_for_each(region, regions, "list") {
        fprintf(out, "  %-16s %13lld", ar_field_text(region, "address"),
                ar_field_number(region, "bytes"));
        ar_field_for_each(flag, region, "access")
            fprintf(out, " %s", json_string_value(flag) ?: "?");
        fputc('\n', out);
    }
}

static void print_process(FILE *out, const json_t *process)
{
    print_name(out, process);
    fputs(": ", out);
    if (json_object_get(process, "error")) {
        fprintf(out, "%s\n", ar_field_text(process, "error"));
        return;
    }
    print_traffic(out, process);
    print_condition(out, process);
    print_qps(out, process);
    print_regions(out, json_object_get(process, "regions"));
}

void ar_process_stats_print(FILE *out, const json_t *report)
{
    const json_t *processes = json_object_get(report, "processes");

    if (!json_array_size(processes))
        fputs("No process of yours has the device open.\n", out);
    for (size_t i = 0; i < json_array_size(processes); i++) {
        fputs(i ? "\n" : "", out);
        print_process(out, json_array_get(processes, i));
    }
}
