#include "core/verbs/ah.h"

#include "core/device/grh.h"
#include "core/device/port.h"
#include "core/device/route.h"
#include "core/queue/ah.h"
#include "core/verbs/object.h"

int ar_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
    struct ar_device *device = ar_device_of(context);

    *attr = (struct ibv_ah_attr){
        .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
    if (!(wc->wc_flags & IBV_WC_GRH))
        return 0;

    const union ibv_gid own = ar_grh_reverse(grh, &attr->grh);
    if (!ar_gid_is_multicast(&own) && !ar_port_is_this_host(device, &own)) {
        errno = ar_refuse(EINVAL, "ibv_init_ah_from_wc: the GRH is addressed to %s, not to us",
                          ar_gid_text(&own).text);
        return -1;
    }
    /* A group has no index, so the answer to a multicast leaves from the first GID. */
    const int index = ar_port_find_gid(device, &own);
    attr->is_global = 1;
    attr->grh.sgid_index = index < 0 ? 0 : (uint8_t)index;
    return 0;
}

struct ibv_ah *ar_create_ah(struct ibv_pd *ibv_pd, struct ibv_ah_attr *attr)
{
    struct ar_device *device = ar_device_of(ibv_pd->context);
    struct ar_pd *pd = ar_to_pd(ibv_pd);
    struct ar_address address;
    uint8_t hop_limit; /* unused: a provider takes a datagram's from `attr` */

    /*
     * RoCE adapters refuse an address without a GID. We let it mean this host, so that a program
     * written for LIDs can send, but only in a PD that has a UD QP to send with.
     */
    if (!attr->is_global && !ar_device_is_infiniband(device) && !ar_pd_base(pd)->datagram_qps)
        return ar_fail(ar_refuse(EINVAL, "ibv_create_ah: an address on Ethernet needs is_global "
                                         "and a GID (or try --link-layer ib)"));

    const int error = ar_address_resolve(device, attr, &address, &hop_limit);
    if (error)
        return ar_fail(error);
    struct ar_ah *ah = ar_object_create(struct ar_ah, ibv_pd->context, ibv_pd, AR_KIND_AH);
    if (!ah)
        return NULL;
    ah->address = address;
    ah->ibv = (struct ibv_ah){.context = ibv_pd->context, .pd = ibv_pd};
    return &ah->ibv;
}

int ar_destroy_ah(struct ibv_ah *ibv)
{
    return ar_object_destroy(&ar_to_ah(ibv)->object, NULL);
}
