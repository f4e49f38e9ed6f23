#include "link/roce/steering.h"

#include <errno.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/random.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "base/versions.h"
#include "link/roce/packet.h"
#include "link/roce/scratch.h"

enum {
    /* The hash can bring a misdirected packet to us by luck, but hardly one from each address. */
    CHECK_SOURCES = 4,
    MOST_SEARCHES = 4,
    LEAST_RULES = 256,
    NONCE_SHIFT = 16,
};

struct workspace {
    struct ar_seats seats;
    struct ar_filter installed;
    struct ar_filter latest;
};
_Static_assert(sizeof(struct workspace) <= AR_SCRATCH_BYTES, "a workspace fits a scratch buffer");

static bool read_seats(const struct ar_steering *steering, struct workspace *space)
{
    const struct ar_device *device = steering->device;
    bool is_read;

    while (!(is_read = ar_seats_read(device->config.host, device->block, &space->seats)) &&
           errno == EMFILE && ar_bus_free_descriptor(device->bus))
        continue;
    ar_bus_restock(device->bus);
    return is_read;
}

static void write_filter(const struct ar_steering *steering, const struct ar_seats *seats,
                         struct ar_filter *filter)
{
    ar_filter_write(filter, seats, steering->published.position, steering->most_rules);
}

/* From the seats that were read. Its size is limited by net.core.optmem_max. */
static bool install_filter(struct ar_steering *steering, struct workspace *space)
{
    for (;; steering->most_rules /= 2) {
        write_filter(steering, &space->seats, &space->installed);

        const struct sock_fprog program = {space->installed.length, space->installed.rules};
        if (!setsockopt(steering->udp->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                        sizeof(program)))
            break;
        steering->is_unsupported = errno != ENOMEM;
        if (steering->is_unsupported || steering->most_rules == LEAST_RULES)
            return false;
    }

    bool is_left_out = false;
    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        is_left_out |= steering->published.blocks[i] >= space->installed.end_block;
    steering->is_left_out = is_left_out;
    return true;
}

/*
 * There is no lock, which a stopped process could keep. Whoever may have replaced a newer filter
 * with an older one sees that afterwards, and installs another.
 */
static void renew_filter(struct ar_steering *steering, struct workspace *space)
{
    if (!read_seats(steering, space) || !install_filter(steering, space) ||
        !read_seats(steering, space))
        return;
    write_filter(steering, &space->seats, &space->latest);
    steering->filter_is_stale = space->latest.length != space->installed.length ||
                                memcmp(space->latest.rules, space->installed.rules,
                                       space->latest.length * sizeof(*space->latest.rules)) != 0;
}

/* With the lock. */
static void update_blocks(struct ar_steering *steering)
{
    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        steering->seat.blocks[i] = steering->device->directory->blocks.at[i];
}

/* False if the seat has changed, and cannot be published now. */
static bool publish(struct ar_steering *steering)
{
    pthread_mutex_lock(&steering->lock);
    update_blocks(steering);
    const struct ar_seat seat = steering->seat;
    pthread_mutex_unlock(&steering->lock);

    if (!memcmp(&seat, &steering->published, sizeof(seat)))
        return true;

    int fd;
    while ((fd = ar_seat_publish(steering->device->config.host, &seat)) < 0 && errno == EMFILE &&
           ar_bus_free_descriptor(steering->device->bus))
        continue;
    if (fd < 0)
        return false;
    ar_sys_close(steering->seat_fd);
    ar_bus_restock(steering->device->bus);
    steering->seat_fd = fd;
    steering->published = seat;
    steering->filter_is_stale |= seat.position != AR_NO_POSITION;
    return true;
}

/* One at a time, since a batch is steered as a whole. It comes from 127.0.0.`source`. */
static void send_packet(const struct ar_steering *steering, uint8_t opcode, uint16_t position,
                        uint8_t source)
{
    const struct ar_address address = {
        .sgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, source},
        .dgid.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1},
    };
    const struct ar_packet packet = {
        .opcode = opcode,
        .dest_qpn = steering->device->block << AR_BLOCK_BITS,
        .psn = (uint32_t)steering->nonce << NONCE_SHIFT | position,
    };
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);

    steering->udp->send(steering->udp, &address, &frame, 1);
}

