#include "preload/netlink/resources.h"

#include <errno.h>
#include <stdlib.h>

#include "preload/netlink/processes.h"
#include "preload/netlink/replies.h"
#include "probe/resources.h"

/* In the order of Linux's summary. Those without a command are only counted. */
static const struct kind {
    const char *name;
    uint16_t entry;
    uint16_t command;
    uint16_t table;
    uint16_t id;
} kinds[] = {
#define LISTED(name, KIND, id)                                                     \
    {                                                                              \
        name, RDMA_NLDEV_ATTR_RES_##KIND##_ENTRY, RDMA_NLDEV_CMD_RES_##KIND##_GET, \
            RDMA_NLDEV_ATTR_RES_##KIND, RDMA_NLDEV_ATTR_RES_##id                   \
    }
    LISTED("pd", PD, PDN),
    LISTED("cq", CQ, CQN),
    LISTED("qp", QP, LQPN),
    LISTED("mr", MR, MRN),
#undef LISTED
    {.name = "ctx", .entry = RDMA_NLDEV_ATTR_RES_CTX_ENTRY},
    {.name = "srq", .entry = RDMA_NLDEV_ATTR_RES_SRQ_ENTRY},
};

typedef int answer_function(const struct ar_netlink_request *request,
                            const struct ar_device *device, struct ar_nl_span entries);

static int answer_from_processes(const struct ar_netlink_request *request,
                                 const struct ar_device *device, answer_function *answer)
{
    struct ar_nl_buffer entries = {0};
    const int error =
        ar_netlink_ask_processes(device, &entries)
            ?: answer(request, device, (struct ar_nl_span){entries.data, entries.size});

    free(entries.data);
    return error;
}

static bool next_entry(struct ar_nl_span *rest, uint16_t wanted, struct ar_nl_span *entry)
{
    for (uint16_t type; ar_nl_next(rest, &type, entry);)
        if (type == wanted)
            return true;
    return false;
}

static int put_summary(const struct ar_netlink_request *request, const struct ar_device *device,
                       struct ar_nl_span entries)
{
    struct ar_nl_buffer *out = request->out;
    const size_t message = ar_netlink_begin_answer(request, RDMA_NLDEV_CMD_RES_GET, device);
    const size_t table = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_SUMMARY);

    for (size_t i = 0; i < ar_countof(kinds); i++) {
        const size_t line = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);
        uint64_t count = 0;

        for (struct ar_nl_span rest = entries, entry; next_entry(&rest, kinds[i].entry, &entry);)
            count++;
        ar_nl_put_string(out, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kinds[i].name);
        ar_nl_put_u64(out, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, count);
        ar_nl_end_nest(out, line);
    }
    ar_nl_end_nest(out, table);
    ar_netlink_end_message(request, message);
    return 0;
}

int ar_netlink_get_summary(const struct ar_netlink_request *request, struct ar_device *device)
{
    return answer_from_processes(request, device, put_summary);
}

static const struct kind *kind_of(const struct ar_netlink_request *request)
{
    const struct kind *kind = kinds;

    while (kind->command != RDMA_NL_GET_OP(request->header.nlmsg_type))
        kind++;
    return kind;
}

/* A request that names the port leaves out the QPs that have none yet. */
static bool next_object(const struct ar_netlink_request *request, struct ar_nl_span *rest,
                        struct ar_nl_span *entry)
{
    const struct kind *kind = kind_of(request);

    while (next_entry(rest, kind->entry, entry))
        if (kind->entry != RDMA_NLDEV_ATTR_RES_QP_ENTRY || !ar_netlink_named_port(request) ||
            ar_nl_find(*entry, RDMA_NLDEV_ATTR_PORT_INDEX).data)
            return true;
    return false;
}

static int put_all_objects(const struct ar_netlink_request *request, const struct ar_device *device,
                           struct ar_nl_span entries)
{
    const struct kind *kind = kind_of(request);
    struct ar_nl_buffer *out = request->out;
    struct ar_nl_span entry;

    for (bool has_more = next_object(request, &entries, &entry); has_more;) {
        const size_t message = ar_netlink_begin_answer(request, kind->command, device);
        const size_t table = ar_nl_begin_nest(out, kind->table);

        do {
            ar_nl_put(out, kind->entry, entry.data, entry.size);
            has_more = next_object(request, &entries, &entry);
        } while (has_more &&
                 out->size - message + NLA_HDRLEN + entry.size <= AR_NETLINK_DATAGRAM_BYTES);
        ar_nl_end_nest(out, table);
        ar_netlink_end_message(request, message);
    }
    return 0;
}

static int put_one_object(const struct ar_netlink_request *request, const struct ar_device *device,
                          struct ar_nl_span entries)
{
    const struct kind *kind = kind_of(request);
    struct ar_nl_span entry;
    uint32_t wanted;
    uint32_t id;

    /* QPs are found by port, and the others by device. */
    if (!ar_netlink_get_u32(request, kind->id, &wanted) ||
        ar_netlink_named_port(request) != (kind->entry == RDMA_NLDEV_ATTR_RES_QP_ENTRY))
        return EINVAL;
    while (next_object(request, &entries, &entry)) {
        if (ar_nl_get(entry, kind->id, &id, sizeof(id)) && id == wanted) {
            const size_t message = ar_netlink_begin_answer(request, kind->command, device);

            ar_nl_append(request->out, entry.data, entry.size);
            ar_netlink_end_message(request, message);
            return 0;
        }
    }
    return ENOENT;
}

int ar_netlink_get_objects(const struct ar_netlink_request *request, struct ar_device *device)
{
    if (ar_netlink_named_port(request) < 0)
        return EINVAL;
    return answer_from_processes(request, device,
                                 ar_netlink_is_dump(request) ? put_all_objects : put_one_object);
}

/* By name, since a process may be of another release. */
static uint64_t sum_counter(struct ar_nl_span entries, const char *name)
{
    struct ar_nl_span entry;
    uint64_t sum = 0;
    uint64_t value;

    while (next_entry(&entries, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY, &entry))
        if (ar_nl_has_string(entry, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, name) &&
            ar_nl_get(entry, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, &value, sizeof(value)))
            sum += value;
    return sum;
}

static int put_counters(const struct ar_netlink_request *request, const struct ar_device *device,
                        struct ar_nl_span entries)
{
    struct ar_nl_buffer *out = request->out;
    const size_t message = ar_netlink_begin_answer(request, RDMA_NLDEV_CMD_STAT_GET, device);

    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_PORT_INDEX, 1);
    const size_t table = ar_nl_begin_nest(out, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS | NLA_F_NESTED);
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        ar_resources_put_counter(out, counter, sum_counter(entries, ar_counter_name(counter)));
    ar_nl_end_nest(out, table);
    ar_netlink_end_message(request, message);
    return 0;
}

int ar_netlink_get_counters(const struct ar_netlink_request *request, struct ar_device *device)
{
    /* Counters of single QPs or regions. */
    if (ar_nl_find(request->attributes, RDMA_NLDEV_ATTR_STAT_RES).data)
        return EOPNOTSUPP;
    if (ar_netlink_is_dump(request) || ar_netlink_named_port(request) != 1)
        return EINVAL;
    return answer_from_processes(request, device, put_counters);
}
