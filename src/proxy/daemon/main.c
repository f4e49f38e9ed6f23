/* `anyrdma proxy`: its arguments, and the life of the daemon. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/shortage.h"
#include "base/sys.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "proxy/call.h"
#include "proxy/daemon/background.h"
#include "proxy/daemon/config_file.h"
#include "proxy/daemon/listen_socket.h"
#include "proxy/daemon/status.h"
#include "proxy/daemon/threads.h"
#include "proxy/daemon/uplink.h"

struct invocation {
    struct ar_proxy_config config; /* first, so that the settings' offsets hold here too */
    const char *file;
    bool check, status, stop, as_json;
};

static const char usage[] =
    "Usage: anyrdma proxy [--config FILE] [OPTION...]\n"
    "\n"
    "Do the network's work for programs that have none. The proxy owns the host's\n"
    "RoCE port, or drives its adapter, and serves each 'anyrdma run --proxy PATH'.\n"
    "Every option from --socket on is also a key of the config file, and overrides\n"
    "that.\n";

#define FIELD(member) offsetof(struct invocation, member)

static const struct ar_option actions[] = {
    {"config", &ar_text_type, FIELD(file), "FILE", .help = "Read settings from an INI file."},
    {"check", &ar_flag_type, FIELD(check),
     .help = "Check the settings, print them with the threads' places, and exit."},
    {"status", &ar_flag_type, FIELD(status),
     .help = "Show the running proxy's clients, peer hosts, threads, CPUs and counters."},
    {"json", &ar_flag_type, FIELD(as_json), .help = "With --status: as JSON."},
    {"stop", &ar_flag_type, FIELD(stop),
     .help = "Stop the running proxy, and wait until it has ended."},
};

static uint64_t clients_that_fit(const struct ar_proxy_config *config)
{
    return config->max_memory / (2 * config->ring_size);
}

static void read_settings(struct invocation *invocation, int argc, char **argv)
{
    struct ar_option options[ar_countof(actions) + ar_countof(ar_proxy_settings)];
    const struct ar_syntax syntax = {.usage = usage, .options = options};
    struct ar_phrase problem;

    memcpy(mempcpy(options, actions, sizeof(actions)), ar_proxy_settings,
           sizeof(ar_proxy_settings));
    ar_proxy_config_init(&invocation->config);
    ar_arguments_read(&syntax, argc, argv, invocation);
    if (invocation->check + invocation->status + invocation->stop > 1)
        ar_cli_fail(AR_EXIT_USAGE, "--check, --status and --stop exclude each other");
    if (invocation->as_json && !invocation->status)
        ar_cli_fail(AR_EXIT_USAGE, "--json goes with --status");
    if (invocation->file) {
        if (!ar_proxy_config_read(&invocation->config, invocation->file, &problem))
            ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
        ar_arguments_read(&syntax, argc, argv, invocation); /* the flags override the file */
    }
    if (!*invocation->config.socket)
        ar_cli_fail(AR_EXIT_USAGE, "no socket is given; use --socket PATH or the key socket");
    if (!clients_that_fit(&invocation->config))
        ar_cli_fail(AR_EXIT_USAGE,
                    "max-memory is less than the two rings of ring-size that a client needs");
}

static uint64_t raise_descriptor_limit(void)
{
    struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};

    ar_cli_raise_file_limit();
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}

/* Empty if max-clients and max-hosts can be reached. */
static struct ar_phrase describe_shortage(const struct ar_proxy_config *config,
                                          uint64_t descriptors)
{
    const uint64_t by_descriptors =
        ar_proxy_clients_within(ar_proxy_descriptors_left(config, descriptors));
    const uint32_t hosts = ar_proxy_hosts_within(config, descriptors);
    const uint32_t lockable = ar_proxy_hosts_lockable(config);
    const uint64_t most = ar_min(clients_that_fit(config), by_descriptors);
    struct ar_phrase shortage = {""};

    if (most < config->max_clients)
        snprintf(shortage.text, sizeof(shortage.text),
                 "%s only %" PRIu64 " clients; max-clients is %" PRIu64,
                 most == by_descriptors ? "`ulimit -n` leaves descriptors for"
                                        : "max-memory holds the rings of",
                 most, config->max_clients);
    if (hosts && hosts < config->max_hosts)
        ar_append(shortage.text,
                  "%s`ulimit -n` leaves descriptors for only %u hosts; max-hosts is %" PRIu64,
                  *shortage.text ? ". " : "", hosts, config->max_hosts);
    if (lockable < hosts)
        ar_append(shortage.text,
                  "%s`ulimit -l` holds the buffers of only %u busy hosts; more are slowed",
                  *shortage.text ? ". " : "", lockable);
    return shortage;
}

/* Refuses the paths that a start would fail on, and leaves them as they are. */
static void check_paths(const struct ar_proxy_config *config)
{
    char lock[sizeof(config->socket) + 8];
    struct stat status;

    snprintf(lock, sizeof(lock), "%s.lock", config->socket);
    if (!ar_cli_is_writable(lock))
        ar_cli_fail(AR_EXIT_USAGE, "cannot listen on %s: %m", config->socket);
    if (lstat(config->socket, &status) == 0 && !S_ISSOCK(status.st_mode))
        ar_cli_fail(AR_EXIT_USAGE, "cannot listen on %s: it exists, and is not a socket",
                    config->socket);
    if (*config->log_file && !ar_cli_is_writable(config->log_file))
        ar_cli_fail(AR_EXIT_USAGE, "cannot open %s: %m", config->log_file);
}

