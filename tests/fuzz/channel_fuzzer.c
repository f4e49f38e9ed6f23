/*
 * Whole channels, alone or in a group, against peers that send anything. The input's first byte
 * picks the device, and the rest is a script of hellos, arrivals, completions and calls. This file
 * stands in for the device and the manager.
 */
#include <string.h>

#include "fuzzer.h"
#include "kit/channel/wait.h"
#include "kit/connection.h"

#define BUFFER_SIZE 200
#define MAX_MESSAGE 50000
#define MAX_QUEUED 256
#define CHANNELS 2
#define QPS 3 /* max_channels, so that a closed one can linger */
#define SHARED_RECEIVES 4
#define PATIENT_POLLS 32

enum mode {
    GROUPED = 1 << 0,
    WITH_SRQ = 1 << 1,
    WITH_WINDOWS = 1 << 2,
    ON_DEMAND = 1 << 3,
    NO_INLINE = 1 << 4,
};

static struct fuzz_input script;

/* Completions that have not happened yet, or have not been polled. */
struct queue {
    size_t count;
    struct ibv_wc entries[MAX_QUEUED];
};

struct fake_qp {
    struct ibv_qp qp; /* its number is 0 while it is unused */
    struct ibv_qp_cap limits;
    struct queue sends;
    struct queue receives;
    struct anyrdma_connection connection;
};

struct fake_window {
    struct ibv_mw mw;
    uint32_t rkey; /* as the device knows it */
    bool bound;
};

static struct world {
    uint32_t mode;
    struct ibv_device_attr limits;
    struct ibv_cq cq;
    struct fake_qp qps[QPS];
    struct queue shared_receives;
    struct queue completions;
    struct fake_window windows[MAX_QUEUED]; /* by their keys; unused while they have no context */
    struct anyrdma_connection *eventful;
    struct anyrdma_group *group;
    struct anyrdma_channel *channels[CHANNELS];
    long objects;
    uint32_t polls; /* in this step */
} world;

static void push(struct queue *queue, struct ibv_wc entry, size_t limit)
{
    FUZZ_CHECK(queue->count < ar_min(limit, MAX_QUEUED));
    queue->entries[queue->count++] = entry;
}

static struct ibv_wc pop(struct queue *queue)
{
    const struct ibv_wc first = queue->entries[0];

    memmove(queue->entries, queue->entries + 1, --queue->count * sizeof(first));
    return first;
}

static void set_bound(uint32_t rkey, bool bound)
{
    struct fake_window *window = &world.windows[rkey >> 8];

    FUZZ_CHECK(window->mw.context && window->bound != bound);
    FUZZ_CHECK(window->mw.rkey == window->rkey && (rkey == window->rkey) != bound);
    window->rkey = rkey;
    window->bound = bound;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    static uint8_t sink[MAX_MESSAGE * 2];
    struct fake_qp *fake = (struct fake_qp *)qp;
    void *memory = request->num_sge ? (void *)(uintptr_t)request->sg_list->addr : NULL;

    /* Touching the memory lets a sanitizer, or a fault, show a request that is out of bounds. */
    if (memory && request->opcode == IBV_WR_RDMA_READ)
        memset(memory, 1, request->sg_list->length);
    else if (memory)
        memcpy(sink, memory, request->sg_list->length);
    if (memory && request->send_flags & IBV_SEND_INLINE)
        FUZZ_CHECK(request->sg_list->length <= fake->limits.max_inline_data);
    if (request->opcode == IBV_WR_BIND_MW)
        set_bound(request->bind_mw.rkey, true);
    if (request->opcode == IBV_WR_LOCAL_INV)
        set_bound(request->invalidate_rkey, false);
    push(&fake->sends,
         (struct ibv_wc){
             .wr_id = request->wr_id, .qp_num = qp->qp_num, .wc_flags = request->send_flags},
         fake->limits.max_send_wr);
    return 0;
}

