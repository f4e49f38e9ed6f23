/*
 * The local link against a peer that writes anything to the memory that they share: records in the
 * rings, the ring pair's header, spools, and the peer's own directory. Meanwhile the program posts
 * and polls.
 */
#include <sys/mman.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "core/device/numbers.h"
#include "fake_peer.h"
#include "fuzzer.h"
#include "link/local/control.h"
#include "link/local/pair_table.h"
#include "link/local/remote_mrs.h"
#include "link/local/spool.h"
#include "link/local/spool_reader.h"
#include "link/local/state.h"
#include "local_program.h"

enum {
    MAX_PAIRS = 3,
};

/* With no other thread at work, a ring pair lasts until the next call into the device. */
static size_t list_pairs(struct ar_ring_pair *pairs[MAX_PAIRS])
{
    size_t count = 0;

    ar_list_for_each(struct ar_ring_pair, pair, &fake.peer.pairs, peer_node)
        if (count < MAX_PAIRS)
            pairs[count++] = pair;
    return count;
}

/* Mostly small, or near a multiple of a page, and sometimes anything. */
static uint32_t take_size(struct fuzz_input *input)
{
    const uint32_t byte = fuzz_take(input, 1);

    if (byte == 255)
        return fuzz_take(input, 4);
    return byte < 128 ? byte : (byte - 120) / 8 * 4096 + byte % 8 * 8 - 32;
}

/* A position in our requests: their end, near that of one in flight, or anything. */
static uint32_t take_position(struct fuzz_input *input, const struct ar_ring_pair *pair)
{
    const uint32_t byte = fuzz_take(input, 1);
    const uint32_t outstanding = pair->end_outstanding - pair->first_outstanding;

    if (byte >= 254)
        return byte == 254 ? pair->requests_out.tail : fuzz_take(input, 4);
    if (byte < 128 || !outstanding)
        return pair->requests_out.head + byte % 16 - byte / 64;
    return pair->outstanding[(pair->first_outstanding + byte / 4 % outstanding) % AR_RING_LINES]
               .end -
           byte % 4;
}

/* Numbers and keys are random, so the input picks among the values that matter. */
static uint32_t take_number(struct fuzz_input *input)
{
    const uint32_t numbers[] = {program.qps[0]->qp_num, program.qps[1]->qp_num,
                                program.srq_number,     FAKE_FIRST_QPN + PROGRAM_QPS,
                                PROGRAM_QKEY,           0,
                                AR_MULTICAST_QPN,       UINT32_MAX};

    return FUZZ_PICK(input, numbers);
}

static uint32_t take_key(struct fuzz_input *input)
{
    const uint32_t keys[] = {program.writable->rkey, program.readable->rkey, FAKE_KEY,
                             program.writable->rkey + 1, 0};

    return FUZZ_PICK(input, keys);
}

static void ring(const struct ar_ring_pair *pair)
{
    ar_doorbell_ring(fake.device.doorbell, program_engine()->slot, pair->bit);
}

/* Puts a record behind those that wait, whether or not there is room. */
static void append(struct ar_consumer ring, const struct ar_header *header, const void *body,
                   size_t size)
{
    for (uint32_t start = ring.head; ring.head - start < AR_RING_LINES && ar_ring_peek(&ring);)
        ar_ring_consume(&ring, ring.next->header.length);

    struct ar_record *record = ar_ring_at(ring.ring, ring.head);
    record->header = *header;
    memcpy(record->body, body, size);
    record->stamp = ring.head + 1;
}

static uint8_t fitting_flags(enum ibv_qp_type type)
{
    const uint8_t first = AR_RECORD_FIRST | AR_RECORD_RESUME;

    if (type == IBV_QPT_UC || type == IBV_QPT_UD)
        return first | (type == IBV_QPT_UD ? AR_RECORD_ADDRESSED : 0);
    return first | AR_RECORD_RELIABLE | (type == IBV_QPT_RC ? 0 : AR_RECORD_ADDRESSED);
}

/* Zeros in the input make a valid request, from which the other values stray. */
static void write_request(struct fuzz_input *input, const struct ar_ring_pair *pair)
{
    const uint32_t choices = fuzz_take(input, 1);
    const struct ibv_qp *qp = program.qps[choices & 1];
    struct ar_header header = {
        .opcode = fuzz_take(input, 1) % (AR_WR_OPCODE_COUNT + 1),
        .flags = fitting_flags(qp->qp_type),
        .dest_qpn = qp->qp_num,
        .source_qpn = FAKE_FIRST_QPN + (choices & 1),
        .ack = pair->requests_out.head,
        .detail = qp->qp_type == IBV_QPT_UD ? PROGRAM_QKEY : program.srq_number,
    };
    const uint32_t prefix = header.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? 16 : 0;
    union {
        struct ar_reference reference;
        uint8_t bytes[64];
    } body = {.bytes = {0}};

    header.remaining = body.reference.extra = take_size(input);
    header.length = prefix + (choices & 2 ? take_size(input) : header.remaining);
    header.imm = body.reference.key = take_key(input);
    body.reference.address = (uint64_t)PROGRAM_REGION_BYTES - take_size(input);
    if (choices & 4)
        header.flags ^= fuzz_take(input, 1);
    if (choices & 8)
        header.ack = take_position(input, pair);
    if (choices & 16)
        header.dest_qpn = take_number(input);
    if (choices & 32)
        header.detail = take_number(input);
    if (choices & 64)
        body.reference.extra = take_size(input);
    if (choices & 128)
        fuzz_take_bytes(input, body.bytes, fuzz_take(input, 1) % sizeof(body));
    append(pair->requests_in, &header, &body, sizeof(body));
}