static int check(const struct ar_proxy_config *config)
{
    const struct ar_phrase shortage = describe_shortage(config, raise_descriptor_limit());
    struct ar_proxy_plan plan;
    struct ar_phrase problem;

    check_paths(config);
    if (!ar_proxy_uplink_check(config, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
    if (!ar_proxy_plan(config, config->interface, &plan))
        return AR_EXIT_USAGE;
    ar_proxy_config_print(config, stdout);
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++)
        printf("# %s thread: CPU %s: %s\n", ar_proxy_role_names[role],
               ar_cpus_text(&plan.places[role].cpus).text, plan.places[role].reason);
    if (plan.places[AR_PROXY_DATA].node < 0)
        puts("# rings: any node");
    else
        printf("# rings: node %d\n", plan.places[AR_PROXY_DATA].node);
    if (*shortage.text)
        printf("# %s\n", shortage.text);
    return ar_cli_finish_output();
}

static int ask(const struct invocation *invocation)
{
    const struct ar_proxy_request request = {.verb = invocation->stop ? AR_PROXY_STOP
                                                                      : AR_PROXY_STATUS};
    struct ar_proxy_reply reply;
    int fds[AR_MAX_ATTACHED];
    const int socket = ar_proxy_dial(invocation->config.socket, request, &reply, fds);

    if (socket < 0 || ar_proxy_reply_error(&reply))
        return EXIT_FAILURE;
    if (invocation->stop && !ar_proxy_await(socket, AR_PROXY_GIVE_UP))
        ar_cli_fail(EXIT_FAILURE, "the proxy has not ended");
    if (invocation->status && !ar_proxy_status_print(fds[AR_PROXY_FD_FILE], invocation->as_json))
        ar_cli_fail(EXIT_FAILURE, "cannot read the proxy's status");
    return ar_cli_finish_output();
}

/* In the background the log has a file even if none is named, but not one that a link leads to. */
static int open_log(const struct ar_proxy_config *config)
{
    char path[sizeof(config->log_file)];
    int flags = O_WRONLY | O_CREAT | O_APPEND;

    if (*config->log_file) {
        snprintf(path, sizeof(path), "%s", config->log_file);
    } else if (!config->background) {
        return STDERR_FILENO;
    } else if (config->log == AR_LOG_OFF) {
        snprintf(path, sizeof(path), "/dev/null");
    } else {
        snprintf(path, sizeof(path), "%s.log", config->socket);
        flags |= O_NOFOLLOW;
    }

    const int fd = ar_sys_open(path, flags);
    if (fd < 0)
        ar_cli_fail(EXIT_FAILURE, "cannot open %s: %m", path);
    return fd;
}

/* Until it has started, what goes wrong is the caller's to see. */
static void start(struct ar_proxy_daemon *daemon, uint64_t descriptors, int log_fd)
{
    const struct ar_proxy_config *config = &daemon->proxy.config;
    const struct ar_phrase shortage = describe_shortage(config, descriptors);
    struct ar_phrase problem;

    if (*shortage.text && log_fd != STDERR_FILENO)
        ar_log(AR_LOG_WARNING, "%s", shortage.text);

    const int caller = config->background ? ar_proxy_detach() : -1;
    /* Only now, since a device does not outlast a fork. */
    if (!ar_proxy_uplink_open(daemon, descriptors, &problem)) {
        ar_proxy_listen_socket_close(config);
        ar_cli_fail(EXIT_FAILURE, "%s", problem.text);
    }

    const int callers_stderr = dup(STDERR_FILENO);
    dup2(log_fd, STDERR_FILENO);
    if (log_fd != STDERR_FILENO)
        ar_sys_close(log_fd);

    const int error = ar_proxy_threads_start(daemon);
    if (error) {
        dup2(callers_stderr, STDERR_FILENO);
        ar_proxy_listen_socket_close(config);
        ar_cli_fail(EXIT_FAILURE, "cannot start its threads: %s", ar_shortage(error).text);
    }
    ar_sys_close(callers_stderr);
    if (*shortage.text)
        ar_log(AR_LOG_WARNING, "%s", shortage.text);
    ar_log(AR_LOG_INFO, "listening on %s", config->socket);
    if (config->background)
        ar_proxy_release_caller(caller);
}

static int serve(const struct ar_proxy_config *config)
{
    static struct ar_proxy_daemon daemon;
    sigset_t endings;
    int received;

    ar_proxy_hold_standard_descriptors();

    const int log_fd = open_log(config);
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigprocmask(SIG_BLOCK, &endings, NULL);

    ar_proxy_init(&daemon.proxy, config);

    const uint64_t descriptors = raise_descriptor_limit();
    daemon.proxy.descriptor_limit = ar_proxy_descriptors_left(config, descriptors);
    if (!ar_proxy_plan(config, config->interface, &daemon.plan))
        return AR_EXIT_USAGE;
    daemon.listen_fd = ar_proxy_listen_socket_open(config);
    start(&daemon, descriptors, log_fd);

    sigwait(&endings, &received);
    ar_proxy_listen_socket_close(config);
    ar_proxy_threads_stop(&daemon);
    ar_log(AR_LOG_INFO, "stopped");
    return daemon.has_lost_adapter ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static struct invocation invocation;

    read_settings(&invocation, argc, argv);

    /* ar_log() takes its level from the environment. */
    const bool serves = !invocation.check && !invocation.status && !invocation.stop;
    setenv("ANYRDMA_LOG", serves ? ar_word_at(AR_LOG_WORDS, invocation.config.log).text : "error",
           1);
    if (serves)
        return serve(&invocation.config);
    return invocation.check ? check(&invocation.config) : ask(&invocation);
}
