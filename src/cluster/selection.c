#include "cluster/selection.h"

#include <inttypes.h>

#include "cli/cli.h"

#define SEPARATORS ", \t\r\n"

bool ar_take_host_name(const char **list, struct ar_phrase *name)
{
    const char *start = *list + strspn(*list, SEPARATORS);
    const size_t length = strcspn(start, SEPARATORS);

    snprintf(name->text, sizeof(name->text), "%.*s", (int)length, start);
    *list = start + length;
    return length;
}

uint8_t ar_select_host(const struct ar_fabric_state *fabric, const char *name)
{
    enum {
        NAMES_SHOWN = 8
    };
    const uint32_t count = ar_fabric_host_count(fabric);
    const uint8_t host = ar_fabric_find_host(fabric, name);
    char known[NAMES_SHOWN * (HOST_NAME_MAX + 4)] = "";

    if (host)
        return host;
    for (uint32_t other = 1; other <= ar_min(count, NAMES_SHOWN); other++)
        ar_append(known, "%s%s", other > 1 ? ", " : "",
                  ar_fabric_host_name(fabric, (uint8_t)other).text);
    ar_cli_fail(AR_EXIT_USAGE, "there is no host '%s'; the %s has %s%s", name,
                fabric->is_cluster ? "cluster" : "fabric", count ? known : "none",
                count > NAMES_SHOWN ? " and more" : "");
}

struct ar_host_set ar_select_hosts(const struct ar_fabric_state *fabric, const char *list)
{
    struct ar_host_set set = {0};
    struct ar_phrase name;

    if (!list || !ar_take_host_name(&list, &name))
        ar_cli_fail(AR_EXIT_USAGE, "no host given; expected a name, or names joined by commas");
    do
        set.has[ar_select_host(fabric, name.text)] = true;
    while (ar_take_host_name(&list, &name));
    return set;
}

uint16_t ar_select_rails(const struct ar_fabric_state *fabric, uint64_t rail)
{
    const uint16_t rails = fabric->is_cluster ? fabric->hosts[1].rails : AR_FABRIC_ALL_RAILS;

    if (rail == AR_ALL_RAILS)
        return AR_FABRIC_ALL_RAILS;
    if (!(rails >> rail & 1))
        ar_cli_fail(AR_EXIT_USAGE, "there is no rail %" PRIu64 "; the cluster's last is %d", rail,
                    __builtin_popcount(rails) - 1);
    return (uint16_t)(1U << rail);
}
