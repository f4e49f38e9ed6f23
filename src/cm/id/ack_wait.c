#include "cm/id/ack_wait.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/copy.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/tuning.h"

enum {
    OBJECT_BYTES = 1024, /* more than librdmacm's struct for an id or a group has */
};

static bool read_start(uint64_t uid, uint64_t start[AR_CM_OBJECT_WORDS])
{
    return ar_copy_out(start, (const void *)(uintptr_t)uid, AR_CM_OBJECT_WORDS * sizeof(*start));
}

/* Once librdmacm has freed the object, its memory may hold a condition of the program's. */
static bool still_waits(const struct ar_cm_ack_wait *wait)
{
    uint64_t start[AR_CM_OBJECT_WORDS];
    char path[64];
    char call[64] = "";
    char *arguments;

    snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", wait->thread);
    ar_sys_read_file(path, call, sizeof(call) - 1);
    return strtol(call, &arguments, 10) == SYS_futex &&
           strtoull(arguments, NULL, 16) - wait->uid < OBJECT_BYTES &&
           read_start(wait->uid, start) && memcmp(start, wait->start, sizeof(start)) == 0;
}

static void explain_waits(void *context)
{
    struct ar_cma *cma = context;

    for (size_t i = 0; i < AR_CM_ACK_WAITS; i++) {
        struct ar_cm_ack_wait *wait = &cma->ack_waits[i];

        if (wait->thread && wait->deadline_ns > ar_now_ns()) {
            ar_cm_timer_start(&cma->ack_timer, wait->deadline_ns);
            continue;
        }
        if (wait->thread && still_waits(wait))
            ar_log(AR_LOG_WARNING,
                   "%s waits for the events of %#" PRIx64
                   " to be acknowledged with rdma_ack_cm_event",
                   wait->call, wait->uid);
        wait->thread = 0;
    }
}

void ar_cm_ack_wait_watch(struct ar_cma *cma, const char *call, uint64_t uid,
                          uint32_t events_reported)
{
    const pid_t thread = events_reported && uid ? (pid_t)syscall(SYS_gettid) : 0;
    struct ar_cm_ack_wait *wait = NULL;

    for (size_t i = 0; thread && i < AR_CM_ACK_WAITS; i++)
        if (cma->ack_waits[i].thread == thread || (!wait && !cma->ack_waits[i].thread))
            wait = &cma->ack_waits[i];
    if (!wait)
        return;
    *wait = (struct ar_cm_ack_wait){
        .thread = thread, .call = call, .uid = uid, .deadline_ns = ar_now_ns() + AR_HANG_NS};
    read_start(uid, wait->start);
    if (!cma->ack_timer.loop)
        cma->ack_timer = (struct ar_cm_timer){.loop = &cma->agent->loop, explain_waits, cma};
    ar_cm_timer_start(&cma->ack_timer, wait->deadline_ns);
}
