/* `anyrdma proxy`: its arguments, and the life of the daemon. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "proxy/call.h"
#include "proxy/daemon/listen_socket.h"
#include "proxy/daemon/status.h"
#include "proxy/daemon/threads.h"

enum action {
    SERVE,
    CHECK,
    STATUS,
    STOP,
    ACTIONS
};

struct invocation {
    enum action action;
    bool as_json;
    const char *file;
    struct ar_proxy_config config;
};

static const char *const action_flags[ACTIONS] = {"", "--check", "--status", "--stop"};

static _Noreturn void show_help(void)
{
    puts("Usage: anyrdma proxy [--config FILE] [OPTION...]\n"
         "\n"
         "Do the network's work for programs that have none. The proxy owns the host's\n"
         "RoCE port, and serves each 'anyrdma run --proxy PATH'. Every option from\n"
         "--socket on is also a key of the config file, and overrides that.\n"
         "\n"
         "Options:\n"
         "  --config FILE\n      Read settings from an INI file.\n"
         "  --check\n      Check the settings, print them with the threads' places, and exit.\n"
         "  --status\n      Show the running proxy's clients, threads, CPUs and counters.\n"
         "  --json\n      With --status: as JSON.\n"
         "  --stop\n      Stop the running proxy, and wait until it has ended.\n"
         "  --help\n      Show this text.");
    for (size_t i = 0; i < ar_proxy_setting_count; i++) {
        const struct ar_proxy_setting *setting = &ar_proxy_settings[i];
        const char *placeholder = ar_proxy_setting_placeholder(setting);

        printf("  --%s%s%s\n      %s\n", setting->name, placeholder ? " " : "",
               placeholder ? placeholder : "", setting->help);
        if (setting->initial)
            printf("      Default: %s.\n", setting->initial);
    }
    exit(ar_cli_finish_output());
}

static bool take_switch(struct invocation *invocation, const char *word)
{
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        show_help();
    for (enum action action = CHECK; action < ACTIONS; action++) {
        if (strcmp(word, action_flags[action]) != 0)
            continue;
        if (invocation->action != SERVE && invocation->action != action)
            ar_cli_fail(AR_EXIT_USAGE, "%s cannot go with %s", word,
                        action_flags[invocation->action]);
        invocation->action = action;
        return true;
    }
    invocation->as_json |= strcmp(word, "--json") == 0;
    return strcmp(word, "--json") == 0;
}

/* Returns how many words the option takes. */
static int take_option(struct invocation *invocation, char **words)
{
    const char *equals = strchr(words[0], '=');
    struct ar_proxy_problem problem;
    char flag[64];

    snprintf(flag, sizeof(flag), "%.*s", (int)strcspn(words[0], "="), words[0]);

    const struct ar_proxy_setting *setting =
        strncmp(flag, "--", 2) == 0 ? ar_proxy_setting_find(flag + 2, &problem) : NULL;
    if (!setting && strcmp(flag, "--config") != 0)
        ar_cli_fail(AR_EXIT_USAGE, "unknown option '%s'; 'anyrdma proxy --help' lists them", flag);

    const bool takes_word = !equals && (!setting || ar_proxy_setting_placeholder(setting));
    const char *value = equals ? equals + 1 : takes_word ? words[1] : "yes";
    if (!value)
        ar_cli_fail(AR_EXIT_USAGE, "%s needs a value", flag);
    if (!setting)
        invocation->file = value;
    else if (!ar_proxy_config_set(&invocation->config, setting, value, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
    return 1 + takes_word;
}

static void take_arguments(struct invocation *invocation, char **words)
{
    while (*words)
        words += take_switch(invocation, *words) ? 1 : take_option(invocation, words);
}

static void read_settings(struct invocation *invocation, char **words)
{
    struct ar_proxy_problem problem;

    ar_proxy_config_init(&invocation->config);
    take_arguments(invocation, words);
    if (invocation->file) {
        FILE *file = fopen(invocation->file, "re");

        if (!file)
            ar_cli_fail(AR_EXIT_USAGE, "cannot open %s: %m", invocation->file);
        if (!ar_proxy_config_read(&invocation->config, file, invocation->file, &problem))
            ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
        fclose(file);
        take_arguments(invocation, words);
    }
    if (invocation->as_json && invocation->action != STATUS)
        ar_cli_fail(AR_EXIT_USAGE, "--json goes with --status");
    if (!ar_proxy_config_check(&invocation->config, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
}

static int check(const struct ar_proxy_config *config)
{
    struct ar_proxy_plan plan;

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
    return ar_cli_finish_output();
}

static int ask(const struct invocation *invocation)
{
    const struct ar_proxy_request request = {.verb = invocation->action == STOP ? AR_PROXY_STOP
                                                                                : AR_PROXY_STATUS};
    const int socket = ar_proxy_dial(invocation->config.socket);
    struct ar_proxy_reply reply;
    int fds[AR_MAX_ATTACHED];

    if (socket < 0)
        return EXIT_FAILURE;
    if (!ar_proxy_exchange(socket, request, &reply, fds))
        ar_cli_fail(EXIT_FAILURE, "the proxy on %s gave no answer", invocation->config.socket);
    if (ar_proxy_verdict(&reply))
        return EXIT_FAILURE;
    if (invocation->action == STOP && recv(socket, &reply, sizeof(reply), 0) < 0)
        ar_cli_fail(EXIT_FAILURE, "the proxy has not ended in %d s", AR_PROXY_PATIENCE_SECONDS);
    if (invocation->action == STATUS &&
        !ar_proxy_status_print(fds[AR_PROXY_FD_FILE], invocation->as_json))
        ar_cli_fail(EXIT_FAILURE, "cannot read the proxy's status");
    return ar_cli_finish_output();
}

static void detach(void)
{
    const int nothing = ar_sys_open("/dev/null", O_RDWR);
    const pid_t child = fork();

    if (child < 0)
        ar_cli_fail(EXIT_FAILURE, "cannot go to the background: %m");
    if (child)
        _exit(EXIT_SUCCESS);
    setsid();
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    ar_sys_close(nothing);
}

static int serve(const struct ar_proxy_config *config)
{
    static struct ar_proxy_daemon daemon;
    const int log_fd = *config->log_file
                           ? ar_sys_open(config->log_file, O_WRONLY | O_CREAT | O_APPEND)
                           : STDERR_FILENO;
    struct rlimit files;
    sigset_t endings;
    int received;

    if (log_fd < 0)
        ar_cli_fail(EXIT_FAILURE, "cannot open %s: %m", config->log_file);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigprocmask(SIG_BLOCK, &endings, NULL);

    ar_proxy_init(&daemon.proxy, config);
    if (!ar_proxy_plan(config, config->interface, &daemon.plan))
        return AR_EXIT_USAGE;
    daemon.listen_fd = ar_proxy_listen_socket_open(config);
    if (config->background)
        detach();
    dup2(log_fd, STDERR_FILENO);
    ar_proxy_threads_start(&daemon);
    ar_log(AR_LOG_INFO, "listening on %s", config->socket);

    sigwait(&endings, &received);
    ar_proxy_listen_socket_close(config);
    ar_proxy_threads_stop(&daemon);
    ar_log(AR_LOG_INFO, "stopped");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static struct invocation invocation;

    (void)argc;
    read_settings(&invocation, argv + 1);

    /* The log takes its level from there. */
    const enum ar_log_level level =
        invocation.action == SERVE ? invocation.config.log : AR_LOG_ERROR;
    setenv("ANYRDMA_LOG", ar_proxy_log_word(level), 1);
    if (invocation.action == SERVE)
        return serve(&invocation.config);
    return invocation.action == CHECK ? check(&invocation.config) : ask(&invocation);
}
