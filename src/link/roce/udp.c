/*
 * One unconnected socket, which with "don't fragment" gives each datagram the IPv4 identification
 * 0, and the segments of an offloaded one 0, 1, 2 and so on: that is what makes the ICRC knowable.
 * Runs of packets of one size leave as one datagram (UDP_SEGMENT) and may arrive as one (UDP_GRO).
 */
#include "link/roce/udp.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdlib.h>

#include "base/allocate.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "core/host/socket_name.h"
#include "link/roce/icrc.h"
#include "link/roce/scratch.h"

/* From the kernel's header, which clashes with libc's. */
#define AR_IPV6_FLOWINFO 11

enum {
    SOCKET_BUFFER_BYTES = 8 << 20, /* the kernel cuts this down to its limit */
    MAX_DATAGRAM_BYTES = 65535 - AR_MAX_ENVELOPE_BYTES,
    MAX_SEGMENTS = 64,
    /* Room for a whole `send` in one system call. A long write or read takes two datagrams. */
    SEND_DATAGRAMS = 16,
    SEND_BYTES = AR_CARRIER_BATCH * (AR_MAX_PACKET_BYTES + AR_ICRC_BYTES),
    RECEIVE_DATAGRAMS = 8,
    MAX_RECEIVED_SEGMENTS = AR_UDP_MAX_RECEIVED / RECEIVE_DATAGRAMS,
    CONTROL_BYTES = 192,
    USUAL_TRAFFIC_CLASS = IPTOS_ECN_ECT0,
};

/* What a datagram can do without. */
enum extra {
    /* Linux refuses a label without a lease while any socket of the namespace has an exclusive one.
     */
    FLOW_LABEL = 1,
    /* Some interfaces refuse UDP_SEGMENT, and so does gVisor. */
    SEGMENTS = 2,
};

struct control {
    _Alignas(struct cmsghdr) char bytes[CONTROL_BYTES];
};

struct udp {
    struct ar_carrier carrier;
    struct ar_udp_config config;
    int family;
    uint16_t port;
    _Atomic uint8_t extras; /* those that have not been refused */
    _Atomic int reported_error;

    _Alignas(AR_CACHE_LINE) uint32_t expected; /* how many datagrams to ask for next */
    struct mmsghdr messages[RECEIVE_DATAGRAMS];
    struct iovec vectors[RECEIVE_DATAGRAMS];
    union ar_socket_name senders[RECEIVE_DATAGRAMS];
    struct control controls[RECEIVE_DATAGRAMS];
    struct ar_address addresses[RECEIVE_DATAGRAMS];
    struct ar_inbound packets[AR_UDP_MAX_RECEIVED];
    _Alignas(AR_CACHE_LINE) uint8_t buffers[RECEIVE_DATAGRAMS][65536];
};

/* Datagrams for one system call. */
struct batch {
    union ar_socket_name destination;
    uint8_t extras;
    uint8_t suspects; /* extras that are left out, to see whether they are why it was refused */
    uint32_t count;
    size_t used;
    size_t frames[SEND_DATAGRAMS]; /* how many each datagram holds */
    struct mmsghdr messages[SEND_DATAGRAMS];
    struct iovec vectors[SEND_DATAGRAMS];
    struct control controls[SEND_DATAGRAMS];
    _Alignas(AR_CACHE_LINE) uint8_t bytes[SEND_BYTES];
};
_Static_assert(sizeof(struct batch) <= AR_SCRATCH_BYTES, "a batch fits a scratch buffer");

static struct udp *to_udp(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct udp, carrier);
}

static void count_drop(const struct udp *udp, enum ar_udp_drop reason, uint64_t count)
{
    if (udp->config.dropped)
        udp->config.dropped(udp->config.owner, reason, count);
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
    struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

    memset(header, 0, CMSG_SPACE(size));
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(header), data, size);
    message->msg_controllen += CMSG_SPACE(size);
}

