#include "core/port.h"

#include <arpa/inet.h>
#include <sys/epoll.h>

#include "base/fork.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/counters.h"
#include "core/events.h"
#include "core/gateway.h"
#include "core/link.h"
#include "core/progress.h"

const struct ar_gateway *ar_gateway;

_Atomic bool ar_port_unplugged;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ar_gid table[AR_GID_SLOTS]; /* a slot is empty while its ifindex is 0 */
static bool loaded;
static enum ibv_mtu active_mtu;
static bool is_down;
static struct ar_watch address_watch = {.fd = -1};

bool ar_port_is_infiniband(void)
{
    return ar_options()->link_layer == AR_LINK_LAYER_IB;
}

struct ar_gid_text ar_gid_text(const union ibv_gid *gid)
{
    struct ar_gid_text result;

    inet_ntop(AF_INET6, gid->raw, result.text, sizeof(result.text));
    return result;
}

/* The one interface that --net names, or NULL. */
static const char *chosen_interface(void)
{
    const char *name = ar_options()->net;

    return name && strcmp(name, AR_ALL_INTERFACES) != 0 ? name : NULL;
}

static struct ar_gid *find_entry(struct ar_gid *entries, uint32_t count, const struct ar_gid *entry)
{
    for (uint32_t i = 0; i < count; i++)
        if (entries[i].ifindex == entry->ifindex && ar_gid_equal(&entries[i].gid, &entry->gid))
            return &entries[i];
    return NULL;
}

/* A GID keeps its index for as long as it exists. Returns whether the table changed. */
static bool reload_table(void)
{
    static const struct ar_gid empty;
    struct ar_survey survey = {.mtu = IBV_MTU_4096};
    const int error =
        ar_gateway ? ar_gateway->survey(&survey) : ar_survey_take(chosen_interface(), &survey);
    struct ar_gid *found = survey.gids;
    const uint32_t count = survey.count;
    bool changed = false;

    is_down |= error && ar_gateway;
    if (error && loaded)
        return false;
    active_mtu = ar_options()->net || ar_gateway ? survey.mtu : IBV_MTU_4096;
    is_down = survey.is_down || (error && ar_gateway);
    loaded = true;

    for (struct ar_gid *entry = table; entry < table + AR_GID_SLOTS; entry++) {
        if (entry->ifindex && !find_entry(found, count, entry)) {
            *entry = empty;
            changed = true;
        }
    }
    for (const struct ar_gid *entry = found; entry < found + count; entry++) {
        if (!find_entry(table, AR_GID_SLOTS, entry)) {
            *find_entry(table, AR_GID_SLOTS, &empty) = *entry;
            changed = true;
        }
    }
    return changed;
}

/* The child may well move to another network namespace before it looks again. */
static void forget_port(void)
{
    ar_sys_close(address_watch.fd);
    address_watch.fd = -1;
    memset(table, 0, sizeof(table));
    loaded = false;
}

static void lock_table(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LEAF, .lock = &lock, .child = forget_port};

    ar_fork_register(&hook);
    pthread_mutex_lock(&lock);
    if (!loaded)
        reload_table();
}