static int add_receive(struct queue *queue, const struct ibv_recv_wr *request, size_t limit)
{
    for (size_t i = 0; i < queue->count; i++)
        FUZZ_CHECK(queue->entries[i].wr_id != request->wr_id);
    push(queue, (struct ibv_wc){.wr_id = request->wr_id}, limit);
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    struct fake_qp *fake = (struct fake_qp *)qp;

    return add_receive(&fake->receives, request, fake->limits.max_recv_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused)
{
    return add_receive(&world.shared_receives, request, SHARED_RECEIVES);
}

static void complete_sends(struct fake_qp *fake, size_t count, enum ibv_wc_status status);

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = 0;

    /* The script may put a flush off, but not for a caller that waits for it. */
    world.polls++;
    for (size_t i = 0; i < QPS && world.polls > PATIENT_POLLS; i++)
        if (world.qps[i].qp.state == IBV_QPS_ERR)
            complete_sends(&world.qps[i], MAX_QUEUED, IBV_WC_WR_FLUSH_ERR);
    while (count < most && world.completions.count)
        completions[count++] = pop(&world.completions);
    return count;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *domain, enum ibv_mw_type type)
{
    uint32_t index = 0;

    while (world.windows[index].mw.context)
        FUZZ_CHECK(++index < MAX_QUEUED);
    world.objects++;
    world.windows[index] =
        (struct fake_window){{.context = domain->context, .rkey = index << 8}, index << 8, false};
    return &world.windows[index].mw;
}

static int dealloc_mw(struct ibv_mw *mw)
{
    world.objects--;
    mw->context = NULL;
    return 0;
}

static struct ibv_device device;
static struct ibv_context context = {.device = &device,
                                     .ops = {.post_send = post_send,
                                             .post_recv = post_recv,
                                             .post_srq_recv = post_srq_recv,
                                             .poll_cq = poll_cq,
                                             .alloc_mw = alloc_mw,
                                             .dealloc_mw = dealloc_mw}};
static struct ibv_pd pd = {.context = &context};
static struct anyrdma_port *const port = (struct anyrdma_port *)&pd;

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *address, size_t length, uint64_t iova,
                                unsigned int access)
{
    static struct ibv_mr mr;

    FUZZ_CHECK(!(access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)));
    world.objects++;
    return &mr;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *domain, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(domain, address, length, 0, (unsigned int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    world.objects--;
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *attributes)
{
    static struct ibv_srq srq = {.context = &context};

    return &srq;
}

int ar_domain_open(struct ar_domain *domain, struct ibv_pd *base,
                   const struct ar_domain_request *request)
{
    static struct ibv_comp_channel events;

    world.cq = (struct ibv_cq){.context = &context, .cqe = (int)request->cq_entries};
    *domain = (struct ar_domain){.cq = &world.cq, .events = &events};
    return 0;
}

/* Numbers are used again at once. */
int ar_domain_create_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                        struct ibv_qp **qp)
{
    uint32_t index = 0;

    while (index < QPS && world.qps[index].qp.qp_num)
        index++;
    /* Only closed channels that linger can use up the device's QPs. */
    if (index == QPS) {
        FUZZ_CHECK(world.group->flushed_count);
        return -ENOMEM;
    }

    struct fake_qp *fake = &world.qps[index];

    if (world.mode & NO_INLINE)
        attributes->cap.max_inline_data = 0;
    fake->qp = (struct ibv_qp){
        .context = &context, .srq = attributes->srq, .qp_num = index + 1, .state = IBV_QPS_INIT};
    fake->limits = attributes->cap;
    fake->sends.count = 0;
    fake->receives.count = 0;
    world.objects++;
    *qp = &fake->qp;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    qp->state = attributes->qp_state;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    world.objects--;
    qp->qp_num = 0;
    return 0;
}

void anyrdma_port_get_info(struct anyrdma_port *unused, struct anyrdma_port_info *info, size_t size)
{
    /* So that reads come in pieces. */
    *info = (struct anyrdma_port_info){.max_message_size = 4096, .numa_node = -1};
}

int anyrdma_scm_create(struct anyrdma_port *unused, const struct anyrdma_scm_options *options,
                       struct anyrdma_scm **scm)
{
    static struct anyrdma_scm only;

    *scm = &only;
    return 0;
}

int anyrdma_scm_connect(struct anyrdma_scm *scm, const char *host, const char *service,
                        struct ibv_qp *qp, const struct anyrdma_connection_options *options,
                        struct anyrdma_connection **connection)
{
    *connection = &((struct fake_qp *)qp)->connection;
    (*connection)->pairing.qp = qp;
    (*connection)->state = AR_CONNECTION_AWAITING_REPLY;
    return 0;
}