static void describe_route(struct msghdr *message, const struct ar_address *address, uint8_t extras)
{
    const int traffic_class = address->traffic_class;
    const int hop_limit = address->hop_limit;
    const bool names_interface = address->is_pinned || ar_gid_is_multicast(&address->dgid);

    if (ar_gid_is_ipv4(&address->dgid)) {
        struct in_pktinfo source = {.ipi_ifindex = names_interface ? (int)address->ifindex : 0};
        memcpy(&source.ipi_spec_dst, address->sgid.raw + 12, 4);
        add_control(message, IPPROTO_IP, IP_PKTINFO, &source, sizeof(source));
        if (traffic_class != USUAL_TRAFFIC_CLASS)
            add_control(message, IPPROTO_IP, IP_TOS, &traffic_class, sizeof(int));
        if (hop_limit)
            add_control(message, IPPROTO_IP, IP_TTL, &hop_limit, sizeof(int));
        return;
    }

    const uint32_t flow = htonl(address->flow_label & AR_FLOW_LABEL_MASK);
    struct in6_pktinfo source = {0};
    memcpy(&source.ipi6_addr, address->sgid.raw, 16);
    if (names_interface || IN6_IS_ADDR_LINKLOCAL(&source.ipi6_addr) || address->dgid.raw[0] == 0xfe)
        source.ipi6_ifindex = address->ifindex;
    add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof(source));
    add_control(message, IPPROTO_IPV6, IPV6_TCLASS, &traffic_class, sizeof(int));
    if (hop_limit)
        add_control(message, IPPROTO_IPV6, IPV6_HOPLIMIT, &hop_limit, sizeof(int));
    if (flow && (extras & FLOW_LABEL))
        add_control(message, IPPROTO_IPV6, AR_IPV6_FLOWINFO, &flow, sizeof(flow));
}

static union ar_socket_name endpoint_of(const struct udp *udp, const union ibv_gid *gid)
{
    return ar_socket_name_of(gid, ar_gid_is_ipv4(gid), udp->port, 0);
}

/* How many frames can share a datagram: all of one size, but for a shorter last one. */
static size_t run_length(const struct ar_frame *frames, size_t count, size_t *bytes)
{
    const size_t size = ar_frame_length(frames) + AR_ICRC_BYTES;
    size_t run = 1;

    for (*bytes = size; run < ar_min(count, MAX_SEGMENTS) && *bytes == run * size; run++) {
        const size_t next = ar_frame_length(&frames[run]) + AR_ICRC_BYTES;
        if (next > size || *bytes + next > MAX_DATAGRAM_BYTES)
            break;
        *bytes += next;
    }
    return run;
}

static void pack_datagram(struct batch *batch, const struct ar_address *address,
                          const struct ar_frame *frames, size_t run)
{
    const uint32_t slot = batch->count++;
    struct msghdr *message = &batch->messages[slot].msg_hdr;
    uint8_t *start = batch->bytes + batch->used;
    size_t length = 0;

    for (size_t i = 0; i < run; i++) {
        const struct ar_envelope envelope = {address, ntohs(batch->destination.v6.sin6_port),
                                             (uint16_t)i};
        length += ar_icrc_seal(&envelope, &frames[i], start + length);
    }
    batch->used += length;
    batch->frames[slot] = run;
    batch->vectors[slot] = (struct iovec){start, length};
    *message = (struct msghdr){
        .msg_name = &batch->destination,
        .msg_namelen = sizeof(batch->destination),
        .msg_iov = &batch->vectors[slot],
        .msg_iovlen = 1,
        .msg_control = &batch->controls[slot],
    };
    describe_route(message, address, batch->extras);
    if (run > 1) {
        const uint16_t size = ar_frame_length(frames) + AR_ICRC_BYTES;
        add_control(message, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size));
    }
}

static bool wait_for_room(const struct udp *udp)
{
    return (!udp->config.may_wait || udp->config.may_wait()) &&
           ar_sys_poll(udp->carrier.fd, POLLOUT, AR_SOCKET_ROOM_WAIT_NS) > 0;
}

/* A full buffer or a firewall is ordinary loss. Other errors persist, so each is logged once. */
static void report_unsent(struct udp *udp, const struct ar_address *address, int error)
{
    if (error == EAGAIN || error == ENOBUFS || error == EPERM ||
        atomic_exchange(&udp->reported_error, error) == error)
        return;
    ar_log(AR_LOG_WARNING, "cannot send packets from %s to %s: %s",
           ar_gid_text(&address->sgid).text, ar_gid_text(&address->dgid).text,
           error == EMSGSIZE ? "the QP's path MTU is too large for the route" : strerror(error));
}

/* For one datagram, sendmsg and recvmsg are faster than sendmmsg and recvmmsg. */
static long send_datagrams(int fd, struct mmsghdr *messages, uint32_t count)
{
    if (count > 1)
        return syscall(SYS_sendmmsg, fd, messages, count, MSG_DONTWAIT);
    return syscall(SYS_sendmsg, fd, &messages->msg_hdr, MSG_DONTWAIT) < 0 ? -1 : 1;
}

