/*
 * Trying a change of registered memory in each role that memory can have in a request, with short
 * and long requests. Both processes make every call. One of them owns the memory that changes.
 *
 *     0      offset         hole          offset + length      size
 *     |........|============[page]===============|..............|
 */
#pragma once

#include "work.h"

struct role {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool at_target;
    bool is_written;
    enum ibv_wc_status refusal; /* what the initiator hears if the memory is not there */
};

struct trial {
    const struct role *role;
    bool is_owner;
    size_t size;
    size_t offset;
    size_t length;
    size_t hole; /* a page that the request touches: its first, its last or one between */
    /* A case may set these before it begins the trial. */
    uint64_t iova;
    enum ibv_mw_type window; /* through which the initiator comes, if not 0 */
    bool is_cold;            /* no request comes before the change */

    uint8_t *pages;        /* what the owner registered */
    struct buffer *buffer; /* where each process sees its bytes */
    struct ibv_mw *mw;
    struct end *end;
    uint64_t turn;
};

void for_each_trial(void (*run)(struct trial *));

/*
 * Registers `pages`, which the owner sees at `view`; the other process passes NULL for both. Uses
 * the region until the device has settled on a way, and gets the trial's request ready.
 */
void begin_trial(struct trial *trial, uint8_t *pages, uint8_t *view);

/* Each posts the request that is ready, and checks the outcome. The QPs work afterwards. */
#define EXPECT_SUCCESS(trial) AT(expect_success(trial))
#define EXPECT_REFUSAL(trial) AT(expect_refusal(trial))
void expect_success(struct trial *trial);
void expect_refusal(struct trial *trial);
/* For memory that may rightly act as pinned or as lost. Checks no byte that the request names. */
void expect_either(struct trial *trial);

/* Gets another request of the same role ready, and expects its success. */
#define CARRY(...) AT(carry(__VA_ARGS__))
void carry(struct trial *trial, size_t offset, size_t length);
/* The owner registers its pages anew. */
void register_again(struct trial *trial);

/*
 * Deregisters, which must be silent, and checks every byte but those in the owner's range from
 * `gone` to `gone_end`.
 */
#define END_TRIAL(...) AT(end_trial(__VA_ARGS__))
void end_trial(struct trial *trial, size_t gone, size_t gone_end);
