/* Stands in for a libibverbs that has found a real adapter. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct ibv_device adapter = {.name = "adapter0"};
static struct ibv_device *devices[] = {&adapter, NULL};
static struct ibv_context context = {.device = &adapter};

struct ibv_device **ibv_get_device_list(int *count)
{
    /* The real library would warn that it has no driver for a device that it finds there. */
    if (access("/sys/class/infiniband/anyrdma0", F_OK) == 0)
        abort();
    *count = 1;
    return devices;
}

void ibv_free_device_list(struct ibv_device **list)
{
    puts(list == devices ? "adapter: freed its list" : "adapter: wrong list");
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    return device == &adapter ? &context : NULL;
}

int ibv_query_device(struct ibv_context *opened, struct ibv_device_attr *attr)
{
    attr->vendor_id = 0x1234;
    return opened == &context ? 0 : EINVAL;
}

int ibv_close_device(struct ibv_context *opened)
{
    return opened == &context ? 0 : EINVAL;
}
