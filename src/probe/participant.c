#include "probe/participant.h"

#include <signal.h>
#include <unistd.h>

#include "core/queue/qp.h"
#include "core/setup.h"
#include "probe/leftovers.h"
#include "probe/sites.h"
#include "probe/stack/symbols.h"

enum {
    RECENT_BITS = 12,
};

static struct ar_verbs_layer layers[AR_MAX_DEVICES];
static struct ar_participant *self;

/* A forked child has no entry until it starts a device. */
static struct ar_participant *own_entry(void)
{
    return self && self->pid == getpid() ? self : NULL;
}

static const struct ar_verbs *below(struct ibv_context *context)
{
    return layers[ar_device_of(context)->config.index].below;
}

static bool has_peer(struct ibv_qp *qp)
{
    return ar_to_qp(qp)->attr.dest_qp_num;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    const bool had_peer = has_peer(qp);
    const int error = below(qp->context)->modify_qp(qp, attr, mask);

    if (own_entry())
        self->connected_qps += has_peer(qp) - had_peer;
    return error;
}

static int destroy_qp(struct ibv_qp *qp)
{
    const bool had_peer = has_peer(qp);
    const int error = below(qp->context)->destroy_qp(qp);

    if (own_entry() && !error)
        self->connected_qps -= had_peer;
    return error;
}

static void count_objects(const struct ar_context *context, void *argument)
{
    struct ar_leftovers *left = argument;

    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
        ar_list_for_each(struct ar_object, object, &context->objects[kind], node)
            left->objects[kind]++;
}

static void count_context(const struct ar_context *context, void *left)
{
    ((struct ar_leftovers *)left)->contexts++;
    count_objects(context, left);
}

static int close_device(struct ibv_context *context)
{
    if (own_entry())
        ar_leftovers_visit(context, count_objects, &self->left);
    return below(context)->close_device(context);
}

void ar_participant_init(struct ar_device *device)
{
    static const struct ar_verbs verbs = {
        .modify_qp = modify_qp, .destroy_qp = destroy_qp, .close_device = close_device};

    if (!ar_census())
        return;
    ar_stacks_start();
    ar_device_stack_verbs(device, &layers[device->config.index], &verbs);
}

static void note_crash(int number)
{
    ar_census_note_death(getpid(), number);
    signal(number, SIG_DFL);
    raise(number);
}

/* The hooks of wait see most crashes, but not under system() or a parent that is static. */
static void watch_for_crashes(void)
{
    struct sigaction before;

    for (int number = 1; number <= SIGSYS; number++)
        if (ar_signal_is_crash(number) && !sigaction(number, NULL, &before) &&
            before.sa_handler == SIG_DFL)
            sigaction(number, &(struct sigaction){.sa_handler = note_crash}, NULL);
}

bool ar_participant_join(void)
{
    struct ar_census *census = ar_census();

    self = census ? ar_census_enter(census) : NULL;
    if (!self)
        return false;
    ar_command_line_read(&self->command);
    watch_for_crashes();
    return census->wants_sightings;
}

/* A small cache, which keeps a polling loop from looking up its symbols each time. */
static bool is_recent(const struct ar_stack *stack, enum ar_fault_kind kind, uint32_t participant)
{
    static _Atomic uint64_t recent[1 << RECENT_BITS];
    const uint64_t key =
        ((uintptr_t)stack * AR_FAULT_KIND_COUNT + kind) * AR_CENSUS_PARTICIPANTS + participant;

    return atomic_exchange(&recent[key * 0x9e3779b97f4a7c15 >> (64 - RECENT_BITS)], key + 1) ==
           key + 1;
}

static bool is_known(const struct ar_census *census, enum ar_fault_kind kind,
                     const struct ar_site *site)
{
    const uint32_t count = ar_min(census->sighting_count, (uint32_t)AR_CENSUS_SIGHTINGS);

    for (const struct ar_sighting *old = census->sightings; old < census->sightings + count; old++)
        if (old->is_whole && old->kind == kind && old->site.offset == site->offset &&
            strcmp(old->site.file, site->file) == 0 &&
            ar_command_line_equals(&census->participants[old->participant].command, &self->command))
            return true;
    return false;
}

/* A request may leave during a later call, or on the device's thread. Its poster is then unknown.
 */
static const struct ar_stack *stack_of(enum ar_fault_kind kind)
{
    static AR_THREAD_LOCAL const struct ar_stack *posting;

    if (ar_fault_is_request(kind))
        return posting;

    const struct ar_stack *stack = ar_stack_here();
    posting = kind == AR_FAULT_POST_SEND ? stack : NULL;
    return stack;
}

void ar_participant_sight(enum ar_fault_kind kind)
{
    if (!ar_fault_is_call(kind) && !ar_fault_is_request(kind) && kind != AR_FAULT_CONNECT_REJECT &&
        kind != AR_FAULT_CONNECT_TIMEOUT)
        return;

    struct ar_census *census = ar_census();
    const uint32_t participant = (uint32_t)(self - census->participants);
    const struct ar_stack *stack = stack_of(kind);
    if (is_recent(stack, kind, participant))
        return;

    struct ar_site site = {0};
    const bool has_site = stack && ar_site_find(stack, &site);
    if ((!has_site && ar_fault_is_call(kind)) || is_known(census, kind, &site))
        return;

    const uint32_t index = census->sighting_count++;
    if (index >= AR_CENSUS_SIGHTINGS)
        return;
    census->sightings[index].kind = kind;
    census->sightings[index].participant = participant;
    census->sightings[index].site = site;
    census->sightings[index].is_whole = true;
}

void ar_participant_note_request(void)
{
    if (own_entry())
        self->is_server = true;
}

static bool is_not_event_wait(const struct ar_place *place, void *unused)
{
    (void)unused;
    return !place->function || strcmp(place->function, "rdma_get_cm_event") != 0;
}

/* If librdmacm cannot open the device of a request, it drops that, and waits for the next event. */
static bool is_absorbed(enum ar_fault_kind kind)
{
    const struct ar_stack *stack = kind == AR_FAULT_MODIFY_QP ? NULL : ar_stack_here();

    for (uint32_t i = 0; stack && i < stack->depth; i++)
        if (!ar_symbols_visit(stack->frames[i], is_not_event_wait, NULL))
            return true;
    return kind == AR_FAULT_CONNECT_REJECT;
}

void ar_participant_note_strike(const struct ar_tally *tally, enum ar_fault_kind kind)
{
    /* The sweep's fault is the first. The user's own may strike too. */
    if (!own_entry() || !tally || tally != ar_ledger()->tallies)
        return;
    self->is_unaware = self->is_server && is_absorbed(kind);
    ar_census()->struck = (uint32_t)(self - ar_census()->participants) + 1;
}

void ar_participant_note_exit(int status)
{
    if (!own_entry())
        return;
    ar_leftovers_visit_all(count_context, &self->left);
    self->status = status;
    self->has_exited = true;
}
