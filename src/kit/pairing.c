#include "kit/pairing.h"

#include <arpa/inet.h>
#include <sys/random.h>

#include "base/qp_steps.h"
#include "kit/common.h"
#include "kit/port.h"

#define HOP_LIMIT 64

int ar_check_private_data(const void *data, size_t length)
{
    if (length && !data)
        return ar_fail(EINVAL, "private data of %zu bytes is NULL", length);
    return ar_check_range("the length of the private data", length, 0, ANYRDMA_MAX_PRIVATE_DATA);
}

static int settle_timers(struct anyrdma_connection_options *options, enum ibv_qp_type type)
{
    const struct {
        const char *name;
        uint32_t flag;
        uint8_t *field;
        uint8_t fallback;
        uint8_t most;
    } timers[] = {
        {"ack_timeout", ANYRDMA_CONNECTION_USE_ACK_TIMEOUT, &options->ack_timeout, 16, 31},
        {"retry_count", ANYRDMA_CONNECTION_USE_RETRY_COUNT, &options->retry_count, 7, 7},
        {"rnr_retry", ANYRDMA_CONNECTION_USE_RNR_RETRY, &options->rnr_retry, 7, 7},
        {"rnr_timer", ANYRDMA_CONNECTION_USE_RNR_TIMER, &options->rnr_timer, 12, 31},
    };
    uint32_t known = 0;

    for (size_t i = 0; i < ar_countof(timers); i++) {
        const bool is_set = *timers[i].field || options->flags & timers[i].flag;

        known |= timers[i].flag;
        if (is_set && type != IBV_QPT_RC)
            return ar_fail(EINVAL, "a %s QP has no %s", ar_qp_type_name(type), timers[i].name);
        if (!is_set)
            *timers[i].field = timers[i].fallback;
        if (ar_check_range(timers[i].name, *timers[i].field, 0, timers[i].most))
            return -EINVAL;
    }
    return ar_check_flags(options->flags, known);
}

static int check_options(struct anyrdma_connection_options *options, enum ibv_qp_type type,
                         struct anyrdma_port *port)
{
    struct anyrdma_port_info info;

    anyrdma_port_get_info(port, &info, sizeof(info));

    /* It becomes a VLAN priority, of which mlx5 would keep the low three bits. */
    const uint8_t last_level = info.link_layer == IBV_LINK_LAYER_ETHERNET ? 7 : 15;

    options->mtu = options->mtu ?: IBV_MTU_4096;
    options->read_depth = options->read_depth ?: 16;
    if (ar_check_range("mtu (an enum ibv_mtu)", options->mtu, IBV_MTU_256, IBV_MTU_4096) ||
        ar_check_range("service_level", options->service_level, 0, last_level) ||
        ar_check_private_data(options->private_data, options->private_length))
        return -EINVAL;
    return settle_timers(options, type) ?: ar_check_flags(options->reserved, 0);
}

int ar_pairing_init(struct ar_pairing *pairing, struct anyrdma_port *port, struct ibv_qp *qp,
                    const struct anyrdma_connection_options *options)
{
    if (!qp || qp->context != anyrdma_port_context(port))
        return ar_fail(EINVAL, "a connection needs a QP from the manager's port");
    if (qp->qp_type != IBV_QPT_RC && qp->qp_type != IBV_QPT_UC && qp->qp_type != IBV_QPT_UD)
        return ar_fail(EOPNOTSUPP, "only RC, UC and UD QPs can be connected");
    if (qp->state != IBV_QPS_INIT)
        return ar_fail(EINVAL, "QP %u is not in INIT: see anyrdma_port_init_qp()", qp->qp_num);

    int status = ar_struct_import(&pairing->options, sizeof(pairing->options), options);

    if (!status)
        status = check_options(&pairing->options, qp->qp_type, port);
    if (!status)
        pairing->qp = qp;
    return status;
}

/* RoCE has no authentication, so a PSN that cannot be guessed is part of the defence. */
static uint32_t random_psn(void)
{
    uint32_t psn;

    if (getrandom(&psn, sizeof(psn), GRND_NONBLOCK) != sizeof(psn))
        psn = (uint32_t)ar_now_ns();
    return psn & 0xffffff;
}

/*
 * mlx5 keeps a depth's logarithm, rounded up or down as the kernel has it, and would then disagree
 * with another adapter. So depths are powers of two.
 */
static uint8_t bound_depth(uint8_t depth, int most)
{
    const int bounded = ar_min(depth, most);

    return bounded > 0 ? 1U << (31 - __builtin_clz(bounded)) : 0;
}

