#include "cm/id/option.h"

#include <infiniband/sa.h>

#include "base/log.h"
#include "cm/id/id.h"

enum {
    LONGEST_ACK_TIMEOUT = 31
};

static int set_type_of_service(struct ar_cm_id *id, const void *value)
{
    id->options.type_of_service = *(const uint8_t *)value;
    return 0;
}

static int set_reuse_address(struct ar_cm_id *id, const void *value)
{
    const bool reuse = *(const int *)value;

    if (id->state != AR_CM_ID_IDLE && (!reuse || id->state == AR_CM_ID_LISTENING))
        return ar_cm_id_refuse(id, "RDMA_OPTION_ID_REUSEADDR");
    id->options.reuse_address = reuse;
    return id->state == AR_CM_ID_BOUND ? ar_cm_id_claim_port(id, AR_CM_USE_SHARED) : 0;
}

static int set_one_family(struct ar_cm_id *id, const void *value)
{
    if (id->state != AR_CM_ID_IDLE && id->state != AR_CM_ID_BOUND)
        return ar_cm_id_refuse(id, "RDMA_OPTION_ID_AFONLY");
    id->options.one_family_set = true;
    id->options.one_family = *(const int *)value;
    return 0;
}

static int set_ack_timeout(struct ar_cm_id *id, const void *value)
{
    const uint8_t timeout = *(const uint8_t *)value;

    if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
        return ar_refuse(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT: the id's QP waits for no ACK");
    if (timeout > LONGEST_ACK_TIMEOUT)
        return ar_refuse(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT: %u is above %d", timeout,
                         LONGEST_ACK_TIMEOUT);
    id->options.ack_timeout_set = true;
    id->options.ack_timeout = timeout;
    return 0;
}

/* The program supplies the route in place of rdma_resolve_route. */
static int set_path(struct ar_cm_id *id, const struct ibv_path_data *paths, size_t size)
{
    const uint32_t usable = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;

    for (size_t i = 0; i < size / sizeof(*paths); i++) {
        const struct ibv_path_record *path = &paths[i].path;
        const enum ibv_mtu mtu = path->mtu & 0x3f;

        if (paths[i].flags != usable)
            continue;
        const int error = ar_cm_id_resolve_route(id);
        if (error)
            return error;
        id->route.address.traffic_class = path->tclass;
        id->route.address.sl = be16toh(path->qosclass_sl) & 0xf;
        if (mtu >= IBV_MTU_256 && mtu < id->route.mtu)
            id->route.mtu = mtu;
        return 0;
    }
    return ar_refuse(EINVAL, "RDMA_OPTION_IB_PATH: no path is primary and goes both ways");
}

int ar_cm_id_set_option(struct ar_cm_id *id, uint32_t level, uint32_t name, const void *value,
                        size_t size)
{
    static const struct {
        size_t size;
        int (*set)(struct ar_cm_id *id, const void *value);
    } options[] = {
        [RDMA_OPTION_ID_TOS] = {sizeof(uint8_t), set_type_of_service},
        [RDMA_OPTION_ID_REUSEADDR] = {sizeof(int), set_reuse_address},
        [RDMA_OPTION_ID_AFONLY] = {sizeof(int), set_one_family},
        [RDMA_OPTION_ID_ACK_TIMEOUT] = {sizeof(uint8_t), set_ack_timeout},
    };

    if (size && !value)
        return ar_refuse(EFAULT, "rdma_set_option: the value is NULL");
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
        return set_path(id, value, size);
    if (level != RDMA_OPTION_ID || name >= ar_countof(options))
        return ar_decline(ENOSYS, "rdma_set_option: level %u has no option %u", level, name);
    if (size != options[name].size)
        return ar_refuse(EINVAL, "rdma_set_option: option %u takes %zu bytes, not %zu", name,
                         options[name].size, size);
    return options[name].set(id, value);
}
