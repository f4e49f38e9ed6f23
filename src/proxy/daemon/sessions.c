#include "proxy/daemon/sessions.h"

#include <stdlib.h>

#include "proxy/daemon/inbox.h"

enum {
    MAX_SESSIONS = 2 * AR_NUMBER_SLOTS, /* of a client: twice what it can have QPs for */
    OVERDUE_REPEATS = 6,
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
    uint32_t given_types; /* a bit for each type of message that the client has been given */
    uint32_t last_mad;    /* the number that the last of them has in its inbox */
    uint32_t repeats;     /* since then */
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

/* One that is being set up or ended comes first: there, the peer's own retries tell it the rest. */
static struct session *oldest_session(const struct ar_proxy_client *client)
{
    const struct ar_list *list = ar_list_empty(&client->unsettled_sessions)
                                     ? &client->established_sessions
                                     : &client->unsettled_sessions;

    return ar_list_empty(list) ? NULL : ar_list_first(list, struct session, node);
}

/* A session whose last message never comes would stay for ever, so the oldest makes room. */
static struct session *open_session(struct ar_proxy *proxy, const struct session *initial)
{
    struct ar_proxy_client *client = initial->client;

    if (client->session_count == MAX_SESSIONS)
        free_session(oldest_session(client));

    struct session *session = malloc(sizeof(*session));
    if (!session)
        return NULL;
    *session = *initial;
    client->session_count++;
    ar_list_append(&client->unsettled_sessions, &session->node);
    ar_cm_table_add(&proxy->sessions, &session->by_name,
                    ar_proxy_key(proxy, &session->address.dgid, session->name));
    return session;
}

/* Either end may send these two. */
static void follow(struct session *session, enum ar_cm_type type)
{
    if (type != AR_CM_RTU && type != AR_CM_DREQ)
        return;
    if (type == AR_CM_RTU)
        session->state = ESTABLISHED;
    ar_list_remove(&session->node);
    ar_list_append(type == AR_CM_RTU ? &session->client->established_sessions
                                     : &session->client->unsettled_sessions,
                   &session->node);
}

static bool ends_session(const struct ar_cm_message *message)
{
    return message->type == AR_CM_REJ || message->type == AR_CM_DREP ||
           message->type == AR_CM_SIDR_REP;
}

static uint32_t type_bit(const struct ar_cm_message *message)
{
    return 1U << (message->type - AR_CM_REQ);
}

/* The client's session whose REQ the message answers, or NULL. */
static struct session *find_request(struct ar_proxy *proxy, const struct ar_address *address,
                                    const struct ar_cm_message *message)
{
    return message->type == AR_CM_REP || message->type == AR_CM_REJ
               ? find_session(proxy, &address->dgid, request_name(message->remote_id))
               : NULL;
}

enum ar_proxy_mad_class ar_proxy_session_classify(struct ar_proxy *proxy,
                                                  struct ar_proxy_client *client,
                                                  const struct ar_address *address,
                                                  const struct ar_cm_message *message)
{
    struct session *session = find_request(proxy, address, message)
                                  ?: find_session(proxy, &address->dgid, message->local_id);

    if (!session || session->client != client)
        return AR_PROXY_OPTIONAL;
    if (!(session->given_types & type_bit(message)))
        return AR_PROXY_NEEDED;
    if (ar_proxy_inbox_has_taken(client, session->last_mad))
        return AR_PROXY_OPTIONAL;
    return ++session->repeats >= OVERDUE_REPEATS &&
                   (message->type == AR_CM_REQ || message->type == AR_CM_REP)
               ? AR_PROXY_OVERDUE
               : AR_PROXY_UNREAD;
}

void ar_proxy_session_received(struct ar_proxy *proxy, struct ar_proxy_client *client,
                               const struct ar_address *address,
                               const struct ar_cm_message *message)
{
    struct session *request = find_request(proxy, address, message);
    struct session *session = find_session(proxy, &address->dgid, message->local_id);
    const bool is_accepted = request && message->type == AR_CM_REP;
    const bool opens = is_accepted || (!session && ar_cm_is_request(message));

    /* A peer that answers with an id in use has forgotten its earlier connection. */
    if (session && (is_accepted || (session->client == client && ends_session(message)))) {
        free_session(session);
        session = NULL;
    }
    free_session(request);
    if (opens)
        session =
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
    if (!session || session->client != client)
        return;
    follow(session, message->type);
    session->given_types |= type_bit(message);
    session->last_mad = client->inbox.mads;
    session->repeats = 0;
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
    } else if (session) {
        follow(session, message->type);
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

    struct session *session = oldest_session(client);

    if (!session)
        return false;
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