int anyrdma_scm_next_event(struct anyrdma_scm *scm, int timeout_ms,
                           struct anyrdma_connection **connection)
{
    *connection = world.eventful;
    world.eventful = NULL;
    if (!*connection)
        return -EAGAIN;
    return (*connection)->state == AR_CONNECTION_ENDED ? ANYRDMA_SCM_DISCONNECTED
                                                       : ANYRDMA_SCM_ESTABLISHED;
}

const void *anyrdma_connection_private_data(const struct anyrdma_connection *connection,
                                            size_t *length)
{
    *length = connection->private_length;
    return connection->private_data;
}

int anyrdma_connection_disconnect(struct anyrdma_connection *connection, const void *data,
                                  size_t length)
{
    connection->state = AR_CONNECTION_ENDED;
    return 0;
}

/* The rest of what a channel calls has nothing to do here. */
/* clang-format off */
void ar_domain_close(struct ar_domain *domain) {}
int ar_domain_arm(const struct ar_domain *domain) { return 0; }
void ar_scm_wake_by(struct anyrdma_scm *scm, uint64_t time_ns)
{
}

int ar_scm_epoll_ctl(const struct anyrdma_scm *scm, int operation, int fd, uint32_t events,
                     void *owner) { return 0; }
int ar_check_private_data(const void *data, size_t length) { return 0; }
void ar_connection_refuse(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason) {}
int ibv_destroy_srq(struct ibv_srq *srq) { return 0; }
int (ibv_query_port)(struct ibv_context *unused, uint8_t number,
                     struct _compat_ibv_port_attr *attributes) { return EIO; }
const char *ibv_wc_status_str(enum ibv_wc_status status) { return ""; }
struct ibv_pd *anyrdma_port_pd(const struct anyrdma_port *unused) { return &pd; }
struct ibv_context *anyrdma_port_context(const struct anyrdma_port *unused) { return &context; }
const struct ibv_device_attr *anyrdma_port_limits(const struct anyrdma_port *unused) { return &world.limits; }
int anyrdma_port_init_qp(struct anyrdma_port *unused, struct ibv_qp *qp, uint32_t access) { return 0; }
int anyrdma_scm_fd(const struct anyrdma_scm *scm) { return -1; }
int anyrdma_scm_listen(struct anyrdma_scm *scm, const char *host, const char *service) { return 0; }
void anyrdma_scm_destroy(struct anyrdma_scm *scm) {}
int anyrdma_connection_status(const struct anyrdma_connection *connection) { return -EPIPE; }
int anyrdma_connection_move(struct anyrdma_connection *connection, struct anyrdma_scm *scm) { return 0; }
int anyrdma_connection_accept(struct anyrdma_connection *connection, struct ibv_qp *qp,
                              const struct anyrdma_connection_options *options) { return 0; }
void anyrdma_connection_get_info(const struct anyrdma_connection *connection,
                                 struct anyrdma_connection_info *info, size_t size) {}
void anyrdma_connection_destroy(struct anyrdma_connection *connection) {}
/* clang-format on */

static void complete(struct ibv_wc completion)
{
    push(&world.completions, completion, (size_t)world.cq.cqe);
}

/* Most headers that noise makes return credits that the peer never had, so some are built. */
static void fill_arrival(struct ibv_wc *completion, uint8_t *bytes, uint32_t style)
{
    if (style & 1) {
        fuzz_take_bytes(&script, &completion->imm_data, sizeof(completion->imm_data));
        completion->byte_len =
            fuzz_take_bytes(&script, bytes, fuzz_take(&script, 1) % (BUFFER_SIZE + 1));
        return;
    }

    const uint32_t bits = fuzz_take(&script, 1);
    const uint32_t kind = bits & 3 ?: AR_FLOW_DATA;

    completion->imm_data =
        htobe32(kind << 30 | (bits >> 2 & 1) << 28 | (bits >> 3 & 1) << 14 | (bits >> 4 & 1));
    completion->byte_len = fuzz_take(&script, 1) % (BUFFER_SIZE + 1);
    if (kind == AR_FLOW_OFFER) {
        ar_flow_encode_offer(
            &(struct ar_flow_offer){.length = completion->byte_len << (bits & 32 ? 8 : 1),
                                    .pushed = bits & 64},
            bytes);
        completion->byte_len = AR_FLOW_OFFER_SIZE;
    }
}

