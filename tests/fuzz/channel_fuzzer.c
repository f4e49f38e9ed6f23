/*
 * A whole channel against a peer that sends anything. The input is the peer's hello, and then a
 * script of arrivals, completions and calls. This file stands in for the device and the manager.
 */
#include <string.h>

#include "fuzzer.h"
#include "kit/channel/socket.h"
#include "kit/channel/wait.h"

#define BUFFER_SIZE 200
#define MAX_MESSAGE 50000
#define MAX_QUEUED 128

static struct fuzz_input script;

/* Completions that have not happened yet, or have not been polled. */
struct queue {
    size_t count;
    struct ibv_wc entries[MAX_QUEUED];
};

static struct world {
    struct ibv_qp_cap limits;
    struct queue sends;
    struct queue receives;
    struct queue completions;
    struct anyrdma_connection connection;
    bool hangs_up;
    long regions;
} world;

static void push(struct queue *queue, struct ibv_wc entry, size_t limit)
{
    FUZZ_CHECK(queue->count < limit);
    queue->entries[queue->count++] = entry;
}

static struct ibv_wc pop(struct queue *queue)
{
    const struct ibv_wc first = queue->entries[0];

    memmove(queue->entries, queue->entries + 1, --queue->count * sizeof(first));
    return first;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    /* Touching the memory lets a sanitizer, or a fault, show a request that is out of bounds. */
    if (request->opcode == IBV_WR_RDMA_READ)
        memset((void *)(uintptr_t)request->sg_list->addr, 1, request->sg_list->length);
    push(&world.sends, (struct ibv_wc){.wr_id = request->wr_id, .wc_flags = request->send_flags},
         world.limits.max_send_wr);
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    for (size_t i = 0; i < world.receives.count; i++)
        FUZZ_CHECK(world.receives.entries[i].wr_id != request->wr_id);
    push(&world.receives, (struct ibv_wc){.wr_id = request->wr_id}, world.limits.max_recv_wr);
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = 0;

    while (count < most && world.completions.count)
        completions[count++] = pop(&world.completions);
    return count;
}

static struct ibv_device device;
static struct ibv_context context = {
    .device = &device, .ops = {.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq}};
static struct ibv_pd pd = {.context = &context};

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *address, size_t length, uint64_t iova,
                                unsigned int access)
{
    static struct ibv_mr mr;

    world.regions++;
    return &mr;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *domain, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(domain, address, length, 0, 0);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    world.regions--;
    return 0;
}

int ar_domain_open(struct ar_domain *domain, struct ibv_pd *base,
                   const struct ar_domain_request *request)
{
    static struct ibv_cq cq = {.context = &context};
    static struct ibv_comp_channel events;

    *domain = (struct ar_domain){.cq = &cq, .events = &events};
    return 0;
}

int ar_domain_create_qp(const struct ar_domain *domain, struct ibv_qp_init_attr_ex *attributes,
                        struct ibv_qp **qp)
{
    static struct ibv_qp only = {.context = &context};

    world.limits = attributes->cap;
    *qp = &only;
    return 0;
}

struct ibv_pd *anyrdma_port_pd(const struct anyrdma_port *port)
{
    return &pd;
}

void anyrdma_port_get_info(struct anyrdma_port *port, struct anyrdma_port_info *info, size_t size)
{
    *info = (struct anyrdma_port_info){.max_message_size = 4096}; /* so that reads come in pieces */
}

int anyrdma_scm_create(struct anyrdma_port *port, const struct anyrdma_scm_options *options,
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
    *connection = &world.connection;
    return 0;
}

int anyrdma_scm_next_event(struct anyrdma_scm *scm, int timeout_ms,
                           struct anyrdma_connection **connection)
{
    const bool hangs_up = world.hangs_up;

    world.hangs_up = false;
    return hangs_up ? ANYRDMA_SCM_DISCONNECTED : -EAGAIN;
}

const void *anyrdma_connection_private_data(const struct anyrdma_connection *connection,
                                            size_t *length)
{
    *length = script.size;
    return script.data;
}

int anyrdma_connection_status(const struct anyrdma_connection *connection)
{
    return -EPIPE;
}

/* The rest of what a channel calls has nothing to do here. */
/* clang-format off */
void ar_domain_close(struct ar_domain *domain) {}
int ar_domain_arm(const struct ar_domain *domain) { return 0; }
int ar_scm_epoll_ctl(const struct anyrdma_scm *scm, int operation, int fd, uint32_t events,
                     void *owner) { return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }
