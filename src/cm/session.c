#include "cm/session.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "cm/id.h"
#include "cm/knock.h"
#include "cm/lock.h"
#include "cm/peer.h"
#include "core/progress.h"
#include "core/verbs.h"

/* A communication id starts with its process's tag, so that any process can forward to it. */
enum {
    SERIAL_BITS = 32 - AR_CM_TAG_BITS,
    PSN_MASK = 0xffffff,
    MAX_SESSIONS = 1 << (SERIAL_BITS - 1),
};

/* The timer walks every session that has a deadline, so it does not run more often than this. */
#define TIMER_GRAIN_NS (10 * AR_MS)
#define MOURNING_DELAY_NS (100 * AR_MS)
#define SEEKING_NS (300 * AR_MS)

static void run_timer(struct ar_task *task);

static struct ar_list sessions = AR_LIST_INIT(sessions);
static struct ar_list timed = AR_LIST_INIT(timed);
static struct ar_cm_table by_local_id;
static struct ar_cm_table by_request;   /* passive ends, by the peer's address and id */
static struct ar_cm_table by_remote_qp; /* passive ends on the wire, by the peer's address and QP */
static uint32_t session_count;
static struct ar_task timer = {.run = run_timer};
static uint64_t timer_deadline_ns = AR_NEVER;

static uint64_t remote_key(const struct ar_cm_path *path, uint32_t number)
{
    const union ibv_gid *gid = &path->address.dgid;

    return ar_cm_hash(ar_cm_hash(be64toh(gid->global.subnet_prefix)) ^
                      be64toh(gid->global.interface_id)) ^
           number;
}

static bool same_sender(const struct ar_cm_path *a, const struct ar_cm_path *b)
{
    return a->address.link == b->address.link && ar_gid_equal(&a->address.dgid, &b->address.dgid) &&
           (ar_cm_on_wire(&a->address) || a->peer == b->peer);
}

/* Counts from a random start, so that an id returns as late as it can. */
static uint32_t free_local_id(void)
{
    static uint32_t serial;
    uint32_t local_id;

    if (!serial)
        serial = (uint32_t)ar_random();
    do
        local_id = ar_cm_own_tag() << SERIAL_BITS | ++serial % (1U << SERIAL_BITS);
    while (ar_cm_table_find(&by_local_id, local_id));
    return local_id;
}

struct ar_cm_session *ar_cm_session_create(struct ar_cm_id *id, const struct ar_cm_path *path)
{
    struct ar_cm_session *session =
        session_count < MAX_SESSIONS ? calloc(1, sizeof(*session)) : NULL;

    if (!session)
        return NULL;
    session->connection.local_id = free_local_id();
    session->connection.local_guid = be64toh(ar_device_guid());
    session->connection.receive_psn = (uint32_t)ar_random() & PSN_MASK;
    session->connection.lossless = !ar_cm_on_wire(&path->address);
    session->path = *path;
    session->id = id;
    session_count++;
    ar_list_append(&sessions, &session->node);
    ar_list_init(&session->timer_node);
    ar_cm_table_add(&by_local_id, &session->by_local_id, session->connection.local_id);
    return session;
}

static void free_session(struct ar_cm_session *session)
{
    ar_cm_table_remove(&session->by_local_id);
    ar_cm_table_remove(&session->by_request);
    ar_list_remove(&session->node);
    session_count--;
    free(session);
}

void ar_cm_session_admit(struct ar_cm_session *session, const struct ar_cm_message *request)
{
    const uint64_t key = remote_key(&session->path, request->local_id);

    ar_cm_connection_admit(&session->connection, request);
    ar_cm_path_to_requester(&session->path, request->local_id >> SERIAL_BITS);
    ar_cm_table_add(&by_request, &session->by_request, key);
    if (!ar_cm_on_wire(&session->path.address))
        return;
    ar_cm_request_claim(&session->request_claim, key);
    if (request->type == AR_CM_REQ)
        ar_cm_table_add(&by_remote_qp, &session->by_remote_qp,
                        remote_key(&session->path, request->qpn));
}

