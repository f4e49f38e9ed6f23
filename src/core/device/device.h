/*
 * A device and its one port, as one process has them. Everything of theirs is reached from here,
 * and a device from any of its contexts. core/setup.h makes one.
 */
#pragma once

#include "core/device/counters.h"
#include "core/device/directory.h"
#include "core/device/doorbell.h"
#include "core/device/identity.h"
#include "core/device/link.h"
#include "core/device/observer.h"
#include "core/device/verbs.h"
#include "core/host/host.h"

struct ar_bus;
struct ar_engine;
struct ar_key_entry;

/* Who has the addresses, other than loopback, of the interfaces that no device is tied to. */
enum ar_outer_addresses {
    AR_OUTER_FOR_FIRST,
    AR_OUTER_FOR_ALL,  /* so that each device reaches other hosts */
    AR_OUTER_FOR_NONE, /* since the user keeps the network to some interfaces */
};

struct ar_device_config {
    uint32_t index; /* among the devices that the program is offered */
    struct ar_identity identity;
    struct ar_host *host;
    /*
     * The only one whose addresses are its GIDs. If NULL, the first device has those of all that no
     * device is tied to, and each of the others has a loopback address.
     */
    const char *interface;
    enum ar_outer_addresses outer_addresses; /* ... unless this says otherwise */
    uint32_t block;                          /* of QP numbers that it must have; 0 for any */
    bool has_wire;                           /* it gets the RoCE link */
    bool wire_only; /* ... which also carries the traffic within the host */
    /*
     * The last step of its start in each process: adds the links, and whatever runs on the bus.
     * Returns 0 or an explained errno value. After a failure it is called again.
     */
    int (*add_parts)(struct ar_device *device);
};

enum {
    AR_GUID_DEVICE_BYTES = 3, /* the last of a GUID; those before them are the host's */
};

/* Why a port is down. It then carries nothing, not even within this host. */
enum ar_port_cause {
    AR_PORT_NO_CARRIER = 1 << 0,
    AR_PORT_DISABLED = 1 << 1,
};

struct ar_port {
    pthread_mutex_t lock;             /* of these six */
    struct ar_gid gids[AR_GID_SLOTS]; /* a slot is empty while its ifindex is 0 */
    struct ar_netifs host_netifs;     /* with the addresses of other devices, and of none */
    enum ibv_mtu active_mtu;
    uint64_t loaded_ns; /* 0 until then */
    bool is_followed;   /* it learns of changes, and need not look again */
    uint32_t outages;   /* those of its fabric's that it has seen */
    struct ar_watch netif_watch;

    _Atomic uint8_t down_causes;    /* enum ar_port_cause */
    _Atomic uint32_t state_changes; /* counts the changes: odd while it is down */
    pthread_mutex_t applying;
    uint32_t applied_changes;
    struct ar_task state_task; /* has its QPs follow those, and raises the events */

    const struct ar_link *_Atomic links[AR_LINK_COUNT]; /* NULL for a link that is off */
    void *link_state[AR_LINK_COUNT];
    void *fabric_layer;
    const struct ar_port_poller *_Atomic poller; /* may be NULL */
    /*
     * Takes the MADs that come to QP 1 at any address of the host; may be NULL. `address` is as the
     * sender saw it, except for `ifindex`. It runs outside any engine, one call at a time, on the
     * progress thread or on one that polls a CQ. It must not block or poll, but it may send.
     */
    void (*_Atomic mad_handler)(struct ar_device *device, const struct ar_address *address,
                                const uint8_t mad[AR_MAD_BYTES]);
    pthread_mutex_t polling_lock;
    uint32_t polled_engines;
    _Atomic uint64_t counters[AR_COUNTER_COUNT]; /* beside those that each engine keeps */
};

struct ar_device {
    struct ibv_device ibv;
    char private_fields[256]; /* libibverbs keeps some here, and some callers peek at them */
    struct ar_device_config config;
    struct ar_limits limits;
    const struct ar_verbs *_Atomic verbs; /* the uppermost layer's */
    void *layers;                         /* private to the code that stacks layers */
    const struct ar_observer *observer;   /* NULL unless a layer has one */
    /* ar_device_init(), for a link that needs another device. */
    void (*init)(struct ar_device *device, const struct ar_device_config *config);
    _Atomic uint64_t guid;
    _Atomic uint32_t last_pd_id;
    struct ar_device *_Atomic next;

    /* A forked child starts with zeros from here on. */
    _Atomic bool started;
    _Atomic bool has_failed; /* it is unplugged, and its port raises no more events */
    void *_Atomic layer_state;
    const struct ar_peer_access *_Atomic peer_access;
    bool is_swapping; /* between `before_swap` and `after_swap`; under adoptions.lock */

