#include "probe/strict/addresses.h"

#include "probe/strict/findings.h"

enum {
    HIGHEST_RATE = 24, /* IBV_RATE_1200_GBPS, which older headers lack */
    HIGHEST_SL = 15,
    HIGHEST_PATH_BITS = 127,
};

static void check_range(const char *call, const char *field, uint32_t value, bool is_valid,
                        const char *range)
{
    if (!is_valid)
        ar_strict_report(AR_CHECK_ADDRESS, AR_HERE,
                         "%s: %s is %#x, but must be %s; an adapter may refuse it, or cut it "
                         "short. Was the struct cleared?",
                         call, field, value, range);
}

void ar_strict_check_address(const struct ar_device *device, const struct ibv_ah_attr *attr,
                             const char *call)
{
    static const union ibv_gid no_gid;
    const uint8_t rate = attr->static_rate;
    const uint32_t label = attr->grh.flow_label;

    if (!ar_device_is_infiniband(device) &&
        (!attr->is_global || ar_gid_equal(&attr->grh.dgid, &no_gid)))
        ar_strict_report(AR_CHECK_GID, AR_HERE,
                         "%s: the address has no GID; on Ethernet an adapter needs is_global, "
                         "grh.dgid and grh.sgid_index",
                         call);
    check_range(call, "static_rate", rate,
                rate == IBV_RATE_MAX || (rate >= IBV_RATE_2_5_GBPS && rate <= HIGHEST_RATE),
                "one of enum ibv_rate");
    check_range(call, "sl", attr->sl, attr->sl <= HIGHEST_SL, "at most 15");
    check_range(call, "src_path_bits", attr->src_path_bits,
                attr->src_path_bits <= HIGHEST_PATH_BITS, "of 7 bits");
    /* UCX passes the complement of a small number, and means its low bits. */
    check_range(call, "grh.flow_label", label,
                !attr->is_global || label <= AR_FLOW_LABEL_MASK || ~label <= AR_FLOW_LABEL_MASK,
                "of 20 bits");
}
