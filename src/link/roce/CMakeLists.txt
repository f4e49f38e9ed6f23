# Packets and the UDP socket, which need no device.
add_library(ar_packets STATIC crc32.c icrc.c packet.c scratch.c udp.c)
target_link_libraries(ar_packets PUBLIC ar_base)

add_library(ar_roce STATIC
  budget.c filter.c groups.c handover.c inquiry.c management.c outbox.c receiver.c recovery.c relay.c
  relay_service.c remote.c requester.c responder.c responses.c roce.c roce_qp.c seats.c
  shared_port.c silence.c steering.c transport.c)
target_link_libraries(ar_roce PUBLIC ar_packets ar_core)