static uint8_t random_source(void)
{
    return 1 + ar_random() % (UINT8_MAX - CHECK_SOURCES);
}

static void begin(struct ar_steering *steering, enum ar_steering_phase phase)
{
    pthread_mutex_lock(&steering->lock);
    steering->nonce++;
    steering->arrivals = 0;
    steering->is_suspect = false;
    pthread_mutex_unlock(&steering->lock);
    steering->phase = phase;
    steering->drops = steering->udp->count_drops(steering->udp);
}

static void await_packets(struct ar_steering *steering)
{
    steering->began_ns = ar_now_ns();
    steering->until_ns = steering->began_ns + AR_STEERING_WAIT_NS;
}

static void rest(struct ar_steering *steering, uint64_t rest_ns)
{
    steering->phase = AR_STEERING_RESTING;
    steering->checked_ns = ar_now_ns();
    steering->until_ns = steering->checked_ns + rest_ns;
}

/* Something else is wrong, such as a firewall. The next suspicion tries again. */
static void give_up(struct ar_steering *steering)
{
    rest(steering, AR_STEERING_LONGEST_REST_NS);
    steering->is_awaited = false;
}

static void check(struct ar_steering *steering)
{
    const uint8_t source = random_source();

    begin(steering, AR_STEERING_CHECKING);
    for (int i = 0; i < CHECK_SOURCES; i++)
        send_packet(steering, AR_CHECK_OPCODE, 0, source + i);
    await_packets(steering);
}

/*
 * Packets for positions past the end all fall to one socket, which may be ours. A search goes up
 * from 0, so the true position arrives before those. A guess begins with one to find that out.
 */
static void search(struct ar_steering *steering, struct workspace *space, bool guesses)
{
    const uint8_t source = random_source();

    if (!read_seats(steering, space)) {
        give_up(steering);
        return;
    }
    /* Strays cannot be handed to another release. The bus explains that to both, on any message. */
    if (guesses && space->seats.stranger)
        ar_handover_send(steering->strays, space->seats.stranger, NULL, 0, NULL, &(size_t){0});
    /* A guess relies on the filter of whoever came before. */
    guesses = guesses && memchr(space->seats.is_taken, true, sizeof(space->seats.is_taken));
    if (!guesses && !install_filter(steering, space)) {
        give_up(steering);
        return;
    }
    steering->filter_is_stale |= !guesses;
    steering->searches = guesses ? 0 : steering->searches + 1;
    begin(steering, guesses ? AR_STEERING_GUESSING : AR_STEERING_SEARCHING);
    if (guesses)
        send_packet(steering, AR_SEARCH_OPCODE, AR_NO_POSITION, source);

    /* Some sockets may have no seat yet, so each search goes further. */
    const uint32_t end = ar_min((space->seats.count + 1) << steering->searches, AR_BLOCK_COUNT);
    for (uint32_t position = 0; position < end; position++)
        if (!guesses || !space->seats.is_taken[position])
            send_packet(steering, AR_SEARCH_OPCODE, position, source);
    await_packets(steering);
}

static void take_position(struct ar_steering *steering, uint16_t position)
{
    pthread_mutex_lock(&steering->lock);
    const uint16_t before = steering->seat.position;
    steering->seat.position = position;
    pthread_mutex_unlock(&steering->lock);

    steering->moves += before != position && before != AR_NO_POSITION;
    steering->filter_is_stale = true;
    steering->searches = 0;
    /* Finding nothing new, again and again, means that the filter cannot help. */
    steering->rest_ns = before == position
                            ? ar_min(2 * steering->rest_ns, AR_STEERING_LONGEST_REST_NS)
                            : AR_STEERING_REST_NS;
    rest(steering, steering->rest_ns);
}

