/* Two devices whose first GID is the same address. */
#include "cm/support.h"
#include "rails.h"

SOLO(a_bound_id_keeps_its_device_and_a_new_one_gets_the_one_that_is_up)
{
    struct rdma_cm_id *bound = listen_at(RDMA_PS_TCP, host(0), 1);
    struct rdma_cm_id *caller = new_id(RDMA_PS_TCP);
    union location there = host(port_of(bound));

    CHECK_OK(bind_to(caller, host(0)));
    INJECT("port_down:device=anyrdma0");
    struct rdma_cm_id *late = route_to(RDMA_PS_TCP, there);
    CHECK(strcmp(late->verbs->device->name, "anyrdma1") == 0);
    CHECK_OK(rdma_connect(late, without_qp()));
    CHECK(!has_event(channel(), 10 * QUIET_MS));

    CHECK_OK(rdma_resolve_addr(caller, NULL, &there.any, PATIENCE_MS));
    EXPECT(ADDR_RESOLVED);
    destroy(bound);
    INJECT("device_fatal:device=anyrdma0");
    CHECK(EXPECT(DEVICE_REMOVAL).event.id == caller);
}
