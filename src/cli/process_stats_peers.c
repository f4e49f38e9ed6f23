#include "cli/process_stats_peers.h"

#include <string.h>

#include "cli/process_stats_fields.h"
#include "core/host/address.h"

json_t *ar_stats_index_qps(const json_t *stats)
{
    json_t *index = json_object();

    ar_field_for_each(process, stats, "processes")
        ar_field_for_each(qp, process, "qps")
            json_object_set_new(index, ar_field_key(ar_field_number(qp, "number")).text,
                                json_pack("[OO]", process, qp));
    return index;
}

static bool is_local(const json_t *peer)
{
    return strcmp(ar_field_text(peer, "link"), "local") == 0;
}

static bool leads_to(const json_t *qp, const json_t *other)
{
    const json_t *peer = json_object_get(qp, "peer");

    return ar_field_is_same(peer, other, "number") &&
           (is_local(peer) ||
            json_equal(json_object_get(peer, "gid"), json_object_get(other, "own_gid")));
}

/* The [process, QP] at the other end, or NULL. */
static const json_t *far_end(const json_t *index, const json_t *qp)
{
    const json_t *peer = json_object_get(qp, "peer");
    const json_t *end = json_object_get(index, ar_field_key(ar_field_number(peer, "number")).text);
    const json_t *other = json_array_get(end, 1);

    /* On the wire, a QP of a host that we do not see may have the number of one that we do. */
    if (json_is_object(json_object_get(other, "peer")))
        return leads_to(qp, other) && leads_to(other, qp) ? end : NULL;
    return is_local(peer) ? end : NULL;
}

/* A process that does not answer is known by its blocks. */
static json_t *index_silent(const json_t *stats)
{
    json_t *index = json_object();

    ar_field_for_each(process, stats, "processes")
        if (json_object_get(process, "error"))
            ar_field_for_each(block, process, "own_blocks")
                json_object_set(index, ar_field_key(json_integer_value(block)).text, process);
    return index;
}

static json_t *describe(const json_t *process)
{
    if (!process)
        return json_null();
    return json_pack("{sO sO sO sO*}", "pid", json_object_get(process, "pid"), "command",
                     json_object_get(process, "command"), "stopped",
                     json_object_get(process, "stopped"), "host", json_object_get(process, "host"));
}

void ar_stats_name_peers(json_t *stats, const json_t *index)
{
    json_t *silent = index_silent(stats);

    ar_field_for_each(process, stats, "processes") {
        ar_field_for_each(qp, process, "qps") {
            const json_t *peer = json_object_get(qp, "peer");
            const uint32_t block = ar_number_block((uint32_t)ar_field_number(peer, "number"));
            const json_t *owner = json_array_get(far_end(index, qp), 0);

            if (!owner && is_local(peer))
                owner = json_object_get(silent, ar_field_key(block).text);
            json_object_set_new(qp, "peer_process", describe(owner));
        }
    }
    json_decref(silent);
}
