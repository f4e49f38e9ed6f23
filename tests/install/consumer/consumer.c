/* Uses the kit on the first device, and says so. */
#include <anyrdma/anyrdma.h>
#include <stdio.h>

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    struct anyrdma_pool *pool = NULL;

    if (!pd || anyrdma_pool_create(pd, NULL, &pool))
        return 1;
    printf("made a pool on %s with version %s\n", devices[0]->name, anyrdma_version());
    return anyrdma_pool_destroy(pool) != 0;
}
