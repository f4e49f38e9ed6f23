#include "perf/session.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "perf/channel_traffic.h"
#include "perf/verbs_traffic.h"

#define PROTOCOL 1
#define CLOSE_TIMEOUT_MS 2000

static int timeout_ms(const struct ar_session *session)
{
    return (int)session->options->timeout_ms;
}

static int transmit(struct ar_session *session, const char *type, json_t *body)
{
    json_t *message = json_pack("{so}", type, body);
    char *text = json_dumps(message, JSON_COMPACT);
    const int status =
        text ? anyrdma_channel_send(session->control, text, strlen(text), timeout_ms(session))
             : ar_perf_fail(ENOMEM, "cannot encode a message");

    free(text);
    json_decref(message);
    return status;
}

/* Control characters from a peer must not reach a terminal, nor invalid UTF-8 a JSON string. */
static void make_printable(char *text)
{
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || (unsigned char)*text > '~')
            *text = '?';
    }
}

void ar_session_clear_progress(struct ar_session *session)
{
    if (session->progress_shown)
        fputs("\r\033[K", stderr);
    session->progress_shown = false;
}

void ar_session_fail(struct ar_session *session, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    make_printable(text);
    ar_session_clear_progress(session);
    if (session->control) {
        transmit(session, "error", json_string(text));
        anyrdma_channel_close(session->control, CLOSE_TIMEOUT_MS);
        if (session->quiet)
            exit(EXIT_FAILURE);
    }
    if (session->server_pid) {
        kill(session->server_pid, SIGKILL);
        waitpid(session->server_pid, NULL, 0);
    }
    ar_cli_fail(EXIT_FAILURE, "%s", text);
}

int ar_session_check(struct ar_session *session, int status)
{
    if (status == -EAGAIN)
        ar_session_fail(session, "the peer was silent for %g s", timeout_ms(session) / 1000.0);
    if (status < 0)
        ar_session_fail(session, "%s", ar_perf_failure());
    return status;
}

void ar_session_send(struct ar_session *session, const char *type, json_t *body)
{
    const int status = transmit(session, type, body);

    /* A peer that has gone may have said why. */
    if (status == -EPIPE || status == -ECONNRESET)
        json_decref(ar_session_receive(session, 0));
    ar_session_check(session, status);
    /* The channel moves only inside calls, so the message must leave its backlog now. */
    if (anyrdma_channel_flush(session->control, timeout_ms(session)) == -EAGAIN)
        ar_session_check(session, -EAGAIN);
}

json_t *ar_session_receive(struct ar_session *session, int timeout)
{
    const void *text;
    size_t length;

    ar_session_check(session, anyrdma_channel_receive(session->control, &text, &length, timeout));

    json_t *message = json_loadb(text, length, 0, NULL);
    const char *error = json_string_value(json_object_get(message, "error"));

    if (!json_is_object(message))
        ar_session_fail(session, "the peer is not `anyrdma perf`");
    if (error)
        ar_session_fail(session, "the %s says: %s", session->is_client ? "server" : "client",
                        error);
    return message;
}

json_t *ar_session_expect(struct ar_session *session, const char *type)
{
    json_t *message = ar_session_receive(session, timeout_ms(session));
    json_t *body = json_incref(json_object_get(message, type));

    json_decref(message);
    if (!body)
        ar_session_fail(session, "the peer sent something other than '%s'", type);
    return body;
}

