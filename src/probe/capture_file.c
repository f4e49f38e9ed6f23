#include "probe/capture_file.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/process/process.h"

/* A forked child keeps the descriptors, since by then it may have no right to open the file. */
static struct {
    _Atomic pid_t pid;   /* of the process that opened it, or took it over; at first 0 */
    uint32_t generation; /* likewise */
    _Atomic bool has_ended;
    pthread_mutex_t lock; /* for the rest */
    bool has_missed;
    struct ar_pcap pcap;
} file;

int ar_capture_file_open(const char *path)
{
    struct ar_phrase problem;

    if (file.pid && file.generation == ar_process.generation)
        return 0;
    if (!file.pid || !ar_pcap_is_open(&file.pcap)) {
        if (!ar_pcap_open(&file.pcap, path, ar_options()->capture_limit, &problem))
            return ar_refuse(EINVAL, "cannot capture to %s: %s", path, problem.text);
    }
    file.pcap.fd = ar_own_public_fd(file.pcap.fd);
    file.pcap.append_fd = ar_own_public_fd(file.pcap.append_fd);
    pthread_mutex_init(&file.lock, NULL);
    file.has_ended = file.has_missed = false;
    file.generation = ar_process.generation;
    file.pid = getpid();
    return 0;
}

bool ar_capture_file_has_ended(void)
{
    return ar_load_relaxed(&file.has_ended);
}

static void explain_end(int error)
{
    const char *path = ar_options()->capture;

    if (error == ERANGE)
        ar_log_insist("the capture ends here: %s has reached its limit of %" PRIu64 " bytes", path,
                      file.pcap.limit);
    else if (error == EFBIG)
        ar_log_insist("the capture ends here: %s is as large as `ulimit -f` or its file system "
                      "allows",
                      path);
    else if (error == EBADMSG)
        ar_log_insist("the capture ends here: %s is damaged after its first %" PRIu64 " bytes",
                      path, file.pcap.end);
    else
        ar_log_insist("the capture ends here: cannot write to %s: %s", path, strerror(error));
}

static void append(struct ar_pcap_entry *entry, uint32_t length)
{
    const uint64_t now_ns = ar_clock_ns(CLOCK_REALTIME);
    const uint64_t snaplen = ar_options()->capture_snaplen ?: length;

    entry->record = (struct ar_pcap_record){.seconds = (uint32_t)(now_ns / AR_SECOND),
                                            .nanoseconds = (uint32_t)(now_ns % AR_SECOND),
                                            .stored_bytes = (uint32_t)ar_min(length, snaplen),
                                            .original_bytes = length};

    const int error = ar_pcap_append(&file.pcap, entry);
    if (error == EAGAIN && !file.has_missed) {
        file.has_missed = true;
        ar_log_insist("the capture misses packets while a stopped process holds %s",
                      ar_options()->capture);
    } else if (error && error != EAGAIN) {
        file.has_ended = true;
        explain_end(error);
    }
}

void ar_capture_file_write(struct ar_pcap_entry *entry, uint32_t length)
{
    const int saved_errno = errno;

    pthread_mutex_lock(&file.lock);
    if (!file.has_ended)
        append(entry, length);
    pthread_mutex_unlock(&file.lock);
    errno = saved_errno;
}

/* Lets another thread finish its packet, and begin no more, so that no blank is left. */
static void finish(int status, void *unused)
{
    /* A signal handler may have called exit() in the thread that has the lock. */
    const struct timespec deadline = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);

    (void)status;
    (void)unused;
    file.has_ended = true;
    if (pthread_mutex_timedlock(&file.lock, &deadline))
        return;
    ar_pcap_trim(&file.pcap);
    pthread_mutex_unlock(&file.lock);
}

/* A handler registered now runs after all destructors, which may still send. */
__attribute__((destructor)) static void finish_last(void)
{
    if (file.pid && file.pid == getpid())
        on_exit(finish, NULL);
}
