#include "core/queue/port_control.h"

#include "core/queue/qp.h"

/* Peers on this host do not go through the port, so each QP has to turn them away. */
static void follow_port(struct ar_qp *qp, void *unused)
{
    (void)unused;
    ar_qp_publish_access(qp);
    if (qp->device->port.is_disabled && qp->link && qp->link->port_disabled)
        qp->link->port_disabled(qp);
}

void ar_port_announce(struct ar_task *task)
{
    struct ar_device *device = ar_container_of(task, struct ar_device, port.announce);
    struct ar_port *port = &device->port;

    while (port->announced_disablings != port->disablings) {
        ar_device_for_each_qp(device, follow_port, NULL);
        port->announced_disablings++;
        if (!device->has_failed)
            ar_device_raise_event(device, port->announced_disablings % 2 ? IBV_EVENT_PORT_ERR
                                                                         : IBV_EVENT_PORT_ACTIVE);
    }
}

void ar_port_disable(struct ar_device *device, bool disabled)
{
    if (atomic_exchange(&device->port.is_disabled, disabled) == disabled)
        return;
    device->port.disablings++;
    ar_task_schedule(&device->port.announce, 0);
}
