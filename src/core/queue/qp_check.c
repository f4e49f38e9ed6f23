#include "core/queue/qp_check.h"

#include "base/value.h"
#include "core/device/port.h"

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
    RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    RETRIES = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
    WHILE_SENDING =
        IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | MIGRATION,
    EVERY_TYPE =
        IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | PLACE | IBV_QP_SQ_PSN,
    CONNECTED = EVERY_TYPE | IBV_QP_ACCESS_FLAGS | PATH | MIGRATION,
};

/* Of these attributes, each QP type has only those that attributes_of() names. */
static const struct transition {
    enum ibv_qp_state from;
    enum ibv_qp_state to;
    int required;
    int optional;
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
    {IBV_QPS_INIT, IBV_QPS_RTR, PATH | RESPONDER,
     IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | RETRIES, WHILE_SENDING},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, WHILE_SENDING},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, WHILE_SENDING},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0,
     PLACE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_TIMEOUT | RETRIES | RESPONDER |
         MIGRATION},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
};

static int attributes_of(enum ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_UD:
        return EVERY_TYPE | IBV_QP_QKEY;
    case IBV_QPT_UC:
        return CONNECTED;
    case IBV_QPT_XRC_SEND:
        return CONNECTED | IBV_QP_TIMEOUT | RETRIES;
    case IBV_QPT_XRC_RECV:
        return CONNECTED | IBV_QP_TIMEOUT | RESPONDER;
    default:
        return CONNECTED | IBV_QP_TIMEOUT | RETRIES | RESPONDER;
    }
}

/* Each end of XRC ignores the other's attributes, as with modify_qp_mask() in Linux. */
int ar_qp_relevant_mask(const struct ar_qp *qp, int mask)
{
    if (qp->type == IBV_QPT_XRC_SEND)
        return mask & ~RESPONDER;
    return qp->type == IBV_QPT_XRC_RECV ? mask & ~RETRIES : mask;
}

static int refuse_attributes(const struct ar_qp *qp, enum ibv_qp_state to, const char *problem,
                             int mask)
{
    /* In the order of the bits of enum ibv_qp_attr_mask. */
    static const char names[] =
        "STATE|CUR_STATE|EN_SQD_ASYNC_NOTIFY|ACCESS_FLAGS|PKEY_INDEX|PORT|QKEY|AV|PATH_MTU|TIMEOUT|"
        "RETRY_CNT|RNR_RETRY|RQ_PSN|MAX_QP_RD_ATOMIC|ALT_PATH|MIN_RNR_TIMER|SQ_PSN|"
        "MAX_DEST_RD_ATOMIC|PATH_MIG_STATE|CAP|DEST_QPN";
    char list[512] = "";

    for (unsigned int bit = 0; 1 << bit <= IBV_QP_DEST_QPN; bit++)
        if (mask >> bit & 1)
            ar_append(list, " IBV_QP_%.20s", ar_word_at(names, bit).text);
    return ar_refuse(EINVAL, "QP %#x: going from %s to %s %s%s", qp->number,
                     ar_qp_state_name(qp->state), ar_qp_state_name(to), problem,
                     *list ? list : " an unknown attribute");
}

static int check_transition(const struct ar_qp *qp, enum ibv_qp_state to, int mask)
{
    static const struct transition unconditional = {0};
    const struct transition *found = NULL;

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET))
        found = &unconditional;
    for (size_t i = 0; i < ar_countof(transitions); i++)
        if (transitions[i].from == qp->state && transitions[i].to == to)
            found = &transitions[i];
    if (!found)
        return ar_refuse(EINVAL, "QP %#x cannot go from %s to %s", qp->number,
                         ar_qp_state_name(qp->state), ar_qp_state_name(to));

    const int required = found->required & attributes_of(qp->type);
    const int allowed = IBV_QP_STATE | required | (found->optional & attributes_of(qp->type));
    if (required & ~mask)
        return refuse_attributes(qp, to, "needs", required & ~mask);
    return mask & ~allowed ? refuse_attributes(qp, to, "does not take", mask & ~allowed) : 0;
}

static int check_values(const struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct ibv_port_attr port;

    ar_port_describe(qp->device, &port);
    const struct {
        int bit;
        const char *name;
        uint32_t value;
        uint32_t least;
        uint32_t most;
    } ranges[] = {
        {IBV_QP_PORT, "port_num", attr->port_num, AR_PORT, AR_PORT},
        {IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0},
        {IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, port.max_mtu},
        {IBV_QP_TIMEOUT, "timeout", attr->timeout, 0, 31},
        {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 0, 31},
        {IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, AR_MULTICAST_QPN},
        {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0,
         qp->device->limits.init_rd_atomic},
        {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
         qp->device->limits.rd_atomic},
        {IBV_QP_CUR_STATE, "cur_qp_state", attr->cur_qp_state, qp->state, qp->state},
    };

    for (size_t i = 0; i < ar_countof(ranges); i++)
        if ((mask & ranges[i].bit) &&
            (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
            return ar_refuse(EINVAL, "QP %#x: %s is %u, outside the range %u to %u", qp->number,
                             ranges[i].name, ranges[i].value, ranges[i].least, ranges[i].most);
    if ((mask & IBV_QP_ALT_PATH) ||
        ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
        return ar_decline(EOPNOTSUPP, "QP %#x: path migration is not supported", qp->number);
    return 0;
}

int ar_qp_check_modify(const struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    if (mask & IBV_QP_RATE_LIMIT)
        return ar_decline(EOPNOTSUPP, "QP %#x: rate limits are not supported", qp->number);
    return check_transition(qp, mask & IBV_QP_STATE ? attr->qp_state : qp->state, mask)
               ?: check_values(qp, attr, mask);
}
