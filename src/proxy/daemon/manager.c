/*
 * Connection management. The state machines run in the clients; the proxy brings each MAD to the
 * right one, stops a client from speaking for another, and speaks for those that have died.
 * A request goes to the listener on its port, and the rest by the communication id that they name,
 * which starts with its client's block. A session is what the proxy remembers of one connection.
 */
#include <stdlib.h>

#include "cm/connection.h"
#include "proxy/daemon/proxy.h"

enum {
    MAX_QUEUED_MADS = 8192, /* from one client, or from the wire */
    MADS_PER_TURN = 32,
    SESSIONS_PER_QP = 2,
    TAG_SHIFT = 32 - AR_CM_TAG_BITS,
    HOP_LIMIT = 64,
};

struct letter {
    struct ar_list node;
    struct ar_proxy_client *sender;
    struct ar_address address;
    uint8_t mad[AR_MAD_BYTES];
};

struct session {
    struct ar_list node;
    struct ar_cm_entry by_remote;
    struct ar_proxy_client *client;
    struct ar_address address; /* towards the peer */
    enum ar_cm_type opener;    /* the peer's message that began it */
    uint64_t transaction;
    uint32_t local_id; /* 0 until the client has accepted */
    uint32_t remote_id;
    uint32_t remote_qpn;
};

static void send_own(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message);

static struct ar_proxy_account *account_of(struct ar_proxy *proxy, struct ar_proxy_client *sender)
{
    return sender ? &sender->account : &proxy->wire_account;
}

static struct ar_proxy_client *owner_of_id(const struct ar_proxy *proxy, uint32_t id)
{
    return id >> TAG_SHIFT < AR_BLOCK_COUNT ? proxy->by_block[id >> TAG_SHIFT] : NULL;
}

static struct ar_address way_back(const struct ar_address *address)
{
    return (struct ar_address){.sgid = address->dgid,
                               .dgid = address->sgid,
                               .ifindex = address->ifindex,
                               .hop_limit = HOP_LIMIT,
                               .is_global = true};
}

static struct session *find_session(struct ar_proxy *proxy, const union ibv_gid *gid, uint32_t id)
{
    for (struct ar_cm_entry *entry =
             ar_cm_table_find(&proxy->sessions, ar_proxy_key(proxy, gid, id));
         entry; entry = ar_cm_table_next(entry)) {
        struct session *session = ar_container_of(entry, struct session, by_remote);

        if (session->remote_id == id && ar_gid_equal(&session->address.dgid, gid))
            return session;
    }
    return NULL;
}

static void free_session(struct session *session)
{
    session->client->session_count--;
    ar_list_remove(&session->node);
    ar_cm_table_remove(&session->by_remote);
    free(session);
}

/* Past the limit the oldest is forgotten, and its peer would not hear of the client's death. */
static void open_session(struct ar_proxy *proxy, struct ar_proxy_client *client,
                         const struct ar_address *arrival, const struct ar_cm_message *message)
{
    struct session *session = malloc(sizeof(*session));

    if (!session)
        return;
    if (client->session_count >= SESSIONS_PER_QP * proxy->config.max_qps)
        free_session(ar_list_first(&client->sessions, struct session, node));
    *session = (struct session){
        .client = client,
        .address = way_back(arrival),
        .opener = message->type,
        .transaction = message->transaction,
        .local_id = message->remote_id,
        .remote_id = message->local_id,
        .remote_qpn = message->qpn ? message->qpn : message->xrc_qpn,
    };
    client->session_count++;
    ar_list_append(&client->sessions, &session->node);
    ar_cm_table_add(&proxy->sessions, &session->by_remote,
                    ar_proxy_key(proxy, &arrival->sgid, message->local_id));
}

static bool ends_session(const struct ar_cm_message *message)
{
    return message->type == AR_CM_REJ || message->type == AR_CM_DREP ||
           message->type == AR_CM_SIDR_REP;
}

static struct ar_proxy_client *find_addressee(struct ar_proxy *proxy,
                                              const struct ar_address *address,
                                              const struct ar_cm_message *message,
                                              const struct session *session)
{
    struct ar_cm_address source = {.gid = address->sgid};
    struct ar_cm_address destination = {.gid = address->dgid};

    if (message->remote_id)
        return owner_of_id(proxy, message->remote_id);
    if (session)
        return session->client;
    return ar_cm_is_request(message) && ar_cm_request_addresses(message, &source, &destination)
               ? ar_proxy_listener(proxy, &destination)
               : NULL;
}

