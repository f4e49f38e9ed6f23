#include "proxy/daemon/config.h"

#include <string.h>

#include "base/options.h"
#include "core/host/address.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define TIB (UINT64_C(1) << 40)
#define FIELD(member) offsetof(struct ar_proxy_config, member)

const struct ar_option ar_proxy_settings[] = {
    {"socket", &ar_proxy_path_type, FIELD(socket), "PATH", NULL, 1, AR_PROXY_SOCKET_BYTES - 1,
     .help = "The Unix socket to listen on. Required."},
    {"socket-mode", &ar_proxy_mode_type, FIELD(socket_mode), "MODE", "auto", 0, 0777,
     .help = "Its permissions. auto is 0600, or 0666 if users are listed."},
    {"users", &ar_proxy_users_type, FIELD(users), "USER,...", NULL, 0, AR_PROXY_MAX_USERS,
     .help = "Admit only these users, and the proxy's own."},
    {"interface", &ar_proxy_interface_type, FIELD(interface), "IFACE", AR_ALL_INTERFACES, 1,
     IF_NAMESIZE - 1, .help = "The interface whose addresses clients get."},
    {"device", &ar_proxy_adapter_type, FIELD(device), "NAME[:PORT]", NULL, 1, UINT8_MAX,
     .help = "Carry traffic over this verbs device, to proxies that were started with one too. "
             "Without it, traffic leaves as RoCEv2 over UDP."},
    {"peer-port", &ar_count_type, FIELD(peer_port), "N", "14791", 1, UINT16_MAX,
     .help = "With a device: the TCP port on which proxies meet, the same on every host."},
    {"affinity", &ar_proxy_affinity_type, FIELD(affinity), AR_AFFINITY_FORMS, "auto",
     .help = "Where the threads run. auto gives each a CPU near the device or interface."},
    {"spin-us", &ar_count_type, FIELD(spin_us), "N", "50", 0, 1000000,
     .help = "Microseconds that a thread looks for more work before it sleeps."},
    {"max-clients", &ar_count_type, FIELD(max_clients), "N", "256", 1, 1000,
     .help = "Processes at one time."},
    {"max-hosts", &ar_count_type, FIELD(max_hosts), "N", "256", 1, 4096,
     .help = "With a device: other hosts that are connected at one time."},
    {"max-qps", &ar_count_type, FIELD(max_qps), "N", "16384", 1, AR_NUMBER_SLOTS,
     .help = "QPs of each client."},
    {"max-ports", &ar_count_type, FIELD(max_ports), "N", "4096", 1, 65536,
     .help = "rdma_cm ports of each client."},
    {"ring-size", &ar_power_type, FIELD(ring_size), "SIZE", "2M", 64 * KIB, 256 * MIB,
     .help = "Each of a client's two rings."},
    {"max-memory", &ar_size_type, FIELD(max_memory), "SIZE", "1G", 128 * KIB, TIB,
     .help = "The rings of all clients together."},
    {"log", &ar_choice_type, FIELD(log), AR_LOG_WORDS, "info", .help = "How much the proxy says."},
    {"log-file", &ar_proxy_path_type, FIELD(log_file), "PATH", NULL, 0, AR_PROXY_PATH_BYTES - 1,
     .help = "Append the log to this file. Otherwise it goes to standard error, or with "
             "--background to the socket's path with .log added."},
    {"background", &ar_flag_type, FIELD(background), .implied = "yes",
     .help = "Return once the socket listens, and leave the proxy running."},
    {0},
};

void ar_proxy_config_init(struct ar_proxy_config *config)
{
    memset(config, 0, sizeof(*config));
    ar_option_set_defaults(ar_proxy_settings, config);
}

void ar_proxy_config_print(const struct ar_proxy_config *config, FILE *out)
{
    for (const struct ar_option *setting = ar_proxy_settings; setting->name; setting++) {
        fprintf(out, "%s = ", setting->name);
        setting->type->print(setting, (const char *)config + setting->field, out);
        fputc('\n', out);
    }
}