static uint64_t next_deadline(const struct ar_cm_session *session)
{
    const uint64_t deadline_ns = session->connection.deadline_ns;

    if (session->seek_at_ns)
        return session->seek_at_ns;
    return ar_min(deadline_ns ? deadline_ns : AR_NEVER,
                  session->mourn_at_ns ? session->mourn_at_ns : AR_NEVER);
}

static void wake_by(uint64_t deadline_ns)
{
    if (deadline_ns < timer_deadline_ns) {
        timer_deadline_ns = deadline_ns;
        ar_task_schedule(&timer, deadline_ns);
    }
}

static void follow_deadline(struct ar_cm_session *session)
{
    const uint64_t deadline_ns = next_deadline(session);

    if (deadline_ns == AR_NEVER)
        ar_list_remove(&session->timer_node);
    else if (ar_list_empty(&session->timer_node))
        ar_list_append(&timed, &session->timer_node);
    wake_by(deadline_ns);
}

/* `cause` is the message that led to the step, or NULL. An abandoned session may be freed. */
static void carry_out(struct ar_cm_session *session, struct ar_cm_step step,
                      const struct ar_cm_message *cause)
{
    const enum ar_cm_state state = session->connection.state;

    if (step.send)
        ar_cm_transport_send(&session->path, step.send);
    if (step.send && ar_cm_connection_is_ignored(&session->connection))
        ar_cm_knock(&session->path.address);
    if (state != AR_CM_REQ_RECEIVED && state != AR_CM_REP_SENT)
        ar_cm_claim_release(&session->request_claim);
    if (state == AR_CM_CLOSED || state > AR_CM_ESTABLISHED)
        ar_cm_table_remove(&session->by_remote_qp);
    if (state == AR_CM_CLOSED)
        session->mourn_at_ns = 0;
    if (state != AR_CM_REQ_SENT)
        session->seek_at_ns = 0;
    follow_deadline(session);
    if (session->id && step.connected_first)
        ar_cm_id_report(session->id, &(struct ar_cm_step){.outcome = AR_CM_CONNECTED}, NULL);
    if (session->id && step.outcome != AR_CM_NOTHING)
        ar_cm_id_report(session->id, &step, cause);
    else if (!session->id && state == AR_CM_CLOSED)
        free_session(session);
}

int ar_cm_session_apply(struct ar_cm_session *session, struct ar_cm_step step)
{
    if (step.refused)
        return EINVAL;
    carry_out(session, step, NULL);
    return 0;
}

void ar_cm_session_abandon(struct ar_cm_session *session)
{
    session->id = NULL;
    carry_out(session, ar_cm_connection_abandon(&session->connection, ar_now_ns()), NULL);
}

/*
 * With an adapter, resolving a route and sending a request take long enough that a server which
 * listens at the same moment wins the race. Programs rely on that, so a rejection for want of a
 * listener counts only once it has held for a while.
 */
static bool keeps_seeking(struct ar_cm_session *session, const struct ar_cm_message *message)
{
    const bool no_listener =
        message->type == AR_CM_SIDR_REP
            ? message->reason == AR_CM_SIDR_NO_LISTENER
            : message->type == AR_CM_REJ && message->reason == AR_CM_REJECT_NO_LISTENER;

    if (!no_listener || session->connection.state != AR_CM_REQ_SENT || !session->id)
        return false;
    const uint64_t now_ns = ar_now_ns();
    if (!session->seek_until_ns)
        session->seek_until_ns = now_ns + SEEKING_NS;
    if (now_ns >= session->seek_until_ns)
        return false;
    session->seek_at_ns = now_ns + TIMER_GRAIN_NS;
    follow_deadline(session);
    return true;
}

