#include "cm/session/ib_cm.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shortage.h"
#include "cm/mad/route.h"
#include "core/device/port.h"

/* A communication id starts with its process's tag, so that any process can forward to it. */
enum {
    SERIAL_BITS = 32 - AR_CM_TAG_BITS,
    MAX_IDS = 1 << (SERIAL_BITS - 1),
    /* Thousands of messages that are repeated at the same instant would be lost again. */
    REPEATS_PER_TURN = 32,
    /* Each claim slows all others. Without one, a repeated request finds us by the listener. */
    MAX_CLAIMED_REQUESTS = 256,
    LISTENER_RETRIES = 30,
    MAX_REPRIEVES = 8,
};

#define TURN_NS (2 * AR_MS)
#define LISTENER_RETRY_NS (10 * AR_MS)
#define LOSE_PEER_DELAY_NS (100 * AR_MS)
/* A kernel repeats the DREQ of a process that has died for this long. */
#define GOODBYE_NS (69 * AR_SECOND)
#define LATE_NS (20 * AR_MS)
#define REPRIEVE_NS (100 * AR_MS)

static uint64_t remote_key(const struct ar_cm_path *path, uint32_t number)
{
    return ar_cm_gid_hash(&path->address.dgid) ^ number;
}

/* On this host, a QP number names the same QP whichever address it comes from. */
static uint64_t qp_key(const struct ar_cm_path *path, uint32_t qpn)
{
    return ar_cm_on_wire(&path->address) ? remote_key(path, qpn) : qpn;
}

/*
 * A repeat of a REQ can lie with a stopped neighbour until its connection has come and gone, and
 * must not pass for a new one then. The random PSN tells it from a later REQ with the same id.
 */
static uint64_t request_print(const struct ar_cm_path *path, const struct ar_cm_message *message)
{
    if (message->type != AR_CM_REQ || !ar_cm_on_wire(&path->address))
        return 0;
    return ar_cm_hash(ar_cm_hash(remote_key(path, message->local_id)) ^
                      ((uint64_t)message->qpn << 32 | message->psn));
}

static void note_remote_qp(struct ar_ib_cm_id *ib_id)
{
    ar_cm_table_add(&ib_id->ib_cm->by_remote_qp, &ib_id->by_remote_qp,
                    qp_key(&ib_id->path, ib_id->machine.qp_params.remote_qpn));
}

/* After any change of `path.process`. */
static void note_process(struct ar_ib_cm_id *ib_id)
{
    ar_cm_table_remove(&ib_id->by_process);
    if (ib_id->path.process)
        ar_cm_table_add(&ib_id->ib_cm->by_process, &ib_id->by_process,
                        (uintptr_t)ib_id->path.process);
}

static bool same_sender(const struct ar_cm_path *a, const struct ar_cm_path *b)
{
    return a->address.link == b->address.link && ar_gid_equal(&a->address.dgid, &b->address.dgid) &&
           (ar_cm_on_wire(&a->address) || a->process == b->process);
}

/* Counts from a random start, so that an id returns as late as it can. */
static uint32_t free_local_id(struct ar_ib_cm *ib_cm)
{
    uint32_t local_id;

    if (!ib_cm->last_serial)
        ib_cm->last_serial = (uint32_t)ar_random();
    do
        local_id =
            ib_cm->agent->bus.tag << SERIAL_BITS | ++ib_cm->last_serial % (1U << SERIAL_BITS);
    while (ar_cm_table_find(&ib_cm->by_local_id, local_id));
    return local_id;
}

struct ar_ib_cm_id *ar_ib_cm_create_id(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                                       void *owner)
{
    struct ar_ib_cm_id *ib_id = ib_cm->id_count < MAX_IDS ? calloc(1, sizeof(*ib_id)) : NULL;

    if (!ib_id) {
        if (ib_cm->id_count < MAX_IDS)
            ar_explain("rdma_cm: cannot add a connection: %s", ar_shortage(ENOMEM).text);
        else
            ar_explain("rdma_cm: a process can have %d connections, with those that are closing",
                       MAX_IDS);
        return NULL;
    }
    ib_id->machine.local_id = free_local_id(ib_cm);
    ib_id->machine.local_guid = be64toh(ar_device_guid(path->device));
    ib_id->machine.receive_psn = (uint32_t)ar_random() & AR_PSN_MASK;
    ib_id->machine.lossless = !ar_cm_on_wire(&path->address) && !path->is_far;
    ib_id->path = *path;
    ib_id->ib_cm = ib_cm;
    ib_id->owner = owner;
    ib_cm->id_count++;
    ar_list_append(&ib_cm->ids, &ib_id->node);
    note_process(ib_id);
    ar_cm_table_add(&ib_cm->by_local_id, &ib_id->by_local_id, ib_id->machine.local_id);
    return ib_id;
}