const char *ibv_wc_status_str(enum ibv_wc_status status) { return ""; }
int anyrdma_port_init_qp(struct anyrdma_port *port, struct ibv_qp *qp, uint32_t access) { return 0; }
int anyrdma_scm_fd(const struct anyrdma_scm *scm) { return -1; }
void anyrdma_scm_destroy(struct anyrdma_scm *scm) {}
int anyrdma_connection_wait(struct anyrdma_connection *connection) { return 0; }
int anyrdma_connection_move(struct anyrdma_connection *connection, struct anyrdma_scm *scm) { return 0; }
int anyrdma_connection_accept(struct anyrdma_connection *connection, struct ibv_qp *qp,
                              const struct anyrdma_connection_options *options) { return 0; }
int anyrdma_connection_disconnect(struct anyrdma_connection *connection, const void *data,
                                  size_t length) { return 0; }
void anyrdma_connection_destroy(struct anyrdma_connection *connection) {}
/* clang-format on */

static void arrive(bool has_header)
{
    if (!world.receives.count)
        return;

    struct ibv_wc completion = pop(&world.receives);
    const struct anyrdma_buffer *buffer = (const void *)(uintptr_t)completion.wr_id;

    completion.opcode = IBV_WC_RECV;
    completion.wc_flags = has_header ? IBV_WC_WITH_IMM : 0;
    fuzz_take_bytes(&script, &completion.imm_data, sizeof(completion.imm_data));
    completion.byte_len =
        fuzz_take_bytes(&script, buffer->data, fuzz_take(&script, 1) % (BUFFER_SIZE + 1));
    push(&world.completions, completion, MAX_QUEUED);
}

static void complete_sends(size_t count, enum ibv_wc_status status)
{
    while (count-- && world.sends.count) {
        struct ibv_wc completion = pop(&world.sends);

        completion.status = status;
        if (completion.wc_flags & IBV_SEND_SIGNALED || status)
            push(&world.completions, completion, MAX_QUEUED);
    }
}

static void take_step(struct anyrdma_channel *channel)
{
    static uint8_t bytes[UINT16_MAX];
    const uint32_t step = fuzz_take(&script, 1);
    const void *data;
    size_t length;

    switch (step % 8) {
    case 0:
    case 1:
        arrive(step != 0xf8);
        break;
    case 2:
        complete_sends(step / 8, step == 0xfa ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
        break;
    case 3:
        if (anyrdma_channel_receive(channel, &data, &length, 0) == 0) {
            FUZZ_CHECK(length <= MAX_MESSAGE);
            memcpy(bytes, data, length);
        }
        break;
    case 4:
        anyrdma_channel_send(channel, bytes, fuzz_take(&script, step & 8 ? 2 : 1), 0);
        break;
    case 5:
        anyrdma_channel_send_registered(channel, bytes, step, 0, 0);
        break;
    case 6:
        ar_channel_await(channel, ANYRDMA_CHANNEL_FLUSHED, 0, step & 8);
        break;
    default:
        world.hangs_up = step == 0xff && !channel->error;
        ar_channel_check_socket(channel);
        ar_channel_progress(channel);
    }
    FUZZ_CHECK(channel->inbox_tail - channel->inbox_head <= channel->flow.local.window);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct anyrdma_channel_options options = {
        .struct_size = sizeof(options),
        .buffer_size = BUFFER_SIZE,
        .buffers = ANYRDMA_CHANNEL_MIN_BUFFERS + size % 8,
        .max_message_size = MAX_MESSAGE,
        .max_backlog_bytes = 100000,
        .max_unread_bytes = 100000,
        .max_cached_bytes = 100000,
    };
    struct anyrdma_channel *channel;

    memset(&world, 0, sizeof(world));
    script = (struct fuzz_input){data, size};
    if (anyrdma_channel_connect(NULL, NULL, NULL, &options, &channel) == 0) {
        fuzz_take_bytes(&script, (uint8_t[AR_FLOW_HELLO_SIZE]){0}, AR_FLOW_HELLO_SIZE);
        while (script.size)
            take_step(channel);
        anyrdma_channel_close(channel, 0);
    }
    FUZZ_CHECK(world.regions == 0);
    return 0;
}
