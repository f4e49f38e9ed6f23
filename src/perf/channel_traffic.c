#include "perf/channel_traffic.h"

#include "perf/pattern.h"

#define NAP_MS 20

AR_INLINE void send_one(struct ar_worker *worker)
{
    const struct ar_perf_options *options = worker->options;

    if (ar_unlikely(options->verify)) {
        if (anyrdma_channel_loans(worker->channel))
            ar_worker_check(worker, anyrdma_channel_flush(worker->channel, ANYRDMA_FOREVER));
        ar_pattern_fill(worker->out, worker->size, worker->qps->posted);
    }
    worker->qps->posted++;
    if (options->registered)
        ar_worker_check(worker,
                        anyrdma_channel_send_registered(worker->channel, worker->out, worker->size,
                                                        worker->memory->rkey, ANYRDMA_FOREVER));
    else
        ar_worker_check(worker, anyrdma_channel_send(worker->channel, worker->out, worker->size,
                                                     ANYRDMA_FOREVER));
}

/* False if nothing came in time. */
AR_INLINE bool receive_one(struct ar_worker *worker, int timeout_ms)
{
    const void *data;
    size_t length;
    const int status = anyrdma_channel_receive(worker->channel, &data, &length, timeout_ms);

    if (status == -EAGAIN)
        return false;
    ar_worker_check(worker, status);
    if (ar_unlikely(length != worker->size))
        ar_worker_fail(worker, "a message has %zu bytes, not %u", length, worker->size);
    if (ar_unlikely(worker->options->verify))
        ar_worker_verify(worker, data, length, worker->qps->received++);
    return true;
}

static void ping(struct ar_worker *worker)
{
    uint64_t before = ar_ticks();

    send_one(worker);
    for (uint64_t number = 1, more = true; more; number++) {
        more = ar_worker_goes_on(worker, number);
        receive_one(worker, ANYRDMA_FOREVER);

        const uint64_t now = ar_ticks();

        if (more)
            send_one(worker);
        ar_histogram_add(worker->histogram, now - before);
        before = now;
        ar_store_relaxed(&worker->messages, number);
    }
}

static void stream(struct ar_worker *worker)
{
    uint64_t sent = 0;

    do {
        send_one(worker);
        ar_store_relaxed(&worker->messages, ++sent);
    } while (ar_worker_goes_on(worker, sent));
    ar_worker_check(worker, anyrdma_channel_flush(worker->channel, ANYRDMA_FOREVER));
}

static void serve(struct ar_worker *worker)
{
    uint64_t received = 0;

    /* Pairs with the main thread's store, which follows that of `expected`. */
    while (!ar_load_acquire(&worker->stop) || received < ar_load_relaxed(&worker->expected)) {
        if (!receive_one(worker, NAP_MS))
            continue;
        if (worker->options->latency)
            send_one(worker);
        received++;
    }
    ar_store_relaxed(&worker->messages, received);
}

void ar_channel_run(struct ar_worker *worker)
{
    (!worker->is_client ? serve : worker->options->latency ? ping : stream)(worker);
}
