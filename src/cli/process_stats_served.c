#include "cli/process_stats_served.h"

#include <math.h>

#include "base/compiler.h"
#include "cli/process_stats_fields.h"
#include "cli/process_stats_peers.h"

static void add(json_t *object, const char *key, json_int_t amount)
{
    json_object_set_new(object, key, json_integer(ar_field_number(object, key) + amount));
}

/* The QPs that share `cq_counters` get one `own_shared`, with the sums of their own counts. */
static void sum_by_engine(const json_t *process)
{
    json_t *engines = json_object();

    ar_field_for_each(qp, process, "qps") {
        const struct ar_field_key id = ar_field_key(ar_field_number(qp, "own_engine"));

        if (!json_object_get(engines, id.text))
            json_object_set_new(engines, id.text, json_object());

        json_t *sums = json_object_get(engines, id.text);
        add(sums, "requests", ar_field_number_in(qp, "send_queue", "completed"));
        add(sums, "packets", ar_field_number(qp, "own_packets"));
        json_object_set(qp, "own_shared", sums);
    }
    json_decref(engines);
}

/* The direct packets times the mean size of the initiator's, which is right if they are alike. */
static json_t *estimate(const json_t *qp, const json_t *initiator)
{
    const json_int_t direct = ar_field_number_in(qp, "served", "direct_packets");
    const json_int_t requests = ar_field_number_in(initiator, "cq_counters", "sent_requests");
    const json_int_t packets = ar_field_number_in(initiator, "own_shared", "packets");
    const double bytes = (double)ar_field_number_in(initiator, "cq_counters", "sent_bytes");
    const uint64_t mtu = (uint64_t)ar_field_number(initiator, "own_mtu");

    if (!direct)
        return json_integer(0);
    if (!requests || !packets)
        return json_null();

    /* The CQ's counters include QPs that are gone. Those of a QP wrap, but both ends' do. */
    const json_int_t own_requests =
        requests > UINT32_MAX ? requests : ar_field_number_in(initiator, "own_shared", "requests");
    const double share = (double)own_requests / (double)requests * (double)direct / (double)packets;
    const uint64_t guess = (uint64_t)llround(bytes * fmin(share, 1));
    const bool may_have_wrapped = requests > UINT32_MAX || bytes > (double)UINT32_MAX * (double)mtu;

    return json_integer(
        (json_int_t)(may_have_wrapped ? guess : ar_min(guess, (uint64_t)direct * mtu)));
}

void ar_stats_estimate_served(json_t *stats, const json_t *index)
{
    ar_field_for_each(process, stats, "processes")
        sum_by_engine(process);
    ar_field_for_each(process, stats, "processes")
        ar_field_for_each(qp, process, "qps")
            json_object_set_new(json_object_get(qp, "served"), "direct_bytes",
                                estimate(qp, json_array_get(ar_stats_far_end(index, qp), 1)));
}
