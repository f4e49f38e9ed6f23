/* Carries messages: to a process of this host through its socket, or as MADs over the wire. */
#pragma once

#include "cm/route.h"

struct ar_cm_peer;

struct ar_cm_path {
    struct ar_address address; /* sgid is ours */
    /* The other end's process, if it is on this host. On the wire it only tells of a death. */
    struct ar_cm_peer *peer;
    bool forwarded; /* of an arriving message: by another process, so it goes no further */
};

/* What a fault does to a request for a connection. */
struct ar_cm_fate {
    bool rejected;
    uint64_t silence_ns; /* if not 0 it is lost, and its sender gives up after this long */
};

/* The probe's. Either may be NULL. */
extern struct ar_cm_hooks {
    struct ar_cm_fate (*judge)(bool arriving);
    void (*sent_locally)(const struct ar_address *address, const uint8_t *mad);
} ar_cm_hooks;

static inline struct ar_cm_fate ar_cm_judge(bool arriving)
{
    return ar_cm_hooks.judge ? ar_cm_hooks.judge(arriving) : (struct ar_cm_fate){0};
}

/* Before the device starts, and without the lock. */
void ar_cm_transport_register(void);

/* Completes the path of a request. ECONNREFUSED if it is clear that nobody listens. */
int ar_cm_path_to_listener(struct ar_cm_path *path, const struct ar_cm_address *destination);

/* Completes the path of the answers to a request, whose sender has this tag if it is local. */
void ar_cm_path_to_requester(struct ar_cm_path *path, uint32_t tag);

void ar_cm_transport_send(const struct ar_cm_path *path, const struct ar_cm_message *message);

/* Hands an arriving message to the process with this tag. False if that cannot be done. */
bool ar_cm_transport_forward(const struct ar_cm_path *path, const struct ar_cm_message *message,
                             uint32_t tag);

/* Called for each message that arrives. */
void ar_cm_message_arrived(const struct ar_cm_path *path, const struct ar_cm_message *message);