static void write_response(struct fuzz_input *input, const struct ar_ring_pair *pair)
{
    struct ar_header header = {.opcode = fuzz_take(input, 1) % 6};

    header.dest_qpn = take_number(input);
    header.ack = take_position(input, pair);
    header.remaining = take_size(input);
    header.length = take_size(input);
    header.detail = take_size(input);
    append(pair->responses_in, &header, "", 0);
}

/* Changes one byte of an object. */
static void scribble(struct fuzz_input *input, void *object, size_t size)
{
    uint8_t *byte = (uint8_t *)object + fuzz_take(input, 2) % size;

    *byte ^= fuzz_take(input, 1);
}

static void scribble_on_pair(struct fuzz_input *input, const struct ar_ring_pair *pair)
{
    const struct ar_producer *own = &pair->requests_out;
    void *const records[] = {ar_ring_at(own->ring, own->head), ar_ring_at(own->ring, own->tail + 1),
                             ar_ring_at(pair->requests_in.ring, pair->requests_in.head),
                             ar_ring_at(pair->responses_in.ring, pair->responses_in.head)};

    if (fuzz_take(input, 1) % 2)
        scribble(input, FUZZ_PICK(input, records), AR_CACHE_LINE);
    else
        scribble(input, pair->memory, offsetof(struct ar_ring_pair_memory, requests));
    /* A peer that claims to be copying is waited for while it lives, which is as it must be. */
    pair->theirs->busy = 0;
}

static void write_to_pair(struct fuzz_input *input, uint32_t action, struct ar_ring_pair *pair)
{
    switch (action) {
    case 0:
        write_response(input, pair);
        break;
    case 1:
        pair->theirs->request_head = take_position(input, pair);
        break;
    case 2:
        pair->theirs->response_head = pair->responses_out.tail - take_size(input);
        break;
    case 3:
        scribble_on_pair(input, pair);
        break;
    case 4:
        pair->theirs->bell = AR_BELL_VALID | fuzz_take(input, 1) << 24;
        break;
    default:
        write_request(input, pair);
    }
    ring(pair);
}

/* As if it had been in use for long: near the end of the rings, or of the positions. */
static void age(struct ar_ring_pair *pair, uint32_t position)
{
    pair->requests_in.head = pair->responses_in.head = position;
    pair->theirs->request_head = pair->theirs->response_head = position;
    pair->requests_out.head = pair->requests_out.tail = position;
    pair->responses_out.head = pair->responses_out.tail = position;
}

static void offer_pair(struct fuzz_input *input)
{
    const struct ar_message offer = {
        .offer = {.your_engine = program_engine()->id, .my_engine = FAKE_ENGINE, .slots = 1}};
    const int fd = ar_memfd_create("ring-pair", 2 * sizeof(struct ar_ring_pair_memory));
    const uint32_t lap = fuzz_take(input, 1) % 2 * AR_RING_LINES;
    struct ar_ring_pair *pairs[MAX_PAIRS];
    const size_t count = list_pairs(pairs);

    if (count < MAX_PAIRS) {
        FUZZ_CHECK(ar_ring_pair_accept(&fake.peer, &offer, fd) == AR_BUS_TAKEN);
        FUZZ_CHECK(list_pairs(pairs) == count + 1);
        age(pairs[count], lap - 2 - fuzz_take(input, 1));
    }
    ar_sys_close(fd);
}

static void change_directory(struct fuzz_input *input)
{
    const uint32_t choice = fuzz_take(input, 1);
    struct ar_number_record *record = &fake.numbers[choice / 4 % FAKE_NUMBERS];
    const struct ibv_qp *qp = program.qps[choice / 4 % PROGRAM_QPS];
    union ar_qp_access qp_access = {
        .dest_qpn = qp->qp_num, .type = qp->qp_type, .access = 7, .direct = 1};

    if (choice % 4 == 0) {
        scribble(input, fake.key, sizeof(*fake.key));
    } else if (choice % 4 == 1) {
        scribble(input, record, sizeof(*record));
    } else if (choice % 4 == 2) {
        record->qp_access = qp_access.word;
    } else {
        /* An XRC receive QP of the peer's, for which the program's SRQ needs a shadow QP. */
        qp_access.type = IBV_QPT_XRC_RECV;
        qp_access.dest_qpn = FAKE_FIRST_QPN;
        fake.numbers[PROGRAM_QPS].qp_access = qp_access.word;
        fake.numbers[PROGRAM_QPS].xrcd_id =
            ar_own_record(&fake.device, program.srq_number)->xrcd_id;
    }
}