static bool is_answering(const struct ar_ib_cm_id *ib_id)
{
    return ib_id->machine.state == AR_CM_REQ_RECEIVED || ib_id->machine.state == AR_CM_REP_SENT;
}

static void claim_request(struct ar_ib_cm_id *ib_id)
{
    if (!ar_cm_on_wire(&ib_id->path.address) || !is_answering(ib_id) || ib_id->has_claimed)
        return;
    ar_cm_request_claim(&ib_id->ib_cm->agent->ports, &ib_id->request_claim, ib_id->by_request.key);
    ib_id->has_claimed = true;
    ib_id->ib_cm->claimed_requests++;
}

void ar_ib_cm_admit(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *request)
{
    struct ar_ib_cm *ib_cm = ib_id->ib_cm;
    const uint64_t key = remote_key(&ib_id->path, request->local_id);

    ar_cm_machine_admit(&ib_id->machine, request);
    ib_id->request_print = request_print(&ib_id->path, request);
    /* A requester on the bus is watched for its death, even if it came over the wire. */
    if (!ib_id->path.process &&
        (ib_id->path.is_far || ar_port_is_this_host(ib_id->path.device, &ib_id->path.address.dgid)))
        ib_id->path.process = ar_cm_bus_reach(&ib_cm->agent->bus, request->local_id >> SERIAL_BITS);
    note_process(ib_id);
    ar_cm_table_add(&ib_cm->by_request, &ib_id->by_request, key);
    if (ib_cm->claimed_requests < MAX_CLAIMED_REQUESTS)
        claim_request(ib_id);
    else
        ib_cm->has_unclaimed_requests = true;
    if (request->type == AR_CM_REQ)
        note_remote_qp(ib_id);
}

void ar_ib_cm_lose_listener(struct ar_ib_cm *ib_cm)
{
    if (!ib_cm->has_unclaimed_requests)
        return;
    ib_cm->has_unclaimed_requests = false;
    ar_list_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->ids, node)
        claim_request(ib_id);
}

static uint64_t next_deadline(const struct ar_ib_cm_id *ib_id)
{
    const uint64_t deadline_ns = ib_id->machine.deadline_ns;

    if (ib_id->retry_at_ns)
        return ib_id->retry_at_ns;
    return ar_min(deadline_ns ? deadline_ns : AR_NEVER,
                  ib_id->lose_peer_at_ns ? ib_id->lose_peer_at_ns : AR_NEVER);
}

static void follow_deadline(struct ar_ib_cm_id *ib_id)
{
    struct ar_ib_cm *ib_cm = ib_id->ib_cm;
    const uint64_t deadline_ns = next_deadline(ib_id);

    ar_heap_remove(&ib_id->timer_node);
    if (deadline_ns == AR_NEVER)
        return;
    ar_heap_add(&ib_cm->timed, &ib_id->timer_node, deadline_ns);
    ar_cm_timer_start(&ib_cm->timer, ar_max(deadline_ns, ib_cm->timer_not_before_ns));
}