/* The message is for this host. Its answer, if the proxy gives one, is never answered in turn. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void arrive(struct ar_proxy *proxy, const struct ar_address *address,
                   const struct ar_cm_message *message, const struct ar_frame *frame)
{
    struct session *session = find_session(proxy, &address->sgid, message->local_id);
    struct ar_proxy_client *client = find_addressee(proxy, address, message, session);
    struct ar_cm_message answer;

    if (!client || !ar_proxy_device_find(client->device, &address->dgid)) {
        const struct ar_address back = way_back(address);

        if (ar_cm_answer_stray(message, AR_CM_REJECT_NO_LISTENER, &answer))
            send_own(proxy, &back, &answer);
        return;
    }
    ar_proxy_deliver(proxy, client, address, frame);
    /* A peer that uses an id again has forgotten its earlier connection. */
    if (session &&
        (message->type == AR_CM_REP ? session->local_id != message->remote_id
                                    : ends_session(message) && session->client == client)) {
        free_session(session);
        session = NULL;
    }
    if (!session && (ar_cm_is_request(message) || message->type == AR_CM_REP))
        open_session(proxy, client, address, message);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void dispatch(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message, const uint8_t *mad)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = ar_management_packet(mad, 0);
    const struct ar_frame frame = ar_packet_build(&packet, head);

    if (ar_proxy_is_local(proxy, &address->dgid))
        arrive(proxy, address, message, &frame);
    else if (proxy->wire)
        ar_proxy_transmit(proxy, address, &frame, 1);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void send_own(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message)
{
    uint8_t mad[AR_MAD_BYTES];

    ar_cm_message_encode(message, mad);
    dispatch(proxy, address, message, mad);
}

/* A peer takes a second request from one QP as the end of its first connection. */
static bool may_name_qp(const struct ar_proxy *proxy, const struct ar_proxy_client *sender,
                        uint32_t qpn)
{
    const struct ar_proxy_client *owner = ar_proxy_owner(proxy, qpn);

    return !owner || ar_proxy_are_kin(owner, sender);
}

/* Whether the client speaks for itself alone. If so, its session follows what it says. */
static bool depart(struct ar_proxy *proxy, const struct ar_proxy_client *sender,
                   const struct ar_address *address, const struct ar_cm_message *message)
{
    struct session *session =
        ar_cm_is_request(message) ? NULL : find_session(proxy, &address->dgid, message->remote_id);

    if ((session && session->client != sender) ||
        (message->local_id ? owner_of_id(proxy, message->local_id) != sender : !session))
        return false;
    if (message->type != AR_CM_DREQ && (!may_name_qp(proxy, sender, message->qpn) ||
                                        !may_name_qp(proxy, sender, message->xrc_qpn)))
        return false;
    if (session && ends_session(message))
        free_session(session);
    else if (session && message->type == AR_CM_REP)
        session->local_id = message->local_id;
    return true;
}

static void route_letter(struct ar_proxy *proxy, struct letter *letter)
{
    struct ar_proxy_account *account = account_of(proxy, letter->sender);
    struct ar_cm_message message;

    ar_list_remove(&letter->node);
    account->queued_mads--;
    /* A MAD from the wire goes no further if its address has gone meanwhile. */
    if (ar_cm_message_decode(letter->mad, AR_MAD_BYTES, &message) &&
        (letter->sender ? depart(proxy, letter->sender, &letter->address, &message)
                        : ar_proxy_is_local(proxy, &letter->address.dgid))) {
        account->counters[AR_PROXY_CM_MESSAGES]++;
        dispatch(proxy, &letter->address, &message, letter->mad);
    } else {
        account->counters[AR_PROXY_REFUSED_PACKETS]++;
    }
    free(letter);
}

void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_proxy_account *account = account_of(proxy, sender);
    struct letter *letter = account->queued_mads < MAX_QUEUED_MADS ? malloc(sizeof(*letter)) : NULL;

    if (!letter) {
        account->counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    letter->sender = sender;
    letter->address = *address;
    memcpy(letter->mad, mad, AR_MAD_BYTES);
    account->queued_mads++;
    ar_list_append(&proxy->mads, &letter->node);
}

size_t ar_proxy_manage(struct ar_proxy *proxy)
{
    size_t count = 0;

    ar_list_for_each(struct letter, letter, &proxy->mads, node) {
        route_letter(proxy, letter);
        if (++count == MADS_PER_TURN)
            break;
    }
    ar_proxy_publish(proxy);
    return count;
}

/* What a kernel sends for a process that has ended. */
static struct ar_cm_message farewell(const struct session *session)
{
    struct ar_cm_message message = {
        .type = AR_CM_DREQ,
        .transaction = session->transaction,
        .local_id = session->local_id,
        .remote_id = session->remote_id,
        .qpn = session->remote_qpn,
    };

    if (!session->local_id) {
        const struct ar_cm_message request = {.type = session->opener,
                                              .transaction = session->transaction,
                                              .local_id = session->remote_id};

        ar_cm_answer_stray(&request, AR_CM_REJECT_BY_PROGRAM, &message);
    }
    return message;
}

void ar_proxy_sessions_end(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_list_for_each(struct letter, letter, &proxy->mads, node)
        if (letter->sender == client)
            route_letter(proxy, letter);
    while (!ar_list_empty(&client->sessions)) {
        struct session *session = ar_list_first(&client->sessions, struct session, node);
        const struct ar_address address = session->address;
        const struct ar_cm_message message = farewell(session);

        free_session(session);
        send_own(proxy, &address, &message);
    }
    ar_proxy_publish(proxy);
}
