/*
 * The MAD agent of the CM's class: sends and receives its messages, over the bus within this host
 * or its fabric, and on QP 1 on the wire.
 */
#pragma once

#include "cm/mad/port_space.h"

struct ar_cm_path {
    struct ar_device
        *device; /* that has sgid; NULL if a message comes for an address of no device */
    struct ar_address address; /* sgid is this host's */
    /* The other end's process, if the bus reaches it. On the wire it only tells of a death. */
    struct ar_cm_process *process;
    bool forwarded; /* of an arriving message: by another process, so it goes no further */
    /* In a fabric. */
    bool is_far;      /* the other end is not on this host */
    uint16_t far_lid; /* its port; 0 while no host has its address */
    uint32_t crashes; /* of its host, when `process` was found */
};

/* What an injected fault does to a request for a connection. */
struct ar_cm_fault {
    bool rejected;
    uint64_t silence_ns; /* if not 0 it is lost, and its sender gives up after this long */
    void *origin;        /* for `listener_was_late` */
};

/* For a layer that watches or disturbs connections. Any may be NULL. */
struct ar_cm_hooks {
    struct ar_cm_fault (*request_fault)(const struct ar_cm_path *path, bool arriving);
    void (*sent_locally)(const struct ar_device *device, const struct ar_address *address,
                         const uint8_t *mad);
    /* A request found its listener only because it was made again. */
    void (*listener_was_late)(void *origin, const char *address);
    /* How long an event of this RDMA_CM_EVENT_* type takes to reach its channel. */
    uint64_t (*event_delay_ns)(uint32_t type);
};

/* One serves all of a host's devices. It is on the bus, and listens, by the first that started. */
struct ar_cm_agent {
    struct ar_host *host;
    struct ar_cm_loop loop;
    struct ar_cm_bus bus;
    struct ar_cm_port_space ports;
    struct ar_cm_hooks hooks;
    /* Set from above, as with ib_register_mad_agent(). So is the bus's `process_gone`. */
    void (*receive)(void *context, const struct ar_cm_path *path,
                    const struct ar_cm_message *message);
    void *context;

    /* MADs from QP 1 that found the lock taken. They have a lock of their own. */
    pthread_mutex_t delayed_lock;
    struct ar_list delayed;
    _Atomic uint32_t delayed_count;
    struct ar_task deliver_delayed;
};

/* Of a zeroed agent. */
void ar_cm_agent_init(struct ar_cm_agent *agent, struct ar_device *device);

/* Whether a message that came by this path is lost, unless it is for another process. */
static inline bool ar_cm_path_is_dead(const struct ar_cm_path *path)
{
    return path->device ? ar_port_is_down(path->device) : path->address.link == AR_LINK_ROCE;
}

/* Fills in the part about the fabric, from the device and the address. */
void ar_cm_path_locate(struct ar_cm_path *path);
/* Whether a message can get to the other end of a far path, and from it. */
bool ar_cm_path_leads_out(const struct ar_cm_path *path);
bool ar_cm_path_leads_back(const struct ar_cm_path *path);
/* Why a message may have had no answer, in words. */
const char *ar_cm_path_explain_silence(const struct ar_cm_path *path);
/* Whether its host has crashed since, and so has forgotten the connection without a word. */
bool ar_cm_path_has_crashed(const struct ar_cm_path *path);

/* Tells the wire that a listener has begun or ended. */
void ar_cm_agent_listen(const struct ar_cm_agent *agent, uint16_t port, bool begins);

static inline struct ar_cm_fault ar_cm_agent_fault(const struct ar_cm_agent *agent,
                                                   const struct ar_cm_path *path, bool arriving)
{
    return agent->hooks.request_fault ? agent->hooks.request_fault(path, arriving)
                                      : (struct ar_cm_fault){0};
}

/* A MAD from QP 1, with the address as its sender saw it. Takes the lock, now or later. */
void ar_cm_agent_receive(struct ar_cm_agent *agent, const struct ar_address *address,
                         const uint8_t *mad);

/* Completes the path of a request. ECONNREFUSED if it is clear that nobody listens. */
int ar_cm_agent_find_listener(struct ar_cm_agent *agent, struct ar_cm_path *path,
                              const struct ar_cm_address *destination);

void ar_cm_agent_send(struct ar_cm_agent *agent, const struct ar_cm_path *path,
                      const struct ar_cm_message *message);

/* Hands an arriving message to the process with this tag. False if that cannot be done. */
bool ar_cm_agent_forward(struct ar_cm_agent *agent, const struct ar_cm_path *path,
                         const struct ar_cm_message *message, uint32_t tag);