/* `cause` is the message that led to the step, or NULL. An abandoned id may be freed. */
static void carry_out(struct ar_ib_cm_id *ib_id, struct ar_cm_step step,
                      const struct ar_cm_message *cause)
{
    struct ar_ib_cm *ib_cm = ib_id->ib_cm;
    const enum ar_cm_state state = ib_id->machine.state;

    if (step.send)
        ar_cm_agent_send(ib_cm->agent, &ib_id->path, step.send);
    if (step.send && ar_cm_on_wire(&ib_id->path.address) &&
        ar_cm_machine_is_ignored(&ib_id->machine))
        ar_cm_icmp_probe(&ib_cm->icmp, &ib_id->path.address);
    if (ib_id->has_claimed && !is_answering(ib_id)) {
        ar_cm_claim_release(&ib_cm->agent->ports, &ib_id->request_claim);
        ib_id->has_claimed = false;
        ib_cm->claimed_requests--;
    }
    if (ib_id->request_print && step.outcome != AR_CM_NOTHING && step.outcome != AR_CM_UNANSWERED)
        ar_cm_settled_add(&ib_cm->settled_requests, ib_id->request_print);
    if (step.outcome == AR_CM_ACCEPTED)
        note_remote_qp(ib_id);
    if (state == AR_CM_CLOSED || state >= AR_CM_TIME_WAIT || ib_id->machine.peer_gone)
        ar_cm_table_remove(&ib_id->by_remote_qp);
    if (state == AR_CM_CLOSED)
        ib_id->lose_peer_at_ns = 0;
    if (state != AR_CM_REQ_SENT)
        ib_id->retry_at_ns = 0;
    follow_deadline(ib_id);
    if (ib_id->owner && step.connected_first)
        ib_cm->event_handler(ib_id->owner, &(struct ar_cm_step){.outcome = AR_CM_CONNECTED}, NULL);
    if (ib_id->owner && step.outcome != AR_CM_NOTHING)
        ib_cm->event_handler(ib_id->owner, &step, cause);
    if (!ib_id->owner && state == AR_CM_CLOSED) {
        ar_cm_table_remove(&ib_id->by_local_id);
        ar_cm_table_remove(&ib_id->by_request);
        ar_cm_table_remove(&ib_id->by_process);
        ar_list_remove(&ib_id->node);
        ib_cm->id_count--;
        free(ib_id);
    }
}

int ar_ib_cm_apply(struct ar_ib_cm_id *ib_id, struct ar_cm_step step)
{
    if (step.refused)
        return EINVAL;
    carry_out(ib_id, step, NULL);
    return 0;
}

void ar_ib_cm_abandon(struct ar_ib_cm_id *ib_id)
{
    ib_id->owner = NULL;
    carry_out(ib_id, ar_cm_machine_abandon(&ib_id->machine, ar_now_ns()), NULL);
}

/*
 * With an adapter, resolving a route and sending a request take long enough that a server which
 * listens at the same moment wins the race. Programs rely on that, so a rejection for want of a
 * listener counts only once it has been repeated for a while. Those times are counted, since a
 * clock would also run while the processes are stopped.
 */
static bool awaits_listener(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *message)
{
    const struct ar_cm_hooks *hooks = &ib_id->ib_cm->agent->hooks;
    const bool no_listener =
        message->type == AR_CM_SIDR_REP
            ? message->reason == AR_CM_SIDR_NO_LISTENER
            : message->type == AR_CM_REJ && message->reason == AR_CM_REJECT_NO_LISTENER;

    if (ib_id->machine.state != AR_CM_REQ_SENT || !ib_id->owner)
        return false;
    if (!no_listener) {
        /* One more try takes no longer than an adapter may. */
        if (ib_id->listener_retries > 1 && hooks->listener_was_late &&
            (message->type == AR_CM_REP || message->type == AR_CM_SIDR_REP))
            hooks->listener_was_late(ib_id->origin, ar_cm_address_text(&ib_id->service).text);
        return false;
    }
    if (ib_id->retry_at_ns)
        return true;
    if (ib_id->listener_retries++ >= LISTENER_RETRIES)
        return false;
    ib_id->retry_at_ns = ar_now_ns() + LISTENER_RETRY_NS;
    follow_deadline(ib_id);
    return true;
}

static void receive(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *message)
{
    if (!awaits_listener(ib_id, message))
        carry_out(ib_id, ar_cm_machine_receive(&ib_id->machine, message, ar_now_ns()), message);
}

/* No process can answer for this host, so we make up the REJ that its kernel would send. */
static void reject_locally(struct ar_ib_cm_id *ib_id, enum ar_cm_reject_reason reason)
{
    struct ar_cm_message answer;

    ar_cm_answer_stray(&ib_id->machine.sent, reason, &answer);
    receive(ib_id, &answer);
}

void ar_ib_cm_request(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *request,
                      const struct ar_cm_address *service, bool has_listener)
{
    const struct ar_cm_step step = ar_cm_machine_request(&ib_id->machine, request, ar_now_ns());
    const struct ar_cm_fault fault = ar_cm_agent_fault(ib_id->ib_cm->agent, &ib_id->path, false);

    ib_id->service = *service;
    ib_id->origin = fault.origin;
    if (fault.silence_ns) {
        ib_id->machine.retries_left = 0;
        ib_id->machine.deadline_ns = ar_now_ns() + fault.silence_ns;
        follow_deadline(ib_id);
    } else if (!has_listener || fault.rejected) {
        /* The fault comes first, or asking again for a late listener would undo it. */
        reject_locally(ib_id, fault.rejected ? AR_CM_REJECT_BY_PROGRAM : AR_CM_REJECT_NO_LISTENER);
    } else {
        carry_out(ib_id, step, NULL);
    }
}

