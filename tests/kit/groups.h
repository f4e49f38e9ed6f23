/* A group that listens and one that connects to it, both driven by the test's thread. */
#pragma once

#include "support.h"

#define READABLE ANYRDMA_CHANNEL_READABLE
#define WRITABLE ANYRDMA_CHANNEL_WRITABLE
#define FLUSHED ANYRDMA_CHANNEL_FLUSHED
#define ENDED ANYRDMA_CHANNEL_ENDED
#define LARGEST_MESSAGE (3 << 20)

extern struct anyrdma_group *server;
extern struct anyrdma_group *clients;
extern struct service server_service;

struct pair {
    struct anyrdma_channel *client;
    struct anyrdma_channel *served;
};

/* What the kit believes of the device. A test may lower it before it makes a group or channel. */
struct ibv_device_attr *device_limits(void);
bool has_windows(void);
void hide_windows(void);

void start_server(const struct anyrdma_group_options *options);
/* The clients' group has the default options. */
void start_groups(const struct anyrdma_group_options *options);
void stop_groups(void);

/* Lets both groups work, and leaves their events where they are. */
void drive_groups(void);
struct anyrdma_group_event next_event_of(struct anyrdma_group *group);
struct anyrdma_connection *next_request(void);

/* The options may be NULL. These set their group, and do not wait for the handshake. */
struct anyrdma_channel *start_client(const struct anyrdma_channel_options *options);
struct anyrdma_channel *accept_next(const struct anyrdma_channel_options *options);
/* Waits for the end of the handshake, and returns the channel's status. */
int await_status(struct anyrdma_channel *channel);
struct pair connect_pair(const struct anyrdma_channel_options *client,
                         const struct anyrdma_channel_options *served);

/* Returns those of `events` that hold, or the channel's error. */
int await_events(struct anyrdma_channel *channel, uint32_t events);
int await_end(struct anyrdma_channel *channel);
int send_pattern(struct anyrdma_channel *channel, size_t length, uint64_t key);
void expect_pattern(struct anyrdma_channel *channel, size_t length, uint64_t key);
/* One message each way. */
void exchange_patterns(struct pair pair, size_t length, uint64_t key);

struct anyrdma_group_stats group_stats(struct anyrdma_group *group);
struct anyrdma_channel_stats channel_stats(const struct anyrdma_channel *channel);
