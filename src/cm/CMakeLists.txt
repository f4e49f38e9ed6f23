# Lowest first: protocol, mad, session, id. The first has no I/O and no clock, and the proxy, the
# unit tests and the fuzzer use it alone.
add_library(ar_cm_protocol STATIC
  protocol/address.c protocol/bind_key.c protocol/message.c protocol/state_machine.c
  protocol/table.c)
target_link_libraries(ar_cm_protocol PUBLIC ar_base)

add_library(ar_cm STATIC
  mad/agent.c mad/bus.c mad/icmp_probe.c mad/loop.c mad/port_space.c mad/route.c session/ib_cm.c
  id/ack_wait.c id/attributes.c id/connect.c id/event_channel.c id/id.c id/listener.c id/report.c
  cm.c command.c)
target_link_libraries(ar_cm PUBLIC ar_cm_protocol ar_core)