static long receive_datagrams(int fd, struct mmsghdr *messages, uint32_t count)
{
    if (count > 1)
        return syscall(SYS_recvmmsg, fd, messages, count, MSG_DONTWAIT, NULL);

    const long length = syscall(SYS_recvmsg, fd, &messages->msg_hdr, MSG_DONTWAIT);
    messages->msg_len = (unsigned)length;
    return length < 0 ? -1 : 1;
}

/* The extra that may be why a datagram was refused, or 0. */
static uint8_t find_suspect(const struct batch *batch, const struct ar_address *address,
                            size_t frames, int error)
{
    if (error == EINVAL && (batch->extras & FLOW_LABEL) && address->flow_label &&
        !ar_gid_is_ipv4(&address->dgid))
        return FLOW_LABEL;
    return (error == EINVAL || error == EIO) && frames > 1 ? SEGMENTS : 0;
}

/* Returns how many frames it is done with: fewer than all if they must be packed anew. */
static size_t send_batch(struct udp *udp, struct batch *batch, const struct ar_address *address)
{
    size_t done = 0;

    for (uint32_t at = 0; at < batch->count;) {
        long sent = send_datagrams(udp->carrier.fd, batch->messages + at, batch->count - at);
        const int error = errno;

        if (sent < 0 && error == EAGAIN && wait_for_room(udp))
            continue;

        const uint8_t suspect =
            sent < 0 ? find_suspect(batch, address, batch->frames[at], error) : 0;
        if (suspect) {
            batch->extras &= ~suspect;
            batch->suspects |= suspect;
            break;
        }
        if (sent > 0 && batch->suspects)
            udp->extras &= ~batch->suspects;
        batch->suspects = 0;
        if (sent <= 0) {
            report_unsent(udp, address, error);
            count_drop(udp, AR_UDP_UNSENT, batch->frames[at]);
            sent = 1;
        }
        while (sent--)
            done += batch->frames[at++];
    }
    return done;
}

static void udp_send(struct ar_carrier *carrier, const struct ar_address *address,
                     const struct ar_frame *frames, size_t count)
{
    struct udp *udp = to_udp(carrier);
    const int saved_errno = errno;
    struct batch *batch = ar_scratch_take();

    if (!batch) {
        count_drop(udp, AR_UDP_UNSENT, count);
        return;
    }
    batch->destination = endpoint_of(udp, &address->dgid);
    batch->extras = ar_load_relaxed(&udp->extras);
    batch->suspects = 0;
    for (size_t done = 0; done < count; done += send_batch(udp, batch, address)) {
        batch->count = batch->used = 0;
        for (size_t at = done, bytes; at < count && batch->count < SEND_DATAGRAMS;) {
            const size_t most = batch->extras & SEGMENTS ? count - at : 1;
            const size_t run = run_length(frames + at, most, &bytes);
            if (batch->used + bytes > sizeof(batch->bytes))
                break;
            pack_datagram(batch, address, frames + at, run);
            at += run;
        }
    }
    ar_scratch_return(batch);
    errno = saved_errno;
}

static void set_ipv4_gid(union ibv_gid *gid, const struct in_addr *address)
{
    *gid = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(gid->raw + 12, address, 4);
}

/* Fills in what the IP header said. Returns the size of the datagram's segments, or 0. */
static size_t read_controls(struct msghdr *message, struct ar_address *address)
{
    size_t segment = 0;

    for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
         header = CMSG_NXTHDR(message, header)) {
        const void *data = CMSG_DATA(header);

        switch (header->cmsg_level << 8 | header->cmsg_type) {
        case IPPROTO_IP << 8 | IP_PKTINFO:
            set_ipv4_gid(&address->dgid, &((const struct in_pktinfo *)data)->ipi_addr);
            address->ifindex = ((const struct in_pktinfo *)data)->ipi_ifindex;
            break;
        case IPPROTO_IPV6 << 8 | IPV6_PKTINFO:
            memcpy(address->dgid.raw, data, 16);
            address->ifindex = ((const struct in6_pktinfo *)data)->ipi6_ifindex;
            break;
        case IPPROTO_IP << 8 | IP_TOS:
            address->traffic_class = *(const uint8_t *)data;
            break;
        case IPPROTO_IPV6 << 8 | IPV6_TCLASS:
            address->traffic_class = (uint8_t) * (const int *)data;
            break;
        case IPPROTO_IP << 8 | IP_TTL:
        case IPPROTO_IPV6 << 8 | IPV6_HOPLIMIT:
            address->hop_limit = (uint8_t) * (const int *)data;
            break;
        case IPPROTO_IPV6 << 8 | AR_IPV6_FLOWINFO:
            address->flow_label = ntohl(*(const uint32_t *)data) & AR_FLOW_LABEL_MASK;
            break;
        case IPPROTO_UDP << 8 | UDP_GRO:
            segment = *(const int *)data;
            break;
        default:
            break;
        }
    }
    return segment;
}