int ar_pairing_describe(struct ar_pairing *pairing, struct anyrdma_port *port,
                        const struct sockaddr_storage *address)
{
    const struct ibv_device_attr *limits = anyrdma_port_limits(port);
    const bool peer_known = pairing->peer.qp_type != 0;
    const int status =
        ar_port_select(port, address, peer_known ? &pairing->peer.gid : NULL, &pairing->port);

    if (status)
        return status;
    pairing->read_depth = bound_depth(pairing->options.read_depth, limits->max_qp_init_rd_atom);
    pairing->local = (struct ar_endpoint){
        .gid = pairing->port.gid,
        .qp_number = pairing->qp->qp_num,
        .psn = random_psn(),
        .qkey = ANYRDMA_QKEY,
        .lid = pairing->port.lid,
        .qp_type = pairing->qp->qp_type,
        .link_layer = pairing->port.link_layer,
        .mtu = ar_min(pairing->port.mtu, pairing->options.mtu),
        .responder_depth = bound_depth(pairing->options.read_depth, limits->max_qp_rd_atom),
        .wants_grh = ar_port_needs_grh(port) || pairing->options.traffic_class,
    };
    return 0;
}

/* Both ends must come to the same answer, since a QP may drop packets of the other form. */
static bool needs_grh(const struct ar_endpoint *local, const struct ar_endpoint *peer)
{
    return local->link_layer == IBV_LINK_LAYER_ETHERNET || local->wants_grh || peer->wants_grh ||
           !local->lid || !peer->lid ||
           local->gid.global.subnet_prefix != peer->gid.global.subnet_prefix;
}

static struct ibv_ah_attr find_path(const struct ar_pairing *pairing)
{
    const struct ar_endpoint *local = &pairing->local;
    const struct ar_endpoint *peer = &pairing->peer;

    return (struct ibv_ah_attr){
        .grh.dgid = peer->gid,
        .grh.sgid_index = pairing->port.gid_index,
        .grh.hop_limit = HOP_LIMIT,
        .grh.traffic_class = pairing->options.traffic_class,
        .dlid = peer->lid,
        .sl = pairing->options.service_level,
        .is_global = needs_grh(local, peer),
        .port_num = pairing->port.port_number,
    };
}

static int fail_to_reach(const struct ar_pairing *pairing, int error)
{
    const int saved_errno = errno; /* for a provider that returned -1 */
    char local[INET6_ADDRSTRLEN];
    char peer[INET6_ADDRSTRLEN];

    inet_ntop(AF_INET6, &pairing->local.gid, local, sizeof(local));
    inet_ntop(AF_INET6, &pairing->peer.gid, peer, sizeof(peer));
    errno = saved_errno;
    return ar_fail_system(error,
                          "cannot move QP %u to RTR, from GID %s (index %u) to the peer's %s",
                          pairing->qp->qp_num, local, pairing->port.gid_index, peer);
}

static int move_to_rts(const struct ar_pairing *pairing)
{
    struct ibv_qp *qp = pairing->qp;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)pairing->local.mtu,
        .rq_psn = pairing->peer.psn,
        .sq_psn = pairing->local.psn,
        .dest_qp_num = pairing->peer.qp_number,
        .ah_attr = pairing->path,
        .max_rd_atomic = pairing->read_depth,
        .max_dest_rd_atomic = pairing->local.responder_depth,
        .min_rnr_timer = pairing->options.rnr_timer,
        .timeout = pairing->options.ack_timeout,
        .retry_cnt = pairing->options.retry_count,
        .rnr_retry = pairing->options.rnr_retry,
    };
    int status = ibv_modify_qp(qp, &attributes, ar_qp_step_mask(qp->qp_type, IBV_QPS_RTR));

    if (status)
        return fail_to_reach(pairing, status);
    attributes.qp_state = IBV_QPS_RTS;
    status = ibv_modify_qp(qp, &attributes, ar_qp_step_mask(qp->qp_type, IBV_QPS_RTS));
    return status ? ar_fail_system(status, "cannot move QP %u to RTS", qp->qp_num) : 0;
}

int ar_pairing_connect(struct ar_pairing *pairing)
{
    if (pairing->peer.qp_type != pairing->local.qp_type)
        return ar_fail(EPROTOTYPE, "the peer's QP is of another type: %s, and this end's is %s",
                       ar_qp_type_name(pairing->peer.qp_type),
                       ar_qp_type_name(pairing->local.qp_type));
    if (pairing->peer.link_layer != pairing->local.link_layer)
        return ar_fail(EPROTOTYPE, "the peer's port has another link layer: this end's is %s",
                       pairing->local.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet"
                                                                            : "InfiniBand");
    pairing->local.mtu = ar_min(pairing->local.mtu, pairing->peer.mtu);
    pairing->read_depth = bound_depth(pairing->read_depth, pairing->peer.responder_depth);
    pairing->path = find_path(pairing);
    return move_to_rts(pairing);
}
