#include "probe/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sys.h"
#include "core/device/doorbell.h"
#include "core/memory/region.h"
#include "core/queue/qp.h"
#include "link/local/local_qp.h"
#include "probe/resources.h"
#include "probe/state.h"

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
        AR_COUNT_ERROR_COMPLETIONS, AR_COUNT_SENT_REQUESTS,       AR_COUNT_SENT_BYTES,
    };

    for (size_t i = 0; i < ar_countof(shown); i++)
        fprintf(out, "%s\"%s\":%" PRIu64, i ? "," : "", ar_counter_name(shown[i]),
                ar_load_relaxed(&engine->counters[shown[i]]) - engine->inherited[shown[i]]);
}

static bool has_peer(const struct ar_qp *qp)
{
    return qp->attr.dest_qp_num && qp->type != IBV_QPT_UD;
}

static uint64_t served_bytes(const struct ar_qp *qp)
{
    return qp->served_bytes + (ar_local_qp_of(qp) ? ar_local_qp_bypassed(qp)->bytes : 0);
}

static void write_qp(struct ar_qp *qp, void *argument)
{
    struct snapshot *snapshot = argument;
    const struct ar_rq *rq = qp->target->rq;
    FILE *out = snapshot->out;

    fprintf(out, "%s{\"number\":%u,\"type\":\"%s\",\"state\":\"%s\",\"peer\":", snapshot->comma,
            qp->number, type_names[qp->type], ar_qp_state_name(qp->state));
    if (has_peer(qp))
        fprintf(out,
                "{\"number\":%u,\"gid\":\"%s\",\"link\":\"%s\"},"
                "\"own_gid\":\"%s\"",
                qp->attr.dest_qp_num, ar_gid_text(&qp->address.dgid).text,
                qp->address.link == AR_LINK_LOCAL ? "local" : "wire",
                ar_gid_text(&qp->address.sgid).text);
    else
        fputs("null", out);
    fprintf(out, ",\"send_queue\":{\"used\":%u,\"size\":%u,\"completed\":%u}",
            qp->sq.posted - ar_retired_count(&qp->sq.retired), qp->attr.cap.max_send_wr,
            qp->sq.completed);
    fprintf(out, ",\"receive_queue\":{\"used\":%u,\"size\":%u,\"completed\":%u,\"shared\":%s}",
            rq ? rq->posted - rq->taken : 0, rq ? rq->capacity : 0, rq ? rq->taken : 0,
            rq && rq != &qp->own_rq ? "true" : "false");
    fprintf(out, ",\"served_bytes\":%" PRIu64 ",\"own_engine\":%u", served_bytes(qp),
            ar_qp_engine(qp)->id);
    fputs(",\"cq_counters\":{", out);
    write_shared_counters(out, ar_qp_engine(qp));
    fputs("}}", out);
    snapshot->comma = ",";
}

/* A valid spec is ASCII, but nothing in one may break the JSON. */
static void write_text(FILE *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fputc(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? '?' : *at, out);
}

/* Those that can strike on this device. False without memory. */
static bool write_faults(FILE *out, const struct ar_device *device)
{
    struct ar_fault *faults = calloc(AR_MAX_FAULTS, sizeof(*faults));
    const char *comma = "";

    if (!faults)
        return false;

    const size_t count = ar_faults_copy(ar_probe_state_of(device)->faults, faults);
    for (const struct ar_fault *fault = faults; fault < faults + count; fault++) {
        if (fault->spec.device && fault->spec.device != device->config.index + 1)
            continue;
        fprintf(out, "%s{\"spec\":\"", comma);
        write_text(out, fault->spec.text);
        fprintf(out, "\",\"occasions\":%" PRIu64 ",\"strikes\":%" PRIu64 "}", fault->occasions,
                fault->strikes);
        comma = ",";
    }
    free(faults);
    return true;
}