static void send_pages(struct fuzz_input *input)
{
    struct ar_message reply = fake.question;

    scribble(input, &reply.pages, sizeof(reply.pages));
    ar_remote_mrs_take_pages(&fake.peer, &reply, fake.region_fd);
}

static void offer_spool(struct fuzz_input *input)
{
    const size_t size = PROGRAM_REGION_BYTES;
    const struct ar_message offer = {.spool = {size, FAKE_FIRST_QPN, program.qps[0]->qp_type}};
    const int fd = ar_memfd_create("spool", size);
    struct ar_spool_memory *memory = ar_memfd_map(fd, size, true);
    struct ar_local_link *link = ar_local_link_of(&fake.device);

    FUZZ_CHECK(memory);
    for (uint32_t left = fuzz_take(input, 1) % 4 + 1; left && memory->end < size / 2; left--) {
        struct ar_spool_entry *entry = (void *)(memory->entries + memory->end);

        entry->opcode = fuzz_take(input, 1) % (AR_WR_OPCODE_COUNT + 1);
        entry->key = offer.spool.type == IBV_QPT_UD ? PROGRAM_QKEY : take_key(input);
        entry->dest_qpn = take_number(input);
        entry->length = take_size(input);
        entry->remote_address = (uint64_t)PROGRAM_REGION_BYTES - take_size(input);
        memory->end += ar_spool_entry_bytes(entry->length);
        scribble(input, entry, sizeof(*entry));
    }
    /* No message may wait for ever. */
    if (ar_spool_accept(&fake.peer, &offer, fd) == AR_BUS_TAKEN) {
        for (int turn = 0; !memory->is_done; turn++) {
            FUZZ_CHECK(turn < 100);
            program_wait(AR_SECOND);
            link->spool_task.run(&link->spool_task);
        }
    }
    munmap(memory, size);
    ar_sys_close(fd);
}

static void post_send(struct fuzz_input *input, size_t qp)
{
    const uint32_t choice = fuzz_take(input, 1);
    const uint32_t length = take_size(input);
    const uint64_t address = (uint64_t)FAKE_REGION_BYTES - length;
    struct ibv_send_wr wr = {.opcode = choice % 8 % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1),
                             .send_flags = choice & 8 ? IBV_SEND_FENCE : 0,
                             .wr.rdma = {address, FAKE_KEY}};

    if (wr.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
        wr.wr.atomic.rkey = FAKE_KEY;
    for (uint32_t copies = choice < 240 ? 1 : choice - 239; copies; copies--)
        program_post_send(qp, wr, length);
}

static void step(struct fuzz_input *input)
{
    const uint32_t byte = fuzz_take(input, 1);
    const uint32_t which = byte / 16;
    struct ar_ring_pair *pairs[MAX_PAIRS];
    const size_t count = list_pairs(pairs);

    for (size_t i = 0; i < count; i++) {
        const struct ar_ring_pair *pair = pairs[i];

        FUZZ_CHECK(pair->requests_out.tail - pair->requests_out.head < AR_RING_LINES);
        FUZZ_CHECK(pair->responses_out.tail - pair->responses_out.head < AR_RING_LINES);
        FUZZ_CHECK(pair->end_outstanding - pair->first_outstanding <= AR_RING_LINES);
    }
    switch (byte % 16) {
    case 8:
    case 9:
        post_send(input, which % PROGRAM_QPS);
        break;
    case 10:
        if (which & 2)
            program_add_tag(which / 4, take_size(input));
        program_post_receive(which % PROGRAM_QPS, take_size(input));
        break;
    case 11:
        /* Enough polls make the device watch its ring pairs. */
        for (uint32_t polls = which < 12 ? 1 : 1U << (which - 9); polls; polls--)
            program_poll();
        break;
    case 12:
        program_wait(AR_US << which * 3 / 2);
        break;
    case 13:
        change_directory(input);
        break;
    case 14:
        if (which < 8)
            send_pages(input);
        else
            offer_spool(input);
        break;
    case 15:
        if (which < 12)
            program_reconnect(which % PROGRAM_QPS);
        else
            offer_pair(input);
        break;
    default:
        if (count)
            write_to_pair(input, byte % 16, pairs[which % count]);
        else
            offer_pair(input);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_input input = {data, size};
    const uint32_t setup = fuzz_take(&input, 1);

    program_open(setup % 8 % PROGRAM_KINDS, setup / 8 % 8);
    while (input.size)
        step(&input);
    fake_peer_hang_up();
    program_close();
    FUZZ_CHECK(fake.peer.references == 0);
    return 0;
}
