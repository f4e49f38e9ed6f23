#include "link/local/local.h"

#include "link/local/connection.h"
#include "link/local/direct.h"

void ar_local_link_register(void)
{
    static struct ar_link link = {
        .start = ar_peers_start,
        .attach = ar_connection_attach,
        .detach = ar_connection_detach,
        .send = ar_request_send,
        .at_once = ar_direct_repeat,
        .makes_contact = ar_connection_makes_contact,
        .join = ar_group_join,
        .leave = ar_group_leave,
        .serve = ar_switchboard_serve,
        .unwatch = ar_switchboard_unwatch,
        .dissolve = ar_switchboard_dissolve,
        .revoke_key = ar_revoke_key,
        .revoke_system_calls = ar_revoke_system_calls,
        .withdraw_pages = ar_direct_withdraw_pages,
        .before_swap = ar_revoke_before_swap,
        .after_swap = ar_revoke_after_swap,
        .call_owner = ar_peer_call,
    };

    ar_links[AR_LINK_LOCAL] = &link;
}
