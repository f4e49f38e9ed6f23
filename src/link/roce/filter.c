#include "link/roce/filter.h"

#include "link/roce/packet.h"

/* Where fields are in a packet, and in a MAD of the connection manager (IBA chapter 12). */
enum {
    QPN_WORD = 4,
    POSITION_HALF = AR_BTH_BYTES - 2,
    MAD_START = AR_BTH_BYTES + 8,
    MAD_KIND_HALF = MAD_START + 16,
    MAD_FIRST_ID_WORD = MAD_START + 24,
    MAD_SECOND_ID_WORD = MAD_FIRST_ID_WORD + 4,
    MAD_PORT_HALF = MAD_FIRST_ID_WORD + 14, /* the end of a request's service ID */
};

enum {
    CM_REQ = 0x10,
    CM_SIDR_REQ = 0x17,
    CM_SIDR_REP = 0x18,
    ID_BLOCK_SHIFT = 20, /* an id starts with the block of the process that made it */
    GROUP_BLOCKS = 32,   /* one comparison skips so many */
    GROUP_RULES = 2 * GROUP_BLOCKS + 3,
    END_RULES = 2,
};

static uint32_t add_jump(struct ar_filter *filter, uint16_t code, uint32_t value, uint8_t if_true,
                         uint8_t if_false)
{
    filter->rules[filter->length] = (struct sock_filter){code, if_true, if_false, value};
    return filter->length++;
}

/* Returns its index. */
static uint32_t add(struct ar_filter *filter, uint16_t code, uint32_t value)
{
    return add_jump(filter, code, value, 0, 0);
}

/* Makes an earlier unconditional jump lead to the next rule. */
static void land(struct ar_filter *filter, uint32_t jump)
{
    filter->rules[jump].k = filter->length - jump - 1;
}

static void add_case(struct ar_filter *filter, uint32_t value, uint16_t position)
{
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1);
    add(filter, BPF_RET | BPF_K, position);
}

/* The X register has it. Past the end of its list, the kernel picks by a hash of the addresses. */
static void add_default(struct ar_filter *filter)
{
    add(filter, BPF_MISC | BPF_TXA, 0);
    add(filter, BPF_RET | BPF_A, 0);
}

/*
 * A request goes to its listener. Of other MADs, this leaves the block that they are for in the A
 * register. Any process can pass one on, and a random default lets a retry avoid a stopped one.
 */
static void add_mads(struct ar_filter *filter, const struct ar_seats *seats, uint32_t most_ports)
{
    add(filter, BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM);
    add(filter, BPF_ALU | BPF_MOD | BPF_K, ar_max(seats->count, 1));
    add(filter, BPF_MISC | BPF_TAX, 0);
    add(filter, BPF_LD | BPF_H | BPF_ABS, MAD_KIND_HALF);
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, CM_REQ, 2, 0);
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, CM_SIDR_REQ, 1, 0);

    const uint32_t to_replies = add(filter, BPF_JMP | BPF_JA, 0);
    add(filter, BPF_LD | BPF_H | BPF_ABS, MAD_PORT_HALF);
    for (uint32_t i = 0; i < ar_min(seats->port_count, most_ports); i++)
        if (seats->ports[i].position != AR_NO_POSITION)
            add_case(filter, seats->ports[i].port, seats->ports[i].position);
    add_default(filter);

    land(filter, to_replies);
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, CM_SIDR_REP, 0, 2);
    add(filter, BPF_LD | BPF_W | BPF_ABS, MAD_FIRST_ID_WORD);
    add(filter, BPF_JMP | BPF_JA, 1);
    add(filter, BPF_LD | BPF_W | BPF_ABS, MAD_SECOND_ID_WORD);
    add(filter, BPF_ALU | BPF_RSH | BPF_K, ID_BLOCK_SHIFT);
}

/* Returns the first block that it has not dealt with. */
static uint32_t add_group(struct ar_filter *filter, const struct ar_seats *seats, uint32_t block)
{
    const uint32_t skip = add(filter, BPF_JMP | BPF_JGE | BPF_K, 0);

    for (uint32_t count = 0; count < GROUP_BLOCKS && block < AR_BLOCK_COUNT; block++) {
        if (seats->positions[block] == AR_NO_POSITION)
            continue;
        add_case(filter, block, seats->positions[block]);
        count++;
    }
    add_default(filter);
    filter->rules[skip].k = block;
    filter->rules[skip].jt = (uint8_t)(filter->length - skip - 1);
    return block;
}

void ar_filter_write(struct ar_filter *filter, const struct ar_seats *seats, uint16_t fallback,
                     uint32_t most_rules)
{
    filter->length = 0;
    add(filter, BPF_LD | BPF_B | BPF_ABS, 0);
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, AR_SEARCH_OPCODE, 0, 2);
    add(filter, BPF_LD | BPF_H | BPF_ABS, POSITION_HALF);
    add(filter, BPF_RET | BPF_A, 0);
    add(filter, BPF_LD | BPF_W | BPF_ABS, QPN_WORD);
    add(filter, BPF_ALU | BPF_AND | BPF_K, (AR_BLOCK_COUNT << AR_BLOCK_BITS) - 1);
    add_jump(filter, BPF_JMP | BPF_JEQ | BPF_K, AR_MANAGEMENT_QPN, 3, 0);
    add(filter, BPF_ALU | BPF_RSH | BPF_K, AR_BLOCK_BITS);
    add(filter, BPF_LDX | BPF_IMM, fallback);

    const uint32_t to_blocks = add(filter, BPF_JMP | BPF_JA, 0);
    add_mads(filter, seats, most_rules / 8);
    land(filter, to_blocks);
    for (filter->end_block = 0; filter->end_block < AR_BLOCK_COUNT &&
                                filter->length + GROUP_RULES + END_RULES <= most_rules;)
        filter->end_block = add_group(filter, seats, filter->end_block);
    add_default(filter);
}
