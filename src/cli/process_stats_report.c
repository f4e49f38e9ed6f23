#include "cli/process_stats_report.h"

#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "cli/process_stats_fields.h"
#include "cli/process_stats_peers.h"

/* A figure that fell is a queue index, which wraps at 32 bits. */
static void subtract(json_t *object, const json_t *before, const char *key)
{
    const json_int_t change = ar_field_number(object, key) - ar_field_number(before, key);

    json_integer_set(json_object_get(object, key), change < 0 ? (uint32_t)change : change);
}

static void subtract_in(json_t *object, const json_t *before, const char *part, const char *key)
{
    subtract(json_object_get(object, part), json_object_get(before, part), key);
}

static void subtract_qp(json_t *qp, const json_t *before)
{
    json_t *counters = json_object_get(qp, "cq_counters");

    subtract_in(qp, before, "send_queue", "completed");
    subtract_in(qp, before, "receive_queue", "completed");
    subtract(qp, before, "served_bytes");
    if (ar_field_number(qp, "own_engine") == ar_field_number(before, "own_engine"))
        for (void *at = json_object_iter(counters); at; at = json_object_iter_next(counters, at))
            subtract_in(qp, before, "cq_counters", json_object_iter_key(at));
}

static const json_t *find_process(const json_t *stats, const json_t *process)
{
    ar_field_for_each(other, stats, "processes")
        if (ar_field_is_same(other, process, "pid") &&
            strcmp(ar_field_text(other, "host"), ar_field_text(process, "host")) == 0 &&
            (json_object_get(other, "error") || ar_field_is_same(other, process, "device")))
            return other;
    return NULL;
}

/* By the process's own clock if possible, since its answers may have been slow. */
static double seconds_between(const json_t *process, const json_t *before, json_int_t samples_ns)
{
    const json_int_t before_ns = ar_field_number(before, "own_time_ns");

    if (json_object_get(before, "error"))
        return 0;
    return (double)(before_ns ? ar_field_number(process, "own_time_ns") - before_ns : samples_ns) /
           AR_SECOND;
}

static void subtract_sample(json_t *report, const json_t *earlier)
{
    static const char *const traffic[] = {"sent_requests", "sent_bytes", "received_messages",
                                          "received_bytes"};
    const json_int_t elapsed_ns =
        ar_field_number(report, "time_ns") - ar_field_number(earlier, "time_ns");
    json_t *index = ar_stats_index_qps(earlier);

    ar_field_for_each(process, report, "processes") {
        const json_t *before = find_process(earlier, process);

        json_object_set_new(process, "seconds",
                            json_real(seconds_between(process, before, elapsed_ns)));
        for (size_t i = 0; i < ar_countof(traffic); i++)
            subtract_in(process, before, "counters", traffic[i]);
        ar_field_for_each(qp, process, "qps") {
            const json_t *old =
                json_object_get(index, ar_field_key(ar_field_number(qp, "number")).text);

            if (before && json_array_get(old, 0) == before)
                subtract_qp(qp, json_array_get(old, 1));
        }
    }
    json_decref(index);
}

static void sum_served(json_t *process)
{
    json_int_t bytes = 0;

    ar_field_for_each(qp, process, "qps")
        bytes += ar_field_number(qp, "served_bytes");
    if (!json_object_get(process, "error"))
        json_object_set_new(process, "served_bytes", json_integer(bytes));
}

static void remove_own_fields(json_t *object)
{
    for (void *at = json_object_iter(object), *next; at; at = next) {
        next = json_object_iter_next(object, at);
        if (strncmp(json_object_iter_key(at), "own_", strlen("own_")) == 0)
            json_object_del(object, json_object_iter_key(at));
    }
}

json_t *ar_process_stats_report(const json_t *sample, const json_t *earlier)
{
    json_t *report = json_deep_copy(sample);
    json_t *index = ar_stats_index_qps(report);
    json_t *shown = json_array();

    if (earlier)
        subtract_sample(report, earlier);
    ar_stats_name_peers(report, index);
    json_decref(index);
    ar_field_for_each(process, report, "processes") {
        if (json_object_get(process, "own_is_extra"))
            continue;
        sum_served(process);
        remove_own_fields(process);
        ar_field_for_each(qp, process, "qps")
            remove_own_fields(qp);
        json_array_append(shown, process);
    }
    json_object_set_new(report, "processes", shown);
    return report;
}