/* Ends a check or a search, once its packets have arrived or had their time. */
static void conclude(struct ar_steering *steering, struct workspace *space, uint64_t now_ns)
{
    const bool checks = steering->phase == AR_STEERING_CHECKING;
    const bool has_unread = ar_sys_poll(steering->udp->fd, POLLIN, 0) > 0;

    pthread_mutex_lock(&steering->lock);
    const bool arrived = steering->arrivals >= (checks ? CHECK_SOURCES : 1);
    const uint16_t position = steering->first_position;
    pthread_mutex_unlock(&steering->lock);

    if (arrived && checks) {
        steering->rest_ns = AR_STEERING_REST_NS;
        rest(steering, AR_STEERING_REST_NS);
    } else if (arrived && position != AR_NO_POSITION) {
        take_position(steering, position);
    } else if (!arrived && now_ns < steering->until_ns) {
        return;
    } else if (!arrived && has_unread && now_ns < steering->began_ns + AR_STEERING_BACKLOG_NS) {
        steering->until_ns = now_ns + AR_STEERING_WAIT_NS;
    } else if (checks && steering->udp->count_drops(steering->udp) != steering->drops) {
        /* They may have been lost with others, which do come here. */
        rest(steering, AR_STEERING_REST_NS);
    } else if (checks || steering->searches < MOST_SEARCHES) {
        steering->searches *= !checks;
        search(steering, space, checks);
    } else {
        give_up(steering);
    }
}

/* Its packets need the loopback interface. Without one, strays are just handed over. */
static bool loopback_is_up(const struct ar_steering *steering)
{
    struct ifreq request = {.ifr_name = "lo"};

    return syscall(SYS_ioctl, steering->udp->fd, SIOCGIFFLAGS, &request) == 0 &&
           request.ifr_flags & IFF_UP;
}

/*
 * When the next check is due. If we are moved and our packets fall to a stopped process, a far peer
 * has no way to tell us, so then we check all the time. The first socket never moves.
 */
static uint64_t next_check_ns(struct ar_steering *steering)
{
    pthread_mutex_lock(&steering->lock);
    const bool is_suspect = steering->is_suspect;
    const bool watches = steering->far_count && steering->seat.position &&
                         steering->seat.position != AR_NO_POSITION && !steering->is_left_out;
    pthread_mutex_unlock(&steering->lock);

    if (is_suspect)
        return steering->until_ns;
    return watches ? ar_max(steering->until_ns, steering->checked_ns + AR_STEERING_WATCH_NS)
                   : AR_NEVER;
}

static bool doubts_further_blocks(struct ar_steering *steering)
{
    uint32_t blocks = 0;

    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        blocks += steering->published.blocks[i] != 0;
    pthread_mutex_lock(&steering->lock);
    const bool is_suspect = steering->is_suspect;
    pthread_mutex_unlock(&steering->lock);
    return is_suspect && blocks > 1;
}

static void look(struct ar_steering *steering, struct workspace *space)
{
    if (!loopback_is_up(steering)) {
        begin(steering, AR_STEERING_RESTING);
        give_up(steering);
    } else if (steering->published.position == AR_NO_POSITION) {
        begin(steering, AR_STEERING_RESTING);
        steering->searches = 0;
        search(steering, space, true);
    } else {
        /* A check tries only the first block, and a filter from before the others may be in place.
         */
        steering->filter_is_stale |= doubts_further_blocks(steering);
        check(steering);
    }
}

/* Returns when to go on. */
static uint64_t advance(struct ar_steering *steering, struct workspace *space, uint64_t now_ns)
{
    if (steering->phase != AR_STEERING_RESTING)
        conclude(steering, space, now_ns);

    const bool is_published = publish(steering);
    if (steering->phase == AR_STEERING_RESTING && steering->filter_is_stale) {
        renew_filter(steering, space);
        if (steering->published.position != AR_NO_POSITION)
            steering->is_awaited = false;
    }
    if (steering->phase == AR_STEERING_RESTING && now_ns >= next_check_ns(steering))
        look(steering, space);
    if (steering->phase != AR_STEERING_RESTING)
        return steering->until_ns;
    return is_published && !steering->filter_is_stale
               ? next_check_ns(steering)
               : ar_min(next_check_ns(steering), ar_now_ns() + AR_STEERING_REST_NS);
}