/* Returns how many good packets the datagram holds. */
static size_t unpack_datagram(struct udp *udp, size_t slot, struct ar_inbound *packets)
{
    const union ar_socket_name *sender = &udp->senders[slot];
    struct ar_address *address = &udp->addresses[slot];
    struct ar_envelope envelope = {address, ntohs(sender->v6.sin6_port), 0};
    const size_t total = udp->messages[slot].msg_len;
    size_t count = 0;
    size_t at = 0;

    *address = (struct ar_address){.sgid = ar_socket_name_gid(sender), .is_global = true};

    const size_t segment = read_controls(&udp->messages[slot].msg_hdr, address) ?: total;
    do {
        const uint8_t *data = udp->buffers[slot] + at;
        const size_t length = ar_min(segment, total - at);

        if (!ar_is_packet_length(length) || count == MAX_RECEIVED_SEGMENTS)
            count_drop(udp, AR_UDP_MALFORMED, 1);
        else if (!ar_icrc_check(&envelope, data, length))
            count_drop(udp, AR_UDP_BAD_ICRC, 1);
        else
            packets[count++] = (struct ar_inbound){address, data, length - AR_ICRC_BYTES};
        envelope.ip_id++;
        at += length;
    } while (at < total);
    return count;
}

static void prepare_slot(struct udp *udp, size_t slot)
{
    udp->vectors[slot] = (struct iovec){udp->buffers[slot], sizeof(udp->buffers[slot])};
    udp->messages[slot].msg_hdr = (struct msghdr){
        .msg_name = &udp->senders[slot],
        .msg_namelen = sizeof(udp->senders[slot]),
        .msg_iov = &udp->vectors[slot],
        .msg_iovlen = 1,
        .msg_control = &udp->controls[slot],
        .msg_controllen = sizeof(udp->controls[slot]),
    };
}

static size_t udp_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct udp *udp = to_udp(carrier);
    const int saved_errno = errno;
    const long datagrams = receive_datagrams(carrier->fd, udp->messages, udp->expected);
    size_t count = 0;

    /* After a pause, the first packet should not wait while the kernel looks for a second. */
    udp->expected = datagrams > 0 ? RECEIVE_DATAGRAMS : 1;
    for (long slot = 0; slot < datagrams; slot++) {
        count += unpack_datagram(udp, slot, udp->packets + count);
        prepare_slot(udp, slot);
    }
    *packets = udp->packets;
    errno = saved_errno;
    return count;
}

static int udp_subscribe(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                         bool member)
{
    const union ar_socket_name endpoint = endpoint_of(to_udp(carrier), group);
    const int level = ar_gid_is_ipv4(group) ? IPPROTO_IP : IPPROTO_IPV6;
    const int name = member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP;
    struct group_req request = {.gr_interface = ifindex};

    memcpy(&request.gr_group, &endpoint, sizeof(endpoint));
    return setsockopt(carrier->fd, level, name, &request, sizeof(request)) ? errno : 0;
}

/* Leaves zeros where the kernel does not tell. */
static void read_usage(int fd, uint32_t usage[SK_MEMINFO_VARS])
{
    const int saved_errno = errno;
    socklen_t size = SK_MEMINFO_VARS * sizeof(*usage);

    memset(usage, 0, size);
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, usage, &size);
    errno = saved_errno;
}

static uint32_t udp_room(struct ar_carrier *carrier)
{
    uint32_t usage[SK_MEMINFO_VARS];

    read_usage(carrier->fd, usage);

    const uint32_t size = usage[SK_MEMINFO_SNDBUF] ?: SOCKET_BUFFER_BYTES;
    const uint32_t room = size - ar_min(usage[SK_MEMINFO_WMEM_ALLOC], size);
    /* A packet that leaves by itself gets a buffer of up to twice its size. */
    return ar_load_relaxed(&to_udp(carrier)->extras) & SEGMENTS ? room : room / 2;
}

