#include "core/queue/port_control.h"

#include "core/queue/qp.h"

/* Peers on this host bypass the port, so each QP must withdraw the access it published. */
static void follow_port(struct ar_qp *qp, void *unused)
{
    (void)unused;
    ar_qp_publish_access(qp);
    if (ar_port_is_down(qp->device) && qp->link && qp->link->port_disabled)
        qp->link->port_disabled(qp);
}

void ar_port_apply_state(struct ar_task *task)
{
    struct ar_device *device = ar_container_of(task, struct ar_device, port.state_task);
    struct ar_port *port = &device->port;

    pthread_mutex_lock(&port->applying);
    while (port->applied_changes != port->state_changes) {
        ar_device_for_each_qp(device, follow_port, NULL);
        port->applied_changes++;
        if (!device->has_failed)
            ar_device_raise_event(device, port->applied_changes % 2 ? IBV_EVENT_PORT_ERR
                                                                    : IBV_EVENT_PORT_ACTIVE);
    }
    pthread_mutex_unlock(&port->applying);
}
