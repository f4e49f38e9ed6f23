#include "probe/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sys.h"
#include "core/queue/qp.h"
#include "probe/resources.h"

struct snapshot {
    FILE *out;
    const char *comma;
};

static const char *const type_names[] = {[IBV_QPT_RC] = "RC",
                                         [IBV_QPT_UC] = "UC",
                                         [IBV_QPT_UD] = "UD",
                                         [IBV_QPT_XRC_SEND] = "XRC_SEND",
                                         [IBV_QPT_XRC_RECV] = "XRC_RECV"};

/* Counters are per engine, so they cover all the QPs that share CQs with this one. */
static void write_shared_counters(FILE *out, const struct ar_engine *engine)
{
    static const enum ar_counter shown[] = {
        AR_COUNT_MAPPED_REQUESTS,   AR_COUNT_PROCESS_VM_REQUESTS, AR_COUNT_RING_REQUESTS,
        AR_COUNT_WIRE_REQUESTS,     AR_COUNT_RNR_RETRIES,         AR_COUNT_RETRANSMITTED_PACKETS,
        AR_COUNT_ERROR_COMPLETIONS,
    };

    for (size_t i = 0; i < ar_countof(shown); i++)
        fprintf(out, "%s\"%s\":%" PRIu64, i ? "," : "", ar_counter_name(shown[i]),
                ar_load_relaxed(&engine->counters[shown[i]]) - engine->inherited[shown[i]]);
}

static void write_qp(struct ar_qp *qp, void *argument)
{
    struct snapshot *snapshot = argument;
    const struct ar_rq *rq = qp->target->rq;
    FILE *out = snapshot->out;

    fprintf(out, "%s{\"number\":%u,\"type\":\"%s\",\"state\":\"%s\",\"peer\":", snapshot->comma,
            qp->number, type_names[qp->type], ar_qp_state_name(qp->state));
    if (qp->attr.dest_qp_num && qp->type != IBV_QPT_UD)
        fprintf(out, "{\"number\":%u,\"gid\":\"%s\",\"link\":\"%s\"}", qp->attr.dest_qp_num,
                ar_gid_text(&qp->address.dgid).text,
                qp->address.link == AR_LINK_LOCAL ? "local" : "wire");
    else
        fputs("null", out);
    fprintf(out, ",\"send_queue\":{\"used\":%u,\"size\":%u,\"completed\":%u}",
            qp->sq.posted - ar_retired_count(&qp->sq.retired), qp->attr.cap.max_send_wr,
            qp->sq.completed);
    fprintf(out, ",\"receive_queue\":{\"used\":%u,\"size\":%u,\"completed\":%u,\"shared\":%s}",
            rq ? rq->posted - rq->taken : 0, rq ? rq->capacity : 0, rq ? rq->taken : 0,
            rq && rq != &qp->own_rq ? "true" : "false");
    fputs(",\"cq_counters\":{", out);
    write_shared_counters(out, ar_qp_engine(qp));
    fputs("}}", out);
    snapshot->comma = ",";
}

/* Frees the data. */
static int to_memfd(char *data, size_t size, bool is_whole)
{
    int fd = is_whole ? memfd_create("anyrdma-stat", MFD_CLOEXEC) : -1;

    if (fd >= 0 && syscall(SYS_pwrite64, fd, data, size, 0L) != (long)size) {
        ar_sys_close(fd);
        fd = -1;
    }
    free(data);
    return fd;
}

int ar_snapshot_take(const struct ar_device *device)
{
    char *text = NULL;
    size_t size = 0;
    struct snapshot snapshot = {open_memstream(&text, &size), ""};

    if (!snapshot.out)
        return -1;
    fprintf(snapshot.out, "{\"own_pid\":%d,\"device\":\"%s\",\"counters\":{", getpid(),
            device->config.identity.name);
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        fprintf(snapshot.out, "%s\"%s\":%" PRIu64, counter ? "," : "", ar_counter_name(counter),
                ar_counter_read(device, counter));
    fputs("},\"qps\":[", snapshot.out);
    ar_device_for_each_qp(device, write_qp, &snapshot);
    fputs("]}", snapshot.out);

    const bool is_whole = fclose(snapshot.out) == 0;
    return to_memfd(text, size, is_whole);
}

int ar_snapshot_take_resources(struct ar_device *device)
{
    struct ar_nl_buffer out = {0};

    ar_resources_describe(device, &out);
    return to_memfd(out.data, out.size, !out.has_failed);
}