void ar_session_open(struct ar_session *session)
{
    const struct ar_perf_options *options = session->options;
    const bool has_gid = options->gid_index != AR_PERF_AUTO;
    const struct anyrdma_port_options port = {
        .struct_size = sizeof(port),
        .device = options->device,
        .flags = has_gid ? ANYRDMA_PORT_USE_GID_INDEX : 0,
        .port_number = options->device_port == AR_PERF_AUTO ? 0 : options->device_port,
        .gid_index = has_gid ? options->gid_index : 0,
    };
    const struct anyrdma_scm_options scm = {
        .struct_size = sizeof(scm),
        .timeout_ms = options->timeout_ms,
    };

    session->channel_options = (struct anyrdma_channel_options){
        .struct_size = sizeof(session->channel_options),
        .flags = options->no_lock ? ANYRDMA_CHANNEL_NO_LOCK : 0,
        .timeout_ms = options->timeout_ms,
        .max_cached_bytes = 8 * ar_max(ar_perf_largest_size(options), 32 << 20),
        .spin_ns = options->events ? 1 : UINT64_MAX,
    };
    session->control_options = session->channel_options;
    session->control_options.buffers = 16;
    session->control_options.max_message_size = 4 << 20;
    session->control_options.spin_ns = 1;
    session->connection_options = (struct anyrdma_connection_options){
        .struct_size = sizeof(session->connection_options),
        .mtu = options->mtu == AR_PERF_AUTO ? 0 : __builtin_ctzll(options->mtu) - 7,
    };
    if (options->transport == AR_PERF_RC) {
        /* 10 us: a receiver that falls behind should cost little. */
        session->connection_options.rnr_timer = 1;
        session->connection_options.read_depth = UINT8_MAX;
    }
    ar_session_check(session, anyrdma_port_open(&port, &session->port));
    ar_session_check(session, anyrdma_scm_create(session->port, &scm, &session->scm));
    session->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (session->done_fd < 0)
        ar_session_fail(session, "cannot create an eventfd: %m");
}

int ar_session_close(struct ar_session *session)
{
    int server_status = 0;

    anyrdma_channel_close(session->control, timeout_ms(session));
    anyrdma_scm_destroy(session->scm);
    for (size_t i = 0; i < session->options->threads; i++)
        ar_worker_destroy(&session->workers[i]);
    free(session->workers);
    anyrdma_port_close(session->port);
    close(session->done_fd);
    if (session->server_pid)
        waitpid(session->server_pid, &server_status, 0);
    if (server_status)
        ar_cli_fail(EXIT_FAILURE, "the server did not end well (wait status %#x)", server_status);
    return ar_cli_finish_output();
}

static void check_agreement(struct ar_session *session, json_t *ours, const json_t *theirs)
{
    const char *name;
    json_t *value;

    json_object_foreach(ours, name, value)
    {
        const json_t *other = json_object_get(theirs, name);
        const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(10);

        if (!json_equal(value, other))
            ar_session_fail(
                session,
                "the two ends disagree on '%s': %.160s at the client, %.160s at the server", name,
                json_dumps(session->is_client ? value : other, flags) ?: "null",
                json_dumps(session->is_client ? other : value, flags) ?: "null");
    }
}

static void exchange_memory(struct ar_session *session)
{
    json_t *ours = json_array();

    for (size_t i = 0; i < session->options->threads; i++) {
        const struct ar_worker *worker = &session->workers[i];

        json_array_append_new(ours, json_pack("[II]", (json_int_t)(uintptr_t)worker->in,
                                              (json_int_t)worker->memory->rkey));
    }
    ar_session_send(session, "memory", ours);

    json_t *theirs = ar_session_expect(session, "memory");

    for (size_t i = 0; i < session->options->threads; i++) {
        json_int_t address;
        json_int_t rkey;

        if (json_unpack(json_array_get(theirs, i), "[II]", &address, &rkey))
            ar_session_fail(session, "the peer did not say where its memory is");
        session->workers[i].peer_address = (uint64_t)address;
        session->workers[i].peer_rkey = (uint32_t)rkey;
    }
    json_decref(theirs);
}

void ar_session_greet(struct ar_session *session)
{
    const struct ar_perf_options *options = session->options;
    const size_t bytes = options->threads * sizeof(struct ar_worker);
    json_t *ours = json_pack("{siss}", "protocol", PROTOCOL, "test", options->test);

    json_object_update_new(ours, ar_perf_options_to_json(options, true));
    ar_session_send(session, "hello", json_incref(ours));

    json_t *theirs = ar_session_expect(session, "hello");

    check_agreement(session, ours, theirs);
    json_decref(theirs);
    json_decref(ours);

    session->workers = aligned_alloc(_Alignof(struct ar_worker), bytes);
    if (!session->workers)
        ar_session_fail(session, "out of memory");
    memset(session->workers, 0, bytes);
    for (struct ar_worker *worker = session->workers; worker < session->workers + options->threads;
         worker++) {
        worker->options = options;
        worker->is_client = session->is_client;
        worker->done_fd = session->done_fd;
        ar_session_check(session, ar_worker_build(worker, session->port));
    }
    exchange_memory(session);
}

