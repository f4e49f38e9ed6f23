/* The proxy's rules with no thread and no network: a made-up host, a wire and clients. */
#pragma once

#include "proxy/daemon/clients.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/inbox.h"
#include "proxy/daemon/mad_queue.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/requests.h"
#include "proxy/daemon/router.h"
#include "proxy/daemon/teardowns.h"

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
    struct ar_proxy_tables *tables;
    struct ar_packet_ring outbound;
    struct ar_packet_ring inbound;
    uint32_t qpn; /* its first */
    uint32_t id;  /* a communication id of its own */
};

struct fixture_wire {
    struct ar_carrier carrier;
    bool is_open;
    int groups;
    uint32_t drops;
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

extern uint64_t fixture_now_ns;

void fixture_start(void);

/* These return the reply's errno value, or -1 if the proxy hangs up. */
int fixture_join(struct guest *guest, uid_t user, const char *interface);
int fixture_ask(struct guest *guest, struct ar_proxy_request request);

void fixture_leave(struct guest *guest);
struct ar_address fixture_address(const union ibv_gid *from, const union ibv_gid *to);

/* Runs the proxy until it has nothing to do. It hears the bells that have rung, and no others. */
void fixture_settle(void);

/* These two write to the guest's ring, and ring the bell as a client does. False if it is full. */
bool fixture_put(struct guest *guest, struct ar_address address, struct ar_packet packet);
bool fixture_put_notice(struct guest *guest, enum ar_proxy_record_kind kind,
                        const union ibv_gid *gid, struct ar_proxy_notice notice);

/* Each of these also settles. */
void fixture_connect(struct guest *guest, uint32_t qpn, const union ibv_gid *gid,
                     uint32_t remote_qpn);
void fixture_disconnect(struct guest *guest, uint32_t qpn);
void fixture_send(struct guest *guest, struct ar_address address, struct ar_packet packet);
void fixture_arrive(struct ar_address address, const uint8_t *data, uint32_t length);

/* The guest's next record, or NULL. It first makes room of the last, and settles. */
const uint8_t *fixture_take(struct guest *guest, struct ar_packet_ring_record *record);
/* The same, if that is a packet. */
bool fixture_receive(struct guest *guest, struct ar_packet *packet);
