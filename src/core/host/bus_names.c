#include "core/host/bus_names.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/random.h"
#include "base/shortage.h"

enum {
    NAME_BYTES = 108,
    /* The first block has QPs 0 and 1, and the last has the multicast QP number. */
    USABLE_BLOCKS = AR_BLOCK_COUNT - 2,
};

int ar_host_claim_name(const struct ar_host *host, const char *format, ...)
{
    char name[NAME_BYTES];
    const int used = snprintf(name, sizeof(name), "%s", host->socket_prefix);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name + used, sizeof(name) - (size_t)used, format, arguments);
    va_end(arguments);
    return ar_socket_bind(name);
}

static int claim(const struct ar_host *host, uint32_t block)
{
    return host->fabric ? ar_fabric_claim_block(host->fabric, block)
                        : ar_host_claim_name(host, AR_BUS_SOCKET "%u", block);
}

int ar_block_claim_first(struct ar_host *host, int *fd, uint32_t *block, uint32_t *max_qps)
{
    const uint32_t first = (uint32_t)(ar_random() % USABLE_BLOCKS);

    if (*block)
        return (*fd = claim(host, *block)) < 0 ? errno : 0;
    for (uint32_t i = 0; i < USABLE_BLOCKS; i++) {
        *block = 1 + (first + i) % USABLE_BLOCKS;

        const int error =
            host->ops->assign_block ? host->ops->assign_block(host, block, max_qps) : 0;
        if (error || (*fd = claim(host, *block)) >= 0)
            return error;
        if (errno == ENOSPC || errno == EDQUOT || errno == EROFS)
            return ar_refuse(errno, "cannot make a socket in the fabric's folder: %m");
        if (errno != EADDRINUSE)
            return ar_refuse_for(errno, "cannot open a Unix socket");
    }
    return ar_refuse(EBUSY,
                     "all %u blocks of QP numbers %s are taken, one or more by each process that "
                     "uses the device: end some, or use another %s",
                     USABLE_BLOCKS, host->fabric ? "in this fabric" : "on this host",
                     host->fabric ? "fabric" : "network namespace");
}

int ar_block_claim_next(const struct ar_host *host, uint32_t first, const struct ar_blocks *blocks,
                        uint32_t *block)
{
    const uint32_t tries = host->ops->assign_block ? AR_DEVICE_BLOCKS : AR_BLOCK_COUNT;

    for (uint32_t i = 0; i < tries; i++) {
        *block = (first - first % AR_DEVICE_BLOCKS + i) % AR_BLOCK_COUNT;
        if (blocks->at[*block % AR_DEVICE_BLOCKS] || *block - 1 >= USABLE_BLOCKS)
            continue;

        const int fd = claim(host, *block);
        if (fd >= 0 && host->fabric)
            host->fabric->state->block_lids[*block] = host->fabric->state->block_lids[first];
        if (fd >= 0 || errno != EADDRINUSE)
            return fd;
    }
    return -1;
}

int ar_block_connect(const struct ar_host *host, uint32_t block, bool blocking)
{
    char name[NAME_BYTES];

    if (host->fabric)
        return ar_fabric_connect(host->fabric, block, blocking);
    snprintf(name, sizeof(name), "%s" AR_BUS_SOCKET "%u", host->socket_prefix, block);
    return ar_socket_connect(name, blocking);
}
