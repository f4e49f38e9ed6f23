#include "proxy/daemon/sessions.h"

#include <stdlib.h>

enum {
    SESSIONS_PER_QP = 2,
};

enum stage {
    REQUESTED, /* by the client, which has no answer yet */
    ASKED,     /* by the peer */
    LOOKED_UP, /* by the peer, for a datagram service */
    ACCEPTED,  /* by the client */
    ANSWERED,  /* by the peer */
    ESTABLISHED,
};

struct session {
    struct ar_list node;
    struct ar_cm_entry by_name;
    struct ar_proxy_client *client;
    struct ar_address address;
    enum stage stage;
    uint64_t name;
    uint64_t transaction;
    uint64_t guid;
    uint32_t local_id;
    uint32_t remote_id;
    uint32_t remote_qpn;
};

/* A session's name is the peer's id, and until that is known, this. */
static uint64_t request_name(uint32_t local_id)
{
    return UINT64_C(1) << 32 | local_id;
}

static struct session *find_session(struct ar_proxy *proxy, const union ibv_gid *gid, uint64_t name)
{
    for (struct ar_cm_entry *entry =
             ar_cm_table_find(&proxy->sessions, ar_proxy_key(proxy, gid, name));
         entry; entry = ar_cm_table_next(entry)) {
        struct session *session = ar_container_of(entry, struct session, by_name);

        if (session->name == name && ar_gid_equal(&session->address.dgid, gid))
            return session;
    }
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
static void open_session(struct ar_proxy *proxy, const struct session *model)
{
    struct ar_proxy_client *client = model->client;
    struct session *session = malloc(sizeof(*session));

    if (!session)
        return;
    *session = *model;
    ar_list_append(&client->sessions, &session->node);
    ar_cm_table_add(&proxy->sessions, &session->by_name,
                    ar_proxy_key(proxy, &session->address.dgid, session->name));
    if (++client->session_count > SESSIONS_PER_QP * proxy->config.max_qps)
        free_session(ar_list_first(&client->sessions, struct session, node));
}

static bool is_last_word(const struct ar_cm_message *message)
{
    return message->type == AR_CM_REJ || message->type == AR_CM_DREP ||
           message->type == AR_CM_SIDR_REP;
}

void ar_proxy_session_hear(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           const struct ar_address *address, const struct ar_cm_message *message)
{
    struct session *request =
        message->type == AR_CM_REP || message->type == AR_CM_REJ
            ? find_session(proxy, &address->dgid, request_name(message->remote_id))
            : NULL;
    struct session *session = find_session(proxy, &address->dgid, message->local_id);
    const bool is_accepted = request && message->type == AR_CM_REP;

    /* A peer that answers with an id in use has forgotten its earlier connection. */
    if (session && (is_accepted || (session->client == client && is_last_word(message))))
        free_session(session);
    else if (session && session->client == client && message->type == AR_CM_RTU)
        session->stage = ESTABLISHED;
    free_session(request);
    if (is_accepted || (!session && ar_cm_is_request(message)))
        open_session(proxy, &(struct session){
                                .client = client,
                                .address = *address,
                                .stage = is_accepted                  ? ANSWERED
                                         : message->type == AR_CM_REQ ? ASKED
                                                                      : LOOKED_UP,
                                .name = message->local_id,
                                .transaction = message->transaction,
                                .local_id = message->remote_id,
                                .remote_id = message->local_id,
                                .remote_qpn = message->qpn ? message->qpn : message->xrc_qpn,
                            });
}

void ar_proxy_session_say(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const struct ar_address *address, const struct ar_cm_message *message)
{
    const uint64_t name = message->remote_id ? message->remote_id : request_name(message->local_id);
    struct session *session = find_session(proxy, &address->dgid, name);

    if (!session && message->type == AR_CM_REQ) {
        open_session(proxy, &(struct session){.client = client,
                                              .address = *address,
                                              .stage = REQUESTED,
                                              .name = name,
                                              .transaction = message->transaction,
                                              .guid = message->guid,
                                              .local_id = message->local_id});
    } else if (session && is_last_word(message)) {
        free_session(session);
    } else if (session && message->type == AR_CM_REP && session->stage == ASKED) {
        session->stage = ACCEPTED;
        session->local_id = message->local_id;
    } else if (session && message->type == AR_CM_RTU) {
        session->stage = ESTABLISHED;
    }
}

bool ar_proxy_session_abandon(struct ar_proxy_client *client, struct ar_address *address,
                              struct ar_cm_message *farewell)
{
    static const struct ar_cm_message farewells[] = {
        [REQUESTED] = {.type = AR_CM_REJ,
                       .subject = AR_CM_ABOUT_OTHER,
                       .reason = AR_CM_REJECT_TIMEOUT,
                       .info_length = sizeof(uint64_t)},
        [ASKED] = {.type = AR_CM_REJ,
                   .subject = AR_CM_ABOUT_REQ,
                   .reason = AR_CM_REJECT_BY_PROGRAM},
        [LOOKED_UP] = {.type = AR_CM_SIDR_REP, .reason = AR_CM_SIDR_REJECTED},
        [ACCEPTED] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_OTHER,
                      .reason = AR_CM_REJECT_BY_PROGRAM},
        [ANSWERED] = {.type = AR_CM_REJ,
                      .subject = AR_CM_ABOUT_REP,
                      .reason = AR_CM_REJECT_BY_PROGRAM},
        [ESTABLISHED] = {.type = AR_CM_DREQ},
    };

    if (ar_list_empty(&client->sessions))
        return false;

    struct session *session = ar_list_first(&client->sessions, struct session, node);
    *address = session->address;
    *farewell = farewells[session->stage];
    farewell->transaction = session->transaction;
    farewell->guid = session->guid;
    farewell->local_id = session->local_id;
    farewell->remote_id = session->remote_id;
    farewell->qpn = session->remote_qpn;
    free_session(session);
    return true;
}