    /* Shared with its peers on the host. */
    struct ar_bus *bus;
    uint32_t block; /* its first, which names it on the host; the directory has them all */
    struct ar_directory *directory;
    struct ar_doorbell *doorbell;
    struct ar_key_view key_view;
    int directory_fd;
    int doorbell_fd;
    struct ar_work_source doorbell_source;

    pthread_mutex_t lock; /* of what follows, up to the keys. Never held while entering an engine */
    struct ar_list contexts;
    uint32_t object_counts[AR_KIND_COUNT];
    void **number_owners; /* by slot. Read one only inside the engine that its record names */
    uint32_t number_count;
    uint32_t number_cursor;
    uint32_t number_stride;
    struct ar_engine **engines; /* by slot */
    _Atomic uint32_t engine_count;
    struct ar_engine *free_engines;
    int channel_fds[AR_CHANNEL_BELLS]; /* by bell: its channel's descriptor plus one, or 0 */

    /* Under ar_process.keys_lock. */
    struct ar_key_table {
        struct ar_key_entry *slots;
        uint32_t capacity;
        /* A page of the directory for each growth: it is sealed against new writable mappings. */
        void *seeds[AR_KEY_GROWTHS];
        uint32_t used; /* slots from here on were never issued */
        uint32_t free_count;
        uint32_t first_free;
        uint32_t last_free;
        uint64_t noise;
    } keys;

    pthread_mutex_t merging;   /* only a merge holds two engines, and only one runs at a time */
    pthread_mutex_t xrcd_lock; /* keeps an XRC domain alive while another is merged with it */
    _Atomic uint64_t dm_bytes;
    _Atomic uint64_t locked_bytes;
    _Atomic uint32_t multicast_attachments;
    struct ar_port port;
};

#define ar_for_each_device(device) \
    for (struct ar_device * (device) = ar_process.devices; (device); (device) = (device)->next)

static inline struct ar_device *ar_to_device(struct ibv_device *device)
{
    return (struct ar_device *)device;
}

static inline struct ar_device *ar_device_of(const struct ibv_context *context)
{
    return ar_to_device(context->device);
}

static inline const struct ar_verbs *ar_verbs_of(const struct ibv_context *context)
{
    return ar_load_acquire(&ar_device_of(context)->verbs);
}

static inline const struct ar_link *ar_device_link(const struct ar_device *device,
                                                   enum ar_link_id link)
{
    return ar_load_acquire(&device->port.links[link]);
}

static inline bool ar_device_has_block(const struct ar_device *device, uint32_t block)
{
    return ar_blocks_have(&device->directory->blocks, block);
}

/* As netlink would number it: far from the kernel's own devices. */
static inline int ar_device_index(const struct ar_device *device)
{
    return 0x7fff - (int)device->config.index;
}

static inline bool ar_port_is_down(const struct ar_device *device)
{
    return ar_load_relaxed(&device->port.down_causes);
}

static inline bool ar_device_has_siblings(const struct ar_device *device)
{
    return device->config.host->devices[1];
}

static inline bool ar_device_is_infiniband(const struct ar_device *device)
{
    return device->config.identity.is_infiniband;
}

/* NULL unless its host has joined a fabric. */
static inline struct ar_fabric_state *ar_device_fabric(const struct ar_device *device)
{
    const struct ar_fabric *fabric = device->config.host->fabric;

    return fabric ? fabric->state : NULL;
}

/* What tells the port from all others that it can meet, on either link layer. */
static inline uint16_t ar_device_fabric_lid(const struct ar_device *device)
{
    const struct ar_fabric *fabric = device->config.host->fabric;

    return fabric ? ar_fabric_lid(fabric->host, device->config.index)
                  : (uint16_t)(AR_FIRST_LID + device->config.index);
}

/* 0 on Ethernet. */
static inline uint16_t ar_device_lid(const struct ar_device *device)
{
    return ar_device_is_infiniband(device) ? ar_device_fabric_lid(device) : 0;
}

/* Counts from outside any engine. Inside one, ar_engine_count() is cheaper. */
static inline void ar_counter_add(struct ar_device *device, enum ar_counter counter,
                                  uint64_t amount)
{
    atomic_fetch_add_explicit(&device->port.counters[counter], amount, memory_order_relaxed);
}

/* The same in every process of a host. It is fixed at the first call, which starts nothing. */
__be64 ar_device_guid(struct ar_device *device);

/* An event about the port or the device, on every context. Outside any engine. */
void ar_device_raise_event(struct ar_device *device, enum ibv_event_type type);