static void seek_listener(struct ar_cm_session *session)
{
    const struct ar_cm_message *request = &session->connection.sent;
    struct ar_cm_message answer;

    session->seek_at_ns = 0;
    session->path.peer = NULL;
    if (session->id && !ar_cm_path_to_listener(&session->path, &session->id->destination)) {
        carry_out(session, (struct ar_cm_step){.send = request}, NULL);
    } else {
        ar_cm_answer_stray(request, AR_CM_REJECT_NO_LISTENER, &answer);
        ar_cm_message_arrived(&session->path, &answer);
    }
}

static void run_timer(struct ar_task *task)
{
    struct ar_list due = AR_LIST_INIT(due);
    uint64_t earliest_ns = AR_NEVER;

    (void)task;
    ar_cm_lock();
    const uint64_t now_ns = ar_now_ns();
    timer_deadline_ns = 0; /* keeps the steps below from scheduling us */
    ar_list_splice(&due, &timed);
    ar_list_for_each(struct ar_cm_session, session, &due, timer_node) {
        ar_list_remove(&session->timer_node);
        if (session->seek_at_ns) {
            seek_listener(session);
        } else if (session->mourn_at_ns && now_ns >= session->mourn_at_ns) {
            session->mourn_at_ns = 0;
            carry_out(session, ar_cm_connection_lose_peer(&session->connection, now_ns), NULL);
        } else {
            carry_out(session, ar_cm_connection_expire(&session->connection, now_ns), NULL);
        }
    }
    ar_list_for_each(struct ar_cm_session, session, &timed, timer_node)
        earliest_ns = ar_min(earliest_ns, next_deadline(session));
    timer_deadline_ns = AR_NEVER;
    wake_by(ar_max(earliest_ns, now_ns + TIMER_GRAIN_NS));
    ar_cm_unlock();
}

void ar_cm_peer_lost(struct ar_cm_peer *peer)
{
    const uint64_t now_ns = ar_now_ns();

    ar_list_for_each(struct ar_cm_session, session, &sessions, node) {
        if (session->path.peer != peer)
            continue;
        session->path.peer = NULL;
        if (ar_cm_on_wire(&session->path.address)) {
            session->mourn_at_ns = now_ns + MOURNING_DELAY_NS;
            follow_deadline(session);
        } else {
            carry_out(session, ar_cm_connection_lose_peer(&session->connection, now_ns), NULL);
        }
    }
}

void ar_cm_host_failed(const struct ar_address *address, int error)
{
    ar_list_for_each(struct ar_cm_session, session, &sessions, node) {
        struct ar_cm_connection *connection = &session->connection;
        struct ar_cm_message answer;

        if (!ar_cm_connection_is_ignored(connection) ||
            !ar_gid_equal(&session->path.address.dgid, &address->dgid))
            continue;
        session->network_error = error;
        ar_cm_answer_stray(&connection->sent, AR_CM_REJECT_NO_LISTENER, &answer);
        if (error == ECONNREFUSED)
            carry_out(session, ar_cm_connection_receive(connection, &answer, ar_now_ns()), &answer);
        else
            carry_out(session, ar_cm_connection_give_up(connection), NULL);
    }
}

/* A request, and a REJ from a requester that has had no answer yet, lack our id. */
static bool lacks_our_id(const struct ar_cm_message *message)
{
    return ar_cm_is_request(message) || (message->type == AR_CM_REJ && !message->remote_id);
}

static struct ar_cm_session *find_session(const struct ar_cm_path *path,
                                          const struct ar_cm_message *message)
{
    const bool by_theirs = lacks_our_id(message);

    for (struct ar_cm_entry *entry =
             by_theirs ? ar_cm_table_find(&by_request, remote_key(path, message->local_id))
                       : ar_cm_table_find(&by_local_id, message->remote_id);
         entry; entry = ar_cm_table_next(entry)) {
        struct ar_cm_session *session =
            by_theirs ? ar_container_of(entry, struct ar_cm_session, by_request)
                      : ar_container_of(entry, struct ar_cm_session, by_local_id);

        if (same_sender(&session->path, path))
            return session;
    }
    return NULL;
}

