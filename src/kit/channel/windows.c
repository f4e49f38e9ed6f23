#include "kit/channel/windows.h"

#include <stdlib.h>

#define MAX_IDLE_WINDOWS 64
#define NO_VENDOR 0xffffff /* of Soft-RoCE, and of anyrdma, which has a part number */
#define HUAWEI 0x19e5      /* hns: rdma-core dropped its local invalidation, and kept its windows */

/* It checks the bounds of a window's region, and so shows what lies around a message. */
static bool is_soft_roce(const struct ibv_device_attr *limits)
{
    return limits->vendor_id == NO_VENDOR && !limits->vendor_part_id;
}

void ar_windows_init(struct ar_windows *windows, struct ibv_pd *pd,
                     const struct ibv_device_attr *limits)
{
    const unsigned int type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    const bool usable =
        limits->device_cap_flags & type_2 && !is_soft_roce(limits) && limits->vendor_id != HUAWEI;

    *windows = (struct ar_windows){.pd = usable ? pd : NULL};
    ar_list_init(&windows->idle);
}

void ar_windows_finish(struct ar_windows *windows)
{
    ar_list_for_each(struct ar_window, window, &windows->idle, node)
        ar_window_destroy(window);
}

static struct ar_window *create(struct ar_windows *windows)
{
    struct ar_window *window = malloc(sizeof(*window));

    if (!window)
        return NULL;
    window->mw = ibv_alloc_mw(windows->pd, IBV_MW_TYPE_2);
    if (window->mw)
        return window;
    /* A kernel driver may advertise windows that its library lacks. */
    if (errno == EOPNOTSUPP || errno == ENOSYS)
        windows->pd = NULL;
    free(window);
    return NULL;
}

struct ar_window *ar_windows_get(struct ar_windows *windows)
{
    struct ar_window *window = NULL;

    if (windows->idle_count) {
        window = ar_list_first(&windows->idle, struct ar_window, node);
        ar_list_remove(&window->node);
        windows->idle_count--;
    } else if (windows->pd) {
        window = create(windows);
    }
    if (window)
        window->rkey = ibv_inc_rkey(window->mw->rkey);
    return window;
}

void ar_windows_put(struct ar_windows *windows, struct ar_window *window)
{
    if (windows->idle_count == MAX_IDLE_WINDOWS) {
        ar_window_destroy(window);
        return;
    }
    ar_list_append(&windows->idle, &window->node);
    windows->idle_count++;
}

void ar_window_destroy(struct ar_window *window)
{
    ibv_dealloc_mw(window->mw);
    free(window);
}