static void arrive(struct fake_qp *fake, uint32_t style)
{
    struct queue *receives = fake->qp.srq ? &world.shared_receives : &fake->receives;

    if (!receives->count || !fake->qp.qp_num || fake->qp.state == IBV_QPS_INIT)
        return;

    struct ibv_wc completion = pop(receives);
    const struct anyrdma_buffer *buffer = (const void *)(uintptr_t)completion.wr_id;

    completion.qp_num = fake->qp.qp_num;
    completion.opcode = IBV_WC_RECV;
    completion.wc_flags = style == 0xff ? 0 : IBV_WC_WITH_IMM;
    if (fake->qp.state == IBV_QPS_ERR)
        completion.status = IBV_WC_WR_FLUSH_ERR;
    else if (style == 0xfe)
        completion.status = IBV_WC_LOC_LEN_ERR;
    fill_arrival(&completion, buffer->data, style);
    complete(completion);
}

static void complete_sends(struct fake_qp *fake, size_t count, enum ibv_wc_status status)
{
    while (count-- && fake->sends.count && fake->qp.qp_num) {
        struct ibv_wc completion = pop(&fake->sends);

        completion.status = fake->qp.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : status;
        if (completion.status)
            fake->qp.state = IBV_QPS_ERR;
        if (completion.wc_flags & IBV_SEND_SIGNALED || completion.status)
            complete(completion);
    }
}

/* The reply to a request, or the end of a connection, with private data from the script or not. */
static void use_socket(struct anyrdma_channel *channel, uint32_t style)
{
    struct anyrdma_connection *connection = channel->connection;

    if (!connection || connection->state == AR_CONNECTION_ENDED)
        return;

    const bool replies = connection->state == AR_CONNECTION_AWAITING_REPLY;

    if (replies && style < 0xf0) {
        ar_flow_encode_hello(&(struct ar_flow_hello){2 + style % 8, 64 << (style >> 3 & 3), 60000,
                                                     style & 32 ? 0 : AR_FLOW_TAKES_PIECES},
                             connection->private_data);
        connection->private_length = AR_FLOW_HELLO_SIZE;
    } else {
        connection->private_length =
            fuzz_take_bytes(&script, connection->private_data, fuzz_take(&script, 1) % 64);
    }
    connection->state = replies ? AR_CONNECTION_ESTABLISHED : AR_CONNECTION_ENDED;
    channel->qp->state = replies ? IBV_QPS_RTS : IBV_QPS_ERR;
    world.eventful = connection;
    ar_group_tick(channel->group);
}

static void open_channel(struct anyrdma_channel **channel, uint32_t style)
{
    const struct anyrdma_channel_options options = {
        .struct_size = sizeof(options),
        .flags = ANYRDMA_CHANNEL_ASYNC_CONNECT |
                 (world.mode & ON_DEMAND ? ANYRDMA_CHANNEL_FETCH_ON_DEMAND : 0),
        .buffer_size = BUFFER_SIZE,
        .buffers = ANYRDMA_CHANNEL_MIN_BUFFERS + (world.mode >> 5),
        .max_message_size = MAX_MESSAGE,
        .max_backlog_bytes = 100000,
        .max_unread_bytes = 100000,
        .max_cached_bytes = 100000,
        .group = world.group,
    };
    const int status = anyrdma_channel_connect(port, NULL, NULL, &options, channel);

    FUZZ_CHECK(!status || status == -ENOMEM || (status == -ENOSPC && !(world.mode & WITH_SRQ)));
    if (!status)
        use_socket(*channel, style);
}

static void send_something(struct anyrdma_channel *channel, uint32_t style)
{
    static uint8_t bytes[UINT16_MAX];
    static struct ibv_mr mr = {.pd = &pd, .addr = bytes, .length = sizeof(bytes)};
    const size_t length = fuzz_take(&script, style & 4 ? 2 : 1);

    if (style % 4 == 0)
        anyrdma_channel_send(channel, bytes, length, 0);
    else if (style % 4 == 1)
        anyrdma_channel_sendv(
            channel, (struct iovec[]){{bytes, length / 2}, {NULL, 0}, {bytes, length / 3}}, 3, 0);
    else if (style % 4 == 2)
        anyrdma_channel_lend(channel, bytes, length, &mr, 0);
    else
        anyrdma_channel_send_registered(channel, bytes, length, 0, 0);
}