static void retry_request(struct ar_ib_cm_id *ib_id)
{
    ib_id->retry_at_ns = 0;
    ib_id->path.process = NULL;

    const bool has_listener =
        ib_id->owner &&
        !ar_cm_agent_find_listener(ib_id->ib_cm->agent, &ib_id->path, &ib_id->service);
    note_process(ib_id);
    if (has_listener)
        carry_out(ib_id, (struct ar_cm_step){.send = &ib_id->machine.sent}, NULL);
    else
        reject_locally(ib_id, AR_CM_REJECT_NO_LISTENER);
}

/* On the bus, a message that waits unread means that one of the processes is stopped or busy. */
static bool is_held_up(const struct ar_ib_cm_id *ib_id)
{
    return !ar_cm_on_wire(&ib_id->path.address) && ar_cm_machine_awaits_answer(&ib_id->machine) &&
           ib_id->path.process && ar_cm_bus_has_unread(ib_id->path.process);
}

/*
 * Nothing tells whether a MAD waits on the way from the wire. But a timer that is late shows that
 * we have not run, so they get a moment to come in before anything is concluded from their absence.
 */
static bool awaits_unread_answers(struct ar_ib_cm_id *ib_id, uint64_t *deadline_ns, uint64_t now_ns)
{
    if (now_ns - *deadline_ns < LATE_NS || ib_id->reprieves == MAX_REPRIEVES)
        return false;
    ib_id->reprieves++;
    *deadline_ns = now_ns + REPRIEVE_NS;
    follow_deadline(ib_id);
    return true;
}

/* Tells of the peer's death when its kernel could: not across a cut, and never after a crash. */
static void lose_peer(struct ar_ib_cm_id *ib_id, uint64_t now_ns)
{
    const struct ar_cm_path *path = &ib_id->path;

    ib_id->lose_peer_at_ns = 0;
    if (!path->is_far || (!ar_cm_path_has_crashed(path) && ar_cm_path_leads_back(path))) {
        carry_out(ib_id, ar_cm_machine_lose_peer(&ib_id->machine, now_ns), NULL);
        return;
    }
    /* A request is repeated, and finds whoever listens by then. */
    if (!ar_cm_path_has_crashed(path) && ib_id->machine.state != AR_CM_REQ_SENT &&
        now_ns < ib_id->peer_died_ns + GOODBYE_NS)
        ib_id->lose_peer_at_ns = now_ns + LOSE_PEER_DELAY_NS;
    follow_deadline(ib_id);
}

/* Whether it is about to repeat a message that would now reach a host, but has no process there. */
static bool asks_bare_host(const struct ar_ib_cm_id *ib_id)
{
    const struct ar_cm_path *path = &ib_id->path;

    return path->is_far && !path->process && !ar_cm_on_wire(&path->address) &&
           ar_cm_machine_awaits_answer(&ib_id->machine) && ib_id->machine.retries_left;
}

/* Answers for that host's kernel, if it could, unless a listener has come. */
static void ask_bare_host(struct ar_ib_cm_id *ib_id, uint64_t now_ns)
{
    struct ar_cm_path *path = &ib_id->path;
    const bool is_request = ib_id->machine.state == AR_CM_REQ_SENT;
    const bool is_refused = is_request ? ar_cm_agent_find_listener(ib_id->ib_cm->agent, path,
                                                                   &ib_id->service) == ECONNREFUSED
                                       : ar_cm_path_leads_out(path) && ar_cm_path_leads_back(path);

    note_process(ib_id);
    if (!is_refused)
        carry_out(ib_id, ar_cm_machine_expire(&ib_id->machine, now_ns), NULL);
    else if (is_request)
        reject_locally(ib_id, AR_CM_REJECT_NO_LISTENER);
    else
        carry_out(ib_id, ar_cm_machine_lose_peer(&ib_id->machine, now_ns), NULL);
}