static uint32_t udp_count_drops(struct ar_carrier *carrier)
{
    uint32_t usage[SK_MEMINFO_VARS];

    read_usage(carrier->fd, usage);
    return usage[SK_MEMINFO_DROPS];
}

static void udp_close(struct ar_carrier *carrier)
{
    ar_sys_close(carrier->fd);
    free(to_udp(carrier));
}

static const struct socket_option {
    int level;
    int name;
    int value;
    bool needed;
} socket_options[] = {
    {SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES, false},
    {SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES, false},
    {IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO, true},
    {IPPROTO_IP, IP_TOS, USUAL_TRAFFIC_CLASS, true},
    {IPPROTO_IP, IP_PKTINFO, 1, true},
    {IPPROTO_IP, IP_RECVTOS, 1, true},
    {IPPROTO_IP, IP_RECVTTL, 1, true},
    {IPPROTO_IP, IP_MULTICAST_ALL, 0, false},
    {IPPROTO_IPV6, IPV6_V6ONLY, 0, true},
    {IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO, true},
    {IPPROTO_IPV6, IPV6_RECVPKTINFO, 1, true},
    {IPPROTO_IPV6, IPV6_RECVTCLASS, 1, true},
    {IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1, true},
    {IPPROTO_IPV6, AR_IPV6_FLOWINFO, 1, false},
    {IPPROTO_IPV6, IPV6_AUTOFLOWLABEL, 0, false},
    {IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0, false},
    {IPPROTO_UDP, UDP_NO_CHECK6_RX, 1, false}, /* RoCE senders leave the checksum out */
    {IPPROTO_UDP, UDP_GRO, 1, false},
};

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

static bool configure(struct udp *udp)
{
    const int fd = udp->carrier.fd;

    for (size_t i = 0; i < ar_countof(socket_options); i++) {
        const struct socket_option *option = &socket_options[i];
        if ((udp->family == AF_INET6 || option->level != IPPROTO_IPV6) &&
            !set_option(fd, option->level, option->name, option->value) && option->needed)
            return false;
    }

    socklen_t size = sizeof(udp->carrier.buffer_bytes);
    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &udp->carrier.buffer_bytes, &size);
    udp->extras = FLOW_LABEL | (set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0) ? SEGMENTS : 0);
    if (udp->config.multicast_port) {
        /* With SO_REUSEPORT, Linux may hand a group's datagram to a socket that is no member. */
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        udp->extras &= ~SEGMENTS; /* a segment must fit the route */
        set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT);
        set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DONT);
    }
    return !udp->config.shared || set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
}

static int open_socket(struct udp *udp)
{
    udp->family = AF_INET6;
    udp->carrier.fd = ar_own_fd(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (udp->carrier.fd < 0 && errno == EAFNOSUPPORT) {
        udp->family = AF_INET;
        udp->carrier.fd = ar_own_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    }

    const union ar_socket_name any = {
        .v6 = {.sin6_family = udp->family, .sin6_port = htons(udp->port)}};
    if (udp->carrier.fd >= 0 && configure(udp) && bind(udp->carrier.fd, &any.any, sizeof(any)) == 0)
        return 0;

    const int error = errno;
    if (error == EADDRINUSE)
        return ar_refuse(error,
                         "UDP port %d is taken, perhaps by Soft-RoCE, a proxy or another user's "
                         "anyrdma; `ss -uapn 'sport = %d'` shows the holder",
                         udp->port, udp->port);
    return ar_refuse(error, "cannot open UDP port %d: %s", udp->port, strerror(error));
}

int ar_udp_open(const struct ar_udp_config *config, struct ar_carrier **carrier)
{
    struct udp *udp = ar_allocate_aligned(sizeof(*udp));

    if (!udp)
        return ar_refuse(ENOMEM, "no memory for the buffers of the UDP port");
    memset(udp, 0, offsetof(struct udp, packets));
    udp->carrier = (struct ar_carrier){
        .send = udp_send,
        .receive = udp_receive,
        .subscribe = udp_subscribe,
        .close = udp_close,
        .room = udp_room,
        .count_drops = udp_count_drops,
    };
    udp->config = *config;
    udp->port = config->multicast_port ?: AR_ROCE_PORT;
    udp->expected = 1;
    for (size_t slot = 0; slot < RECEIVE_DATAGRAMS; slot++)
        prepare_slot(udp, slot);

    const int error = open_socket(udp);
    if (error)
        udp_close(&udp->carrier);
    else
        *carrier = &udp->carrier;
    return error;
}