static void receive_something(struct anyrdma_channel *channel, uint32_t style)
{
    static uint8_t bytes[MAX_MESSAGE];
    const size_t capacity = style & 4 ? sizeof(bytes) : style;
    const void *data;
    size_t length;

    /* The memory ends where the array does, for a sanitizer to see. */
    if (style % 4 == 0) {
        if (!anyrdma_channel_receive_into(channel, bytes + sizeof(bytes) - capacity, capacity, 0,
                                          &length, 0))
            FUZZ_CHECK(length <= capacity);
    } else if (style % 4 == 1) {
        anyrdma_channel_release(channel);
    } else if (anyrdma_channel_receive(channel, &data, &length, 0) == 0) {
        FUZZ_CHECK(length <= MAX_MESSAGE);
        memmove(bytes, data, length);
    }
}

static void take_event(struct anyrdma_channel *channel, uint32_t style)
{
    struct anyrdma_group_event event;

    if (!world.group) {
        anyrdma_channel_arm(channel, ANYRDMA_CHANNEL_READABLE);
        return;
    }
    anyrdma_channel_watch(channel, style % 8);
    if (anyrdma_group_next_event(world.group, 0, &event, sizeof(event)) == 0)
        FUZZ_CHECK(event.channel && event.events &&
                   (event.channel == world.channels[0] || event.channel == world.channels[1]));
}

static void call(struct anyrdma_channel **channel, uint32_t action, uint32_t style)
{
    if (action == 3)
        receive_something(*channel, style);
    else if (action == 4 || action == 5)
        send_something(*channel, style);
    else if (action == 6)
        ar_channel_await(*channel, ANYRDMA_CHANNEL_FLUSHED | (style & 1) * AR_CHANNEL_SET_ASIDE, 0);
    else if (style < 0xe0)
        take_event(*channel, style);
    else if (style < 0xf0)
        use_socket(*channel, style);
    FUZZ_CHECK((*channel)->inbox_tail - (*channel)->inbox_head <= (*channel)->flow.local.window);
    if (action == 7 && style >= 0xf0) {
        anyrdma_channel_close(*channel, 0);
        *channel = NULL;
    }
}

/* Whatever the peers do, each of the SRQ's buffers is posted or on its way back. */
static void check_shared_receives(void)
{
    size_t count = world.shared_receives.count;

    for (size_t i = 0; i < world.completions.count; i++)
        count += !(world.completions.entries[i].wr_id & AR_SEND_TAG);
    FUZZ_CHECK(count == SHARED_RECEIVES);
}

static void take_step(void)
{
    const uint32_t step = fuzz_take(&script, 1);
    const uint32_t style = fuzz_take(&script, 1);
    struct anyrdma_channel **channel = &world.channels[world.group ? step / 8 % CHANNELS : 0];
    struct fake_qp *fake = &world.qps[world.group ? step / 8 % QPS : 0];

    world.polls = 0;
    if (!*channel) {
        world.completions.count *= world.group != NULL; /* a lone channel gets a new CQ */
        open_channel(channel, style);
    } else if (step % 8 < 2) {
        arrive(fake, style);
    } else if (step % 8 == 2) {
        complete_sends(fake, style, style > 0xe8 ? style - 0xe8 : IBV_WC_SUCCESS);
    } else {
        call(channel, step % 8, style);
    }
    if (world.group && world.mode & WITH_SRQ)
        check_shared_receives();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    memset(&world, 0, sizeof(world));
    script = (struct fuzz_input){data, size};
    world.mode = fuzz_take(&script, 1);
    world.limits = (struct ibv_device_attr){
        .device_cap_flags = world.mode & WITH_WINDOWS ? IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0,
        .max_qp_wr = 16,
        .max_cqe = MAX_QUEUED,
        .max_srq = world.mode & WITH_SRQ,
        .max_srq_wr = SHARED_RECEIVES,
    };

    const struct anyrdma_group_options options = {
        .struct_size = sizeof(options),
        .buffer_size = BUFFER_SIZE,
        .receive_buffers = SHARED_RECEIVES,
        .max_buffers = world.mode & WITH_SRQ ? 8 : 20,
        .max_channels = QPS,
        .send_depth = 6,
        .max_cached_bytes = 100000,
    };

    if (world.mode & GROUPED)
        FUZZ_CHECK(anyrdma_group_create(port, &options, &world.group) == 0);
    while (script.size)
        take_step();
    anyrdma_channel_close(world.channels[0], 0);
    anyrdma_group_destroy(world.group);
    FUZZ_CHECK(world.objects == 0);
    return 0;
}