/* An implicit or null region spans all addresses, and holds no memory. */
static size_t bytes_of(const struct ar_mr *mr)
{
    return mr->ibv.length > INT64_MAX ? 0 : mr->ibv.length;
}

/* Without its keys, which open the memory to peers: this text ends up in bug reports. */
static void write_region(FILE *out, const struct ar_mr *mr)
{
    static const struct {
        uint32_t flag;
        const char *name;
    } flags[] = {{IBV_ACCESS_LOCAL_WRITE, "local-write"},
                 {IBV_ACCESS_REMOTE_WRITE, "write"},
                 {IBV_ACCESS_REMOTE_READ, "read"},
                 {IBV_ACCESS_REMOTE_ATOMIC, "atomic"},
                 {IBV_ACCESS_MW_BIND, "bind"},
                 {IBV_ACCESS_ON_DEMAND, "on-demand"},
                 {AR_KEY_NULL, "null"}};
    const char *comma = "";

    fprintf(out, "{\"address\":\"0x%" PRIxPTR "\",\"bytes\":%zu,\"access\":[",
            (uintptr_t)mr->ibv.addr, bytes_of(mr));
    for (size_t i = 0; i < ar_countof(flags); i++) {
        if (mr->mkey.flags & flags[i].flag) {
            fprintf(out, "%s\"%s\"", comma, flags[i].name);
            comma = ",";
        }
    }
    fputs("]}", out);
}

static void write_regions(FILE *out, struct ar_device *device, bool lists)
{
    size_t count = 0;
    uint64_t bytes = 0;

    fputs(lists ? "\"list\":[" : "", out);
    pthread_mutex_lock(&device->lock);
    ar_list_for_each(struct ar_context, context, &device->contexts, node) {
        ar_list_for_each(struct ar_object, object, &context->objects[AR_KIND_MR], node) {
            const struct ar_mr *mr = object->public;

            /* It is listed from before its registration, which can take long. */
            if (!mr->ibv.context)
                continue;
            if (lists) {
                fputs(count ? "," : "", out);
                write_region(out, mr);
            }
            count++;
            bytes = ar_min(bytes + bytes_of(mr), INT64_MAX);
        }
    }
    pthread_mutex_unlock(&device->lock);
    fprintf(out, "%s\"count\":%zu,\"bytes\":%" PRIu64, lists ? "]," : "", count, bytes);
}

static const char *port_state(const struct ar_device *device)
{
    if (device->has_failed)
        return "failed";
    return ar_port_is_down(device) ? "down" : "active";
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

int ar_snapshot_take(struct ar_device *device, bool lists_regions)
{
    char *text = NULL;
    size_t size = 0;
    struct snapshot snapshot = {open_memstream(&text, &size), ""};

    if (!snapshot.out)
        return -1;
    fprintf(snapshot.out, "{\"own_pid\":%d,\"own_time_ns\":%" PRIu64, getpid(), ar_now_ns());
    fprintf(snapshot.out, ",\"device\":\"%s\",\"port\":\"%s\",\"counters\":{",
            device->config.identity.name, port_state(device));
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        fprintf(snapshot.out, "%s\"%s\":%" PRIu64, counter ? "," : "", ar_counter_name(counter),
                ar_counter_read(device, counter));
    fputs("},\"qps\":[", snapshot.out);
    ar_device_for_each_qp(device, write_qp, &snapshot);
    fputs("],\"regions\":{", snapshot.out);
    write_regions(snapshot.out, device, lists_regions);
    fputs("},\"faults\":[", snapshot.out);
    const bool has_faults = write_faults(snapshot.out, device);
    fputs("]}", snapshot.out);

    const bool is_whole = fclose(snapshot.out) == 0 && has_faults;
    return to_memfd(text, size, is_whole);
}

int ar_snapshot_take_resources(struct ar_device *device)
{
    struct ar_nl_buffer out = {0};

    ar_resources_describe(device, &out);
    return to_memfd(out.data, out.size, !out.has_failed);
}
