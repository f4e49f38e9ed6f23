/*
 * Preloaded into rping. At its end, rping 44 destroys its event channel while another thread still
 * calls rdma_get_cm_event on it. If that call comes second it fails, and the thread exits with
 * status 255 while the main thread is exiting too. Later versions stop the thread first. This parks
 * it in just that case, so that a test can demand status 0 and whole counters.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static struct rdma_event_channel *_Atomic destroyed;

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    destroyed = channel;
    NEXT(rdma_destroy_event_channel)(channel);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    const int result = NEXT(rdma_get_cm_event)(channel, event);

    while (result && channel == destroyed)
        pause();
    return result;
}