static void step(struct ar_task *task)
{
    struct ar_steering *steering = ar_container_of(task, struct ar_steering, task);
    const uint64_t now_ns = ar_now_ns();

    if (steering->is_unsupported)
        return;

    struct workspace *space = ar_scratch_take();
    const uint64_t next_ns =
        space ? advance(steering, space, now_ns) : now_ns + AR_STEERING_REST_NS;
    ar_scratch_return(space);
    if (next_ns != AR_NEVER)
        ar_task_schedule(task, next_ns);
}

void ar_steering_take_packet(struct ar_steering *steering, const struct ar_inbound *packet)
{
    const uint32_t psn = ar_bth_psn(packet->data);

    if (ar_bth_dest_qpn(packet->data) != steering->device->block << AR_BLOCK_BITS ||
        !ar_gid_is_ipv4_loopback(&packet->address->sgid))
        return;
    pthread_mutex_lock(&steering->lock);
    if (psn >> NONCE_SHIFT == steering->nonce) {
        if (!steering->arrivals++)
            steering->first_position = (uint16_t)psn;
        if (steering->arrivals == (packet->data[0] == AR_CHECK_OPCODE ? CHECK_SOURCES : 1))
            ar_task_schedule(&steering->task, 0);
    }
    pthread_mutex_unlock(&steering->lock);
}

void ar_steering_recheck(struct ar_steering *steering)
{
    pthread_mutex_lock(&steering->lock);
    if (!steering->is_suspect)
        ar_task_schedule(&steering->task, 0);
    steering->is_suspect = true;
    pthread_mutex_unlock(&steering->lock);
}

void ar_steering_expect_qp(struct ar_steering *steering, bool is_far, bool begins)
{
    pthread_mutex_lock(&steering->lock);
    const struct ar_seat before = steering->seat;

    update_blocks(steering);
    if (is_far)
        steering->far_count += begins ? 1 : -1;
    if ((is_far && begins && steering->far_count == 1) ||
        memcmp(&before, &steering->seat, sizeof(before)) != 0)
        ar_task_schedule(&steering->task, 0);
    pthread_mutex_unlock(&steering->lock);
}

void ar_steering_expect_requests(struct ar_steering *steering, uint16_t port, bool begins)
{
    uint16_t *ports = steering->seat.ports;
    size_t at = 0;

    pthread_mutex_lock(&steering->lock);
    steering->far_count += begins ? 1 : -1;
    while (at < AR_SEAT_PORTS && ports[at] != (begins ? 0 : port))
        at++;
    if (at < AR_SEAT_PORTS) {
        ports[at] = begins ? port : 0;
        ar_task_schedule(&steering->task, 0);
    }
    pthread_mutex_unlock(&steering->lock);
}

void ar_steering_init(struct ar_steering *steering, struct ar_handover_endpoint *strays,
                      struct ar_carrier *udp)
{
    *steering = (struct ar_steering){
        .device = strays->device,
        .strays = strays,
        .udp = udp,
        .task.run = step,
        .seat.version = (uint16_t)ar_versions.handover,
        .seat.position = AR_NO_POSITION,
        .seat_fd = -1,
        .most_rules = BPF_MAXINSNS,
        .rest_ns = AR_STEERING_REST_NS,
    };
    /* At once, so that those who start now count our socket. */
    publish(steering);
}

void ar_steering_start(struct ar_steering *steering)
{
    const uint64_t deadline_ns = ar_now_ns() + AR_STEERING_START_NS;

    steering->is_awaited = true;
    ar_steering_recheck(steering);
    for (uint64_t pause_ns = 50 * AR_US; steering->is_awaited && ar_now_ns() < deadline_ns;
         pause_ns += pause_ns / 4)
        ar_sys_sleep(pause_ns);
}
