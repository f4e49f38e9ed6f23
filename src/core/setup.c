#include "core/setup.h"

#include <stdio.h>

#include "base/fork_copy.h"
#include "base/owned_fd.h"
#include "core/memory/adopt.h"
#include "core/memory/buf.h"
#include "core/queue/port_control.h"
#include "core/queue/qp_state.h"
#include "core/verbs/ah.h"
#include "core/verbs/comp_channel.h"
#include "core/verbs/context.h"
#include "core/verbs/cq.h"
#include "core/verbs/cq_poll.h"
#include "core/verbs/dm.h"
#include "core/verbs/mr.h"
#include "core/verbs/multicast.h"
#include "core/verbs/mw.h"
#include "core/verbs/object.h"
#include "core/verbs/pd.h"
#include "core/verbs/post_recv.h"
#include "core/verbs/post_send.h"
#include "core/verbs/qp.h"
#include "core/verbs/srq.h"
#include "core/verbs/wr_builders.h"
#include "core/verbs/xrc.h"

enum {
    FIRST_UVERBS_NUMBER = 191, /* the last that the kernel would give to a device of its own */
};

#define CORE_VERB(name) .name = ar_##name,
static const struct ar_verbs core_verbs = {AR_ALL_VERBS(CORE_VERB)};

static void init_per_process_state(struct ar_device *device)
{
    ar_list_init(&device->contexts);
    device->port.state_task.run = ar_port_apply_state;
}

#define ZERO_FROM(object, member) \
    memset(&(object)->member, 0, sizeof(*(object)) - offsetof(__typeof__(*(object)), member))

/*
 * A child has none of its parent's threads, and must not touch its shared memory. So it drops all
 * that the devices, hosts and process had at run time, and starts them again at their next use.
 * Nothing is freed: its inherited objects still point there, and locks there may be held.
 */
static void reset_in_child(void)
{
    ar_fork_copy_finish(true);
    ar_owned_fds_unlock();
    ar_owned_fds_close_in_child();
    ar_guards_reset_in_child();
    ar_process.generation++;
    ZERO_FROM(&ar_process, starting);
    ar_for_each_device(device) {
        ZERO_FROM(device->config.host, state);
        ZERO_FROM(device, started);
        init_per_process_state(device);
    }
}

/* Pauses our thread too: some allocators break if a process forks while another thread runs. */
static void prepare_fork(void)
{
    pthread_mutex_lock(&ar_process.starting);
    ar_bufs_prepare_fork();
    ar_progress_pause();
    ar_adopt_prepare_fork();
    ar_owned_fds_lock();
}

static void resume_in_parent(void)
{
    ar_fork_copy_finish(false);
    ar_owned_fds_unlock();
    pthread_mutex_unlock(&ar_process.adoptions.lock);
    ar_progress_resume();
    pthread_mutex_unlock(&ar_process.bufs_lock);
    pthread_mutex_unlock(&ar_process.starting);
}

static void install_fork_handlers(void)
{
    pthread_atfork(prepare_fork, resume_in_parent, reset_in_child);
}

static void name_device(struct ibv_device *ibv, const char *name, uint32_t index)
{
    ibv->node_type = IBV_NODE_CA;
    ibv->transport_type = IBV_TRANSPORT_IB;
    snprintf(ibv->name, sizeof(ibv->name), "%s", name);
    snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", FIRST_UVERBS_NUMBER - index);
    snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/%s", ibv->dev_name);
    snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", ibv->name);
}

void ar_device_init(struct ar_device *device, const struct ar_device_config *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct ar_device *_Atomic *place = &ar_process.devices;

    pthread_once(&once, install_fork_handlers);
    pthread_mutex_lock(&ar_process.starting);
    /* It may be listed already: a child of fork repeats a pthread_once() that was under way. */
    while (*place && *place != device)
        place = &(*place)->next;
    *device = (struct ar_device){.config = *config,
                                 .limits = ar_default_limits,
                                 .verbs = &core_verbs,
                                 .init = ar_device_init,
                                 .next = *place ? device->next : NULL};
    name_device(&device->ibv, config->identity.name, config->index);
    init_per_process_state(device);
    *place = device;
    if (!config->host->devices[config->index])
        config->host->devices[config->index] = device;
    pthread_mutex_unlock(&ar_process.starting);
}

void ar_device_stack_verbs(struct ar_device *device, struct ar_verbs_layer *layer,
                           const struct ar_verbs *own)
{
    pthread_mutex_lock(&device->lock);
    layer->below = device->verbs;
#define INHERIT(name) layer->verbs.name = own->name ?: layer->below->name;
    AR_ALL_VERBS(INHERIT)
    device->verbs = &layer->verbs;
    ar_list_for_each(struct ar_context, context, &device->contexts, node)
        ar_context_bind(context);
    pthread_mutex_unlock(&device->lock);
}

static void follow_link(struct ar_qp *qp, void *unused)
{
    (void)unused;
    ar_qp_follow_link(qp);
}

void ar_device_stack_link(struct ar_device *device, enum ar_link_id id, const struct ar_link *link)
{
    device->port.links[id] = link;
    ar_device_for_each_qp(device, follow_link, NULL);
}