/* Every branch ends in follow_deadline(). */
static void expire(struct ar_ib_cm_id *ib_id, uint64_t now_ns)
{
    struct ar_cm_machine *machine = &ib_id->machine;
    const bool gives_up = ar_cm_machine_awaits_answer(machine) && !machine->retries_left;

    if (ib_id->retry_at_ns) {
        retry_request(ib_id);
    } else if (ib_id->lose_peer_at_ns && now_ns >= ib_id->lose_peer_at_ns) {
        if (!awaits_unread_answers(ib_id, &ib_id->lose_peer_at_ns, now_ns))
            lose_peer(ib_id, now_ns);
    } else if (asks_bare_host(ib_id)) {
        ask_bare_host(ib_id, now_ns);
    } else if (is_held_up(ib_id)) {
        carry_out(ib_id, ar_cm_machine_expire_unread(machine, now_ns), NULL);
    } else if (!gives_up || !awaits_unread_answers(ib_id, &machine->deadline_ns, now_ns)) {
        carry_out(ib_id, ar_cm_machine_expire(machine, now_ns), NULL);
    }
}

static void run_timer(void *context)
{
    struct ar_ib_cm *ib_cm = context;
    const uint64_t now_ns = ar_now_ns();
    const struct ar_heap_node *first;

    ib_cm->timer_not_before_ns = now_ns + TURN_NS;
    for (uint32_t repeats = 0;
         (first = ib_cm->timed.first) && first->key <= now_ns && repeats < REPEATS_PER_TURN;) {
        struct ar_ib_cm_id *ib_id = ar_container_of(first, struct ar_ib_cm_id, timer_node);

        repeats +=
            ar_cm_on_wire(&ib_id->path.address) && ar_cm_machine_awaits_answer(&ib_id->machine);
        expire(ib_id, now_ns);
    }
    if (first)
        ar_cm_timer_start(&ib_cm->timer, ar_max(first->key, ib_cm->timer_not_before_ns));
}

static void process_gone(void *context, struct ar_cm_process *process)
{
    struct ar_ib_cm *ib_cm = context;
    const uint64_t now_ns = ar_now_ns();

    for (struct ar_cm_entry *entry;
         (entry = ar_cm_table_find(&ib_cm->by_process, (uintptr_t)process));) {
        struct ar_ib_cm_id *ib_id = ar_container_of(entry, struct ar_ib_cm_id, by_process);

        ib_id->path.process = NULL;
        ib_id->peer_died_ns = now_ns;
        note_process(ib_id);
        if (ar_cm_on_wire(&ib_id->path.address)) {
            ib_id->lose_peer_at_ns = now_ns + LOSE_PEER_DELAY_NS;
            follow_deadline(ib_id);
        } else {
            lose_peer(ib_id, now_ns);
        }
    }
}

static void host_failed(void *context, const union ibv_gid *host, int error)
{
    struct ar_ib_cm *ib_cm = context;

    ar_list_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->ids, node) {
        struct ar_cm_machine *machine = &ib_id->machine;
        struct ar_cm_message answer;

        if (!ar_cm_machine_is_ignored(machine) || !ar_gid_equal(&ib_id->path.address.dgid, host))
            continue;
        ib_id->network_error = error;
        ar_cm_answer_stray(&machine->sent, AR_CM_REJECT_NO_LISTENER, &answer);
        if (error == ECONNREFUSED)
            carry_out(ib_id, ar_cm_machine_receive(machine, &answer, ar_now_ns()), &answer);
        else
            carry_out(ib_id, ar_cm_machine_give_up(machine), NULL);
    }
}

/* A request, and a REJ from a requester that has had no answer yet, lack our id. */
static bool lacks_our_id(const struct ar_cm_message *message)
{
    return ar_cm_is_request(message) || (message->type == AR_CM_REJ && !message->remote_id);
}

static struct ar_ib_cm_id *find_id(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                                   const struct ar_cm_message *message)
{
    if (lacks_our_id(message)) {
        ar_cm_table_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->by_request,
                             remote_key(path, message->local_id), by_request)
            if (same_sender(&ib_id->path, path))
                return ib_id;
        return NULL;
    }
    ar_cm_table_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->by_local_id, message->remote_id,
                         by_local_id)
        if (same_sender(&ib_id->path, path))
            return ib_id;
    return NULL;
}

void ar_ib_cm_refuse(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                     const struct ar_cm_message *message, enum ar_cm_reject_reason reason)
{
    struct ar_cm_message answer;

    if (ar_cm_answer_stray(message, reason, &answer))
        ar_cm_agent_send(ib_cm->agent, path, &answer);
}

