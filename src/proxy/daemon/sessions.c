#include "proxy/daemon/sessions.h"

#include <stdlib.h>

enum {
    SESSIONS_PER_QP = 2,
};

/* The client's state, named as in Linux's enum ib_cm_state. */
enum state {
    REQ_SENT,
    REQ_RCVD,
    SIDR_REQ_RCVD,
    REP_SENT,
    REP_RCVD,
    ESTABLISHED,
};

struct session {
    struct ar_list node;
    struct ar_cm_entry by_name;
    struct ar_proxy_client *client;
    struct ar_address address;
    enum state state;
    uint64_t name;
    uint64_t transaction;
    uint64_t guid;
    uint32_t local_id;
    uint32_t remote_id;
    uint32_t remote_qpn;
};

/* A session is found by the peer's communication id, and by this until that is known. */
static uint64_t request_name(uint32_t local_id)
{
    return UINT64_C(1) << 32 | local_id;
}

static struct session *find_session(struct ar_proxy *proxy, const union ibv_gid *gid, uint64_t name)
{
    const uint64_t key = ar_proxy_key(proxy, gid, name);

    ar_cm_table_for_each(struct session, session, &proxy->sessions, key, by_name)
        if (session->name == name && ar_gid_equal(&session->address.dgid, gid))
            return session;
    return NULL;
}

struct ar_proxy_client *ar_proxy_session_owner(struct ar_proxy *proxy, const union ibv_gid *gid,
                                               uint32_t remote_id)
{
    const struct session *session = remote_id ? find_session(proxy, gid, remote_id) : NULL;

    return session ? session->client : NULL;
}

static void free_session(struct session *session)
{
    if (!session)
        return;
    session->client->session_count--;
    ar_list_remove(&session->node);
    ar_cm_table_remove(&session->by_name);
    free(session);
}

/* Past the limit the oldest is forgotten, and its peer would not hear of the client's death. */
static void open_session(struct ar_proxy *proxy, const struct session *initial)
{
    struct ar_proxy_client *client = initial->client;
    struct session *session = malloc(sizeof(*session));

    if (!session)
        return;
    *session = *initial;
    ar_list_append(&client->sessions, &session->node);
    ar_cm_table_add(&proxy->sessions, &session->by_name,
                    ar_proxy_key(proxy, &session->address.dgid, session->name));
    if (++client->session_count > SESSIONS_PER_QP * proxy->config.max_qps)
        free_session(ar_list_first(&client->sessions, struct session, node));
}

static bool ends_session(const struct ar_cm_message *message)
{
    return message->type == AR_CM_REJ || message->type == AR_CM_DREP ||
           message->type == AR_CM_SIDR_REP;
}

void ar_proxy_session_received(struct ar_proxy *proxy, struct ar_proxy_client *client,
                               const struct ar_address *address,
                               const struct ar_cm_message *message)
{
    struct session *request =
        message->type == AR_CM_REP || message->type == AR_CM_REJ
            ? find_session(proxy, &address->dgid, request_name(message->remote_id))
            : NULL;
    struct session *session = find_session(proxy, &address->dgid, message->local_id);
    const bool is_accepted = request && message->type == AR_CM_REP;

    /* A peer that answers with an id in use has forgotten its earlier connection. */
    if (session && (is_accepted || (session->client == client && ends_session(message))))
        free_session(session);
    else if (session && session->client == client && message->type == AR_CM_RTU)
        session->state = ESTABLISHED;
    free_session(request);
    if (is_accepted || (!session && ar_cm_is_request(message)))
        open_session(proxy, &(struct session){
                                .client = client,
                                .address = *address,
                                .state = is_accepted                  ? REP_RCVD
                                         : message->type == AR_CM_REQ ? REQ_RCVD
                                                                      : SIDR_REQ_RCVD,
                                .name = message->local_id,
                                .transaction = message->transaction,
                                .local_id = message->remote_id,
                                .remote_id = message->local_id,
                                .remote_qpn = message->qpn ? message->qpn : message->xrc_qpn,
                            });
}

void ar_proxy_session_sent(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           const struct ar_address *address, const struct ar_cm_message *message)
{
    const uint64_t name = message->remote_id ? message->remote_id : request_name(message->local_id);
    struct session *session = find_session(proxy, &address->dgid, name);

    if (!session && message->type == AR_CM_REQ) {
        open_session(proxy, &(struct session){.client = client,
                                              .address = *address,
                                              .state = REQ_SENT,
                                              .name = name,
                                              .transaction = message->transaction,
                                              .guid = message->guid,
                                              .local_id = message->local_id});
    } else if (session && ends_session(message)) {
        free_session(session);
    } else if (session && message->type == AR_CM_REP && session->state == REQ_RCVD) {
        session->state = REP_SENT;
        session->local_id = message->local_id;
    } else if (session && message->type == AR_CM_RTU) {
        session->state = ESTABLISHED;
    }
}

bool ar_proxy_session_abandon(struct ar_proxy_client *client, struct ar_address *address,
                              struct ar_cm_message *teardown)
{
    static const struct ar_cm_message teardowns[] = {
        [REQ_SENT] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_OTHER,
                      .reason = AR_CM_REJECT_TIMEOUT,
                      .info_length = sizeof(uint64_t)},
        [REQ_RCVD] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_REQ,
                      .reason = AR_CM_REJECT_BY_PROGRAM},
        [SIDR_REQ_RCVD] = {.type = AR_CM_SIDR_REP, .reason = AR_CM_SIDR_REJECTED},
        [REP_SENT] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_OTHER,
                      .reason = AR_CM_REJECT_BY_PROGRAM},
        [REP_RCVD] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_REP,
                      .reason = AR_CM_REJECT_BY_PROGRAM},
        [ESTABLISHED] = {.type = AR_CM_DREQ},
    };

    if (ar_list_empty(&client->sessions))
        return false;

    struct session *session = ar_list_first(&client->sessions, struct session, node);
    *address = session->address;
    *teardown = teardowns[session->state];
    teardown->transaction = session->transaction;
    teardown->guid = session->guid;
    teardown->local_id = session->local_id;
    teardown->remote_id = session->remote_id;
    teardown->qpn = session->remote_qpn;
    free_session(session);
    return true;
}
