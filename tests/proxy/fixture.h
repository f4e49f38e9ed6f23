/* The proxy's rules with no thread and no network: a made-up host, a wire and clients. */
#pragma once

#include "proxy/daemon/clients.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/requests.h"
#include "proxy/daemon/router.h"

enum {
    FIXTURE_IFINDEX = 7,
    FIXTURE_RING_BYTES = 64 * 1024,
};

/* A client's own side. */
struct guest {
    struct ar_proxy_client *client; /* NULL unless it was admitted */
    int socket;
    int bell;
    struct ar_packet_rings *rings;
    struct ar_packet_ring outbound;
    struct ar_packet_ring inbound;
    uint32_t qpn; /* its first */
    uint32_t id;  /* a communication id of its own */
};

struct fixture_wire {
    struct ar_carrier carrier;
    bool is_open;
    int groups;
    size_t sent;
    struct ar_address address; /* of the last packet */
    uint32_t length;
    uint8_t packet[AR_MAX_PACKET_BYTES];
    void (*inspect)(void); /* after each; may be NULL */
};

extern struct ar_proxy proxy;
extern struct fixture_wire wire;
extern struct ar_proxy_reply last_reply;
extern const union ibv_gid here, there;

void fixture_start(void);

/* These return the reply's errno value, or -1 if the proxy hangs up. */
int fixture_join(struct guest *guest, uid_t user, const char *interface);
int fixture_ask(struct guest *guest, struct ar_proxy_request request);

void fixture_leave(struct guest *guest);
struct ar_address fixture_address(const union ibv_gid *from, const union ibv_gid *to);

/* Runs the proxy until it has nothing to do. */
void fixture_settle(void);

/* Each of these also settles. */
void fixture_send(struct guest *guest, struct ar_address address, struct ar_packet packet);
void fixture_arrive(struct ar_address address, const uint8_t *data, uint32_t length);

/* The next packet for the guest. */
bool fixture_receive(struct guest *guest, struct ar_packet *packet);