void ar_cm_request_refuse(const struct ar_cm_path *path, const struct ar_cm_message *request,
                          enum ar_cm_reject_reason reason)
{
    struct ar_cm_message answer;

    if (ar_cm_answer_stray(request, reason, &answer))
        ar_cm_transport_send(path, &answer);
}

/* A new request from a QP that we take for connected means that its host has lost its memory. */
static bool end_stale_connection(const struct ar_cm_path *path, const struct ar_cm_message *request)
{
    struct ar_cm_entry *entry = ar_cm_table_find(&by_remote_qp, remote_key(path, request->qpn));

    if (!entry || request->type != AR_CM_REQ || !ar_cm_on_wire(&path->address))
        return false;
    struct ar_cm_session *old = ar_container_of(entry, struct ar_cm_session, by_remote_qp);
    if (old->connection.state != AR_CM_ESTABLISHED || old->mourn_at_ns)
        return false;
    ar_explain("rdma_cm: refused a request from QP %u of %s, and ended its earlier connection",
               request->qpn, ar_gid_text(&path->address.dgid).text);
    ar_cm_request_refuse(path, request, AR_CM_REJECT_STALE);
    ar_cm_session_apply(old, ar_cm_connection_disconnect(&old->connection, ar_now_ns()));
    return true;
}

/* The process that a message from the wire is for, unless it is a new request. */
static uint32_t find_owner(const struct ar_cm_path *path, const struct ar_cm_message *message)
{
    if (!ar_cm_on_wire(&path->address) || path->forwarded)
        return AR_CM_NOBODY;
    return lacks_our_id(message) ? ar_cm_request_owner(remote_key(path, message->local_id))
                                 : message->remote_id >> SERIAL_BITS;
}

void ar_cm_message_arrived(const struct ar_cm_path *path, const struct ar_cm_message *message)
{
    struct ar_cm_session *session = find_session(path, message);
    struct ar_cm_message answer;

    if (session) {
        if (!keeps_seeking(session, message))
            carry_out(session, ar_cm_connection_receive(&session->connection, message, ar_now_ns()),
                      message);
        return;
    }
    if (ar_cm_transport_forward(path, message, find_owner(path, message)))
        return;
    if (ar_cm_is_request(message) && !end_stale_connection(path, message))
        ar_cm_request_arrived(path, message);
    else if (!ar_cm_is_request(message) &&
             ar_cm_answer_stray(message, AR_CM_REJECT_UNKNOWN_ID, &answer))
        ar_cm_transport_send(path, &answer);
}

void ar_cm_sessions_abandon_wire(void)
{
    ar_list_for_each(struct ar_cm_session, session, &sessions, node)
        if (session->id && ar_cm_on_wire(&session->path.address))
            carry_out(session, ar_cm_connection_abandon(&session->connection, ar_now_ns()), NULL);
}

bool ar_cm_sessions_are_disconnecting(bool ask_again)
{
    bool any = false;

    ar_list_for_each(struct ar_cm_session, session, &timed, timer_node) {
        const struct ar_cm_connection *connection = &session->connection;

        if (connection->state != AR_CM_DREQ_SENT || connection->lossless || connection->peer_gone)
            continue;
        any = true;
        if (ask_again)
            ar_cm_transport_send(&session->path, &connection->sent);
    }
    return any;
}

void ar_cm_sessions_lose_device(void)
{
    ar_list_for_each(struct ar_cm_session, session, &sessions, node)
        carry_out(session, ar_cm_connection_lose_peer(&session->connection, ar_now_ns()), NULL);
}

void ar_cm_sessions_forget(void)
{
    ar_list_for_each(struct ar_cm_session, session, &sessions, node)
        free(session);
    ar_list_init(&sessions);
    ar_list_init(&timed);
    memset(&by_local_id, 0, sizeof(by_local_id));
    memset(&by_request, 0, sizeof(by_request));
    memset(&by_remote_qp, 0, sizeof(by_remote_qp));
    session_count = 0;
    timer_deadline_ns = AR_NEVER;
}