void ar_port_refresh(void)
{
    lock_table();
    const bool was_down = is_down;
    const bool changed = reload_table();
    const bool now_down = is_down;
    pthread_mutex_unlock(&lock);
    if (now_down != was_down)
        ar_raise_port_event(now_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    if (changed)
        ar_raise_port_event(IBV_EVENT_GID_CHANGE);
}

static void addresses_changed(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    ar_survey_acknowledge(watch->fd);
    ar_port_refresh();
}

/* Where netlink is forbidden, the table simply stays as it is. */
int ar_port_start(void)
{
    if (address_watch.fd >= 0 || ar_gateway)
        return 0;
    if (chosen_interface() && !if_nametoindex(chosen_interface()))
        return ar_refuse(ENODEV, "--net names the interface '%s', which does not exist",
                         chosen_interface());
    address_watch.ready = addresses_changed;
    address_watch.fd = ar_survey_watch();
    if (address_watch.fd < 0 && (errno == EMFILE || errno == ENFILE))
        return errno;
    if (address_watch.fd >= 0)
        ar_progress_watch(&address_watch, EPOLLIN);
    ar_port_refresh();
    return 0;
}

bool ar_port_gid(uint32_t index, struct ar_gid *entry)
{
    if (index >= AR_GID_SLOTS)
        return false;
    lock_table();
    *entry = table[index];
    pthread_mutex_unlock(&lock);
    return entry->ifindex != 0;
}

int ar_port_find_gid(const union ibv_gid *gid)
{
    int index = 0;

    lock_table();
    while (index < AR_GID_SLOTS && !(table[index].ifindex && ar_gid_equal(&table[index].gid, gid)))
        index++;
    pthread_mutex_unlock(&lock);
    return index < AR_GID_SLOTS ? index : -1;
}

bool ar_port_is_this_host(const union ibv_gid *gid)
{
    return (ar_gid_is_ipv4(gid) && gid->raw[12] == 127) || ar_port_find_gid(gid) >= 0;
}

void ar_port_describe(struct ibv_port_attr *attr)
{
    enum {
        WIDTH_4X = 2,
        SPEED_25_GBPS = 32,
        LINK_DISABLED = 3,
        LINK_UP = 5
    };
    const bool infiniband = ar_port_is_infiniband();

    lock_table();
    const enum ibv_mtu mtu = active_mtu;
    const bool down = is_down || ar_port_unplugged;
    pthread_mutex_unlock(&lock);

    *attr = (struct ibv_port_attr){
        .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = ar_mtu_of(ar_limits.max_mtu_bytes),
        .active_mtu = (enum ibv_mtu)ar_min(mtu, ar_mtu_of(ar_limits.active_mtu_bytes)),
        .gid_tbl_len = AR_GID_SLOTS,
        .port_cap_flags = IBV_PORT_CM_SUP | (infiniband ? 0 : IBV_PORT_IP_BASED_GIDS),
        .max_msg_sz = ar_limits.message_bytes,
        .qkey_viol_cntr = (uint32_t)ar_counter_read(AR_COUNT_QKEY_VIOLATIONS),
        .pkey_tbl_len = 1,
        .lid = infiniband ? AR_LID : 0,
        .sm_lid = infiniband ? AR_LID : 0,
        .max_vl_num = 1,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_25_GBPS,
        .phys_state = down ? LINK_DISABLED : LINK_UP,
        .link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
    };
}

static int pick_link(struct ar_address *address)
{
    const struct ar_link *network = ar_links[AR_LINK_ROCE];
    const bool multicast = ar_gid_is_multicast(&address->dgid);
    const bool local = multicast || ar_port_is_this_host(&address->dgid);

    if (!network && !local)
        return ar_refuse(ENETUNREACH, "GID %s is not on this host, and `anyrdma run` lacks --net",
                         ar_gid_text(&address->dgid).text);

    const bool one_family = ar_gid_is_ipv4(&address->sgid) == ar_gid_is_ipv4(&address->dgid);
    /* A group that IP cannot carry from this source still has its members on this host. */
    const bool by_packets = multicast ? one_family && memcmp(&address->sgid, &in6addr_loopback,
                                                             sizeof(in6addr_loopback)) != 0
                                      : !local || (network && network->takes_local_traffic);
    address->link = network && by_packets ? AR_LINK_ROCE : AR_LINK_LOCAL;
    if (address->link == AR_LINK_ROCE && !one_family)
        return ar_refuse(EINVAL, "GID %s cannot be reached from GID %s: only one of them is IPv4",
                         ar_gid_text(&address->dgid).text, ar_gid_text(&address->sgid).text);
    return 0;
}

int ar_address_resolve(const struct ibv_ah_attr *attr, struct ar_address *address)
{
    static const union ibv_gid no_gid;
    uint32_t index = attr->is_global ? attr->grh.sgid_index : 0;
    struct ar_gid source;

    if (attr->port_num != AR_PORT)
        return ar_refuse(EINVAL, "an address names port %u, but there is only port 1",
                         attr->port_num);
    while (!ar_port_gid(index, &source))
        if (attr->is_global || ++index == AR_GID_SLOTS)
            return ar_refuse(EINVAL, "an address names sgid_index %u, which holds no GID", index);

    *address = (struct ar_address){
        .sgid = source.gid,
        .dgid = source.gid,
        .ifindex = source.ifindex,
        .hop_limit = 64,
        .sl = attr->sl & 0xf,
        .is_global = attr->is_global,
    };
    if (attr->is_global) {
        if (!ar_gid_equal(&attr->grh.dgid, &no_gid))
            address->dgid = attr->grh.dgid;
        address->flow_label = attr->grh.flow_label & 0xfffff;
        address->traffic_class = attr->grh.traffic_class;
        address->hop_limit = attr->grh.hop_limit;
    }
    return pick_link(address);
}