/* As cm_match_req(): a QP has one connection at a time, so its host has forgotten the earlier. */
static bool end_stale_connection(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                                 const struct ar_cm_message *message)
{
    const uint32_t qpn =
        message->type == AR_CM_REP && !message->qpn ? message->xrc_qpn : message->qpn;
    struct ar_cm_entry *entry = ar_cm_table_find(&ib_cm->by_remote_qp, qp_key(path, qpn));
    struct ar_ib_cm_id *old =
        entry ? ar_container_of(entry, struct ar_ib_cm_id, by_remote_qp) : NULL;

    if (!old || old->lose_peer_at_ns)
        return false;
    ar_explain("rdma_cm: refused a second connection with QP %#x of %s, and ended the first", qpn,
               ar_gid_text(&path->address.dgid).text);
    ar_ib_cm_refuse(ib_cm, path, message, AR_CM_REJECT_STALE);
    if (old->machine.state == AR_CM_ESTABLISHED)
        ar_ib_cm_apply(old, ar_cm_machine_disconnect(&old->machine, ar_now_ns()));
    return true;
}

/* The process that a message from the wire is for, unless it is a new request. */
static uint32_t find_owner(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                           const struct ar_cm_message *message)
{
    if (!ar_cm_on_wire(&path->address) || path->forwarded)
        return AR_CM_NOBODY;
    return lacks_our_id(message)
               ? ar_cm_request_owner(&ib_cm->agent->ports, remote_key(path, message->local_id))
               : message->remote_id >> SERIAL_BITS;
}

/* As cm_recv_handler(), but any process of the host may get a MAD that is for another. */
static void dispatch(void *context, const struct ar_cm_path *path,
                     const struct ar_cm_message *message)
{
    struct ar_ib_cm *ib_cm = context;
    struct ar_ib_cm_id *ib_id = find_id(ib_cm, path, message);

    if (!ib_id &&
        ar_cm_agent_forward(ib_cm->agent, path, message, find_owner(ib_cm, path, message)))
        return;
    /* A new request may yet be for another process's listener. */
    if (ib_id ? ar_cm_path_is_dead(&ib_id->path)
              : ar_cm_path_is_dead(path) && !ar_cm_is_request(message))
        return;

    const uint64_t print = ib_id ? 0 : request_print(path, message);
    if (print && ar_cm_settled_has(&ib_cm->settled_requests, print))
        return;

    const bool names_new_qp =
        ib_id ? message->type == AR_CM_REP && ib_id->machine.state == AR_CM_REQ_SENT
              : message->type == AR_CM_REQ && !ar_cm_path_is_dead(path);
    if (names_new_qp && end_stale_connection(ib_cm, path, message))
        return;
    if (ib_id)
        receive(ib_id, message);
    else if (ar_cm_is_request(message))
        ib_cm->request_handler(ib_cm->context, path, message);
    else
        ar_ib_cm_refuse(ib_cm, path, message, AR_CM_REJECT_UNKNOWN_ID);
}

void ar_ib_cm_init(struct ar_ib_cm *ib_cm, struct ar_cm_agent *agent)
{
    ib_cm->agent = agent;
    ar_list_init(&ib_cm->ids);
    ib_cm->timer = (struct ar_cm_timer){.loop = &agent->loop, run_timer, ib_cm};
    ib_cm->icmp = (struct ar_cm_icmp){.loop = &agent->loop, host_failed, ib_cm};
    agent->receive = dispatch;
    agent->bus.process_gone = process_gone;
    agent->context = agent->bus.context = ib_cm;
}

void ar_ib_cm_abandon_wire(struct ar_ib_cm *ib_cm)
{
    ar_list_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->ids, node)
        if (ib_id->owner && ar_cm_on_wire(&ib_id->path.address))
            carry_out(ib_id, ar_cm_machine_abandon(&ib_id->machine, ar_now_ns()), NULL);
}

bool ar_ib_cm_is_disconnecting(struct ar_ib_cm *ib_cm, bool resend)
{
    bool any = false;

    ar_list_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->ids, node) {
        const struct ar_cm_machine *machine = &ib_id->machine;

        if (machine->state != AR_CM_DREQ_SENT || !ar_cm_on_wire(&ib_id->path.address) ||
            machine->peer_gone)
            continue;
        if (!resend)
            return true;
        any = true;
        ar_cm_agent_send(ib_cm->agent, &ib_id->path, &machine->sent);
    }
    return any;
}

void ar_ib_cm_lose_device(struct ar_ib_cm *ib_cm, const struct ar_device *device)
{
    ar_list_for_each(struct ar_ib_cm_id, ib_id, &ib_cm->ids, node)
        if (ib_id->path.device == device)
            carry_out(ib_id, ar_cm_machine_lose_peer(&ib_id->machine, ar_now_ns()), NULL);
}
