#include "link/local/local.h"

#include "base/versions.h"
#include "link/local/bell.h"
#include "link/local/control.h"
#include "link/local/groups.h"
#include "link/local/local_qp.h"
#include "link/local/pair_life.h"
#include "link/local/path.h"
#include "link/local/request.h"
#include "link/local/revoke.h"
#include "link/local/route.h"
#include "link/local/serve.h"
#include "link/local/spool.h"
#include "link/local/state.h"
#include "link/local/xrc_holder.h"
#include "link/local/xrc_owner.h"

static int attach(struct ar_qp *qp)
{
    return ar_route_prepare(qp) ?: ar_local_qp_attach(qp);
}

static void detach(struct ar_qp *qp)
{
    ar_spools_free(&ar_local_qp_of(qp)->spools);
    ar_local_qp_detach(qp);
}

static const struct ar_link operations = {
    .attach = attach,
    .detach = detach,
    .send = ar_request_send,
    .path = &ar_local_path,
    .await_completions = ar_local_qp_await_completions,
    .end_burst = ar_local_qp_open_path,
    .expected_psn = ar_local_qp_expected_psn,
    .port_disabled = ar_local_qp_port_disabled,
    .join = ar_group_join,
    .leave = ar_group_leave,
};

static const struct ar_peer_access peer_access = {
    .revoke_key = ar_revoke_key,
    .revoke_qp = ar_revoke_qp,
    .revoke_system_calls = ar_revoke_system_calls,
    .withdraw_pages = ar_peers_withdraw_pages,
    .before_swap = ar_revoke_before_swap,
    .after_swap = ar_revoke_after_swap,
    .call_xrc_owner = ar_xrc_call_owner,
    .tell_xrc_holders = ar_xrc_tell_holders,
};

int ar_local_link_add(struct ar_device *device)
{
    if (ar_local_link_of(device))
        return 0;

    struct ar_local_link *link = ar_process_allocate(sizeof(*link));
    if (!link)
        return ENOMEM;
    link->device = device;
    link->service = (struct ar_bus_service){.id = AR_BUS_LOCAL_LINK,
                                            .version = ar_versions.local,
                                            .receive = ar_local_receive,
                                            .hung_up = ar_local_hung_up,
                                            .answer = ar_local_answer};
    link->poll_set = (struct ar_poll_set){.has_work = ar_local_poll_set_has_work,
                                          .poll = ar_local_poll_set_poll,
                                          .drain = ar_local_poll_set_drain,
                                          .follow_polling = ar_local_poll_set_follow_polling,
                                          .dissolve = ar_local_poll_set_dissolve};
    ar_list_init(&link->turns.waiting);
    ar_list_init(&link->borrowers);
    for (size_t i = 0; i < AR_PAIR_BUCKETS; i++)
        ar_list_init(&link->pairs_by_serial[i]);
    ar_list_init(&link->indirect_pairs);
    ar_list_init(&link->direct_pairs);
    ar_list_init(&link->memberships);
    ar_list_init(&link->member_cache);
    ar_list_init(&link->spools);
    ar_list_init(&link->xrc_handles);
    ar_list_init(&link->xrc_holdings);
    link->add = ar_local_link_add;
    device->port.link_state[AR_LINK_LOCAL] = link;
    device->port.links[AR_LINK_LOCAL] = &operations;
    device->peer_access = &peer_access;
    ar_bus_add_service(device->bus, &link->service);
    return 0;
}