void ar_session_prepare_phase(struct ar_session *session, uint32_t size, uint64_t limit)
{
    for (size_t i = 0; i < session->options->threads; i++) {
        struct ar_worker *worker = &session->workers[i];

        worker->size = size;
        worker->limit = limit;
        ar_store_relaxed(&worker->stop, false);
        ar_store_relaxed(&worker->messages, 0);
        memset(worker->histogram, 0, sizeof(*worker->histogram));
        ar_verbs_prepare(worker);
    }
}

static void *run_worker(void *argument)
{
    struct ar_worker *worker = argument;

    worker->start_ns = ar_now_ns();
    (worker->channel ? ar_channel_run : ar_verbs_run)(worker);
    worker->end_ns = ar_now_ns();
    ar_worker_announce_end(worker);
    return NULL;
}

/* `cpu` is NULL for any. */
static int start_worker(struct ar_worker *worker, const uint64_t *cpu)
{
    pthread_attr_t attributes;
    cpu_set_t set;

    pthread_attr_init(&attributes);
    if (cpu) {
        CPU_ZERO(&set);
        CPU_SET(*cpu, &set);
        pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
    }
    ar_store_relaxed(&worker->done, false);

    const int status = pthread_create(&worker->thread, &attributes, run_worker, worker);

    pthread_attr_destroy(&attributes);
    if (status == EINVAL && cpu)
        return ar_perf_fail(EINVAL, "CPU %" PRIu64 " is not available", *cpu);
    return status ? ar_perf_fail_system(status, "cannot start a thread") : 0;
}

void ar_session_start_workers(struct ar_session *session)
{
    const struct ar_perf_options *options = session->options;
    /* If one command runs both ends, --cpus has the client's CPUs and then the server's. */
    const uint64_t *cpus = options->cpus.items + (session->quiet ? options->threads : 0);

    for (size_t i = 0; i < options->threads; i++)
        ar_session_check(session,
                         start_worker(&session->workers[i], options->cpus.count ? &cpus[i] : NULL));
    session->running = options->threads;
}

void ar_session_stop_workers(struct ar_session *session)
{
    for (size_t i = 0; i < session->options->threads; i++)
        ar_store_release(&session->workers[i].stop, true);
}

static void join_if_done(struct ar_session *session)
{
    size_t done = 0;

    for (size_t i = 0; i < session->running; i++) {
        const struct ar_worker *worker = &session->workers[i];

        if (!ar_load_acquire(&worker->done))
            continue;
        done++;
        if (!worker->failure[0])
            continue;
        /* The peer's own failure, or its death, is the better explanation. */
        if (anyrdma_channel_wait(session->control, ANYRDMA_CHANNEL_READABLE, 100) != -EAGAIN)
            json_decref(ar_session_receive(session, 0));
        ar_session_fail(session, "%s", worker->failure);
    }
    if (done < session->running)
        return;
    for (size_t i = 0; i < done; i++)
        pthread_join(session->workers[i].thread, NULL);
    session->running = 0;
}

bool ar_session_sleep(struct ar_session *session, int timeout)
{
    struct pollfd descriptors[] = {
        {.fd = anyrdma_channel_fd(session->control), .events = POLLIN},
        {.fd = session->done_fd, .events = POLLIN},
    };
    eventfd_t count;

    if (anyrdma_channel_arm(session->control, ANYRDMA_CHANNEL_READABLE))
        return true;
    poll(descriptors, ar_countof(descriptors), timeout);
    if (eventfd_read(session->done_fd, &count) == 0)
        join_if_done(session);
    return false;
}
