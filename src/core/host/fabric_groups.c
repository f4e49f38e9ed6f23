#include "core/host/fabric_groups.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/maps.h"
#include "base/sys.h"

#define PREFIX "group."

static struct ar_fabric_path path_of(const struct ar_fabric *fabric, const char *group,
                                     uint32_t qpn)
{
    return ar_fabric_path(fabric, PREFIX "%s.%u", group, qpn);
}

struct walk {
    bool (*visit)(const char *group, uint32_t qpn, void *argument);
    void *argument;
};

static bool visit_file(char *name, void *argument)
{
    const struct walk *walk = argument;
    char *last_dot = strrchr(name, '.');

    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0 || last_dot < name + strlen(PREFIX))
        return true;
    *last_dot = '\0';
    return walk->visit(name + strlen(PREFIX),
                       (uint32_t)strtoul(last_dot + 1, NULL, 10) & AR_MULTICAST_QPN,
                       walk->argument);
}

bool ar_fabric_groups_walk(const struct ar_fabric *fabric,
                           bool (*visit)(const char *group, uint32_t qpn, void *argument),
                           void *argument)
{
    return ar_folder_walk(ar_fabric_path(fabric, ".").text, visit_file,
                          &(struct walk){visit, argument});
}

static bool remove_if_dead(const char *group, uint32_t qpn, void *argument)
{
    const struct ar_fabric *fabric = argument;

    if (!ar_fabric_block_is_taken(fabric, ar_number_block(qpn)))
        ar_fabric_group_leave(fabric, group, qpn);
    return true;
}

int ar_fabric_group_join(const struct ar_fabric *fabric, const char *group, uint32_t qpn)
{
    enum {
        CHANGES_PER_SWEEP = 64
    };

    if (mknod(path_of(fabric, group, qpn).text, S_IFREG, 0) && errno != EEXIST)
        return errno;
    if (++fabric->state->group_changes % CHANGES_PER_SWEEP == 0)
        ar_fabric_groups_walk(fabric, remove_if_dead, (void *)fabric);
    return 0;
}

void ar_fabric_group_leave(const struct ar_fabric *fabric, const char *group, uint32_t qpn)
{
    unlink(path_of(fabric, group, qpn).text);
    fabric->state->group_changes++;
}
