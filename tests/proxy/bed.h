/* The proxy's rules with no thread and no network: a made-up host, a wire and clients. */
#pragma once

#include "proxy/daemon/proxy.h"

enum {
    BED_IFINDEX = 7,
    BED_RING_BYTES = 64 * 1024,
};

/* A client's own side. */
struct guest {
    struct ar_proxy_client *client; /* NULL unless it was admitted */
    int socket;
    int bell;
    struct ar_rings *rings;
    struct ar_ring outbound;
    struct ar_ring inbound;
    uint32_t qpn; /* its first */
    uint32_t id;  /* a communication id of its own */
};

struct bed_wire {
    struct ar_carrier carrier;
    bool is_open;
    int groups;
    size_t sent;
    struct ar_address address; /* of the last packet */
    uint32_t length;
    uint8_t packet[AR_MAX_PACKET_BYTES];
    void (*inspect)(void); /* after each; may be NULL */
};

extern struct ar_proxy bed;
extern struct bed_wire wire;
extern struct ar_proxy_reply last_reply;
extern const union ibv_gid here, there;

void bed_start(void);

/* These return the reply's errno value, or -1 if the proxy hangs up. */
int bed_join(struct guest *guest, uid_t user, const char *interface);
int bed_ask(struct guest *guest, struct ar_proxy_request request);

void bed_leave(struct guest *guest);
struct ar_address bed_address(const union ibv_gid *from, const union ibv_gid *to);

/* Runs the proxy until it has nothing to do. */
void bed_settle(void);

/* Each of these also settles. */
void bed_send(struct guest *guest, struct ar_address address, struct ar_packet packet);
void bed_arrive(struct ar_address address, const uint8_t *data, uint32_t length);

/* The next packet for the guest. */
bool bed_receive(struct guest *guest, struct ar_packet *packet);
